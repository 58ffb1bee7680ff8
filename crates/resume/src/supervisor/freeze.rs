//! Stops all threads of the program for a commit, and lets them go again.

use std::time::{Duration, Instant};

use super::{State, Supervisor, Tracee};
use crate::commit::writer::{Message, Writer};
use crate::error::{Error, Result};
use crate::store::head::Waiting;
use crate::sys::proc;

/// A thread can be out of reach, waiting for a disk. The others are held for no longer than this.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often threads are let run a little, to get them out of the vDSO.
const NUDGES: usize = 200;

impl Supervisor {
    /// Whether a commit is due, and nothing that is cheap to see stands in its way.
    pub(super) fn can_commit_now(&mut self) -> bool {
        let is_due = Instant::now() >= self.pace.due + self.pace.delay_for(self.journal.epoch.cost);
        (is_due || self.journal.epoch.is_pressing)
            && !self.commits.is_writing
            && !self.signals.is_shutting_down()
            && self.can_commit()
    }

    fn can_commit(&mut self) -> bool {
        let is_suspended = self.tracees.values().any(|tracee| tracee.state == State::Suspended);
        if self.status.is_some() || self.commits.have_halted || is_suspended {
            return false;
        }
        let obstacle =
            self.obstacle.or_else(|| self.has_children().then_some("a live child process"));
        obstacle.inspect(|&what| self.postpone(&Error::Unsaveable(what.into()))).is_none()
    }

    /// Commits if it can, and then delivers the signals that have waited for that.
    pub(super) fn commit(&mut self, writer: &mut Writer) -> Result<()> {
        let began = Instant::now();
        (writer.feed.count, self.journal.epoch.is_pressing) = (0, false);
        // A program that asks for a commit knows best, even while it is shutting down.
        let is_wanted = !self.signals.is_shutting_down() || !self.commits.askers.is_empty();
        let is_made =
            is_wanted && self.can_commit() && self.freeze()? && self.attempt(writer, began);
        self.answer_askers(writer, is_made)?;
        let is_tracked = self.space.tracker.as_ref().is_some_and(Option::is_some);
        self.pace.attempted(began, if is_tracked { writer.feed.count } else { 0 });
        self.deliver_requests();
        self.thaw();
        Ok(())
    }

    /// Returns whether the writer has got a commit.
    fn attempt(&mut self, writer: &mut Writer, began: Instant) -> bool {
        self.await_writer(writer);
        writer.feed.everything |= self.commits.have_failed;
        if self.commits.have_halted {
            return false;
        }
        let Err(error) = self.capture(&mut writer.feed, began) else { return true };
        writer.feed.finish(|_| Message::Abort);
        // A killed program makes any step fail.
        if self.any_thread().regs().is_ok() {
            self.postpone(&error);
        }
        false
    }

    fn await_writer(&mut self, writer: &Writer) {
        if self.commits.is_writing {
            self.take_outcome(writer.outcomes.recv().expect("the writer reports on each commit"));
        }
    }

    /// In the commit their calls have succeeded. Here they fail unless it becomes durable.
    fn answer_askers(&mut self, writer: &Writer, is_made: bool) -> Result<()> {
        let is_running = |tracee: &Tracee| tracee.state == State::Running;
        while self.commits.askers.iter().filter_map(|task| self.tracees.get(task)).any(is_running) {
            self.await_signal(Duration::from_millis(1))?;
            self.handle_reports()?;
        }
        for task in std::mem::take(&mut self.commits.askers) {
            self.await_writer(writer);
            let has_failed = self.commits.have_failed || self.commits.have_halted;
            if let (true, Ok(mut regs)) = (has_failed || !is_made, task.regs()) {
                regs.rax = -i64::from(if is_made { libc::EIO } else { libc::EBUSY });
                let _ = task.set_regs(&regs);
            }
        }
        Ok(())
    }

    fn postpone(&mut self, why: &Error) {
        let patience =
            if let Error::Unsaveable(_) = why { Waiting::OBSTACLE } else { Waiting::FAILURE };
        let why = why.to_string();
        self.head.note_waiting(self.commits.count, &why, patience);
        self.said.say(&why, format_args!("commits wait: {why}"));
    }

    /// Returns whether all threads are held, at places from which they can be resumed.
    fn freeze(&mut self) -> Result<bool> {
        let began = Instant::now();
        self.commits.is_freezing = true;
        for task in
            self.threads().into_iter().filter(|task| self.tracees[task].state == State::Running)
        {
            let _ = task.interrupt();
        }
        let mut nudges = 0;
        while began.elapsed() < PATIENCE {
            let is_idle = self.handle_reports()?;
            if !self.can_commit() {
                return Ok(false);
            }
            let threads = self.threads();
            let running: Vec<_> =
                threads.iter().filter(|t| self.tracees[t].state != State::Frozen).collect();
            let is_dead = |task| proc::stat(task).is_ok_and(|stat| stat.state == 'Z');
            if running == [&self.program] && threads.len() > 1 && is_dead(self.program) {
                // It has called `pthread_exit`, and reports nothing until all the others have ended.
                self.tracees.remove(&self.program);
            } else if !running.is_empty() || threads.is_empty() {
                self.await_signal(Duration::from_millis(is_idle.into()))?;
            } else if nudges == NUDGES || !self.nudge_out_of_vdso() {
                return Ok(true);
            } else {
                nudges += 1;
            }
        }
        Ok(false)
    }

    /// A thread inside the vDSO could not be resumed under another kernel. Returns whether any is.
    fn nudge_out_of_vdso(&mut self) -> bool {
        let Ok(span) = self.vdso(self.any_thread()).map(|vdso| vdso.span()) else { return false };
        let mut inside = self.threads();
        inside.retain(|task| task.regs().is_ok_and(|regs| span.contains(&regs.rip)));
        for &task in &inside {
            self.step(task, 0);
            std::thread::sleep(Duration::from_micros(20));
            let _ = task.interrupt();
        }
        !inside.is_empty()
    }

    pub(super) fn thaw(&mut self) {
        self.commits.is_freezing = false;
        for task in self.threads() {
            if self.tracees[&task].state == State::Frozen {
                self.release(task, 0);
            }
        }
    }
}
