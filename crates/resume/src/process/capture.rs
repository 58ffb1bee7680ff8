//! How a stopped process captures itself, in three steps that the whole tree takes together.

use procfs_core::process::{MemoryMap, Stat, Status};

use super::attributes::{Answers, Attributes, Limits};
use super::credentials::Credentials;
use super::mapper::Mapper;
use super::mappings::Backing;
use super::memory::{self, Pages, Scan};
use super::thread::{self, Defaults, Facts, Thread};
use super::timers::Timers;
use super::{Kin, Process, Saved, descriptors, huge};
use crate::error::{Error, Result};
use crate::files::found::Found;
use crate::intercept::clocks::Clocks;
use crate::intercept::usage::{Account, Usage};
use crate::intercept::waits;
use crate::objects::save::Saver;
use crate::ranges::{self, Ranges, difference, intersection, union};
use crate::store::feed::Feed;
use crate::store::pages::Space;
use crate::sys::memory::Memory;
use crate::sys::proc;
use crate::sys::signals::SignalInfo;
use crate::trace::handle::Handle;

/// What is the same for all processes of a commit.
pub struct Surroundings<'a> {
    /// The tracer's, which a resumed process has unless it had others.
    pub credentials: Credentials,
    pub limits: &'a Limits,
    pub defaults: Defaults,
    /// What the job's clocks go by.
    pub shift: Clocks,
}

impl Process {
    /// The first step: saves all but the memory. `is_kept` tells which pending signals to save.
    pub fn save(
        &mut self,
        (kin, status, stat): (Kin, &Status, &Stat),
        free_space: Space,
        saver: &mut Saver,
        around: &Surroundings,
        is_kept: &dyn Fn(&SignalInfo) -> bool,
    ) -> Result<Saved> {
        if !self.adjustments.is_empty() {
            return Err(Error::Passing(
                "a System V semaphore that it has taken with SEM_UNDO".into(),
            ));
        }
        let is_idle = self.threads.values().all(|tracee| tracee.is_idle);
        let known = self.memory.answers.take().filter(|_| is_idle);
        // Before any call that it runs for the tracer.
        for task in self.tasks() {
            thread::leave_restartable_sequence(task)?;
        }
        let handle = self.handle()?;
        self.question_threads(&handle, saver)?;
        let mut answers = known.map_or_else(|| Answers::ask(handle.remote()?, status, stat), Ok)?;
        let known_id =
            |task| self.threads.get(&task).and_then(|t| t.facts).map_or(0, |facts| facts.id);
        // A timer that fires in between would be saved both as running and as its signal.
        let (timers, pending) = loop {
            let before = handle.task.pending(true)?.len();
            let timers = match answers.has_timers {
                true => Timers::save(handle.remote()?, known_id, saver.ids)?,
                false => Timers::default(),
            };
            let pending = handle.task.pending(true)?;
            if pending.len() == before || before > 100 {
                break (timers, pending);
            }
        };
        answers.has_timers = !timers.is_empty();
        let mut attributes = Attributes::save(
            &handle,
            status,
            answers.clone(),
            (&around.credentials, around.limits),
        )?;
        attributes.pending = thread::worth_saving(pending, saver.ids, is_kept);
        let (descriptors, watches) = descriptors::save(&handle, saver)?;
        let missing = self.watches.missing(watches);
        if !missing.is_empty() {
            self.watches.add(handle.remote()?, missing)?;
        }
        self.memory.tracker.get_or_insert_with(|| memory::tracker(&handle));
        let program = Found::open(&proc::path(handle.task, "exe"), true)?;
        drop(handle);

        let mut threads = Vec::new();
        for task in self.tasks() {
            let tracee = self.threads.get_mut(&task).expect("just listed");
            let mut thread = Thread::save(task, tracee, &around.defaults)?;
            thread.pending = thread::worth_saving(task.pending(false)?, saver.ids, is_kept);
            let own = if status.threads > 1 { &proc::thread_stat(task)? } else { stat };
            thread.used = tracee.used_before + Usage::new(own.utime, own.stime).rounded_up();
            tracee.is_idle |= waits::goes_on(&thread.regs);
            threads.push(thread);
        }
        self.memory.answers = Some(answers);
        let before = self.used_before.0;
        let (own, children) = (
            Usage::new(stat.utime, stat.stime),
            Usage::new(stat.cutime as u64, stat.cstime as u64),
        );
        let children = if children == Usage::default() { children } else { children.rounded_up() };
        Ok(Saved {
            kin,
            program: (!program.is_unlinked).then_some(program.name),
            attributes,
            threads,
            timers,
            descriptors,
            mappings: Vec::new(),
            vdso: self.vdso()?.clone(),
            pages: Pages {
                space: *self.memory.space.get_or_insert(free_space),
                inherited: Vec::new(),
                stored: 0,
            },
            guards: Vec::new(),
            protection_keys: self.memory.protection_keys,
            skew: self.memory.shift.minus(around.shift),
            used: Account {
                own: before.own + own.rounded_up(),
                children: before.children + children,
            },
            stop: None,
        })
    }

    fn question_threads(&mut self, handle: &Handle, saver: &Saver) -> Result<()> {
        for (&task, tracee) in &mut self.threads {
            if tracee.facts.is_none() {
                let first = handle.remote()?;
                let sibling = (task != first.task).then(|| first.sibling(task)).transpose()?;
                let remote = sibling.as_ref().unwrap_or(first);
                tracee.facts = Some(Facts::ask(remote, saver.ids, self.has_memory_policy)?);
            }
        }
        Ok(())
    }

    /// Before the first step: ends waits on sockets whose timeouts have passed.
    pub fn expire_waits(&mut self) -> Result<()> {
        for task in self.tasks() {
            let Some(option) =
                self.threads[&task].wait.as_ref().and_then(waits::Wait::timeout_option)
            else {
                continue;
            };
            let mut regs = task.regs()?;
            let Ok(socket) = self.handle()?.take(regs.args()[0] as i32) else { continue };
            let tracee = self.threads.get_mut(&task).expect("just listed");
            if waits::expire(&mut tracee.wait, &socket, option, &mut regs) {
                tracee.is_idle = false;
                task.set_regs(&regs)?;
            }
        }
        Ok(())
    }

    /// The second step. Returns what the third needs.
    pub fn save_mappings(
        &mut self,
        saved: &mut Saved,
        mapper: &mut Mapper,
        saver: &mut Saver,
    ) -> Result<Vec<MemoryMap>> {
        let handle = self.handle()?;
        let maps = proc::maps(handle.task, self.memory.has_advice || !self.is_tracked())?;
        saved.mappings = mapper.describe(&handle, &maps, saver)?;
        self.memory.guards = memory::guards(handle.task, &self.memory.guards)?;
        saved.guards = self.memory.guards.clone();
        Ok(maps)
    }

    pub fn is_tracked(&self) -> bool {
        matches!(self.memory.tracker, Some(Some(_)))
    }

    /// The third step: feeds the pages to the commit, but for those that `parent` provides.
    /// `may_share` tells whether any page may still be shared with a relative.
    pub fn save_pages(
        &mut self,
        (saved, maps): (&mut Saved, &[MemoryMap]),
        parent: Option<(&Saved, &mut Scan)>,
        may_share: bool,
        feed: &mut Feed,
    ) -> Result<Scan> {
        let (task, handle) = (self.any_thread(), self.handle()?);
        let mut scan = match self.memory.tracker.as_ref().and_then(Option::as_ref) {
            Some(tracker) => {
                let scan = Scan::tracked(task, tracker, &saved.mappings)?;
                let found =
                    huge::Found { own: &scan.own, changed: &scan.changed, huge: &scan.huge };
                self.memory.huge.tend((&handle, tracker), &found, may_share)?;
                scan
            }
            None => Scan::untracked(task, maps, &saved.mappings)?,
        };
        drop(handle);
        scan.own = difference(&scan.own, &saved.guards);
        scan.changed = if feed.everything {
            scan.own.clone()
        } else {
            difference(&scan.changed, &saved.guards)
        };
        let (former_parent, before) = self.memory.inherited.take().unwrap_or((task, Vec::new()));
        if let Some((parent, theirs)) = parent.filter(|parent| parent.0.program == saved.program) {
            let forked: Ranges = saved
                .mappings
                .iter()
                .filter_map(|mapping| mapping.forked_part(&parent.mappings))
                .collect();
            let still = if former_parent == theirs.task { &before[..] } else { &[] };
            saved.pages.inherited = scan.inherited(theirs, &forked, still)?;
            self.memory.inherited = Some((theirs.task, saved.pages.inherited.clone()));
        }
        let lost = saved.mappings.iter().filter(|mapping| mapping.backing == Backing::Lost);
        let lost: Ranges = lost.map(|mapping| mapping.range.clone()).collect();
        let stored = union(&difference(&scan.own, &saved.pages.inherited), &lost);
        let unknown = intersection(&stored, &union(&union(&scan.changed, &before), &lost));
        let keys = |ranges: Ranges| -> Ranges {
            ranges.into_iter().map(|bytes| saved.pages.space.keys(bytes)).collect()
        };
        let total = ranges::total(&stored);
        keys(stored).into_iter().for_each(|keys| feed.keep(keys));
        feed.copy(&keys(unknown), |ranges, buffer| Memory(task).gather(ranges, buffer, may_share))?;
        saved.pages.stored = total;
        Ok(scan)
    }
}
