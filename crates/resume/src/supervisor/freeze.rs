//! Stops all threads of the job for a commit, and lets them go again.

use std::time::{Duration, Instant};

use super::Supervisor;
use crate::commit::writer::Writer;
use crate::error::{Error, Result};
use crate::process::Origin;
use crate::process::tracee::State;
use crate::store::head::Waiting;
use crate::sys::proc;
use crate::sys::task::Task;
use crate::tree::Hindrance;

/// A thread can be out of reach, waiting for a disk. The others are held for no longer than this.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often threads are let run a little, to get them out of the vDSO.
const NUDGES: usize = 200;
/// If the job is caught in a state that should pass, it is let run for each of these in turn.
const RESPITES: [Duration; 3] =
    [Duration::from_millis(1), Duration::from_millis(5), Duration::from_millis(25)];

impl Supervisor {
    /// Whether a commit is due, and nothing that is cheap to see stands in its way.
    pub(super) fn can_commit_now(&mut self) -> bool {
        let epoch = &self.journal.epoch;
        let delay = self.pace.delay_for(epoch.cost, epoch.backlog());
        (Instant::now() >= self.pace.due + delay || epoch.is_pressing)
            && !self.requests.are_unfinished()
            && !self.commits.is_writing
            && !self.signals.is_shutting_down()
            && self.can_commit()
    }

    fn can_commit(&mut self) -> bool {
        // A commit after a failure would only repeat that failure.
        let has_failed = self.tree.status.is_some_and(|status| !status.success());
        if has_failed
            || self.tree.processes.is_empty()
            || self.commits.have_halted
            || self.is_suspended()
        {
            return false;
        }
        self.tree.obstacle().inspect(|obstacle| self.postpone(obstacle)).is_none()
    }

    /// Commits if it can, and then delivers the signals that have waited for that.
    pub(super) fn commit(&mut self, writer: &mut Writer) -> Result<()> {
        // A program that asks for a commit knows best, even while it is shutting down.
        let is_wanted = !self.signals.is_shutting_down() || !self.commits.askers.is_empty();
        let (mut respites, mut began, mut is_made) = (RESPITES.iter(), Instant::now(), false);
        (writer.feed.count, self.journal.epoch.is_pressing) = (0, false);
        while is_wanted && !is_made && self.can_commit() && self.freeze()? {
            match (
                self.attempt(writer, began),
                respites.next().filter(|_| self.commits.askers.is_empty()),
            ) {
                (Ok(()), _) => is_made = true,
                (Err(None | Some(Hindrance { error: Error::Passing(_), .. })), Some(&respite)) => {
                    self.let_run(respite)?;
                    began = Instant::now();
                }
                (Err(hindrance), _) => {
                    hindrance.iter().for_each(|hindrance| self.postpone(hindrance));
                    break;
                }
            }
        }
        self.obey(writer, is_made);
        self.answer_askers(writer, is_made)?;
        let is_tracked = self.tree.processes.values().any(|process| process.is_tracked());
        self.pace.attempted(began, if is_tracked { writer.feed.count } else { 0 });
        self.deliver_requests();
        self.thaw();
        Ok(())
    }

    /// Hands the writer a commit, or says why not, unless that is because a process was killed.
    fn attempt(&mut self, writer: &mut Writer, began: Instant) -> Result<(), Option<Hindrance>> {
        self.await_writer(writer);
        writer.feed.everything |= self.commits.have_failed;
        if self.commits.have_halted {
            return Err(None);
        }
        self.capture(writer, began).map_err(|hindrance| {
            writer.abort();
            // A killed process makes any step fail.
            self.tree.is_whole().then_some(hindrance)
        })
    }

    fn let_run(&mut self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        self.thaw();
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let is_idle = self.handle_reports()?;
            self.await_signal(if is_idle { left } else { Duration::ZERO })?;
        }
        Ok(())
    }

    pub(super) fn await_writer(&mut self, writer: &Writer) {
        if self.commits.is_writing {
            self.take_outcome(writer.outcomes.recv().expect("the writer reports on each commit"));
        }
    }

    /// In the commit their calls have succeeded. Here they fail unless it becomes durable.
    fn answer_askers(&mut self, writer: &Writer, is_made: bool) -> Result<()> {
        while self.tree.tracees().any(|(task, tracee)| {
            tracee.state == State::Running && self.commits.askers.contains(&task)
        }) {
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

    /// Says that commits wait: for what, in which process, and what would help.
    fn postpone(&mut self, Hindrance { error, process }: &Hindrance) {
        let culprit =
            process.and_then(|task| proc::stat(self.tree.owner(task).unwrap_or(task)).ok());
        let place = culprit
            .map_or(String::new(), |stat| format!(", in process {} ({})", stat.pid, stat.comm));
        let remedy = match error {
            Error::Passing(_) => "They go on when that has passed",
            Error::Unsaveable(_) => {
                "They go on when it lets go or ends; to protect the rest, run that step by itself"
            }
            _ => "If the program has made itself undumpable, turn that off",
        };
        let why = format!("{error}{place}. {remedy}");
        let is_obstacle = matches!(error, Error::Unsaveable(_) | Error::Passing(_));
        let patience = if is_obstacle { Waiting::OBSTACLE } else { Waiting::FAILURE };
        self.orders.hinder(&why);
        self.head.note_waiting(self.commits.count, &why, patience);
        self.said.say(&error.to_string(), format_args!("commits wait: {why}"));
    }

    /// Returns whether all threads are held, at places from which they can be resumed.
    pub(super) fn freeze(&mut self) -> Result<bool> {
        let (began, mut nudges) = (Instant::now(), 0);
        self.commits.is_freezing = true;
        // A child of `vfork` runs on until its parent can stop.
        for process in
            self.tree.processes.values().filter(|process| process.memory.origin != Origin::Borrowed)
        {
            let loose = process.threads.iter().filter(|thread| thread.1.state != State::Frozen);
            loose.for_each(|(task, _)| drop(task.interrupt()));
        }
        while began.elapsed() < PATIENCE {
            let is_idle = self.handle_reports()?;
            if !self.can_commit() {
                return Ok(false);
            }
            match self.straggler() {
                None if is_idle && (nudges == NUDGES || !self.nudge_out_of_vdso()) => {
                    return Ok(true);
                }
                None => nudges += usize::from(is_idle),
                Some(task) if is_idle && self.has_left_early(task) => self.tree.remove_thread(task),
                Some(_) => self.await_signal(Duration::from_millis(is_idle.into()))?,
            }
        }
        let error = Error::Passing("a thread that does not stop".into());
        self.postpone(&Hindrance { error, process: self.straggler() });
        Ok(false)
    }

    /// A thread that has yet to stop, or a process that has yet to report its end.
    fn straggler(&self) -> Option<Task> {
        self.tree.processes.values().find_map(|process| {
            // The first thread comes last: it may wait for the others.
            let loose = process
                .threads
                .iter()
                .filter(|thread| thread.1.state != State::Frozen)
                .map(|thread| *thread.0);
            loose
                .min_by_key(|&task| task == process.task)
                .or(process.threads.is_empty().then_some(process.task))
        })
    }

    /// A first thread that has called `pthread_exit` reports nothing until all others have ended.
    fn has_left_early(&self, task: Task) -> bool {
        self.tree.processes.get(&task).is_some_and(|process| process.threads.len() > 1)
            && proc::stat(task).is_ok_and(|stat| stat.state == 'Z')
    }

    /// A thread inside the vDSO could not be resumed under another kernel. Returns whether any is.
    fn nudge_out_of_vdso(&mut self) -> bool {
        let mut inside = Vec::new();
        for process in self.tree.processes.values_mut() {
            let Ok(span) = process.vdso().map(|vdso| vdso.span()) else { continue };
            let is_inside = |task: &&Task| {
                task.regs().is_ok_and(|regs| span.contains(&regs.rip)) && !task.is_in_group_stop()
            };
            inside.extend(process.threads.keys().filter(is_inside).copied());
        }
        for &task in &inside {
            self.run_on(task, 0);
            std::thread::sleep(Duration::from_micros(20));
            let _ = task.interrupt();
        }
        !inside.is_empty()
    }

    pub(super) fn thaw(&mut self) {
        self.commits.is_freezing = false;
        let frozen = self.tree.tracees().filter(|thread| thread.1.state == State::Frozen);
        for task in frozen.map(|thread| thread.0).collect::<Vec<_>>() {
            self.release(task, 0);
        }
    }
}
