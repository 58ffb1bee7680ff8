//! Examines the job's sockets, without taking anything out of them.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use libc::*;
use rustix::event::PollFlags;
use rustix::net::RecvFlags;

use super::{Message, Notes, Socket, State, internet, peers, place, show, widen};
use crate::error::{Error, Result};
use crate::files::calls::socket_path;
use crate::sys::descriptor::{self, address, exchange, option, set_option};
use crate::sys::proc;
use crate::sys::rights;
use crate::sys::task::Task;
use crate::trace::handle::Handle;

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
/// How long a TCP connection gets to hand all that was sent to its other end.
const PATIENCE: Duration = Duration::from_millis(50);

/// The sockets that a commit has found so far.
#[derive(Default)]
pub struct Seen {
    indices: HashMap<u64, usize>,
    connected: Vec<Connected>,
    listening: HashSet<Vec<u8>>,
}

/// A socket whose peer may be among those still to come.
struct Connected {
    holder: Task,
    index: usize,
    inode: u64,
    file: File,
    peer: Vec<u8>,
}

/// Descriptors in flight, each with the index of its message.
type Rights = Vec<(usize, File)>;

impl Seen {
    /// Adds descriptor `fd` to `saved`. Returns its index, and what is on its way to it.
    pub fn add(
        &mut self,
        handle: &Handle,
        fd: i32,
        inode: u64,
        saved: &mut Vec<Socket>,
        notes: &Notes,
    ) -> Result<(usize, Rights)> {
        let index = saved.len();
        self.indices.insert(inode, index);
        if let Some(&kind) = notes.outside.get(&inode) {
            saved.push(Socket::broken(kind));
            return Ok((index, Vec::new()));
        }
        let file = handle.take(fd)?;
        let get = |name| option(&file, SOL_SOCKET, name).map(|value| value[0] as i32);
        let mut socket = Socket::broken([get(SO_DOMAIN)?, get(SO_TYPE)?, get(SO_PROTOCOL)?]);
        let [domain, kind, _] = socket.kind;
        if ![AF_UNIX, AF_INET, AF_INET6].contains(&domain) || kind == SOCK_RAW {
            return Err(Error::Unsaveable(format!(
                "a raw socket or one of address family {domain}"
            )));
        }
        let (own, peer, state) =
            (address(&file, false)?, address(&file, true).ok(), descriptor::readiness(&file)?);
        let is_listening = get(SO_ACCEPTCONN)? != 0;
        if is_listening && state.contains(PollFlags::IN) && notes.dialled.contains(&place(&own)) {
            return Err(Error::Passing(format!(
                "a connection to {} that is not accepted yet",
                show(&own)
            )));
        }
        self.listening.extend(is_listening.then(|| place(&own)));
        let value = |&(level, name)| Some((level, name, option(&file, level, name).ok()?));
        socket.options = OPTIONS.iter().filter_map(value).collect();
        socket.is_shut = state.contains(PollFlags::RDHUP);
        if socket.is_tcp() && (is_listening || peer.is_some()) {
            // Or else its port would be blocked for a minute after a kill.
            set_option(&file, SOL_SOCKET, SO_REUSEADDR, [1, 0])?;
        }
        const CLOSE: u8 = 7;
        let is_under_way =
            option(&file, IPPROTO_TCP, TCP_INFO).is_ok_and(|info| info[0] as u8 != CLOSE);
        if kind == SOCK_DGRAM || is_listening || !(peer.is_some() || is_under_way || socket.is_shut)
        {
            let directory = std::fs::read_link(proc::path(handle.task, "cwd"))?;
            let path = socket_path(&own).map(|path| directory.join(path));
            let renamed =
                path.as_ref().filter(|path| !path.exists()).and_then(|old| sibling(old, inode));
            let found = renamed.clone().or(path).and_then(|path| path.metadata().ok());
            let (file, renamed) =
                (found.map(|found| (directory.into(), found.mode())), renamed.map(Into::into));
            socket.state = State::Unjoined { is_listening, peer: peer.clone(), file, renamed };
        } else if peer.is_none() && is_under_way && !notes.dialled.is_disjoint(&self.listening) {
            return Err(Error::Passing("a connection that is being opened".into()));
        }
        socket.address = internet(&own).map_or(own.len() > 2, |own| own.port() != 0).then_some(own);
        let mut rights = Vec::new();
        if !is_listening
            && state.contains(PollFlags::IN)
            && (domain == AF_UNIX || peer.is_none() && socket.is_tcp())
        {
            (socket.waiting, rights) = peek(&file, &socket)?;
        }
        if let Some(peer) = peer.filter(|_| domain == AF_UNIX || socket.is_tcp()) {
            self.connected.push(Connected { holder: handle.task, index, inode, file, peer });
        }
        saved.push(socket);
        Ok((index, rights))
    }

    /// Finds the connections that have both ends in the job, whose processes `names` has.
    pub fn join(
        self,
        saved: &mut [Socket],
        notes: &mut Notes,
        names: &HashMap<i32, i32>,
        holder: &mut Option<Task>,
    ) -> Result<()> {
        notes.pairs.retain(|inode, _| self.indices.contains_key(inode));
        notes.outside.retain(|inode, _| self.indices.contains_key(inode));
        let route = |end: &Connected| {
            Some((internet(saved[end.index].address.as_ref()?)?, internet(&end.peer)?))
        };
        let routes: HashMap<_, _> =
            self.connected.iter().filter_map(|end| Some((route(end)?, end))).collect();
        let by_inode: HashMap<_, _> = self.connected.iter().map(|end| (end.inode, end)).collect();
        let unix_peer = |end: &Connected| {
            notes.pairs.get(&end.inode).map_or_else(|| peers::of_unix(end.inode), |&peer| Ok(peer))
        };
        let mut outcomes = Vec::new();
        for end in &self.connected {
            *holder = Some(end.holder);
            let socket = &saved[end.index];
            let is_to_job = || self.listening.contains(&place(&end.peer));
            let (peer, is_unsettled) = match (route(end), socket.is_tcp()) {
                (Some((own, peer)), true) => {
                    let other =
                        routes.get(&(peer, own)).copied().filter(|other| other.index != end.index);
                    let is_ours = is_to_job()
                        || notes.pairs.contains_key(&end.inode)
                        || notes.dialled.contains(&own.port().to_be_bytes()[..])
                        || notes.dialled.contains(&place(&end.peer));
                    (other, other.is_none() && is_ours && peers::is_ownerless(own, peer))
                }
                _ => match unix_peer(end) {
                    Ok(inode) => {
                        let other =
                            by_inode.get(&inode).copied().filter(|other| other.index != end.index);
                        let other = other
                            .filter(|other| unix_peer(other).is_ok_and(|back| back == end.inode));
                        (other, inode == 0 && is_to_job() && socket.kind[1] != SOCK_DGRAM)
                    }
                    Err(_) => {
                        let maker = option(&end.file, SOL_SOCKET, SO_PEERCRED)?[0] as i32;
                        if !socket.is_shut && (names.contains_key(&maker) || maker == proc::own().0)
                        {
                            return Err(Error::Unsaveable(
                                "a Unix connection, on a kernel without unix_diag".into(),
                            ));
                        }
                        (None, false)
                    }
                },
            };
            if is_unsettled && !socket.is_shut {
                return Err(Error::Passing("a connection that is being opened or closed".into()));
            }
            outcomes.push(peer);
        }
        for (end, peer) in self.connected.iter().zip(outcomes) {
            *holder = Some(end.holder);
            let socket = &mut saved[end.index];
            if socket.is_tcp() && (peer.is_some() || socket.is_shut) {
                peer.map_or(Ok(()), |peer| flush(&peer.file, &end.file))?;
                socket.is_shut = descriptor::readiness(&end.file)?.contains(PollFlags::RDHUP);
                socket.waiting = peek(&end.file, socket)?.0;
            }
            match peer {
                Some(peer) => socket.state = State::Joined(peer.index, end.peer.clone()),
                None if matches!(socket.state, State::Broken) && !socket.is_shut => {
                    // Half of a stranger's message would be worse than none.
                    *socket = Socket::broken(socket.kind);
                    notes.outside.insert(end.inode, socket.kind);
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// The file of the socket `inode`, if that is in the directory of its `old` name. The JVM renames
/// one into place.
fn sibling(old: &Path, inode: u64) -> Option<PathBuf> {
    let number = peers::file_of_unix(inode)?;
    let is_it = |file: Metadata| file.file_type().is_socket() && file.ino() as u32 == number;
    let entries = old.parent()?.read_dir().ok()?.flatten();
    let mut sockets = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()));
    sockets.find(|entry| entry.metadata().is_ok_and(is_it)).map(|entry| entry.path())
}

/// Moves all that `from` has sent into the queue of `to`, where it can be read.
fn flush(from: &File, to: &File) -> Result<()> {
    let began = Instant::now();
    for attempt in 0.. {
        if exchange(from, TIOCOUTQ, 0)? == 0 {
            break;
        } else if began.elapsed() > PATIENCE {
            return Err(Error::Passing(
                "a TCP connection with more unread bytes than can be copied".into(),
            ));
        } else if attempt > 0 {
            widen(to)?;
            std::thread::sleep(Duration::from_micros(100));
        }
        // These send an acknowledgement that was put off, and tell of the wider window.
        set_option(to, IPPROTO_TCP, TCP_QUICKACK, [1, 0])?;
        let _ = rights::receive(to, &mut [0], RecvFlags::PEEK);
    }
    Ok(())
}

/// The unread messages of `file`, which keeps them.
fn peek(file: &File, socket: &Socket) -> io::Result<(Vec<Message>, Rights)> {
    let (mut messages, mut rights, len) =
        (Vec::new(), Vec::new(), rustix::io::ioctl_fionread(file).unwrap_or(0) as usize);
    if socket.is_tcp() {
        let mut bytes = vec![0; len];
        if len > 0 {
            let (got, _) = rights::receive(file, &mut bytes, RecvFlags::PEEK)?;
            bytes.truncate(got);
            messages.push(Message { bytes, rights: Vec::new() });
        }
        return Ok((messages, rights));
    }
    let (offset, is_stream) =
        (option(file, SOL_SOCKET, SO_PEEK_OFF)?, socket.kind[1] == SOCK_STREAM);
    set_option(file, SOL_SOCKET, SO_PEEK_OFF, [0, 0])?;
    let (mut buffer, mut total) = (vec![0; len.max(1 << 16)], 0);
    let outcome = loop {
        // A longer datagram is looked at again, with room for it.
        let flags = if is_stream { RecvFlags::PEEK } else { RecvFlags::PEEK | RecvFlags::TRUNC };
        match rights::receive(file, &mut buffer, flags) {
            Ok((0, files)) if files.is_empty() && (is_stream || socket.is_shut && total >= len) => {
                break Ok(());
            }
            Ok((got, _)) if got > buffer.len() => {
                buffer.resize(got, 0);
                set_option(file, SOL_SOCKET, SO_PEEK_OFF, [total as u64, 0])?;
            }
            Ok((got, files)) => {
                // Descriptors belong to the last of the writes that a stream has run together.
                let mut earlier = 0;
                if is_stream && !files.is_empty() {
                    set_option(file, SOL_SOCKET, SO_PEEK_OFF, [total as u64, 0])?;
                    earlier = descriptor::start_of_write(file, got.saturating_sub(1));
                    set_option(file, SOL_SOCKET, SO_PEEK_OFF, [(total + got) as u64, 0])?;
                }
                let message = |bytes: &[u8]| Message { bytes: bytes.into(), rights: Vec::new() };
                messages.extend((earlier > 0).then(|| message(&buffer[..earlier])));
                rights.extend(files.into_iter().map(|file| (messages.len(), file)));
                messages.push(message(&buffer[earlier..got]));
                total += got;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break Ok(()),
            Err(error) => break Err(error),
        }
        if is_stream && total >= len {
            break Ok(());
        }
    };
    set_option(file, SOL_SOCKET, SO_PEEK_OFF, offset)?;
    outcome.and(Ok((messages, rights)))
}
