//! Commits and stops on request, at a time or on a signal, and gives up on a job that cannot commit.
//!
//! | The order | If no commit can be made |
//! |---|---|
//! | `nvthreads commit` or `stop` | It fails after [`PATIENCE`], and the job runs on. |
//! | `--stop-after`, `--stop-on` | The job runs on until one can. |
//! | `--must-commit` | The job is killed. |

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::Supervisor;
use crate::commit::writer::{Outcome, Writer};
use crate::control::Request;
use crate::control::listener::Asked;
use crate::job::Job;
use crate::sys::signals;

/// For this long a request waits for an obstacle to go.
const PATIENCE: Duration = Duration::from_secs(3);
/// The least time between attempts, and the share of the time that they may take.
const RETRY: Duration = Duration::from_millis(100);
const STRETCH: u32 = 20;

/// Why the tracer has ended the job.
pub enum Halt {
    /// It is committed as it was.
    Stopped,
    /// Commits had waited for this long, for this cause.
    Uncommitted(Duration, String),
}

#[derive(Default)]
pub struct Orders {
    inbox: Option<Receiver<Asked>>,
    /// Requests that need a new commit, and those whose commit is on its way to the disk.
    waiting: Vec<Asked>,
    served: Vec<Asked>,
    stop_at: Option<Instant>,
    must_commit: Option<Duration>,
    /// Since when commits have been waiting, and the latest cause.
    hindered: Option<(Instant, String)>,
    retry_at: Option<Instant>,
    /// Since when a commit is being attempted for these orders.
    attempt: Option<Instant>,
    pub halt: Option<Halt>,
}

impl Orders {
    /// Those of a run that begins now.
    pub fn new(job: &Job, inbox: Receiver<Asked>) -> Self {
        let stop_at = job.stop_after.and_then(|time| job.began.checked_add(time));
        Self { inbox: Some(inbox), stop_at, must_commit: job.must_commit, ..Self::default() }
    }

    pub fn stop_now(&mut self) {
        self.stop_at = Some(Instant::now());
    }

    pub fn hinder(&mut self, cause: &str) {
        let since = self.hindered.take().map_or_else(Instant::now, |hindered| hindered.0);
        self.hindered = Some((since, cause.into()));
    }

    pub fn take_outcome(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Durable { .. } => self.hindered = None,
            Outcome::Failed(error) | Outcome::Halted(error) => self.hinder(&error.to_string()),
        }
        let failure = self.hindered.as_ref().map(|(_, cause)| format!("cannot commit: {cause}"));
        for asked in self.served.drain(..) {
            asked.answer(failure.as_deref().map_or(Ok(()), Err));
        }
    }

    /// Whether they need a commit now.
    pub fn are_due(&mut self) -> bool {
        self.waiting.extend(self.inbox.iter().flat_map(Receiver::try_iter));
        let is_due = self.until_due().is_zero();
        self.attempt = is_due.then(Instant::now);
        is_due
    }

    pub fn until_due(&self) -> Duration {
        let times = [self.waiting.first().map(|asked| asked.time), self.stop_at, self.deadline()];
        let first = times.into_iter().flatten().min().filter(|_| self.halt.is_none());
        first.map_or(Duration::MAX, |first| {
            first.max(self.retry_at.unwrap_or(first)).saturating_duration_since(Instant::now())
        })
    }

    fn deadline(&self) -> Option<Instant> {
        self.hindered.as_ref()?.0.checked_add(self.must_commit?)
    }
}

impl Supervisor {
    /// After an attempt to commit. If one `is_made`, the job is still frozen.
    pub(super) fn obey(&mut self, writer: &Writer, is_made: bool) {
        let Some(began) = self.orders.attempt.take() else { return };
        let has_come = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
        let mut waiting = std::mem::take(&mut self.orders.waiting);
        waiting.retain(|asked| !asked.is_withdrawn());
        let must_stop = has_come(self.orders.stop_at)
            || waiting.iter().any(|asked| asked.request == Request::Stop);
        if is_made {
            self.orders.served.append(&mut waiting);
            if must_stop || has_come(self.orders.deadline()) {
                self.await_writer(writer);
            }
            if must_stop && self.orders.hindered.is_none() {
                return self.halt(Halt::Stopped);
            }
        }
        let cause = self.why_not();
        if let (Some(time), true) = (self.orders.must_commit, has_come(self.orders.deadline())) {
            return self.halt(Halt::Uncommitted(time, cause));
        }
        for asked in waiting.extract_if(.., |asked| asked.time.elapsed() >= PATIENCE) {
            asked.answer(Err(&format!("the job runs on, and cannot be committed: {cause}")));
        }
        if has_come(self.orders.stop_at) {
            self.said.say("stop", format_args!("the job stops once it can be committed: {cause}"));
        }
        self.orders.waiting = waiting;
        self.orders.retry_at =
            (!is_made || must_stop).then(|| Instant::now() + RETRY.max(began.elapsed() * STRETCH));
    }

    fn why_not(&self) -> String {
        match &self.orders.hindered {
            _ if self.signals.is_shutting_down() => {
                "it has had a signal that may be ending it, and was committed before that".into()
            }
            _ if self.is_suspended() => "it is suspended".into(),
            Some((_, cause)) => cause.clone(),
            None => "it is ending".into(),
        }
    }

    fn halt(&mut self, why: Halt) {
        self.orders.halt = Some(why);
        self.commits.have_halted = true;
        self.signals.was_asked = true;
        self.kill_if_halted();
    }

    /// A process that was not frozen may have forked meanwhile, so this is repeated until none is left.
    pub(super) fn kill_if_halted(&self) {
        if self.orders.halt.is_some() {
            self.tree.processes.keys().for_each(|&process| signals::send(process, libc::SIGKILL));
        }
    }
}
