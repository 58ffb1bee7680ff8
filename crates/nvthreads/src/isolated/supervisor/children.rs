//! The program's children. The supervisor reaps them along with the threads, and keeps what became of
//! them until the program asks.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Release;

use libc::{CLD_CONTINUED, CLD_DUMPED, CLD_EXITED, CLD_KILLED, P_ALL, P_PGID, P_PID, rusage};
use libc::{WCONTINUED, WEXITED, WNOHANG, WNOWAIT, WSTOPPED};

use super::{Answer, supervisor_table};
use crate::isolated::signal::signal_table;
use crate::isolated::state::threads;
use crate::os::signal::Info;
use crate::os::{Errno, Outcome, output, sys};
use crate::wait::{ALL, futex};

const ANY_CHANGE: i32 = WEXITED | WSTOPPED | WCONTINUED;

/// A change in the state of a child of the supervisor.
#[derive(Clone, Copy)]
pub struct Event {
    pub info: Info,
    usage: rusage,
    group: i32,
}

pub fn no_usage() -> rusage {
    // SAFETY: it consists of integers.
    unsafe { std::mem::zeroed() }
}

fn waitid(kind: u32, id: i32, options: i32) -> Outcome<Event> {
    let mut event = Event { info: Info::default(), usage: no_usage(), group: 0 };
    let options = (options | libc::__WALL) as usize;
    let arguments =
        [kind as usize, id as usize, output(&mut event.info), options, output(&mut event.usage)];
    // SAFETY: the kernel fills the two structures.
    unsafe { sys::call(libc::SYS_waitid, arguments) }.and(Ok(event))
}

fn group_of(pid: i32) -> i32 {
    // SAFETY: the call takes no memory.
    unsafe { sys::call(libc::SYS_getpgid, [pid as usize]) }.map_or(-1, |group| group as i32)
}

pub fn next_event() -> Option<Event> {
    let pid = waitid(P_ALL, 0, ANY_CHANGE | WNOWAIT | WNOHANG).ok()?.info.pid;
    let group = (pid != 0).then(|| group_of(pid))?;
    // A child that was stopped and has been continued since leaves nothing to report.
    let event = waitid(P_PID, pid, ANY_CHANGE | WNOHANG).ok().filter(|event| event.info.pid != 0);
    event.map(|event| Event { group, ..event }).or_else(next_event)
}

pub fn reap(pid: i32) {
    while waitid(P_PID, pid, WEXITED).err() == Some(Errno(libc::EINTR)) {}
}

impl Event {
    pub fn is_end(&self) -> bool {
        [CLD_EXITED, CLD_KILLED, CLD_DUMPED].contains(&self.info.code)
    }

    pub fn processor_nanos(&self) -> u64 {
        let times = [self.usage.ru_utime, self.usage.ru_stime];
        times.iter().map(|time| (time.tv_sec * 1_000_000 + time.tv_usec) as u64 * 1000).sum()
    }

    /// The option of `waitid` that asks for it.
    fn option(&self) -> i32 {
        match self.info.code {
            _ if self.is_end() => WEXITED,
            CLD_CONTINUED => WCONTINUED,
            _ => WSTOPPED,
        }
    }
}

#[derive(Default)]
pub struct Children {
    alive: BTreeSet<i32>,
    unreported: Vec<Event>,
    /// The user and system time of those that were waited for, in microseconds.
    times: [i64; 2],
}

impl Children {
    pub fn adopt(&mut self, pid: i32) {
        if waitid(P_PID, pid, ANY_CHANGE | WNOHANG | WNOWAIT).is_ok() {
            self.alive.insert(pid);
        }
    }

    /// Whether a child runs that has not executed another program.
    pub fn has_fork_running(&self) -> bool {
        let program = |process: &dyn std::fmt::Display| {
            std::fs::read_link(format!("/proc/{process}/exe")).ok()
        };
        self.alive.iter().any(|pid| program(pid).is_some_and(|its| Some(its) == program(&"self")))
    }

    /// Returns the SIGCHLD that the program is due, if any.
    pub fn note(&mut self, event: Event) -> Option<Info> {
        let action = signal_table().actions.with(|actions| actions.0[libc::SIGCHLD as usize]);
        let ignored = action.handler == libc::SIG_IGN;
        self.unreported.retain(|old| old.info.pid != event.info.pid);
        if event.is_end() {
            self.alive.remove(&event.info.pid);
        }
        if !(event.is_end() && (ignored || action.has(libc::SA_NOCLDWAIT))) {
            self.unreported.push(event);
        }
        supervisor_table().child_events.fetch_add(1, Release);
        futex::wake(&supervisor_table().child_events, ALL);
        (!ignored && (event.is_end() || !action.has(libc::SA_NOCLDSTOP))).then_some(event.info)
    }

    pub fn wait(&mut self, kind: u32, id: i32, options: i32) -> Answer {
        let wanted_group = if id == 0 { group_of(0) } else { id };
        let selects = |pid: i32, group: i32| {
            kind == P_ALL || kind == P_PID && pid == id || kind == P_PGID && group == wanted_group
        };
        if ![P_ALL, P_PID, P_PGID].contains(&kind) || options & ANY_CHANGE == 0 {
            return Err(Errno(libc::EINVAL)).into();
        }
        let found = self.unreported.iter().position(|event| {
            selects(event.info.pid, event.group) && event.option() & options != 0
        });
        let Some(index) = found else {
            // One from before the engine started is known only to the kernel.
            if kind == P_PID && threads().unreaped().all(|(pid, _)| pid != id) {
                self.adopt(id);
            }
            let any = self.alive.iter().any(|&pid| selects(pid, group_of(pid)));
            return any.then_some(0).ok_or(Errno(libc::ECHILD)).into();
        };
        let event = if options & WNOWAIT == 0 {
            self.unreported.remove(index)
        } else {
            self.unreported[index]
        };
        if event.is_end() && options & WNOWAIT == 0 {
            for (total, time) in
                self.times.iter_mut().zip([event.usage.ru_utime, event.usage.ru_stime])
            {
                *total += time.tv_sec * 1_000_000 + time.tv_usec;
            }
        }
        Answer { info: event.info, usage: event.usage, ..Ok(event.info.pid as usize).into() }
    }

    pub fn usage(&self) -> rusage {
        let [ru_utime, ru_stime] = self.times.map(|micros| libc::timeval {
            tv_sec: micros / 1_000_000,
            tv_usec: micros % 1_000_000,
        });
        rusage { ru_utime, ru_stime, ..no_usage() }
    }
}
