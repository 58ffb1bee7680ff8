//! What traced threads report. The `waitpid` of nix would lose a report of a real-time signal.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::checked;
use super::task::Task;

thread_local! {
    /// Reports that came while one thread was waited for. Like tracing, it belongs to a thread.
    static BACKLOG: RefCell<VecDeque<(Task, Event)>> = RefCell::default();
}

/// Why a thread stopped, or that it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Ended(ExitStatus),
    /// A followed thread enters a system call.
    Entry,
    /// A followed thread leaves a system call.
    Exit,
    /// A filter selected the system call that it enters.
    Selected,
    /// It started a thread or process.
    Spawned,
    Exec,
    /// It was interrupted, is new, or was continued by SIGCONT.
    Trap,
    /// Job control stopped it, by this signal.
    Suspended(i32),
    /// It is about to receive this signal.
    Signal(i32),
}

/// The next report, if one is ready.
pub fn poll() -> io::Result<Option<(Task, Event)>> {
    match BACKLOG.with_borrow_mut(VecDeque::pop_front) {
        None => receive(libc::WNOHANG),
        report => Ok(report),
    }
}

/// Waits for the next report of `task`, and keeps those of others for [`poll`].
///
/// Waiting for that thread alone could hang: the end of a process's first thread is held back
/// until the ends of its others have been collected.
pub fn next_of(task: Task) -> io::Result<Event> {
    let kept = BACKLOG.with_borrow_mut(|backlog| {
        backlog.remove(backlog.iter().position(|report| report.0 == task)?)
    });
    if let Some((_, event)) = kept {
        return Ok(event);
    }
    loop {
        match receive(0)? {
            Some((from, event)) if from == task => return Ok(event),
            Some((from, event)) => put_back(from, event),
            None => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
        }
    }
}

/// Keeps a report for [`poll`].
pub fn put_back(task: Task, event: Event) {
    BACKLOG.with_borrow_mut(|backlog| backlog.push_back((task, event)));
}

fn receive(flags: i32) -> io::Result<Option<(Task, Event)>> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let task = match checked(unsafe { libc::waitpid(-1, &mut status, libc::__WALL | flags) }) {
        Ok(0) => return Ok(None),
        Ok(id) => Task(id),
        Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(None),
        Err(error) => return Err(error),
    };
    if !libc::WIFSTOPPED(status) {
        return Ok(Some((task, Event::Ended(ExitStatus::from_raw(status)))));
    }
    const SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;
    let event = match (status >> 16, libc::WSTOPSIG(status)) {
        (0, SYSTEM_CALL) if task.message().is_ok_and(|side| side == 1) => Event::Entry,
        (0, SYSTEM_CALL) => Event::Exit,
        (0, signal) => Event::Signal(signal),
        (libc::PTRACE_EVENT_SECCOMP, _) => Event::Selected,
        (libc::PTRACE_EVENT_EXEC, _) => Event::Exec,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Event::Trap,
        (libc::PTRACE_EVENT_STOP, signal) => Event::Suspended(signal),
        _ => Event::Spawned,
    };
    Ok(Some((task, event)))
}
