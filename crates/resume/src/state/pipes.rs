//! Pipes and socket pairs that the program has to itself, with the bytes that wait in them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use libc::*;
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size};
use serde::{Deserialize, Serialize};

use super::sockets;
use crate::error::{Error, Result};
use crate::sys::proc;
use crate::trace::remote::Remote;

#[derive(Serialize, Deserialize)]
pub enum Channel {
    Pipe { capacity: usize, waiting: Vec<u8> },
    Pair { kind: u64, ends: [End; 2] },
}

#[derive(Default, Serialize, Deserialize)]
pub struct End {
    waiting: Vec<u8>,
    /// Whether nothing more can arrive.
    is_shut: bool,
}

impl Channel {
    /// The pipe that `fd` is either end of.
    pub fn save_pipe(remote: &Remote, fd: u64) -> io::Result<Self> {
        let pipe = open(remote, fd, File::options().read(true))?;
        let capacity = fcntl_getpipe_size(&pipe)?;
        let mut waiting = vec![0; rustix::io::ioctl_fionread(&pipe)? as usize];
        if !waiting.is_empty() {
            let (mut copy, into) = io::pipe()?;
            fcntl_setpipe_size(&into, capacity)?;
            rustix::pipe::tee(&pipe, into, waiting.len(), SpliceFlags::NONBLOCK)?;
            copy.read_exact(&mut waiting)?;
        }
        Ok(Self::Pipe { capacity, waiting })
    }

    /// The pair that `fd` is an end of, with nothing in it yet.
    pub fn pair(remote: &Remote, fd: u64) -> io::Result<Self> {
        let kind = sockets::option(remote, fd, SOL_SOCKET, SO_TYPE)?[0];
        Ok(Self::Pair { kind, ends: Default::default() })
    }

    pub fn save_end(&mut self, remote: &Remote, fd: u64, side: usize) -> Result<()> {
        let Self::Pair { kind, ends } = self else { return Ok(()) };
        let poll = remote.put(&[fd as u32, (POLLIN | POLLRDHUP) as u32])?;
        remote.call(SYS_poll, &[poll, 1])?;
        let ready: i16 = remote.memory().read(poll + 6)?;
        ends[side].is_shut = ready & POLLRDHUP != 0;
        let len = remote.fetch::<u32>(SYS_ioctl, &[fd, FIONREAD])?;
        if len > 0 {
            let (buffer, flags) = (remote.room(len as usize)?, (MSG_PEEK | MSG_DONTWAIT) as u64);
            let got = remote.call(SYS_recvfrom, &[fd, buffer, len.into(), flags])?;
            if *kind != SOCK_STREAM as u64 || got != u64::from(len) {
                return Err(Error::Unsaveable("a socket pair with unread messages".into()));
            }
            ends[side].waiting = remote.memory().read_bytes(buffer, len as usize)?;
        }
        Ok(())
    }

    /// Returns new descriptors of its two ends; of a pipe, the one for reading first.
    pub fn create(&self, remote: &Remote) -> io::Result<[u64; 2]> {
        match self {
            Self::Pipe { capacity, waiting } => {
                let fds = remote.fetch::<[u32; 2]>(SYS_pipe, &[])?.map(u64::from);
                let mut pipe = open(remote, fds[1], File::options().write(true))?;
                fcntl_setpipe_size(&pipe, *capacity)?;
                pipe.write_all(waiting).and(Ok(fds))
            }
            Self::Pair { kind, ends } => {
                let fds = remote
                    .fetch::<[u32; 2]>(SYS_socketpair, &[AF_UNIX as u64, *kind, 0])?
                    .map(u64::from);
                for (end, peer) in ends.iter().zip(fds.into_iter().rev()) {
                    if !end.waiting.is_empty() {
                        let len = end.waiting.len() as u64;
                        sockets::set_option(
                            remote,
                            peer,
                            SOL_SOCKET,
                            SO_SNDBUF,
                            [len.max(1 << 17), 0],
                        )?;
                        let args = [peer, remote.put(&end.waiting[..])?, len, MSG_DONTWAIT as u64];
                        if remote.call(SYS_sendto, &args)? != len {
                            return Err(io::Error::other(
                                "a socket pair cannot hold its unread bytes",
                            ));
                        }
                    }
                    if end.is_shut {
                        remote.call(SYS_shutdown, &[peer, SHUT_WR as u64])?;
                    }
                }
                Ok(fds)
            }
        }
    }
}

fn open(remote: &Remote, fd: u64, options: &mut std::fs::OpenOptions) -> io::Result<File> {
    options.custom_flags(O_NONBLOCK).open(proc::fd_path(remote.task, fd as i32))
}
