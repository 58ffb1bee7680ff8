//! Runs beside the job: follows its threads, commits when that is due, and relays signals.

mod agents;
mod calls;
mod capture;
mod events;
mod freeze;
mod orders;
mod requests;
mod restore;
mod signals;
mod watching;

use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::agents::Agents;
pub use self::agents::try_agents;
pub use self::calls::filter;
pub use self::orders::{Halt, Orders};
use self::requests::Requests;
pub use self::requests::quick_filter;
pub use self::restore::launch_for;
use self::signals::Signals;
use crate::commit::pace::Pace;
use crate::commit::writer::{Outcome, Writer};
use crate::error::{Error, Result};
use crate::files::inventory::Inventory;
use crate::files::journal::Journal;
use crate::files::kept::KeptFiles;
use crate::intercept::leftovers::Ledger;
use crate::intercept::paths::Paths;
use crate::life::witness::Roll;
use crate::notice::{Once, say};
use crate::predecessor::Legacy;
use crate::process::tracee::State;
use crate::store::Store;
use crate::store::head::{Gap, Head, HeadFile};
use crate::streams::Streams;
use crate::sys::task::Task;
use crate::sys::{proc, settings};
use crate::trace::launch::Started;
use crate::tree::Tree;

/// How often a commit that is due looks whether its obstacle is gone.
const RETRY: Duration = Duration::from_millis(20);
/// After a run of this length, syncing its files costs little beside losing them.
const LONG: Duration = Duration::from_secs(30);

pub struct Supervisor {
    tree: Tree,
    journal: Journal,
    /// Must list every process that is let run.
    roll: Roll,
    kept: KeptFiles,
    pub inventory: Inventory,
    pub paths: Paths,
    streams: Streams,
    signals: Signals,
    requests: Requests,
    agents: Agents,
    head: Arc<HeadFile>,
    legacy: Legacy,
    pace: Pace,
    commits: Commits,
    orders: Orders,
    said: Once,
    started: Started,
}

/// How commits are getting on.
#[derive(Default)]
struct Commits {
    /// Those that this run has handed to the writer.
    count: u64,
    is_freezing: bool,
    /// Threads that have asked for a commit, and are held until it is durable.
    askers: Vec<Task>,
    is_writing: bool,
    have_halted: bool,
    have_failed: bool,
}

/// How the program ended.
pub struct End {
    pub status: ExitStatus,
    /// Whether it had been asked to, by a signal from outside.
    pub was_asked: bool,
    /// Whether that was before any commit.
    pub is_early: bool,
    /// Whether its files must be durable before the store lets go of the last commit.
    pub must_sync: bool,
    /// Why the tracer has ended it, if it has.
    pub halt: Option<Halt>,
    pub inventory: Inventory,
    pub journal: Journal,
    pub streams: Streams,
}

impl Supervisor {
    /// Takes over a process that has just executed its program.
    pub fn new(
        mut started: Started,
        store: &Store,
        journal: Journal,
        streams: Streams,
        kept: KeptFiles,
        roll: Roll,
    ) -> Result<Self> {
        let mut tree = Tree::new(started.task)?;
        tree.notes.ipc.ledger = Ledger::create(store.storage())?;
        settings::allow_all_descriptors(proc::own())?;
        Ok(Self {
            tree,
            legacy: Legacy::new(store.storage())?,
            journal,
            roll,
            kept,
            streams,
            inventory: Inventory::default(),
            paths: Paths::default(),
            signals: Signals::default(),
            requests: Requests::new(started.listener.take())?,
            agents: Agents::new(),
            head: Arc::clone(&store.head),
            pace: Pace::new(None),
            commits: Commits::default(),
            orders: Orders::default(),
            said: Once::default(),
            started,
        })
    }

    /// Has it follow `orders`, and stop on the signals in `stop_on`.
    pub fn take_orders(&mut self, orders: Orders, stop_on: &[i32]) {
        self.orders = orders;
        self.tree.stop_on = stop_on.into();
    }

    /// Lets the program run to its end, with commits `interval` apart or else as is cheap.
    /// `must_sync` makes its result durable even if the run is short.
    pub fn run(
        mut self,
        mut writer: Writer,
        interval: Option<Duration>,
        mut must_sync: bool,
    ) -> Result<End> {
        let began = Instant::now();
        self.start()?;
        self.pace = Pace::new(interval);
        let mut left_at = None;
        while !self.tree.processes.is_empty() {
            let is_idle = self.handle_reports()?;
            if let Ok(outcome) = writer.outcomes.try_recv() {
                self.take_outcome(outcome);
            }
            self.kill_if_halted();
            if self.orders.are_due()
                || self.signals.has_requests()
                || self.commits.is_freezing
                || self.can_commit_now()
            {
                self.commit(&mut writer)?;
            } else if self.are_agents_due() {
                self.add_agents()?;
            } else if !self.tree.processes.is_empty() {
                let until_due = self.pace.due.checked_duration_since(Instant::now());
                let until_due = until_due.filter(|_| self.tree.status.is_none());
                self.await_signal(if is_idle {
                    until_due.unwrap_or(RETRY).min(self.orders.until_due())
                } else {
                    Duration::ZERO
                })?;
            }
            if !self.signals.has_requests() {
                self.streams.pass_on_ends();
            }
            if self.tree.status.is_some() {
                self.mention_leftovers(*left_at.get_or_insert_with(Instant::now));
            }
        }
        self.signals.note_end();
        let settled = self.journal.settle();
        self.or_gap(settled);
        self.journal.desk = None;
        self.started.reap();
        let (status, was_asked) = (self.tree.status.expect("it has ended"), self.signals.was_asked);
        must_sync |= began.elapsed() >= LONG;
        // Only the commit that is under way syncs the files that were written before it.
        if let Some(outcome) = writer.stop(was_asked || !status.success() || must_sync) {
            self.take_outcome(outcome);
        }
        let is_early = self.head.get().commit.is_none();
        if !was_asked && (status.success() || is_early && status.code().is_some()) {
            // What a job that has finished leaves behind is meant to stay.
            self.tree.notes.ipc.ledger.clear();
        }
        Ok(End {
            status,
            was_asked,
            is_early,
            must_sync,
            halt: self.orders.halt,
            inventory: self.inventory,
            journal: self.journal,
            streams: self.streams,
        })
    }

    fn start(&mut self) -> Result<()> {
        self.streams.start(&mut self.journal)?;
        self.tree.processes.keys().for_each(|&process| self.roll.add(process));
        if self.tree.processes.is_empty() {
            self.meet(self.tree.root);
            self.tree
                .tracee(self.tree.root)
                .into_iter()
                .for_each(|root| root.state = State::Frozen);
        }
        for process in Vec::from_iter(self.tree.processes.keys().copied()) {
            self.watch_descriptors(process)?;
        }
        self.thaw();
        Ok(())
    }

    /// Processes that the program leaves behind are part of the job, whose end has to wait.
    fn mention_leftovers(&mut self, since: Instant) {
        if let Some(Task(id)) =
            self.tree.processes.keys().next().filter(|_| since.elapsed() > Duration::from_secs(1))
        {
            self.said.say(
                "left",
                format_args!(
                    "the program has ended; waiting for process {id}, which it left running"
                ),
            );
        }
    }

    fn take_outcome(&mut self, outcome: Outcome) {
        self.commits.is_writing = false;
        self.orders.take_outcome(&outcome);
        match outcome {
            Outcome::Durable { journal, time } => {
                self.journal.committed(journal);
                self.pace.add_cost(time);
                self.commits.have_failed = false;
                if self.said.forget("failed") | self.said.forget("gap") {
                    say("commits work again");
                }
            }
            Outcome::Failed(error) => {
                self.commits.have_failed = true;
                let line = "warning: cannot commit; the program runs on and the last commit stays";
                self.said.say("failed", format_args!("{line}: {error}"));
            }
            Outcome::Halted(error) => {
                self.commits.have_halted = true;
                say(format_args!("warning: no further commits in this run: {error}"));
            }
        }
    }

    /// If the journal could not do its work, marks the last commit as unfit to resume.
    fn or_gap<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let error = match outcome {
            Ok(value) => return Some(value),
            Err(Error::System { cause, .. }) if cause.raw_os_error() == Some(libc::ESRCH) => {
                return None;
            }
            Err(error) => error,
        };
        let after = self.commits.count;
        if self.head.get().gap.is_none_or(|gap| gap.after < after) {
            let cause = error.to_string().chars().take(Head::LONGEST_CAUSE).collect();
            let marked = self.head.update(|head| head.gap = Some(Gap { after, cause }));
            let line = "warning: the program cannot be resumed until its next commit";
            self.said.say("gap", format_args!("{line}, since a change went unrecorded: {error}"));
            if let Err(error) = marked {
                self.said
                    .say("unmarked", format_args!("warning: after a crash, use --fresh: {error}"));
            }
        }
        None
    }
}
