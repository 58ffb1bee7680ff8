//! Seccomp notifications, with which a thread waits for the tracer at a fraction of the cost of a
//! ptrace stop. They do not show the outcome of a call, and cannot change its arguments.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use super::descriptor::exchange;
use super::task::Task;
use super::{checked, spawn};

/// A thread that waits before a system call. Only SIGKILL can take it from there.
#[derive(Clone, Copy)]
pub struct Request {
    id: u64,
    pub task: Task,
    pub call: i64,
    /// That of its `syscall` instruction.
    pub address: u64,
    pub args: [u64; 6],
}

pub struct Listener(OwnedFd);

/// Adds a filter to this process, and returns what listens to it. It takes Linux 5.19, and no other
/// filter with a listener. Allocates nothing.
pub fn install(filter: &[u64]) -> io::Result<OwnedFd> {
    let program = [filter.len() as u64, filter.as_ptr() as u64];
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | spawn::NO_SLOWDOWN;
    // SAFETY: `program` has the layout of `sock_fprog`, and points at that many instructions.
    let fd = checked(unsafe { libc::syscall(libc::SYS_seccomp, 1, flags, &program) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SAME_PROCESSOR: u64 = 1;
        // SAFETY: the request takes no memory. Before Linux 6.6 it fails, and answers are slower.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SAME_PROCESSOR) };
        Self(fd)
    }

    /// Once `poll` has found one. A signal may have taken the thread away since.
    pub fn receive(&self) -> Option<Request> {
        const RECEIVE: libc::Ioctl = 0xc050_2100;
        let [id, task, call, next, args @ ..] = exchange(&self.0, RECEIVE, [0u64; 10]).ok()?;
        let (task, call) = (Task(task as i32), (call as i32).into());
        Some(Request { id, task, call, address: next - 2, args })
    }

    /// Lets the call run, or else gives it `result` in its place.
    pub fn answer(&self, request: &Request, result: Option<i64>) {
        const SEND: libc::Ioctl = 0xc018_2101;
        const PROCEED: u64 = 1 << 32;
        let outcome = result.map_or([0, PROCEED], |result| [result as u64, 0]);
        // It fails only if the thread has been killed.
        let _ = exchange(&self.0, SEND, [request.id, outcome[0], outcome[1]]);
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
