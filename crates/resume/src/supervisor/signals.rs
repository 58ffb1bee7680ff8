//! Relays signals to the program, and puts a commit before those that ask it to end.
//!
//! A signal may reach the tracer, the program, or both: a terminal and `systemctl stop` send it to
//! each. The program must get it once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use libc::*;

use super::Supervisor;
use crate::error::Result;
use crate::intercept::waits;
use crate::state::thread::TERMINATIONS;
use crate::sys::proc;
use crate::sys::signals::{self, SignalInfo, bit};
use crate::sys::task::{Regs, Task};

/// The same signal at the tracer and at the program within this time counts as one.
const SAME_WITHIN: Duration = Duration::from_millis(250);
/// For this long after a termination signal nothing is committed, since the program is probably
/// shutting down, and a resumed one should not. systemd allows 90 seconds, and Slurm 30.
const SHUTDOWN: Duration = Duration::from_secs(100);
const FROM_TERMINAL: [i32; 6] = [SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH];

#[derive(Default)]
pub struct Signals {
    /// Termination signals that wait for their commit, as they came if that is known.
    requests: Vec<(i32, Option<SignalInfo>)>,
    /// Signals that the tracer has sent and that have not arrived.
    relayed: HashMap<i32, Option<SignalInfo>>,
    /// When each signal last came straight to the program.
    direct: HashMap<i32, Instant>,
    asked_at: Option<Instant>,
    pub was_asked: bool,
}

impl Signals {
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn is_shutting_down(&self) -> bool {
        self.asked_at.is_some_and(|time| time.elapsed() < SHUTDOWN)
    }

    fn request(&mut self, signal: i32, info: Option<SignalInfo>) {
        self.was_asked = true;
        if self.requests.iter().all(|request| request.0 != signal) {
            self.requests.push((signal, info));
        }
    }
}

impl Supervisor {
    /// Waits at most `patience` for a signal to the tracer, such as the one for a thread's report.
    pub(super) fn await_signal(&mut self, patience: Duration) -> Result<()> {
        let Some(info) = signals::take(!0, patience) else { return Ok(()) };
        let (signal, sender) = (info.number, Task(info.sender));
        let is_from_within =
            info.has_sender() && (sender == proc::own() || self.members.contains_key(&sender));
        if signal == SIGCHLD || is_from_within {
            return Ok(());
        }
        self.handle_reports()?;
        let group = |task| proc::stat(task).map(|stat| stat.pgrp).ok();
        let is_for_group = info.code == SI_KERNEL && FROM_TERMINAL.contains(&signal);
        let has_it_too =
            self.signals.direct.remove(&signal).is_some_and(|time| time.elapsed() < SAME_WITHIN)
                || is_for_group && group(self.program) == group(proc::own());
        if self.asks_to_end(signal) && !has_it_too {
            self.signals.request(signal, Some(info));
        } else if !has_it_too {
            self.relay(signal, Some(info));
        }
        Ok(())
    }

    /// A thread is about to receive `signal`. Returns the signal that it may receive, or 0.
    pub(super) fn arriving(&mut self, task: Task, signal: i32) -> i32 {
        let Ok(mut info) = task.signal() else { return signal };
        let own_id = || proc::status(task).ok()?.nstgid?.last().copied();
        if self.is_own(task) {
            if let Some(first) = self.signals.relayed.remove(&signal) {
                info = first.unwrap_or(info);
            } else {
                self.signals.direct.insert(signal, Instant::now());
                // A signal that the program sends itself is part of what it does.
                if self.asks_to_end(signal) && !(info.has_sender() && own_id() == Some(info.sender))
                {
                    self.signals.request(signal, Some(info));
                    return 0;
                }
            }
        }
        if info.has_sender() {
            info.sender = self.ids.known(info.sender);
        }
        let _ = task.set_signal(info);
        signal
    }

    /// A call such as `sigwait` has taken `signal`. If a commit must come first, the call is
    /// undone, and gets the signal again afterwards.
    pub(super) fn taken_by_call(&mut self, signal: i32, regs: &mut Regs) {
        if self.signals.relayed.remove(&signal).is_none() {
            self.signals.direct.insert(signal, Instant::now());
            if self.asks_to_end(signal) {
                self.signals.request(signal, None);
                regs.rax = waits::RESTART;
            }
        }
    }

    /// Sends on the signals that have waited for a commit.
    pub(super) fn deliver_requests(&mut self) {
        for (signal, info) in std::mem::take(&mut self.signals.requests) {
            self.signals.asked_at = Some(Instant::now());
            // The tracer's own copy may have waited for as long as the commit took, or be yet to come.
            if self.signals.direct.remove(&signal).is_some()
                && signals::take(bit(signal), Duration::ZERO).is_none()
            {
                self.signals.direct.insert(signal, Instant::now());
            }
            self.relay(signal, info);
        }
    }

    /// A signal that the program ignores, as SIGHUP under `nohup`, asks for nothing.
    fn asks_to_end(&self, signal: i32) -> bool {
        let ignores =
            || proc::status(self.program).is_ok_and(|status| status.sigign & bit(signal) != 0);
        TERMINATIONS.contains(&signal) && self.status.is_none() && !ignores()
    }

    /// Once the program has ended, to the processes that it has left.
    fn relay(&mut self, signal: i32, info: Option<SignalInfo>) {
        self.signals.relayed.insert(signal, info);
        let wanted = |process: &&Task| self.status.is_some() != (**process == self.program);
        self.members.keys().filter(wanted).for_each(|&process| signals::send(process, signal));
    }
}
