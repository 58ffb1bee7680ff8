//! The tracer's own signals. It blocks them all and takes them one by one.

#![allow(unsafe_code)]

use std::time::Duration;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::task::Task;

/// The kernel's `siginfo_t`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
#[repr(C)]
pub struct SignalInfo {
    pub number: i32,
    errno: i32,
    pub code: i32,
    padding: i32,
    /// Meaningful only if [`SignalInfo::has_sender`].
    pub sender: i32,
    rest: [u32; 27],
}

const _: () = assert!(size_of::<SignalInfo>() == size_of::<libc::siginfo_t>());

impl SignalInfo {
    pub fn new(number: i32, code: i32, sender: i32) -> Self {
        Self { number, code, sender, ..Self::new_zeroed() }
    }

    /// With another id for the sender, or for the child that it tells of.
    pub fn renamed(mut self, other: impl Fn(i32) -> i32) -> Self {
        if self.has_sender() || self.number == libc::SIGCHLD {
            self.sender = other(self.sender);
        }
        self
    }

    /// Whether a process sent it.
    pub fn has_sender(&self) -> bool {
        [libc::SI_USER, libc::SI_TKILL, libc::SI_QUEUE].contains(&self.code)
    }
}

/// The bit of `signal` in a mask.
pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// How signals were set before the tracer took them over, and so how the program must find them.
#[derive(Clone, Copy)]
pub struct Inherited {
    blocked: u64,
    on_child: libc::sighandler_t,
    on_pipe: libc::sighandler_t,
}

impl Inherited {
    /// Blocks all signals, in this thread and those that it starts from now on.
    pub fn take_over() -> Self {
        let blocked = set_mask(!0);
        // SAFETY: no handler is installed. An ignored SIGCHLD would not report stops.
        let on_child = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        // SAFETY: no handler is installed.
        let on_pipe = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        Self { blocked, on_child, on_pipe }
    }

    /// Undoes [`Inherited::take_over`]. Async-signal-safe.
    pub fn give_back(&self) {
        // SAFETY: these are the settings that the process had before.
        unsafe {
            libc::signal(libc::SIGCHLD, self.on_child);
            libc::signal(libc::SIGPIPE, self.on_pipe);
        }
        set_mask(self.blocked);
    }
}

/// Runs `work`, which a signal may end as it would have ended the program.
pub fn interruptible<T>(inherited: &Inherited, work: impl FnOnce() -> T) -> T {
    let endings = bit(libc::SIGINT) | bit(libc::SIGTERM) | bit(libc::SIGHUP) | bit(libc::SIGQUIT);
    set_mask(!endings | inherited.blocked);
    let result = work();
    set_mask(!0);
    result
}

fn set_mask(mask: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: both masks have the eight bytes that the call is told of.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, &mut old, 8) };
    old
}

/// Takes one pending signal of those in `mask`, waiting at most `patience` for it.
pub fn take(mask: u64, patience: Duration) -> Option<SignalInfo> {
    let mut info = SignalInfo::new_zeroed();
    let timeout = [patience.as_secs(), patience.subsec_nanos().into()];
    // SAFETY: the arguments have the layouts of a signal mask, a `siginfo_t` and a `timespec`.
    let taken = unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, &mask, &mut info, &timeout, 8) };
    (taken > 0).then_some(info)
}

/// Sends `signal` to the process of `task`, which may have ended.
pub fn send(task: Task, signal: i32) {
    // SAFETY: the call takes no memory.
    unsafe { libc::kill(task.0, signal) };
}

/// Sends `signal` to this very process.
pub fn send_to_self(signal: i32) {
    send(Task(std::process::id() as i32), signal);
}

/// Makes the tracer's wait for a signal return.
pub fn wake() {
    send_to_self(libc::SIGCHLD);
}

/// Ends this process by `signal`, without a core dump: that is the program's to leave.
pub fn end_by_signal(signal: i32) {
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    send_to_self(signal);
    set_mask(!bit(signal));
}
