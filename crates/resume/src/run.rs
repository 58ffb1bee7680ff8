//! Decides what a command does with its store.
//!
//! | The store holds | The command |
//! |---|---|
//! | no run, or a finished one | starts the program |
//! | the same job, finished, and `--once` is given | returns that status, unless an input has changed or an output is gone |
//! | the same job, unfinished, with no commit | rolls the files back and starts the program |
//! | the same, but commits had long been waiting | leaves the files and starts the program |
//! | the same job, unfinished, with a commit | rolls the files back and resumes |
//! | the same, but later commits had long been waiting | is refused |
//! | another job, unfinished | is refused |

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::command::Command;
use crate::commit::writer::Writer;
use crate::control;
use crate::control::listener::{Asked, Listener};
use crate::error::{Context, Error, Result};
use crate::files::aside::Aside;
use crate::files::journal::Journal;
use crate::files::kept::KeptFiles;
use crate::files::manifest::{Entry, Manifest};
use crate::files::patterns::Patterns;
use crate::files::rollback::{Rollback, Terms};
use crate::files::temporary::Temporary;
use crate::intercept::paths::Paths;
use crate::job::Job;
use crate::life::lifetime::Lifetime;
use crate::life::witness::Witness;
use crate::mirror::{fetch, sender::Sender};
use crate::notice::say;
use crate::once::Ending;
use crate::store::Store;
use crate::store::head::{Commit, FinalOutput, Phase};
use crate::store::history::History;
use crate::store::pages::Pages;
use crate::streams::{Cutting, Streams};
use crate::supervisor::{self, Halt, Orders, Supervisor};
use crate::sys::signals::{self, Inherited};
use crate::sys::spawn::Launch;
use crate::trace::launch::{self, c_string};
use crate::tree::Image;
use crate::{conclusion, recover, relocation, wiped};

const ANOTHER_JOB: &str = "If this is another job, add --key TEXT; to start anew, add --fresh";

impl Job {
    /// Runs or resumes the program, and returns its status. While a resume reads the memory,
    /// `progress` is told how many bytes are done, and of how many.
    ///
    /// The calling process must have one thread and no children, and should exit afterwards: it
    /// is left with all signals blocked.
    pub fn run(&self, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<ExitStatus> {
        let mut terms = Terms {
            keep: Patterns::new(&self.keep),
            accept: Patterns::new(&self.accept),
            ..Terms::default()
        };
        self.mirror.iter().try_for_each(|mirror| fetch::probe(&**mirror))?;
        let store = recover::open(&self.store)?;
        // This may write to a file that the shell has opened for the job, so it comes before the streams.
        let notices = match self.mirror.as_ref().filter(|_| !self.is_mirror_fresh) {
            Some(mirror) => {
                let command = Command::without_streams(self, store.path())?;
                fetch::catch_up(&**mirror, &store, (&command, self.once), progress)?
            }
            None => Vec::new(),
        };
        let mut streams = Streams::inherited(
            &std::path::absolute(&self.store).on(&self.store, "find")?,
            &terms.keep,
        )?;
        streams.logs().for_each(|log| terms.keep.add(log));
        // A job may ask for its own commit.
        terms.keep.add(&control::directory(&store.path().canonicalize().on(store.path(), "find")?));
        let command = Command::of(self, &streams, store.path())?;
        let old = Command::load(&store).ok().filter(|_| store.head.get().phase != Phase::Unused);
        if let Some(old) = old {
            terms.moved =
                relocation::find(&old, &command, || recover::manifest(&store).unwrap_or_default());
            terms.has_original = old.directory != command.directory
                && old.store != command.store
                && old.store.as_ref().is_some_and(|store| store.exists());
            terms.shared = relocation::shared(&old);
        }
        let run =
            Run { job: self, store, terms, command, notices, signals: Inherited::take_over() };
        let head = run.store.head.get();
        match head.phase {
            Phase::Unused => run.start(streams, None),
            Phase::Finished { status, outputs } => {
                if self.once
                    && signals::interruptible(&run.signals, || run.skips(&mut streams, &outputs))?
                {
                    return Ok(ExitStatus::from_raw(status));
                }
                run.store.head.update(|head| head.phase = Phase::Unused)?;
                outputs.iter().for_each(|output| output.discard(run.store.path()));
                run.start(streams, None)
            }
            Phase::Unfinished => {
                let old = run.old_command()?;
                if let Some(difference) = old.difference(&run.command) {
                    let store = self.store.display();
                    return Err(Error::Refused(format!(
                        "{store} holds an unfinished run {difference}"
                    )));
                }
                match head.commit {
                    Some(commit) => run.resume(streams, &old, commit, progress),
                    None => run.start_again(streams, &old),
                }
            }
        }
    }
}

struct Run<'a> {
    job: &'a Job,
    store: Store,
    terms: Terms,
    command: Command,
    /// What the mirror has to tell. A resume may cut off what is said before it.
    notices: Vec<String>,
    signals: Inherited,
}

/// How a run hears from its owner, and reaches its mirror.
struct Links {
    listener: Listener,
    requests: Receiver<Asked>,
    sender: Option<Sender>,
}

impl Run<'_> {
    /// That of the last run, with the places that its files have now.
    fn old_command(&self) -> Result<Command> {
        let mut old = Command::load(&self.store)?;
        old.relocate(&self.terms.moved);
        Ok(old)
    }

    /// For `--once`: whether the finished run stands for this one. If so, repeats its output.
    fn skips(&self, streams: &mut Streams, outputs: &[FinalOutput]) -> Result<bool> {
        let is_same = |old: &Command| old.difference(&self.command).is_none();
        let Some(old) = self.old_command().ok().filter(is_same) else { return Ok(false) };
        let (head, ignored) = (self.store.head.get(), [&self.terms.accept, &self.terms.keep]);
        let mut ending = head.result.and_then(|checksum| Ending::load(&self.store, checksum));
        ending.iter_mut().for_each(|ending| ending.manifest.relocate(&self.terms.moved));
        let is_copy = old.inodes != self.command.inodes && old.store.is_some();
        let staleness = match &ending {
            Some(ending) => ending.staleness(&old.directory, &ignored, is_copy),
            None => (head.command_version > 1).then(|| "the list of its files is lost".into()),
        };
        if let Some(why) = streams.other_file(&old.streams).or(staleness) {
            say(format_args!("running the finished job again: {why}"));
            return Ok(false);
        }
        ending.iter().try_for_each(|ending| streams.verify_piped_inputs(&ending.streams))?;
        streams.repeat(self.store.path(), outputs)?;
        self.notices.iter().for_each(say);
        let edited = ending.as_ref().and_then(Ending::edited_output);
        let edited = edited
            .map_or(String::new(), |name| format!(", though {} has changed since", name.display()));
        say(format_args!(
            "skipping `{}`, which has finished before{edited}; --fresh runs it again",
            old.line()
        ));
        if let Some(difference) = old.other_variables(&self.command) {
            say(format_args!("warning: {difference} from the finished run. {ANOTHER_JOB}"));
        }
        Ok(true)
    }

    /// `witness` is that of a rollback which has gone before.
    fn start(&self, streams: Streams, witness: Option<Witness>) -> Result<ExitStatus> {
        let mut witness = witness.map_or_else(|| Witness::start(self.store.path(), None), Ok)?;
        self.store.begin(&Command::of(self.job, &streams, self.store.path())?)?;
        self.notices.iter().for_each(say);
        let variable =
            |(name, value): &(OsString, OsString)| c_string([&**name, value].join("=".as_ref()));
        let launch = Launch {
            program: c_string(&self.job.program)?,
            arguments: self.job.command.iter().map(c_string).collect::<Result<_>>()?,
            environment: self.job.environment.iter().map(variable).collect::<Result<_>>()?,
            filter: supervisor::filter().finish(),
            quick_filter: supervisor::quick_filter(false),
            replacements: streams.replacements(),
            signals: &self.signals,
        };
        let started = launch.spawn(None).to("start a process").and_then(launch::start);
        let started = started.inspect_err(|_| drop(self.store.close(Phase::Unused, None)))?;
        let mut supervisor = Supervisor::new(
            started,
            &self.store,
            self.journal()?,
            streams,
            KeptFiles::default(),
            witness.roll.clone(),
        )?;
        supervisor.inventory.temporary = temporary_of(&self.command, &self.command);
        let links = self.link()?;
        witness.job_runs(supervisor.listener());
        self.supervise(
            supervisor,
            (witness, links),
            self.store.pages()?,
            Manifest::default(),
            self.job.once,
        )
    }

    fn start_again(&self, mut streams: Streams, old: &Command) -> Result<ExitStatus> {
        let rollback = Rollback::plan(&self.store, &Manifest::default(), &self.terms)?;
        let mut cutting = self.cutting(&rollback.lifetime);
        if let Some((time, cause)) = self.long_wait(&rollback.lifetime) {
            rollback.rescue_old(&mut cutting.aside)?;
            say(format_args!(
                "starting anew, with the files as the last run left them: it ran for {time} without a commit, since {cause}"
            ));
            cutting
                .aside
                .describe()
                .into_iter()
                .for_each(|place| say(format_args!("{} {place}", recover::OLD_CONTENTS)));
            self.store.forget_journal()?;
            return self.start(streams, None);
        }
        rollback.verify(false)?;
        streams.verify_outputs(&old.streams, &rollback.lifetime, &self.terms.accept)?;
        let witness = Witness::start(self.store.path(), rollback.lifetime.signs)?;
        let notices = rollback.carry_out(&old.directory)?;
        streams.rewind(&old.streams, &mut cutting)?;
        notices.into_iter().chain(cutting.describe()).for_each(say);
        self.start(streams, Some(witness))
    }

    fn resume(
        &self,
        mut streams: Streams,
        old: &Command,
        commit: Commit,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<ExitStatus> {
        let (pages, mut kept) = (self.store.pages()?, KeptFiles::default());
        let (history, moved) = (History::load(&self.store)?, &self.terms.moved);
        let mut image = Image::load_moved(&pages, &history.since_commit.then(moved))?;
        let mut manifest = Manifest::load(&pages)?;
        manifest.relocate(&history.since_commit);
        let (belongings, temporary) =
            (std::mem::take(&mut image.belongings), temporary_of(old, &self.command));
        let (terms, wiped) =
            wiped::find(&self.store, &manifest, &self.terms, &belongings, &temporary)?;
        let rollback = signals::interruptible(&self.signals, || {
            let rollback = Rollback::plan(&self.store, &manifest, &terms)?;
            image.verify()?;
            self.refuse_after_long_wait(&rollback)?;
            rollback.verify(true)?;
            self.refuse_newcomers(&rollback)?;
            streams.verify_outputs(&image.streams, &rollback.lifetime, &self.terms.accept)?;
            streams.verify(&image.streams).and(Ok(rollback))
        })?;
        let mut witness = Witness::start(self.store.path(), rollback.lifetime.signs)?;
        signals::interruptible(&self.signals, || {
            let (notices, mut cutting) =
                (rollback.carry_out(&old.directory)?, self.cutting(&rollback.lifetime));
            let notices = notices.into_iter().chain(wiped::restore(&wiped, old, &pages)?);
            if !moved.is_empty() {
                history.add(&self.store, &self.store.head.get(), moved, self.command.home())?;
            }
            let restored =
                streams.restore(&image.streams, &self.store, &pages, &mut kept, &mut cutting);
            self.notices.iter().cloned().chain(notices).chain(cutting.describe()).for_each(say);
            restored.map(|notices| notices.into_iter().for_each(say))
        })?;
        manifest.relocate(moved);
        let store = self.command.store.as_deref().unwrap_or(self.store.path());
        let paths = Paths::new(old.moves.clone(), control::directory(store).join("places"));
        let (started, keeping) = supervisor::launch_for(&image, &streams, &self.signals, &paths)?;
        let mut supervisor = Supervisor::new(
            started,
            &self.store,
            self.journal()?,
            streams,
            kept,
            witness.roll.clone(),
        )?;
        supervisor.paths = paths;
        (supervisor.inventory.made, supervisor.inventory.temporary) = (belongings.made, temporary);
        manifest.verified(&self.terms.keep, &self.terms.accept);
        supervisor.expect_writes(manifest.in_use());
        let restore =
            || supervisor.restore(image, keeping, &pages, &|done| progress(done, commit.size));
        signals::interruptible(&self.signals, restore)?;
        progress(commit.size, commit.size);
        let links = self.link()?;
        self.announce(commit, old);
        witness.job_runs(supervisor.listener());
        self.supervise(supervisor, (witness, links), pages, manifest, true)
    }

    fn supervise(
        &self,
        mut supervisor: Supervisor,
        (witness, links): (Witness, Links),
        pages: Pages,
        manifest: Manifest,
        must_sync: bool,
    ) -> Result<ExitStatus> {
        let Links { listener: _listener, requests, sender } = links;
        supervisor.take_orders(Orders::new(self.job, requests), &self.job.stop_on);
        let outbox = sender.as_ref().map(|sender| Arc::clone(&sender.outbox));
        if let Some(outbox) = &outbox {
            // An earlier run may have had no mirror.
            let outputs =
                manifest.entries.iter().filter(|entry| matches!(entry.1, Entry::Output(_)));
            supervisor.inventory.made.present.extend(outputs.map(|entry| entry.0.clone()));
            supervisor.inventory.sent = Some(outbox.sent.clone());
        }
        let manifest = Arc::new(Mutex::new(manifest));
        let writer = Writer::start(self.store.head.clone(), pages, Arc::clone(&manifest), outbox);
        let mut end = supervisor.run(writer, self.job.interval, must_sync)?;
        // What is left for the reader of piped output must not hold up a job that was asked to end.
        let patience = if end.was_asked { Duration::from_secs(1) } else { Duration::MAX };
        signals::interruptible(&self.signals, || end.streams.flush(patience));
        let manifest = std::mem::take(&mut *manifest.lock());
        let was_asked = end.was_asked;
        let (halt, stock) = (end.halt.take(), end.inventory.take_last(&end.journal));
        let announce = |time| {
            if let Some(Sender { outbox, .. }) = &sender {
                outbox.post(time, self.store.head.get(), None, stock);
                outbox.close();
            }
        };
        let status = conclusion::conclude(self.job, &self.store, end, manifest, witness, announce);
        if let Some(sender) = sender {
            // Whoever has ended the job may repeat the signal, and the commit should still arrive.
            match was_asked {
                true => sender.finish(),
                false => signals::interruptible(&self.signals, || sender.finish()),
            }
        }
        match halt {
            None => Ok(status),
            Some(Halt::Uncommitted(time, cause)) => Err(Error::Uncommitted(time, cause)),
            Some(Halt::Stopped) => {
                say("the job is committed and stopped; the same command continues it");
                Ok(ExitStatus::from_raw(i32::from(Job::STOPPED) << 8))
            }
        }
    }

    /// The last step before the job runs: a run that is refused must not take over the mirror.
    fn link(&self) -> Result<Links> {
        let (listener, requests) = Listener::start(self.store.path());
        let store = self.command.store.as_deref().unwrap_or(self.store.path());
        let start = |mirror| {
            Sender::start(mirror, store, &Command::load(&self.store)?, self.job.is_mirror_fresh)
        };
        Ok(Links { listener, requests, sender: self.job.mirror.as_ref().map(start).transpose()? })
    }

    fn journal(&self) -> Result<Journal> {
        let log = self.store.log()?;
        log.reserve();
        let mut journal = Journal::new(log, self.store.path());
        journal.keep = self.terms.keep.clone();
        Ok(journal)
    }

    fn cutting<'a>(&self, lifetime: &'a Lifetime) -> Cutting<'a> {
        Cutting { lifetime, aside: Aside::new(self.store.path(), &self.command.directory) }
    }

    /// If commits had long been waiting when the job died: for how long it had run without one, and why.
    fn long_wait(&self, lifetime: &Lifetime) -> Option<(humantime::FormattedDuration, String)> {
        let head = self.store.head.get();
        let lost =
            lifetime.lived_after(head.commit.map_or(SystemTime::UNIX_EPOCH, |last| last.time));
        let waiting = head.waiting.filter(|waiting| lost >= waiting.patience)?;
        Some((in_seconds(lost), waiting.cause))
    }

    fn refuse_after_long_wait(&self, rollback: &Rollback) -> Result<()> {
        let is_unseen =
            self.store.head.get().waiting.is_some_and(|waiting| waiting.patience.is_zero());
        match (self.long_wait(&rollback.lifetime), rollback.count()) {
            (Some((time, cause)), count) if count > 0 || is_unseen => Err(Error::Refused(format!(
                "the job ran for {time} after its last commit, since {cause}.\n\
                Its files are as it left them, and may hold newer work, such as checkpoints of its own.\n\
                To roll them back and go on from the commit, give `nvthreads recover {}` and then this command. \
                With --fresh they stay as they are",
                self.job.store.display()
            ))),
            _ => Ok(()),
        }
    }

    /// Someone who mends a failure may add inputs, which a job that has listed the others would miss.
    fn refuse_newcomers(&self, rollback: &Rollback) -> Result<()> {
        let Some(status) = self.store.head.get().last_failure else { return Ok(()) };
        let names: Vec<_> =
            rollback.newcomers().iter().map(|name| name.display().to_string()).collect();
        names.is_empty().then_some(()).ok_or_else(|| Error::Refused(format!(
            "the job ended with {}, and would not see what has since been added to a directory that it had \
            listed: {}. To go on without that, add --accept PATH",
            ExitStatus::from_raw(status),
            names.join(", ")
        )))
    }

    fn announce(&self, commit: Commit, old: &Command) {
        let time = humantime::format_rfc3339_seconds(commit.time);
        let age = in_seconds(commit.time.elapsed().unwrap_or_default());
        let hint = self.store.head.get().last_failure.map_or(String::new(), |status| {
            format!(
                "; it last ended with {}, and --fresh starts it anew",
                ExitStatus::from_raw(status)
            )
        });
        say(format_args!("resuming from the commit of {time}, {age} ago{hint}"));
        for (from, to) in &self.terms.moved.0 {
            say(format_args!("{} takes the place of {}", to.display(), from.display()));
        }
        if let Some(difference) = old.other_variables(&self.command) {
            say(format_args!(
                "warning: {difference} from the first run, and the job keeps the environment of that. {ANOTHER_JOB}"
            ));
        }
    }
}

/// The temporary files of a job that began as `first`, and is now run by `present`.
fn temporary_of(first: &Command, present: &Command) -> Temporary {
    let homes = [present.directory.clone(), present.store.clone().unwrap_or_default()];
    Temporary::new(first.temporary.as_ref(), homes)
}

fn in_seconds(time: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(time.as_secs()))
}
