//! Gathers a commit from the frozen program.

use std::time::{Instant, SystemTime};

use super::Supervisor;
use crate::commit::feed::Feed;
use crate::commit::writer::{Closing, Message};
use crate::error::Result;
use crate::files::survey::survey;
use crate::intercept::waits;
use crate::state::descriptors::{Holdings, Saver, Table};
use crate::state::machine::Machine;
use crate::state::process::Process;
use crate::state::thread::{self, Facts, Thread};
use crate::state::timers::Timers;
use crate::state::{Image, mappings, memory};
use crate::store::encode;
use crate::sys::proc;
use crate::sys::task::Task;
use crate::trace::remote::Remote;

impl Supervisor {
    /// Hands the writer a commit of the program, which has been stopping since `began`.
    pub(super) fn capture(&mut self, feed: &mut Feed, began: Instant) -> Result<()> {
        let (task, time, mut holdings) =
            (self.any_thread(), SystemTime::now(), Holdings::default());
        let (process, timers, descriptors) = self.question(task, &mut holdings)?;
        let save_thread = |task: Task| {
            let tracee = &self.tracees[&task];
            Thread::save(
                task,
                tracee.facts.expect("just asked for"),
                tracee.wait.as_ref(),
                &self.ids,
            )
        };
        let threads = self.threads().into_iter().map(save_thread).collect::<Result<_, _>>()?;
        // After all timers and waits, so that none is early by the clocks that are saved.
        let machine = Machine::save(self.ahead.plus(self.member(task).shift));
        let vdso = self.vdso(task)?.clone();
        let tracker = self.space.tracker.as_ref().and_then(Option::as_ref);
        let maps = proc::maps(task, self.space.has_advice || tracker.is_none())?;
        let mappings = mappings::save(task, &maps, &self.journal, &mut holdings)?;
        let streams = self.streams.save(Some(&mut self.kept))?;
        let (mut written, unsynced) = survey(&self.journal, &holdings.writing)?;
        let written_through = || holdings.written_through.iter().map(|&file| (file, 0));

        // Looking for written pages forgets them, so a failure from here on must be made up for.
        let mut copy = || -> Result<()> {
            let runs = match tracker {
                Some(tracker) => memory::tracked(task, tracker, &mappings)?,
                None => memory::untracked(task, &maps, &mappings)?,
            };
            memory::copy(task, runs, &mappings, feed)?;
            self.journal.epoch.overwritten.extend(written_through());
            self.kept.copy(&self.journal.epoch.overwritten, feed)?;
            // A program that has been killed meanwhile may have shown less than it had.
            Ok(task.regs().map(drop)?)
        };
        let copied = copy();
        feed.everything = copied.is_err();
        copied?;

        let (mut epoch, journal) = self.journal.cut(&holdings.writing);
        self.journal.epoch.overwritten.extend(written_through());
        epoch.changes.append(&mut holdings.changes);
        epoch.changes.append(&mut written);
        let image = encode(&Image {
            machine,
            process,
            threads,
            timers,
            mappings,
            vdso,
            protection_keys: self.space.protection_keys,
            descriptors,
            streams,
        });
        self.commits.count += 1;
        self.commits.is_writing = true;
        let (number, changes, stashed, pause) =
            (self.commits.count, epoch.changes, epoch.stashed, began.elapsed());
        feed.finish(|live| {
            Message::Close(Box::new(Closing {
                number,
                time,
                pause,
                image,
                live,
                changes,
                unsynced,
                journal,
                stashed,
            }))
        });
        Ok(())
    }

    /// Saves all that takes system calls by the program itself.
    fn question(
        &mut self,
        first: Task,
        holdings: &mut Holdings,
    ) -> Result<(Process, Timers, Table)> {
        self.threads().into_iter().try_for_each(thread::leave_restartable_sequence)?;
        let mut remote = Remote::new(first, self.vdso(first)?.gadget(), 0)?;
        for task in self.threads() {
            let tracee = self.tracees.get_mut(&task).expect("just listed");
            if tracee.facts.is_none() {
                let sibling = (task != first).then(|| remote.sibling(task)).transpose()?;
                tracee.facts = Some(Facts::ask(sibling.as_ref().unwrap_or(&remote), &self.ids)?);
            }
            if tracee.wait.is_some() {
                let mut regs = if task == first { remote.regs } else { task.regs()? };
                waits::expire(&mut tracee.wait, &remote, &mut regs)?;
                if task == first { remote.regs = regs } else { task.set_regs(&regs)? }
            }
        }
        let known_id =
            |task| self.tracees.get(&task).and_then(|t| t.facts).map_or(0, |facts| facts.id);
        // A timer that fires in between would be saved both as running and as its signal.
        let (process, timers) = loop {
            let pending = first.pending(true)?.len();
            let timers = Timers::save(&remote, known_id)?;
            let process = Process::save(&remote, &self.ids, &self.first_limits)?;
            if first.pending(true)?.len() == pending || pending > 100 {
                break (process, timers);
            }
        };
        let Self { streams, journal, kept, sockets, .. } = self;
        let table = Saver { remote: &remote, streams, journal, kept, sockets, holdings }.save()?;
        self.member(first).watches.add(&remote, std::mem::take(&mut holdings.watches))?;
        self.space.tracker.get_or_insert_with(|| memory::tracker(self.program, &remote));
        Ok((process, timers, table))
    }
}
