//! Runs beside the program: follows its threads, commits when that is due, and relays signals.

mod calls;
mod capture;
mod events;
mod freeze;
mod restore;
mod signals;

use std::collections::HashMap;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::calls::Afterwards;
pub use self::calls::filter;
pub use self::restore::launch_for;
use self::signals::Signals;
use super::commit::pace::Pace;
use super::commit::writer::{Outcome, Writer};
use super::error::{Error, Result};
use super::files::journal::Journal;
use super::files::kept::KeptFiles;
use super::files::watch::{self, Watches};
use super::intercept::clocks::Clocks;
use super::intercept::ids::Ids;
use super::intercept::waits::Wait;
use super::life::witness::Roll;
use super::notice::{Once, say};
use super::state::descriptors::KnownSockets;
use super::state::process::{self, Limits};
use super::state::thread::Facts;
use super::state::vdso::Vdso;
use super::store::Store;
use super::store::head::{Gap, Head, HeadFile};
use super::streams::Streams;
use super::sys::task::{Regs, Task};
use super::sys::{proc, settings};
use super::trace::launch::Started;
use super::trace::remote::Remote;
use storage::pagemap::Tracker;

/// How often a commit that is due looks whether the program's children are gone.
const RETRY: Duration = Duration::from_millis(20);
/// After a run of this length, syncing its files costs little beside losing them.
const LONG: Duration = Duration::from_secs(30);

/// A traced thread, of the program or of a process that it started.
struct Tracee {
    process: Task,
    state: State,
    /// Its registers before the tracer changed the arguments of the call that it is in.
    original: Option<Regs>,
    afterwards: Option<Afterwards>,
    wait: Option<Wait>,
    facts: Option<Facts>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    /// Held at a trap, for a commit.
    Frozen,
    /// Stopped by job control.
    Suspended,
}

/// A traced process.
#[derive(Default)]
struct Member {
    watches: Watches,
    /// What its vDSO's stand-in adds to the clocks.
    shift: Clocks,
    /// Whether it can write to files without a system call that the tracer sees.
    writes_unseen: bool,
}

/// What holds for the program until it executes another.
#[derive(Default)]
struct AddressSpace {
    vdso: Option<Vdso>,
    /// `None` until one has been tried for.
    tracker: Option<Option<Tracker>>,
    has_advice: bool,
    protection_keys: i64,
}

pub struct Supervisor {
    program: Task,
    tracees: HashMap<Task, Tracee>,
    members: HashMap<Task, Member>,
    /// Children that have ended, and that the program may not have waited for yet.
    ended_children: Vec<Task>,
    status: Option<ExitStatus>,
    space: AddressSpace,
    /// Something that the program has done, after which it can never be saved.
    obstacle: Option<&'static str>,
    ids: Ids,
    /// How far the program's time namespace is ahead.
    ahead: Clocks,
    first_limits: Limits,
    journal: Journal,
    /// Must list every process that is let run.
    roll: Roll,
    kept: KeptFiles,
    sockets: KnownSockets,
    streams: Streams,
    signals: Signals,
    head: Arc<HeadFile>,
    pace: Pace,
    commits: Commits,
    said: Once,
    _started: Started,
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
    /// Whether it had been asked to, by SIGTERM, SIGINT or SIGHUP.
    pub was_asked: bool,
    /// Whether that was before any commit.
    pub is_early: bool,
    /// Whether its files must be durable before the store lets go of the last commit.
    pub must_sync: bool,
    pub journal: Journal,
    pub streams: Streams,
}

impl Supervisor {
    /// Takes over a process that has just executed its program.
    pub fn new(
        started: Started,
        store: &Store,
        journal: Journal,
        streams: Streams,
        kept: KeptFiles,
        roll: Roll,
    ) -> Result<Self> {
        let program = started.task;
        super::predecessor::record(store.storage(), program);
        let first_limits = process::limits(program)?;
        settings::allow_all_descriptors(proc::own())?;
        Ok(Self {
            program,
            tracees: HashMap::from([(program, Tracee::new(program))]),
            members: HashMap::from([(program, Member::default())]),
            ended_children: Vec::new(),
            status: None,
            space: AddressSpace::default(),
            obstacle: None,
            ids: Ids::default(),
            ahead: Clocks::default(),
            first_limits,
            journal,
            roll,
            kept,
            sockets: KnownSockets::default(),
            streams,
            signals: Signals::default(),
            head: Arc::clone(&store.head),
            pace: Pace::new(None),
            commits: Commits::default(),
            said: Once::default(),
            _started: started,
        })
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
        while self.status.is_none() {
            let is_idle = self.handle_reports()?;
            if let Ok(outcome) = writer.outcomes.try_recv() {
                self.take_outcome(outcome);
            }
            if self.signals.has_requests() || self.commits.is_freezing || self.can_commit_now() {
                self.commit(&mut writer)?;
            } else if self.status.is_none() {
                let until_due = self.pace.due.checked_duration_since(Instant::now());
                self.await_signal(if is_idle {
                    until_due.unwrap_or(RETRY)
                } else {
                    Duration::ZERO
                })?;
            }
            if !self.signals.has_requests() {
                self.streams.pass_on_ends();
            }
        }
        self.await_leftovers()?;
        let (status, was_asked) = (self.status.expect("it has ended"), self.signals.was_asked);
        must_sync |= began.elapsed() >= LONG;
        // Only the commit that is under way syncs the files that were written before it.
        if let Some(outcome) = writer.stop(was_asked || !status.success() || must_sync) {
            self.take_outcome(outcome);
        }
        let is_early = self.head.get().commit.is_none();
        Ok(End {
            status,
            was_asked,
            is_early,
            must_sync,
            journal: self.journal,
            streams: self.streams,
        })
    }

    fn start(&mut self) -> Result<()> {
        self.streams.start(&mut self.journal)?;
        self.members.keys().for_each(|&process| self.roll.add(process));
        let task = self.any_thread();
        self.note_program(task);
        let mut wanted = Vec::new();
        for fd in proc::descriptors(task)? {
            let reviewed = watch::review(&mut self.journal, task, fd);
            wanted.extend(self.or_gap(reviewed).into_iter().flatten());
        }
        let remote = Remote::new(task, self.vdso(task)?.gadget(), 0)?;
        self.member(task).watches.add(&remote, wanted)?;
        drop(remote);
        self.tracees.values_mut().for_each(|tracee| tracee.state = State::Frozen);
        self.thaw();
        Ok(())
    }

    /// Processes that the program leaves behind cannot make their filtered calls with no tracer.
    fn await_leftovers(&mut self) -> Result<()> {
        let began = Instant::now();
        loop {
            let is_idle = self.handle_reports()?;
            self.streams.pass_on_ends();
            self.await_signal(if is_idle && !self.tracees.is_empty() {
                RETRY
            } else {
                Duration::ZERO
            })?;
            let Some(left) = self.tracees.values().next() else { return Ok(()) };
            if began.elapsed() > Duration::from_secs(1) {
                let line = format!(
                    "the program has ended; waiting for process {}, which it left running",
                    left.process.0
                );
                self.said.say("left", line);
            }
        }
    }

    fn take_outcome(&mut self, outcome: Outcome) {
        self.commits.is_writing = false;
        match outcome {
            Outcome::Durable { journal, processor_time } => {
                self.journal.committed(journal);
                self.pace.add_cost(processor_time);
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

    fn member(&mut self, task: Task) -> &mut Member {
        let process = self.tracees.get(&task).map_or(self.program, |tracee| tracee.process);
        self.members.entry(process).or_default()
    }

    /// The live threads of the program, its first one first.
    fn threads(&self) -> Vec<Task> {
        let own = self.tracees.iter().filter(|tracee| tracee.1.process == self.program);
        let mut threads: Vec<_> = own.map(|tracee| *tracee.0).collect();
        threads.sort_by_key(|&task| (task != self.program, task));
        threads
    }

    fn any_thread(&self) -> Task {
        self.threads().first().copied().unwrap_or(self.program)
    }

    fn is_own(&self, task: Task) -> bool {
        self.tracees.get(&task).is_some_and(|tracee| tracee.process == self.program)
    }

    fn vdso(&mut self, task: Task) -> Result<&Vdso> {
        if self.space.vdso.is_none() {
            self.space.vdso = Some(Vdso::find(task, &proc::maps(task, false)?)?);
        }
        Ok(self.space.vdso.as_ref().expect("just found"))
    }
}

impl Tracee {
    fn new(process: Task) -> Self {
        Self {
            process,
            state: State::Running,
            original: None,
            afterwards: None,
            wait: None,
            facts: None,
        }
    }
}
