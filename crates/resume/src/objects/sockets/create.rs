//! Makes the job's sockets again.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use libc::*;
use rustix::net::{AddressFamily, Protocol, Shutdown, SocketFlags, SocketType};

use super::{Notes, Socket, State, show, widen};
use crate::error::{Context, Result};
use crate::files::calls::socket_path;
use crate::notice::say;
use crate::sys::descriptor::{self, address, bind, connect, option, set_option};
use crate::sys::rights;

/// How long the kernel holds a port for the connections of a killed process.
const TIME_WAIT: Duration = Duration::from_secs(65);
/// How long a socket may refuse its unread bytes, and an address be in use by a dying process.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Made {
    pub socket: File,
    /// What sends to it.
    sender: Option<File>,
}

pub fn create(all: &[Socket], notes: &mut Notes) -> Result<Vec<Made>> {
    let mut made: Vec<Option<Made>> = all.iter().map(|_| None).collect();
    let mut pair = |socket, peer| {
        let [near, far] = pair(socket, peer)?;
        notes.paired([near.metadata()?.ino(), far.metadata()?.ino()]);
        io::Result::Ok([near, far])
    };
    // Connections come first: each briefly listens on a port that a listener may want.
    for (index, socket) in all.iter().enumerate() {
        match socket.state {
            State::Joined(peer, _) if peer > index => {
                let [near, far] = pair(socket, Some(&all[peer])).to("connect two sockets again")?;
                let senders = (Some(far.try_clone()?), Some(near.try_clone()?));
                made[index] = Some(Made { socket: near, sender: senders.0 });
                made[peer] = Some(Made { socket: far, sender: senders.1 });
            }
            State::Broken => {
                let [near, far] = pair(socket, None).to("create a socket")?;
                made[index] = Some(Made {
                    socket: near,
                    sender: (!socket.waiting.is_empty()).then_some(far),
                });
            }
            _ => {}
        }
    }
    let each = all.iter().zip(made);
    each.map(|(socket, made)| made.map_or_else(|| unjoined(socket), Ok)).collect()
}

fn new(kind: [i32; 3]) -> io::Result<File> {
    let protocol = NonZero::new(kind[2] as u32).map(Protocol::from_raw);
    let (family, kind) =
        (AddressFamily::from_raw(kind[0] as u16), SocketType::from_raw(kind[1] as u32));
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol)?.into())
}

fn pair(socket: &Socket, peer: Option<&Socket>) -> io::Result<[File; 2]> {
    let loopback = [&(AF_INET as u16).to_ne_bytes()[..], &[0, 0, 127, 0, 0, 1], &[0; 8]].concat();
    let anywhere = || tcp_pair([(AF_INET, &loopback[..]); 2], &loopback);
    match peer {
        Some(Socket {
            kind, address: Some(far), state: State::Joined(_, near_from_far), ..
        }) if socket.is_tcp() => {
            let near = socket.address.as_deref().unwrap_or_default();
            let any_port = |address: &[u8]| {
                [
                    address.get(..2).unwrap_or_default(),
                    &[0, 0],
                    address.get(4..).unwrap_or_default(),
                ]
                .concat()
            };
            let between = |near: &[u8], far: &[u8]| {
                tcp_pair([(socket.kind[0], near), (kind[0], far)], near_from_far)
            };
            // The old ports may be taken, and on another machine the old addresses.
            between(near, far)
                .or_else(|_| between(&any_port(near), &any_port(far)))
                .or_else(|_| anywhere())
        }
        _ if socket.is_tcp() && !socket.waiting.is_empty() => anywhere(),
        _ => {
            let kind = if socket.kind[0] == AF_UNIX { socket.kind[1] } else { SOCK_STREAM };
            let (family, kind) = (AddressFamily::UNIX, SocketType::from_raw(kind as u32));
            let (near, far) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
            Ok([near.into(), far.into()])
        }
    }
}

/// Connects two new sockets, each of a domain and at an address. The second dials `target`.
fn tcp_pair(ends: [(i32, &[u8]); 2], target: &[u8]) -> io::Result<[File; 2]> {
    let [listener, far] = ends.map(|(domain, address)| {
        let socket = new([domain, SOCK_STREAM, 0])?;
        set_option(&socket, SOL_SOCKET, SO_REUSEADDR, [1, 0])?;
        bind(&socket, address).and(Ok(socket))
    });
    let (listener, far, mut target) = (listener?, far?, target.to_vec());
    rustix::net::listen(&listener, 8)?;
    let port = target.get_mut(2..4).ok_or(io::ErrorKind::InvalidInput)?;
    port.copy_from_slice(&address(&listener, false)?[2..4]);
    connect(&far, &target)?;
    loop {
        // A stranger may have come to the same port.
        let near = rustix::net::accept_with(&listener, SocketFlags::CLOEXEC)?;
        if address(&near, true)?[2..4] == address(&far, false)?[2..4] {
            return Ok([near.into(), far]);
        }
    }
}

fn unjoined(saved: &Socket) -> Result<Made> {
    let State::Unjoined { is_listening, file, renamed, .. } = &saved.state else {
        unreachable!("the others are pairs")
    };
    let socket = new(saved.kind).to("create a socket")?;
    set_options(&socket, saved)?;
    let mut sender = None;
    if let Some(address) = &saved.address {
        let bound = match (socket_path(address), file) {
            (Some(path), Some((directory, mode))) => within(directory, || {
                remove_if_dead(path).and_then(|()| bind(&socket, address))?;
                sender = dial(saved, address)?;
                rustix::fs::chmod(path, (mode & 0o7777).into())?;
                renamed.iter().try_for_each(|new| {
                    remove_if_dead(new)?;
                    std::fs::hard_link(path, new).and_then(|()| std::fs::remove_file(path))
                })
            }),
            // Its file had been removed, so nobody can reach it. The kernel chooses a name.
            (Some(_), None) => bind(&socket, &address[..2]),
            (None, _) => bind_patiently(&socket, saved, address),
        };
        bound.to(&format!("bind {} again", show(address)))?;
        if sender.is_none() {
            sender = dial(saved, &self::address(&socket, false)?)?;
        }
    }
    if *is_listening {
        rustix::net::listen(&socket, SOMAXCONN).to("listen again")?;
    }
    Ok(Made { socket, sender })
}

/// A socket that sends to `address`, if `saved` had unread datagrams.
fn dial(saved: &Socket, address: &[u8]) -> io::Result<Option<File>> {
    let sender = (!saved.waiting.is_empty()).then(|| new(saved.kind)).transpose()?;
    sender.iter().try_for_each(|sender| connect(sender, address)).and(Ok(sender))
}

/// Does `work` in another directory. A socket's address must be spelled as it was.
fn within(directory: &Path, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let here = descriptor::open(".".as_ref(), O_PATH)?;
    std::env::set_current_dir(directory)?;
    let outcome = work();
    rustix::process::fchdir(here)?;
    outcome
}

/// Removes the file of a socket that nobody has open.
fn remove_if_dead(path: &Path) -> io::Result<()> {
    let is_dead = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    let probe = std::os::unix::net::UnixDatagram::unbound()?;
    if path.metadata().is_ok_and(|file| file.file_type().is_socket())
        && probe.connect(path).is_err_and(is_dead)
    {
        std::fs::remove_file(path)?;
    }
    Ok(())
}

fn bind_patiently(socket: &File, saved: &Socket, address: &[u8]) -> io::Result<()> {
    if saved.is_tcp() {
        set_option(socket, SOL_SOCKET, SO_REUSEADDR, [1, 0])?;
    }
    let may_linger = saved.is_tcp() && saved.options.contains(&(SOL_SOCKET, SO_REUSEADDR, [0, 0]));
    let (began, mut told) = (Instant::now(), false);
    loop {
        let patience = if may_linger { TIME_WAIT } else { PATIENCE };
        match bind(socket, address) {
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

fn set_options(socket: &File, saved: &Socket) -> Result<()> {
    for &(level, name, mut value) in &saved.options {
        let is_size = level == SOL_SOCKET && [SO_RCVBUF, SO_SNDBUF].contains(&name);
        // The kernel tunes the buffers of a TCP connection, unless it is given a size.
        let is_connection = saved.is_tcp() && !matches!(saved.state, State::Unjoined { .. });
        let stays = is_connection
            && (is_size || level == IPPROTO_IPV6 || (level, name) == (SOL_SOCKET, SO_REUSEADDR));
        if !stays && option(socket, level, name).is_ok_and(|fresh| fresh != value) {
            // It doubles the size that it is given.
            value[0] >>= u8::from(is_size);
            set_option(socket, level, name, value).to("set a socket option")?;
        }
    }
    Ok(())
}

impl Made {
    /// Puts one message back.
    pub fn deliver(&self, saved: &Socket, mut bytes: &[u8], rights: &[Rc<File>]) -> io::Result<()> {
        let sender = self.sender.as_ref().ok_or(io::Error::other("it has no address"))?;
        let mut rights: Vec<_> = rights.iter().map(|right| right.as_fd()).collect();
        match saved.is_tcp() {
            true => widen(&self.socket)?,
            false => set_option(sender, SOL_SOCKET, SO_SNDBUF, [1 << 28, 0])?,
        }
        let began = Instant::now();
        loop {
            match rights::send(sender, bytes, &rights) {
                Ok(len) if len == bytes.len() => return Ok(()),
                Ok(len) => (bytes, rights) = (&bytes[len..], Vec::new()),
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock && began.elapsed() < PATIENCE =>
                {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Once all sockets have their addresses and messages.
    pub fn finish(&mut self, saved: &Socket) -> Result<()> {
        let sender = self.sender.take();
        match &saved.state {
            State::Joined(..) if saved.is_shut => {
                let sender = sender.expect("it has a peer");
                rustix::net::shutdown(sender, Shutdown::Write).to("shut a socket down again")?;
            }
            // If the peer is gone, the job finds out when it sends.
            State::Unjoined { peer: Some(peer), .. } => drop(connect(&self.socket, peer)),
            _ => {}
        }
        set_options(&self.socket, saved)
    }
}
