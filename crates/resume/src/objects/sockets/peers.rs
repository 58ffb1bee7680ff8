//! Asks the kernel about the other end of a connection, through `sock_diag`.

use std::io;
use std::net::{IpAddr, SocketAddr};

use libc::{AF_INET, AF_INET6, AF_UNIX, IPPROTO_TCP, NLM_F_REQUEST, NLMSG_ERROR};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use zerocopy::IntoBytes;

/// The inode number of a Unix socket's peer; 0 if that is closed or has not been accepted.
pub fn of_unix(inode: u64) -> io::Result<u64> {
    const SHOW_PEER: u32 = 4;
    const PEER: u32 = 2;
    let reply = ask(&[AF_UNIX as u32, !0, inode as u32, SHOW_PEER, !0, !0])?;
    // Attributes follow, each with its length and type in one word.
    Ok(reply.get(4..6).filter(|first| first[0] >> 16 == PEER).map_or(0, |first| first[1].into()))
}

/// The low half of the inode number of the file that a Unix socket is bound to.
pub fn file_of_unix(inode: u64) -> Option<u32> {
    const SHOW_FILE: u32 = 2;
    const FILE: u32 = 1;
    let reply = ask(&[AF_UNIX as u32, !0, inode as u32, SHOW_FILE, !0, !0]).ok()?;
    reply.get(4..6).filter(|first| first[0] >> 16 == FILE).map(|first| first[1])
}

/// Whether the other end of a TCP connection is on this machine and belongs to no process: it has
/// not been accepted, or has been closed with bytes still to send.
pub fn is_ownerless(own: SocketAddr, peer: SocketAddr) -> bool {
    const LISTEN: u32 = 10;
    let words = |address: SocketAddr| {
        let mut words = [0u32; 4];
        match address.ip() {
            IpAddr::V4(ip) => words.as_mut_bytes()[..4].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => words.as_mut_bytes().copy_from_slice(&ip.octets()),
        }
        words
    };
    let family = if own.is_ipv4() { AF_INET } else { AF_INET6 };
    let ports = u32::from(peer.port().to_be()) | u32::from(own.port().to_be()) << 16;
    let head = [(family | IPPROTO_TCP << 8) as u32, !0, ports];
    let reply = ask(&[&head[..], &words(peer), &words(own), &[0, !0, !0]].concat());
    // With no such connection, the kernel may tell of a listener.
    reply.is_ok_and(|reply| {
        reply.get(17) == Some(&0) || reply[0] >> 8 & 0xff == LISTEN && own.ip() == peer.ip()
    })
}

/// Returns the words of the reply, without its header.
fn ask(request: &[u32]) -> io::Result<Vec<u32>> {
    const BY_FAMILY: u32 = 20;
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let socket =
        rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    let header = [16 + size_of_val(request) as u32, BY_FAMILY | (NLM_F_REQUEST as u32) << 16, 0, 0];
    rustix::net::send(&socket, [&header, request].concat().as_bytes(), SendFlags::empty())?;
    let mut reply = [0u32; 128];
    let (len, _) = rustix::net::recv(&socket, reply.as_mut_bytes(), RecvFlags::DONTWAIT)?;
    if len < 20 || reply[1] & 0xffff == NLMSG_ERROR as u32 {
        return Err(io::Error::from_raw_os_error(-(reply[4] as i32)));
    }
    Ok(reply[4..len / 4].into())
}
