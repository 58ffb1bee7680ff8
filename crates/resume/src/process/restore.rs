//! How a new process becomes one that a commit holds: first its memory, so that its children can
//! be forked from it, then its threads, and then the rest.

use std::ops::Range;
use std::sync::mpsc;

use libc::*;
use storage::PAGE;

use super::attributes::Limits;
use super::credentials::set_capabilities;
use super::mappings::{INSTALL_GUARD, Mapping};
use super::memory::{self, Scan};
use super::tracee::{State, Tracee};
use super::vdso::{self, Vdso};
use super::{Origin, Process, Saved, descriptors};
use crate::error::{Context, Result};
use crate::files::watch::Watch;
use crate::intercept::clocks::Clocks;
use crate::intercept::ids::Ids;
use crate::objects::Notes;
use crate::objects::open::{Directory, Opened};
use crate::ranges::{Ranges, difference, intersection};
use crate::store::pages::{Pages, Space};
use crate::sys::memory::{Memory, push_range};
use crate::sys::proc;
use crate::sys::task::Task;
use crate::trace::handle::Handle;
use crate::trace::remote::{Remote, SCRATCH};

/// How the job keeps its ids and clocks.
#[derive(Clone, Copy)]
pub enum Keeping {
    Namespaces { ahead: Clocks, has_user_namespace: bool },
    Translation { shift: Clocks },
}

impl Keeping {
    /// What the stand-in for the vDSO must add to the clocks of `process`.
    pub fn shift(self, process: &Saved) -> Clocks {
        match self {
            Self::Namespaces { .. } => process.skew,
            Self::Translation { shift } => shift.plus(process.skew),
        }
    }

    /// The id to ask the kernel for, if it can be asked.
    pub fn choice(self, id: i32) -> Option<i32> {
        matches!(self, Self::Namespaces { .. }).then_some(id)
    }
}

/// What restoring any process draws on.
pub struct Supplies<'a> {
    pub keeping: Keeping,
    pub pages: &'a Pages,
    pub opened: Opened<'a>,
    pub notes: &'a mut Notes,
    pub first_limits: &'a Limits,
    /// Is told of each batch of bytes that is back in memory.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

/// A process that has its memory, and nothing else yet.
pub struct Shell {
    pub remote: Remote,
    vdso: Vdso,
    /// One for each saved thread.
    threads: Vec<Task>,
}

impl Shell {
    /// Gives `task`, which is stopped and has no descriptors, the memory of `saved`. If `saved` has
    /// inherited pages, `task` must be a fork of a process with the mappings `parent`.
    pub fn new(task: Task, saved: &Saved, parent: &[Mapping], supplies: &Supplies) -> Result<Self> {
        let inherited = &saved.pages.inherited;
        let forked = |mapping: &Mapping| {
            mapping
                .forked_part(parent)
                .filter(|part| !intersection(std::slice::from_ref(part), inherited).is_empty())
        };
        let kept: Ranges = saved.mappings.iter().filter_map(forked).collect();
        let (remote, vdso) = clear(task, saved, &kept)?;
        for Range { start, end } in difference(&kept, inherited) {
            remote.call(SYS_madvise, &[start, end - start, MADV_DONTNEED as u64])?;
        }
        for mapping in &saved.mappings {
            let present = forked(mapping).map_or(0, |part| part.end - part.start);
            mapping.restore(&remote, present, &supplies.opened, &supplies.notes.ipc)?;
        }
        fill(task, saved, supplies)?;
        Ok(Self { remote, vdso, threads: Vec::new() })
    }

    /// Once its children have been forked. Returns the id and the new thread of each.
    pub fn spawn_threads(&mut self, saved: &Saved, keeping: Keeping) -> Result<Vec<(i32, Task)>> {
        // Nothing tells whether the program had registered for these, and with one thread it costs nothing.
        for command in [
            MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
            MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE,
            MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ,
        ] {
            let _ = self.remote.call(SYS_membarrier, &[command as u64]);
        }
        let ids = saved.threads.iter().map(|thread| thread.facts.id);
        for id in ids.clone() {
            let spawn = || self.remote.spawn_thread(keeping.choice(id)).to("create a thread");
            self.threads.push(if id == saved.kin.id { self.remote.task } else { spawn()? });
        }
        Ok(ids.zip(self.threads.iter().copied()).collect())
    }
}

impl Process {
    /// Once all processes and threads exist. Leaves all threads stopped.
    pub fn restore(
        shell: Shell,
        saved: &Saved,
        origin: Origin,
        directory: &Directory,
        supplies: &mut Supplies,
    ) -> Result<Self> {
        let Shell { remote, mut vdso, threads } = shell;
        let (task, ids, keeping) = (remote.task, directory.ids, supplies.keeping);
        let pid = remote.call(SYS_getpid, &[])?;
        let mut process = Self::new(task, pid as i32);
        let handle = Handle::around(remote);
        let tracker = memory::tracker(&handle);
        let mut remote = handle.into_remote();
        if let Some(tracker) = &tracker {
            Scan::tracked(task, tracker, &saved.mappings)?;
        }
        let is_inside =
            saved.threads.iter().any(|thread| saved.vdso.span().contains(&thread.regs.rip));
        vdso.replace(&saved.vdso, &mut remote, keeping.shift(saved), is_inside)?;
        let parent = saved.kin.parent.and_then(|id| directory.tasks.get(&id)).copied();
        process.used_before = (saved.used, parent);
        process.has_memory_policy =
            saved.threads.iter().any(|thread| thread.facts.memory_policy.is_some());
        process.memory = super::AddressSpace {
            origin,
            shift: keeping.shift(saved),
            has_advice: saved
                .mappings
                .iter()
                .any(|mapping| !mapping.advice.is_empty() || mapping.is_locked),
            guards: saved.guards.clone(),
            protection_keys: saved.protection_keys,
            vdso: Some(vdso),
            tracker: Some(tracker),
            space: Some(saved.pages.space),
            inherited: parent.map(|parent| (parent, saved.pages.inherited.clone())),
            ..Default::default()
        };
        if saved.mappings.iter().any(Mapping::could_write_through) {
            process.watches.add(&remote, vec![Watch::Mappings])?;
        }
        descriptors::restore(
            &saved.descriptors,
            &remote,
            &mut supplies.opened,
            directory,
            supplies.notes,
        )?;
        saved.attributes.restore(&remote, pid, supplies.first_limits, ids)?;
        protect(&remote, saved)?;
        saved.timers.restore(&remote, ids).to("restore a timer")?;
        if saved.stop.is_some() {
            remote.stop()?;
        }
        process.restore_threads(remote, saved, threads, (keeping, ids))?;
        Ok(process)
    }

    fn restore_threads(
        &mut self,
        mut remote: Remote,
        saved: &Saved,
        tasks: Vec<Task>,
        (keeping, ids): (Keeping, &Ids),
    ) -> Result<()> {
        for (thread, &task) in saved.threads.iter().zip(&tasks).rev() {
            let mut sibling = (task != remote.task).then(|| remote.sibling(task)).transpose()?;
            let own = sibling.as_mut().unwrap_or(&mut remote);
            thread.restore(own, self.inner_id as u64, ids).to("restore a thread")?;
            if let Some(credentials) = &saved.attributes.credentials {
                credentials.restore(own).to("give the program its user and groups")?;
            } else if let Keeping::Namespaces { has_user_namespace: true, .. } = keeping {
                set_capabilities(own, [0; 3])?;
            }
            // Only now: a change of user clears it.
            if let signal @ 1.. = thread.facts.death_signal {
                own.call(SYS_prctl, &[PR_SET_PDEATHSIG as u64, signal as u64])?;
            }
            let wait = thread.wait.clone().map(|wait| wait.resumed());
            let tracee = Tracee {
                state: State::Frozen,
                wait,
                known_as: Some(thread.facts.id),
                used_before: thread.used,
                ..Tracee::default()
            };
            self.threads.insert(task, tracee);
        }
        if !tasks.contains(&self.task) {
            remote.exit_afterwards();
            drop(remote);
            self.task.run(0)?;
        }
        Ok(())
    }
}

/// Unmaps all of a process but `kept` and its vDSO, which is moved out of the way.
fn clear(task: Task, saved: &Saved, kept: &[Range<u64>]) -> Result<(Remote, Vdso)> {
    let maps = proc::maps(task, false)?;
    let mut vdso = Vdso::find(task, &maps)?;
    let old = saved.mappings.iter().map(|mapping| mapping.range.clone()).chain([saved.vdso.span()]);
    let taken: Ranges = old.chain(maps.iter().map(|map| map.address.0..map.address.1)).collect();
    let is_free = |&start: &u64| {
        taken.iter().all(|range| range.end <= start || start + 2 * SCRATCH <= range.start)
    };
    let mut places = (1..0x7000).rev().map(|step: u64| step << 32);
    let place = places.find(is_free).ok_or(std::io::Error::other("its address space is full"))?;
    let mut remote = Remote::new(task, vdso.gadget(), place)?;
    let present =
        maps.iter().filter(|map| !vdso::is_part(map)).map(|map| map.address.0..map.address.1);
    for Range { start, end } in difference(&storage::ranges::joined(present.collect()), kept) {
        remote.call(SYS_munmap, &[start, end - start])?;
    }
    vdso.move_to(&mut remote, place + SCRATCH).to("move the vDSO")?;
    Ok((remote, vdso))
}

fn fill(task: Task, saved: &Saved, Supplies { pages, progress, .. }: &Supplies) -> Result<()> {
    let part = |is_wanted: fn(&Mapping) -> bool| -> Ranges {
        saved
            .mappings
            .iter()
            .filter(|mapping| is_wanted(mapping))
            .map(|mapping| mapping.range.clone())
            .collect()
    };
    let (writable, space) =
        (part(|mapping| !mapping.is_shared && mapping.access & PROT_WRITE != 0), saved.pages.space);
    let (put_off, protected) = mpsc::channel();
    pages.read(Some(space), true, |keys, mut data| {
        let is_writable = |key: &u64| storage::ranges::contains(&writable, Space::offset(*key));
        for run in keys.chunk_by(|key, next| is_writable(key) == is_writable(next)) {
            let (bytes, mut ranges) =
                (data.split_off(..run.len() * PAGE).expect("each key has its page"), Vec::new());
            for start in run.iter().map(|&key| Space::offset(key)) {
                push_range(&mut ranges, start..start + PAGE as u64);
            }
            match is_writable(&run[0]) {
                true => Memory(task).scatter(bytes, &ranges).to("restore the program's memory")?,
                false => put_off.send(ranges).expect("the receiver is alive"),
            }
            progress(bytes.len() as u64);
        }
        Result::<()>::Ok(())
    })?;
    // Some kernels let only the tracing thread write against a page's protection.
    let protected = storage::ranges::joined(protected.try_iter().flatten().collect());
    for run in intersection(&protected, &part(|mapping| !mapping.is_shared)) {
        for piece in storage::ranges::pieces(run, 1 << 20) {
            let bytes = pages.read_keys(space.keys(piece.clone()))?;
            Memory(task).write(piece.start, &bytes[..]).to("restore the program's memory")?;
        }
    }
    Ok(())
}

/// Restores what a fork would lose or must not pass on.
fn protect(remote: &Remote, saved: &Saved) -> Result<()> {
    for &Range { start, end } in &saved.guards {
        let guard = remote.call(SYS_madvise, &[start, end - start, INSTALL_GUARD as u64]);
        guard.or_else(|_| remote.call(SYS_mprotect, &[start, end - start, PROT_NONE as u64]))?;
    }
    for Range { start, end } in
        saved.mappings.iter().filter(|mapping| mapping.is_locked).map(|mapping| &mapping.range)
    {
        // Locking pages as they are touched leaves the others untouched.
        if let Err(error) = remote.call(SYS_mlock2, &[*start, end - start, MLOCK_ONFAULT.into()]) {
            crate::notice::say(format_args!(
                "warning: memory that was locked is not any more: {error}"
            ));
        }
    }
    for _ in 0..saved.protection_keys {
        remote.call(SYS_pkey_alloc, &[]).to("give the program its protection keys")?;
    }
    Ok(())
}
