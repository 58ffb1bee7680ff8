//! Relays signals to the job, and puts a commit before those that may end it.
//!
//! A signal may reach the tracer, the job's processes, or all of them: a terminal, systemd and
//! Slurm send it to each. Each process must get it once, and none before the commit.
//!
//! | The signal | For this long nothing is committed, and an end does not finish the job |
//! |---|---|
//! | SIGTERM or SIGHUP to the first process | [`SHUTDOWN`]; and no later end finishes it either |
//! | SIGXCPU, and SIGUSR1 or SIGUSR2 under a batch system | [`SHUTDOWN`] |
//! | Any other of [`ENDINGS`](crate::tree::ENDINGS), which programs often survive | [`REACTION`] |

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use libc::*;

use super::Supervisor;
use crate::error::Result;
use crate::intercept::waits;
use crate::sys::proc;
use crate::sys::signals::{self, SignalInfo, bit};
use crate::sys::task::{Regs, Task};
use crate::tree::ENDINGS;

/// The same signal at the tracer and at the program within this time counts as one.
const SAME_WITHIN: Duration = Duration::from_millis(250);
/// A resumed program should not be one that was shutting down. systemd allows 90 s, and Slurm 30.
const SHUTDOWN: Duration = Duration::from_secs(100);
/// A program that is still there this long after Ctrl-C has taken it for something else.
const REACTION: Duration = Duration::from_secs(3);
const FROM_TERMINAL: [i32; 6] = [SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH];
/// These systems send SIGUSR1 or SIGUSR2 some time before they end a job.
const BATCH_SYSTEMS: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID"];

/// A signal and the process that it is for.
type Addressed = (Task, i32);

#[derive(Default)]
pub struct Signals {
    /// Those that wait for their commit, as they came.
    requests: HashMap<Addressed, SignalInfo>,
    /// Those that the tracer has sent and that have not arrived.
    relayed: HashMap<Addressed, SignalInfo>,
    /// When each signal last came straight to a process that the tracer would relay it to.
    direct: HashMap<i32, Instant>,
    /// Until when the job may be leaving, and on which signal.
    leaving: Option<(Instant, i32)>,
    /// SIGUSR1 and SIGUSR2, once the job has shown that they do not end it.
    survived: HashSet<i32>,
    pub was_asked: bool,
}

impl Signals {
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn is_shutting_down(&self) -> bool {
        self.leaving.is_some_and(|leaving| Instant::now() < leaving.0)
    }

    /// The first process or the last has ended.
    pub fn note_end(&mut self) {
        self.was_asked |= self.is_shutting_down() || self.has_requests();
    }

    fn delivered(&mut self, signal: i32, is_to_first: bool) {
        let is_final = is_to_first && [SIGTERM, SIGHUP].contains(&signal);
        let is_warning = signal == SIGXCPU
            || [SIGUSR1, SIGUSR2].contains(&signal)
                && BATCH_SYSTEMS.iter().any(|name| std::env::var_os(name).is_some());
        self.was_asked |= is_final;
        if is_final || signal == SIGXCPU || !self.is_shutting_down() {
            self.leaving = Some((
                Instant::now() + if is_final || is_warning { SHUTDOWN } else { REACTION },
                signal,
            ));
        }
    }
}

impl Supervisor {
    /// Waits at most `patience` for a signal to the tracer, such as the one for a thread's report.
    pub(super) fn await_signal(&mut self, patience: Duration) -> Result<()> {
        self.serve(patience);
        let signal = signals::take(!0, Duration::ZERO);
        let Some(info) = signal.filter(|info| info.number != SIGCHLD) else {
            return Ok(());
        };
        self.handle_reports()?;
        let (signal, sender) = (info.number, Task(info.sender));
        if info.has_sender() && (sender == proc::own() || self.tree.has_had(sender))
            || self.signals.direct.remove(&signal).is_some_and(|time| time.elapsed() < SAME_WITHIN)
        {
            return Ok(());
        }
        if self.tree.stop_on.contains(&signal) {
            self.orders.stop_now();
            return Ok(());
        }
        let group = |task| proc::stat(task).map(|stat| stat.pgrp).ok();
        let is_for_group = info.code == SI_KERNEL && FROM_TERMINAL.contains(&signal);
        let mut receivers: Vec<_> = self.tree.processes.keys().copied().collect();
        receivers.retain(|&process| {
            self.is_first(process) && !(is_for_group && group(process) == group(proc::own()))
        });
        for process in receivers {
            if !(ENDINGS.contains(&signal) && self.holds_back(process, info)) {
                self.relay(process, info);
            }
        }
        Ok(())
    }

    /// Whether signals to the tracer are meant for `process`. Once the process that was started
    /// has ended, they are for all that it has left.
    fn is_first(&self, process: Task) -> bool {
        process == self.tree.root || self.tree.status.is_some()
    }

    /// A thread is about to receive `signal`. Returns the signal that it may receive, or 0.
    pub(super) fn arriving(&mut self, task: Task, signal: i32) -> i32 {
        let Ok(info) = task.signal() else { return signal };
        let Some(info) = self.admit(task, info) else { return 0 };
        let _ = task.set_signal(info.renamed(|id| self.tree.ids.known(id)));
        signal
    }

    /// A call such as `sigwait` has taken a signal. If a commit must come first, the call is
    /// undone, and gets the signal again afterwards.
    pub(super) fn taken_by_call(&mut self, task: Task, info: SignalInfo, regs: &mut Regs) {
        if self.admit(task, info).is_none() {
            regs.rax = waits::RESTART;
        }
    }

    /// The signal as it was first sent, unless it must wait for a commit or stops the job.
    fn admit(&mut self, task: Task, info: SignalInfo) -> Option<SignalInfo> {
        let Some(process) = self.tree.owner(task) else { return Some(info) };
        if let Some(first) = self.signals.relayed.remove(&(process, info.number)) {
            return Some(first);
        }
        if self.tree.stop_on.contains(&info.number) && self.tree.is_ending(task, &info) {
            self.orders.stop_now();
            return None;
        }
        if self.is_first(process) {
            self.signals.direct.insert(info.number, Instant::now());
        }
        (!(self.tree.is_ending(task, &info) && self.holds_back(process, info))).then_some(info)
    }

    /// Keeps a signal for after the next commit, unless it cannot end the process.
    fn holds_back(&mut self, process: Task, info: SignalInfo) -> bool {
        let signals = &mut self.signals;
        if !signals.is_shutting_down()
            && let Some((_, signal @ (SIGUSR1 | SIGUSR2))) = signals.leaving.take()
        {
            signals.survived.insert(signal);
        }
        // One that is ignored, as SIGHUP under `nohup`, asks for nothing.
        let is_harmless = proc::status(process).is_ok_and(|status| {
            let is_known =
                signals.survived.contains(&info.number) && status.sigcgt & bit(info.number) != 0;
            is_known || status.sigign & bit(info.number) != 0
        });
        if !is_harmless {
            signals.requests.entry((process, info.number)).or_insert(info);
            self.commits.is_freezing = true;
        }
        !is_harmless
    }

    /// Sends on the signals that have waited for a commit.
    pub(super) fn deliver_requests(&mut self) {
        for ((process, signal), info) in std::mem::take(&mut self.signals.requests) {
            let is_first = self.is_first(process);
            self.signals.delivered(signal, is_first);
            // The tracer's own copy may have waited for as long as the commit took, or be yet to come.
            if is_first
                && self.signals.direct.remove(&signal).is_some()
                && signals::take(bit(signal), Duration::ZERO).is_none()
            {
                self.signals.direct.insert(signal, Instant::now());
            }
            self.relay(process, info);
        }
    }

    fn relay(&mut self, process: Task, info: SignalInfo) {
        self.signals.relayed.retain(|(process, _), _| self.tree.processes.contains_key(process));
        if self.tree.processes.contains_key(&process) {
            self.signals.relayed.insert((process, info.number), info);
            signals::send(process, info.number);
        }
    }
}
