//! Sockets. One that listens is bound again; a connection comes back closed by its peer.

use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};

use libc::*;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::files::calls::socket_path;
use crate::notice::say;
use crate::sys::proc;
use crate::trace::remote::Remote;

/// The options that are restored. Each has at most 16 bytes.
const OPTIONS: [(i32, i32); 17] = [
    (SOL_SOCKET, SO_REUSEADDR),
    (SOL_SOCKET, SO_REUSEPORT),
    (SOL_SOCKET, SO_KEEPALIVE),
    (SOL_SOCKET, SO_BROADCAST),
    (SOL_SOCKET, SO_LINGER),
    (SOL_SOCKET, SO_RCVBUF),
    (SOL_SOCKET, SO_SNDBUF),
    (SOL_SOCKET, SO_RCVTIMEO),
    (SOL_SOCKET, SO_SNDTIMEO),
    (SOL_SOCKET, SO_PASSCRED),
    (SOL_SOCKET, SO_BINDTODEVICE),
    (IPPROTO_IP, IP_PKTINFO),
    (IPPROTO_IP, IP_FREEBIND),
    (IPPROTO_IPV6, IPV6_V6ONLY),
    (IPPROTO_IPV6, IPV6_RECVPKTINFO),
    (IPPROTO_TCP, TCP_NODELAY),
    (IPPROTO_TCP, TCP_DEFER_ACCEPT),
];
/// How long the kernel holds a port for the connections of a killed process.
const TIME_WAIT: Duration = Duration::from_secs(65);

#[derive(Clone, Serialize, Deserialize)]
pub enum Socket {
    Connection,
    Endpoint(Endpoint),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    /// The domain, type and protocol.
    kind: [u64; 3],
    options: Vec<(i32, i32, [u64; 2])>,
    address: Option<Vec<u8>>,
    /// Of the file that `address` names.
    mode: Option<u32>,
    peer: Option<Vec<u8>>,
    is_listening: bool,
}

impl Socket {
    pub fn save(remote: &Remote, fd: u64) -> Result<Self> {
        let get = |name| io::Result::Ok(option(remote, fd, SOL_SOCKET, name)?[0]);
        let kind = [get(SO_DOMAIN)?, get(SO_TYPE)?, get(SO_PROTOCOL)?];
        if ![AF_UNIX, AF_INET, AF_INET6].contains(&(kind[0] as i32)) || kind[1] == SOCK_RAW as u64 {
            return Err(Error::Unsaveable(format!(
                "a raw socket or one of address family {}",
                kind[0]
            )));
        }
        let (is_listening, peer) =
            (get(SO_ACCEPTCONN)? != 0, address(remote, SYS_getpeername, fd).ok());
        let own = address(remote, SYS_getsockname, fd)?;
        let is_bound = if kind[0] == AF_UNIX as u64 { own.len() > 2 } else { own[2..4] != [0, 0] };
        const CLOSE: u8 = 7;
        let is_under_way =
            option(remote, fd, IPPROTO_TCP, TCP_INFO).is_ok_and(|info| info[0] as u8 != CLOSE);
        if kind[1] != SOCK_DGRAM as u64 && !is_listening && (peer.is_some() || is_under_way) {
            return Ok(Self::Connection);
        }
        let value = |&(level, name)| Some((level, name, option(remote, fd, level, name).ok()?));
        let file = socket_path(&own)
            .and_then(|path| proc::path(remote.task, "cwd").join(path).metadata().ok());
        let (options, mode) =
            (OPTIONS.iter().filter_map(value).collect(), file.map(|file| file.mode()));
        Ok(Self::Endpoint(Endpoint {
            kind,
            options,
            address: is_bound.then_some(own),
            mode,
            peer,
            is_listening,
        }))
    }

    /// Whether it stays as it is for as long as it exists.
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Connection | Self::Endpoint(Endpoint { is_listening: true, .. }))
    }

    /// Returns a new descriptor.
    pub fn create(&self, remote: &Remote) -> Result<u64> {
        let Self::Endpoint(endpoint) = self else {
            let [fd, peer] = remote
                .fetch::<[u32; 2]>(SYS_socketpair, &[AF_UNIX as u64, SOCK_STREAM as u64, 0])?;
            remote.close(peer.into())?;
            return Ok(fd.into());
        };
        let fd = remote.call(SYS_socket, &endpoint.kind).to("create a socket")?;
        for &(level, name, mut value) in &endpoint.options {
            if option(remote, fd, level, name).is_ok_and(|fresh| fresh != value) {
                // The kernel doubles the size that it is given.
                value[0] >>=
                    u8::from(level == SOL_SOCKET && [SO_RCVBUF, SO_SNDBUF].contains(&name));
                set_option(remote, fd, level, name, value).to("set a socket option")?;
            }
        }
        if let Some(address) = &endpoint.address {
            endpoint.bind(remote, fd, address).to(&format!("bind {} again", show(address)))?;
        }
        if endpoint.is_listening {
            remote.call(SYS_listen, &[fd, SOMAXCONN as u64]).to("listen again")?;
        } else if let Some(peer) = &endpoint.peer {
            // If the peer is gone, the program finds out when it sends.
            let _ = remote.call(SYS_connect, &[fd, remote.put(&peer[..])?, peer.len() as u64]);
        }
        Ok(fd)
    }
}

impl Endpoint {
    fn bind(&self, remote: &Remote, fd: u64, address: &[u8]) -> io::Result<()> {
        let bind =
            || remote.call(SYS_bind, &[fd, remote.put(address)?, address.len() as u64]).map(drop);
        if let Some(path) = socket_path(address) {
            let file = proc::path(remote.task, "cwd").join(path);
            let is_dead = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
            let probe = std::os::unix::net::UnixDatagram::unbound()?;
            if file.metadata().is_ok_and(|file| file.file_type().is_socket())
                && probe.connect(&file).is_err_and(is_dead)
            {
                std::fs::remove_file(&file)?;
            }
            bind()?;
            return self
                .mode
                .map_or(Ok(()), |mode| Ok(rustix::fs::chmod(&file, (mode & 0o7777).into())?));
        }
        let is_tcp = self.kind[0] != AF_UNIX as u64 && self.kind[1] == SOCK_STREAM as u64;
        let may_linger = is_tcp && self.options.contains(&(SOL_SOCKET, SO_REUSEADDR, [0, 0]));
        let (began, mut told) = (Instant::now(), false);
        loop {
            // The killed process itself may take a moment to go.
            let patience = if may_linger { TIME_WAIT } else { Duration::from_secs(2) };
            match bind() {
                Err(error)
                    if error.kind() == io::ErrorKind::AddrInUse && began.elapsed() < patience => {}
                outcome => return outcome,
            }
            if may_linger && !std::mem::replace(&mut told, true) {
                say(format_args!("waiting up to a minute for {} to be free", show(address)));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

pub fn option(remote: &Remote, fd: u64, level: i32, name: i32) -> io::Result<[u64; 2]> {
    let value = remote.put(&[0, 0, 16u64])?;
    remote.call(SYS_getsockopt, &[fd, level as u64, name as u64, value, value + 16])?;
    remote.memory().read(value)
}

pub fn set_option(
    remote: &Remote,
    fd: u64,
    level: i32,
    name: i32,
    value: [u64; 2],
) -> io::Result<()> {
    remote.call(SYS_setsockopt, &[fd, level as u64, name as u64, remote.put(&value)?, 16]).map(drop)
}

fn address(remote: &Remote, call: i64, fd: u64) -> io::Result<Vec<u8>> {
    let (address, len) = (remote.room(128)?, remote.put(&128u32)?);
    remote.call(call, &[fd, address, len])?;
    remote.memory().read_bytes(address, remote.memory().read::<u32>(len)? as usize)
}

fn show(address: &[u8]) -> String {
    if address.starts_with(&(AF_UNIX as u16).to_ne_bytes()) {
        return String::from_utf8_lossy(&address[2..]).trim_matches('\0').into();
    }
    format!(
        "port {}",
        address.iter().skip(2).take(2).fold(0, |port, &byte| port << 8 | u16::from(byte))
    )
}
