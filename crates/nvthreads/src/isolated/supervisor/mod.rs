//! The supervisor: the process that was started, which stands for the program to the outside.
//!
//! It is the parent of every thread and child, routes the signals that are sent to the program, keeps
//! its timers, and ends as the program did once no thread is left. It shares the program's descriptors
//! and none of its memory. Its other threads are the keeper.

#![allow(unsafe_code)]

mod children;
mod exec;
mod traits;

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP};

use self::children::{Children, Event};
use super::keeper::Keeper;
use super::signal::signal_table;
use super::state::{Slot, control, kernel_id, threads};
use crate::layout::{self, table};
use crate::os::signal::{Info, bit, die_of, wait_for};
use crate::os::{FAILURE, Outcome, input, output, say, sys};
use crate::relaunch::Relaunch;
use crate::settings::{End, settings};
use crate::token::{Locked, Mailbox};

/// Room for a structure that a delegated call reads or writes.
pub type Data = [u64; 8];

#[derive(Clone, Copy)]
pub enum Request {
    /// Make a call. The arguments at `reads` and `writes` stand for `data` and for the answer's.
    Call {
        number: i64,
        arguments: [usize; 6],
        reads: Option<usize>,
        writes: Option<usize>,
        data: Data,
    },
    /// The program has made this child.
    Adopt(i32),
    /// `waitid`, without sleeping. The outcome is the child's id, or 0.
    Wait {
        kind: u32,
        id: i32,
        options: i32,
    },
    ChildrensUsage,
    /// The outcome is the time that all threads have run, in nanoseconds.
    ProcessorTime,
    Stop,
    /// Execute what is in the buffer. There is no answer.
    Exec {
        mask: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Answer {
    pub outcome: Outcome,
    pub data: Data,
    pub info: Info,
    pub usage: libc::rusage,
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, data: Data::default(), info: Info::default(), usage: children::no_usage() }
    }
}

pub struct Table {
    requests: Mailbox<Request, Answer>,
    pub exec: Locked<exec::ExecBuffer>,
    /// Counts changes in the state of the program's children.
    pub child_events: AtomicU32,
    /// How many threads may have lost the right to wake the supervisor.
    unheard: AtomicU32,
}

table!(pub fn supervisor_table() -> Table = layout::SUPERVISOR);

/// Called by a thread, in a critical stretch.
pub fn ask(request: Request) -> Answer {
    supervisor_table().requests.ask(request, || _ = sys::kill(settings().pid, SIGCHLD))
}

/// Has the supervisor look for requests during `work`, in which the thread may become another user.
pub fn while_polled<T>(work: impl FnOnce() -> T) -> T {
    supervisor_table().unheard.fetch_add(1, Release);
    let _ = sys::kill(settings().pid, SIGCHLD);
    let result = work();
    supervisor_table().unheard.fetch_sub(1, Release);
    result
}

struct Supervisor {
    keeper: Keeper,
    relaunch: Relaunch,
    children: Children,
    has_had_children: bool,
    /// For a timer that signals one thread, that thread's process.
    timer_targets: HashMap<i32, i32>,
    /// The processor time of threads that have ended, and the most that the program was told of its own.
    ended_nanos: u64,
    reported_nanos: u64,
}

/// All signals must be blocked.
pub fn supervise(keeper: Keeper, relaunch: Relaunch) -> ! {
    let mut supervisor = Supervisor {
        keeper,
        relaunch,
        children: Children::default(),
        has_had_children: false,
        timer_targets: HashMap::new(),
        ended_nanos: 0,
        reported_nanos: 0,
    };
    loop {
        while let Some(event) = children::next_event() {
            supervisor.note(event);
        }
        supervisor_table().requests.serve(|request| supervisor.answer(request));
        if supervisor_table().unheard.load(Acquire) > 0 {
            std::thread::sleep(std::time::Duration::from_micros(50));
        } else if let Some(info) = wait_for(u64::MAX).ok().filter(|info| info.signal != SIGCHLD) {
            supervisor.route(info);
        }
    }
}

fn signal_threads(signal: i32) {
    threads().unreaped().for_each(|(pid, _)| _ = sys::kill(pid, signal));
}

/// Stops the program, until the supervisor is continued.
fn suspend(signal: i32) {
    signal_threads(SIGSTOP);
    die_of(signal);
    signal_threads(SIGCONT);
}

impl Supervisor {
    fn route(&mut self, info: Info) {
        let action = signal_table().actions.with(|actions| actions.0[info.signal as usize]);
        let accepts = |(_, slot): (_, &Slot)| slot.accepts.load(Relaxed) & bit(info.signal) != 0;
        let stops = action.handler == libc::SIG_DFL && threads().live().any(accepts);
        match info.signal {
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU if stops => return suspend(info.signal),
            SIGCONT => signal_threads(SIGCONT),
            _ => {}
        }
        let timer = self.timer_targets.get(&info.pid).filter(|_| info.code == libc::SI_TIMER);
        signal_table().pending.post(info, timer.copied().unwrap_or(0));
        signal_table().pending.route();
    }

    fn note(&mut self, event: Event) {
        let thread = threads().unreaped().find(|&(pid, _)| pid == event.info.pid);
        let Some((pid, slot)) = thread else {
            if let Some(info) = self.children.note(event) {
                self.route(info);
            }
            return;
        };
        if !event.is_end() {
            return;
        }
        let ended_alone = slot.ended.load(Acquire) && event.info.code == libc::CLD_EXITED;
        self.ended_nanos += event.processor_nanos();
        slot.pid.store(0, Release);
        if ended_alone && threads().unreaped().next().is_some() {
            return;
        }
        // Two threads may exit at once, and the later one leaves its id.
        let committer = control().clean_exit.load(Acquire);
        let has_committed = committer == pid || committer != 0 && event.info.value as i32 == 0;
        let clean = ended_alone || has_committed && event.info.code == libc::CLD_EXITED;
        self.end(if clean { End::Clean } else { End::Crash });
        let status = event.info.value as i32;
        if event.info.code != libc::CLD_EXITED {
            // The thread has dumped the core that is of use.
            let _ = rustix::process::set_dumpable_behavior(
                rustix::process::DumpableBehavior::NotDumpable,
            );
            die_of(status);
            sys::exit(128 + status as usize);
        }
        sys::exit(status as usize)
    }

    /// Ends every thread and closes the store. Exits if the keeper has failed.
    fn end(&mut self, end: End) {
        // A thread that is being killed may just have made another.
        while let Some((pid, slot)) = threads().unreaped().next() {
            signal_threads(SIGKILL);
            children::reap(pid);
            slot.pid.store(0, Release);
        }
        if !self.keeper.finish(end) {
            sys::exit(FAILURE);
        }
        let is_wrapper = self.has_had_children && !threads().has_had_company();
        if settings().private && is_wrapper && end != End::Exec {
            say(format_args!(
                "nothing was made private: the program started no thread, and its child processes \
                 are not covered. End a wrapper script with exec"
            ));
        }
        if end == End::Clean && self.children.has_fork_running() {
            say(format_args!(
                "the program has ended, and a child that it forked runs on unprotected: \
                 keep a daemon in the foreground"
            ));
        }
    }

    fn answer(&mut self, request: Request) -> Answer {
        match request {
            Request::Call { number, mut arguments, reads, writes, mut data } => {
                let target = (number == libc::SYS_timer_create).then(|| take_target(&mut data));
                let mut result = Data::default();
                reads.inspect(|&index| arguments[index] = input(&data));
                writes.inspect(|&index| arguments[index] = output(&mut result));
                // SAFETY: the gate delegates only calls whose memory is these two structures.
                let outcome = unsafe { sys::call(number, arguments) };
                if let (Some(target), Ok(_)) = (target, outcome) {
                    self.timer_targets.insert(result[0] as i32, target);
                }
                Answer { data: result, ..outcome.into() }
            }
            Request::Adopt(pid) => {
                self.children.adopt(pid);
                self.has_had_children = true;
                Ok(0).into()
            }
            Request::Wait { kind, id, options } => self.children.wait(kind, id, options),
            Request::ChildrensUsage => Answer { usage: self.children.usage(), ..Ok(0).into() },
            Request::ProcessorTime => {
                let running = threads()
                    .unreaped()
                    .map(|(pid, _)| sys::now(sys::clock_of(pid)).as_nanos() as u64);
                // A thread that was reaped is counted in whole microseconds, which may be a little less.
                self.reported_nanos =
                    self.reported_nanos.max(self.ended_nanos + running.sum::<u64>());
                Ok(self.reported_nanos as usize).into()
            }
            Request::Stop => {
                suspend(SIGSTOP);
                Ok(0).into()
            }
            Request::Exec { mask } => {
                let actions = signal_table().actions.with(|actions| *actions);
                self.end(if control().clean_exit.load(Acquire) == 0 {
                    End::Crash
                } else {
                    End::Exec
                });
                self.relaunch.exec(&actions, mask)
            }
        }
    }
}

/// Turns a `sigevent` for one thread into one for the supervisor, and returns that thread's process or 0.
fn take_target(event: &mut Data) -> i32 {
    let (notify, thread) = ((event[1] >> 32) as i32, event[2] as i32);
    if notify != libc::SIGEV_THREAD_ID {
        return 0;
    }
    event[1] = event[1] & u64::from(u32::MAX) | (libc::SIGEV_SIGNAL as u64) << 32;
    kernel_id(thread)
}
