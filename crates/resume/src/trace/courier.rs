//! Carries open files between the tracer and a process, through a Unix socket that lasts as long
//! as the errand. Containers allow that, and forbid `pidfd_getfd`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use libc::*;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::remote::Remote;
use crate::sys::descriptor;
use crate::sys::rights::{receive, send};
use crate::sys::task::Task;

pub struct Courier {
    near: OwnedFd,
    /// The process's end.
    far: u64,
}

impl Courier {
    /// Connects to `process`, of which `remote` is a thread.
    pub fn open(remote: &Remote, process: Task) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let listener =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        // With nothing but a family, the kernel chooses an abstract name.
        descriptor::bind(&listener, &(AF_UNIX as u16).to_ne_bytes())?;
        rustix::net::listen(&listener, 8)?;
        let address = descriptor::address(&listener, false)?;
        let far =
            remote.call(SYS_socket, &[AF_UNIX as u64, (SOCK_STREAM | SOCK_NONBLOCK) as u64])?;
        let connect = || loop {
            remote.call(SYS_connect, &[far, remote.put(&address[..])?, address.len() as u64])?;
            // Anyone could have found the name.
            while let Ok(near) = rustix::net::accept_with(&listener, flags) {
                if descriptor::option(&near, SOL_SOCKET, SO_PEERCRED)?[0] as i32 == process.0 {
                    return io::Result::Ok(near);
                }
            }
        };
        Ok(Self { near: connect().inspect_err(|_| drop(remote.close(far)))?, far })
    }

    /// Gives the process's end the number `fd`, which must be free or its own.
    pub fn move_to(&mut self, remote: &Remote, fd: u64) -> io::Result<()> {
        remote.renumber(self.far, fd)?;
        self.far = fd;
        Ok(())
    }

    pub fn take(&self, remote: &Remote, fd: i32) -> io::Result<File> {
        remote.call(SYS_sendmsg, &[self.far, message(remote, fd)?.0])?;
        let (_, mut files) = receive(&self.near, &mut [0], RecvFlags::empty())?;
        files.pop().ok_or(io::Error::from_raw_os_error(EMFILE))
    }

    /// Returns the descriptor that the process gets.
    pub fn give(&self, remote: &Remote, file: impl AsFd) -> io::Result<u64> {
        send(&self.near, &[0], &[file.as_fd()])?;
        let (header, place) = message(remote, -1)?;
        remote.call(SYS_recvmsg, &[self.far, header])?;
        let fd: i32 = remote.memory().read(place)?;
        fd.try_into().map_err(|_| io::Error::from_raw_os_error(EMFILE))
    }

    pub fn close(self, remote: &Remote) -> io::Result<()> {
        remote.close(self.far)
    }
}

/// Puts a `msghdr` with one byte and one descriptor into the process. Returns the addresses of the
/// header and of the descriptor.
fn message(remote: &Remote, fd: i32) -> io::Result<(u64, u64)> {
    let at = remote.room(13 * 8)?;
    let (vector, control, byte) = (at + 7 * 8, at + 9 * 8, at + 12 * 8);
    let kind = SOL_SOCKET as u64 | (SCM_RIGHTS as u64) << 32;
    remote.memory().write(at, &[0, 0, vector, 1, control, 24, 0, byte, 1, 20, kind, fd as u64])?;
    Ok((at, control + 16))
}
