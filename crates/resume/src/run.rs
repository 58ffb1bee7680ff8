//! Decides what a command does with its store, and what its end leaves there.
//!
//! | The store holds | The command |
//! |---|---|
//! | no run, or a finished one | starts the program |
//! | the same command, finished, and `--once` is given | returns that status |
//! | the same command, unfinished, with no commit | rolls the files back and starts the program |
//! | the same command, unfinished, with a commit | rolls the files back and resumes |
//! | another command, unfinished | is refused |

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use storage::directory::{Directory, Kind};

use super::command::Command;
use super::commit::writer::Writer;
use super::error::{Context, Error, Result};
use super::files::kept::KeptFiles;
use super::files::manifest::Manifest;
use super::files::rollback::Rollback;
use super::files::unsynced::Unsynced;
use super::notice::say;
use super::state::Image;
use super::store::Store;
use super::store::head::{Commit, Phase};
use super::streams::Streams;
use super::supervisor::{self, End, Supervisor};
use super::sys::signals::{self, Inherited};
use super::sys::spawn::Launch;
use super::trace::launch::{self, c_string};

/// A program to run so that it can be resumed.
#[non_exhaustive]
pub struct Job {
    /// The file to execute.
    pub program: PathBuf,
    /// The program as it was named, and its arguments.
    pub command: Vec<OsString>,
    /// Its environment, unless it is resumed with the one that it had.
    pub environment: Vec<(OsString, OsString)>,
    /// The store's directory.
    pub store: PathBuf,
    /// The time between commits. The default is a second, or more while commits are costly.
    pub interval: Option<Duration>,
    /// Whether to return the status of a finished run instead of repeating it.
    pub once: bool,
}

impl Job {
    /// A job with this process's environment and the default settings.
    pub fn new(program: PathBuf, command: Vec<OsString>, store: PathBuf) -> Self {
        let environment = std::env::vars_os().collect();
        Self { program, command, environment, store, interval: None, once: false }
    }

    /// Runs or resumes the program, and returns its status. While a resume reads the memory,
    /// `progress` is told how many bytes are done, and of how many.
    ///
    /// The calling process must have one thread and no children, and should exit afterwards: it
    /// is left with all signals blocked.
    pub fn run(&self, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<ExitStatus> {
        let streams = Streams::inherited()?;
        let command = Command::of(self, &streams)?;
        let store = Store::open(Directory::open(&self.store, Kind::Process)?)?;
        super::predecessor::await_end(store.storage())?;
        let run = Run { job: self, store, signals: Inherited::take_over() };
        let head = run.store.head.get();
        match head.phase {
            Phase::Unused => {}
            Phase::Finished { status, outputs } => {
                let is_same = |old: Command| old.difference(&command).is_none();
                if self.once && Command::load(&run.store).is_ok_and(is_same) {
                    streams.repeat(run.store.path(), &outputs)?;
                    return Ok(ExitStatus::from_raw(status));
                }
                run.store.begin(&command)?;
                outputs.iter().for_each(|output| output.discard(run.store.path()));
                return run.start(streams);
            }
            Phase::Unfinished => {
                let old: Command = Command::load(&run.store)?;
                if let Some(difference) = old.difference(&command) {
                    let store = self.store.display();
                    return Err(Error::Refused(format!(
                        "{store} holds an unfinished run {difference}"
                    )));
                }
                return match head.commit {
                    Some(commit) => run.resume(streams, commit, progress),
                    None => run.start_again(streams, &old),
                };
            }
        }
        run.store.begin(&command)?;
        run.start(streams)
    }
}

struct Run<'a> {
    job: &'a Job,
    store: Store,
    signals: Inherited,
}

impl Run<'_> {
    fn start(&self, streams: Streams) -> Result<ExitStatus> {
        let variable =
            |(name, value): &(OsString, OsString)| c_string([&**name, value].join("=".as_ref()));
        let launch = Launch {
            program: c_string(&self.job.program)?,
            arguments: self.job.command.iter().map(c_string).collect::<Result<_>>()?,
            environment: self.job.environment.iter().map(variable).collect::<Result<_>>()?,
            filter: supervisor::filter().finish(),
            replacements: streams.replacements(),
            signals: &self.signals,
        };
        let started = launch.spawn(None).to("start a process").and_then(launch::start);
        let started = started.inspect_err(|_| drop(self.store.close(Phase::Unused)))?;
        let supervisor = Supervisor::new(started, &self.store, streams, KeptFiles::default())?;
        let writer =
            Writer::start(self.store.head.clone(), self.store.pages()?, Manifest::default());
        self.conclude(supervisor.run(writer, self.job.interval, self.job.once)?)
    }

    fn start_again(&self, mut streams: Streams, old: &Command) -> Result<ExitStatus> {
        let (mut rollback, nothing) = (Rollback::plan(&self.store)?, Manifest::default());
        rollback.verify(&nothing)?;
        rollback.apply(&nothing)?;
        streams.rewind(&old.streams)?;
        self.store.begin(&Command::of(self.job, &streams)?)?;
        self.start(streams)
    }

    fn resume(
        &self,
        mut streams: Streams,
        commit: Commit,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<ExitStatus> {
        let (pages, mut kept) = (self.store.pages()?, KeptFiles::default());
        let (image, mut manifest): (Image, Manifest) =
            (Image::load(&pages)?, Manifest::load(&pages)?);
        signals::interruptible(&self.signals, || {
            let mut rollback = Rollback::plan(&self.store)?;
            image.machine.verify()?;
            rollback.verify(&manifest)?;
            image.descriptors.verify()?;
            streams.verify(&image.streams)?;
            rollback.apply(&manifest)?;
            streams.restore(&image.streams, &pages, &mut kept)
        })?;
        let (started, keeping) = supervisor::launch_for(&image, &streams, &self.signals)?;
        let mut supervisor = Supervisor::new(started, &self.store, streams, kept)?;
        manifest.verified();
        supervisor.expect_writes(manifest.in_use());
        let restore =
            || supervisor.restore(image, keeping, &pages, &|done| progress(done, commit.size));
        signals::interruptible(&self.signals, restore)?;
        progress(commit.size, commit.size);
        self.announce(commit);
        let writer = Writer::start(self.store.head.clone(), pages, manifest);
        self.conclude(supervisor.run(writer, self.job.interval, true)?)
    }

    fn announce(&self, commit: Commit) {
        let time = humantime::format_rfc3339_seconds(commit.time);
        let age = humantime::format_duration(Duration::from_secs(
            commit.time.elapsed().unwrap_or_default().as_secs(),
        ));
        let hint = self.store.head.get().last_failure.map_or(String::new(), |status| {
            format!(
                "; it last ended with {}, and --fresh starts it anew",
                ExitStatus::from_raw(status)
            )
        });
        say(format_args!("resuming from the commit of {time}, {age} ago{hint}"));
    }

    /// The program's status stands whatever happens to the store now.
    fn conclude(&self, end: End) -> Result<ExitStatus> {
        let status = end.status;
        let is_finished =
            !end.was_asked && (status.success() || status.code().is_some() && end.is_early);
        let recorded = if is_finished { self.finish(&end) } else { self.leave_unfinished(&end) };
        if let Err(error) = recorded {
            say(format_args!("warning: the end of the run could not be recorded: {error}"));
        }
        Ok(status)
    }

    fn finish(&self, end: &End) -> Result<()> {
        let outputs = end.streams.finish(self.store.path(), self.job.once);
        if end.must_sync {
            let epoch = &end.journal.epoch;
            Unsynced::of(epoch.written.iter().chain(&epoch.touched)).sync()?;
            end.streams.sync()?;
        }
        Ok(self.store.close(Phase::Finished { status: end.status.into_raw(), outputs })?)
    }

    fn leave_unfinished(&self, end: &End) -> Result<()> {
        let is_own_doing =
            !end.was_asked && !end.is_early && end.status.signal() != Some(libc::SIGKILL);
        let (failure, before) =
            (is_own_doing.then(|| end.status.into_raw()), self.store.head.get().last_failure);
        if failure.is_some() && failure == before {
            let status = end.status;
            say(format_args!(
                "the resumed program has ended with {status} again; to start it anew, add --fresh"
            ));
        }
        Ok(self.store.head.update(|head| head.last_failure = failure)?)
    }
}
