//! Turns a new process of the same program into the one that a commit holds.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use libc::*;
use storage::PAGE;

use super::{Supervisor, Tracee, filter};
use crate::error::{Context, Error, Result};
use crate::files::watch::Watch;
use crate::intercept::clocks::Clocks;
use crate::intercept::ids::Ids;
use crate::intercept::owners;
use crate::name::Name;
use crate::state::credentials::set_capabilities;
use crate::state::mappings::Mapping;
use crate::state::vdso::{self, Vdso};
use crate::state::{Image, memory};
use crate::store::pages::{Pages, Space};
use crate::streams::Streams;
use crate::sys::memory::{Memory, push_range};
use crate::sys::signals::Inherited;
use crate::sys::spawn::Launch;
use crate::sys::task::Task;
use crate::sys::{proc, settings};
use crate::trace::launch::{self, Started, c_string};
use crate::trace::remote::{Remote, SCRATCH};

/// How the program keeps its ids and clocks.
#[derive(Clone, Copy)]
pub enum Keeping {
    Namespaces { ahead: Clocks, has_user_namespace: bool },
    Translation { shift: Clocks },
}

/// Starts the program of `image`, in namespaces if this user may make them.
pub fn launch_for(
    image: &Image,
    streams: &Streams,
    signals: &Inherited,
) -> Result<(Started, Keeping)> {
    let program = c_string(&*image.process.program)?;
    let launch = |keeping| {
        let mut filter = filter();
        match keeping {
            Keeping::Namespaces { has_user_namespace: true, .. } => owners::select(&mut filter),
            Keeping::Namespaces { .. } => {}
            Keeping::Translation { shift } => {
                Ids::select(&mut filter);
                if shift != Clocks::default() {
                    Clocks::select(&mut filter);
                }
            }
        }
        let (program, arguments, replacements) =
            (program.clone(), vec![program.clone()], streams.replacements());
        Launch {
            program,
            arguments,
            environment: Vec::new(),
            filter: filter.finish(),
            replacements,
            signals,
        }
    };
    let ahead = image.machine.clock_shift();
    let highest = image.threads.iter().map(|thread| thread.facts.id).max().unwrap_or(0);
    let in_namespaces = ahead
        .namespace_offsets()
        .and_then(|offsets| launch::namespaces(image.process.id, highest, offsets))
        .and_then(|wanted| {
            let keeping =
                Keeping::Namespaces { ahead, has_user_namespace: wanted.id_maps.is_some() };
            Ok((launch(keeping).spawn(Some(&wanted))?, keeping))
        });
    let translated = |_| {
        let shift = if image.machine.clocks_ran_on() { Clocks::default() } else { ahead };
        let keeping = Keeping::Translation { shift };
        launch(keeping).spawn(None).map(|child| (child, keeping))
    };
    let (child, keeping) = in_namespaces.or_else(translated).to("start a process")?;
    match launch::start(child) {
        Err(Error::Exec(cause)) => Err(Error::Refused(format!(
            "{} cannot be run: {cause}",
            image.process.program.display()
        ))),
        started => Ok((started?, keeping)),
    }
}

impl Supervisor {
    /// Leaves all threads stopped. `progress` is told how many bytes of memory are back.
    pub fn restore(
        &mut self,
        image: Image,
        keeping: Keeping,
        pages: &Pages,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<()> {
        let task = self.program;
        settings::allow_all_descriptors(task)?;
        let (mut remote, mut vdso) = clear(task, &image)?;
        image.process.restore_surroundings(&remote)?;
        let aside =
            image.descriptors.set_aside(&remote, pages, &mut self.kept, &mut self.sockets)?;
        image.mappings.iter().try_for_each(|mapping| mapping.restore(&remote, &aside.unlinked))?;
        fill(task, pages, progress)?;
        image.mappings.iter().try_for_each(|mapping| mapping.protect(&remote))?;
        let tracker = self.space.tracker.insert(memory::tracker(task, &remote));
        if let Some(tracker) = tracker {
            memory::tracked(task, tracker, &image.mappings)?;
        }
        match keeping {
            Keeping::Namespaces { ahead, .. } => self.ahead = ahead,
            Keeping::Translation { shift } => self.member(task).shift = shift,
        }
        let is_inside =
            image.threads.iter().any(|thread| image.vdso.span().contains(&thread.regs.rip));
        vdso.replace(&image.vdso, &mut remote, self.member(task).shift, is_inside)?;
        self.space.vdso = Some(vdso);
        self.space.protection_keys = image.protection_keys;
        for _ in 0..image.protection_keys {
            remote.call(SYS_pkey_alloc, &[]).to("give the program its protection keys")?;
        }
        self.space.has_advice = image.mappings.iter().any(Mapping::has_advice);
        if image.mappings.iter().any(Mapping::could_write_through) {
            self.member(task).watches.add(&remote, vec![Watch::Mappings])?;
            self.journal.epoch.overwritten.extend(self.kept.inodes().map(|file| (file, 0)));
        }

        // Nothing tells whether the program had registered for these, and now it costs nothing.
        for command in [
            MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
            MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE,
            MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ,
        ] {
            let _ = remote.call(SYS_membarrier, &[command as u64]);
        }

        let tasks = self.spawn_threads(&remote, &image, keeping)?;
        let pid = remote.call(SYS_getpid, &[])?;
        image.descriptors.restore(&remote, &aside, &self.streams)?;
        image.process.restore(&remote, pid, &self.first_limits)?;
        image.timers.restore(&remote, &self.ids).to("restore a timer")?;
        let has_first = tasks[0] == task;
        for (thread, task) in image.threads.into_iter().zip(tasks).rev() {
            let mut sibling = (task != remote.task).then(|| remote.sibling(task)).transpose()?;
            let own = sibling.as_mut().unwrap_or(&mut remote);
            thread.restore(own, pid).to("restore a thread")?;
            if let Some(credentials) = &image.process.credentials {
                credentials.restore(own).to("give the program its user and groups")?;
            } else if let Keeping::Namespaces { has_user_namespace: true, .. } = keeping {
                set_capabilities(own, [0; 3])?;
            }
            let wait = thread.wait.map(|wait| wait.resumed());
            self.tracees.insert(task, Tracee { wait, ..Tracee::new(self.program) });
        }
        if !has_first {
            remote.exit_afterwards();
            drop(remote);
            self.tracees.remove(&task);
            task.run(0)?;
        }
        Ok(())
    }

    /// Has the next commit sync these files, which the restored program can write to.
    pub fn expect_writes<'a>(&mut self, files: impl Iterator<Item = &'a Name>) {
        self.journal.epoch.written.extend(files.cloned());
    }

    /// Returns a thread for each of `image`.
    fn spawn_threads(
        &mut self,
        remote: &Remote,
        image: &Image,
        keeping: Keeping,
    ) -> Result<Vec<Task>> {
        let translates = matches!(keeping, Keeping::Translation { .. });
        let (mut tasks, pid) = (Vec::new(), image.process.id);
        if translates {
            self.ids.add(pid, self.program);
        }
        for id in image.threads.iter().map(|thread| thread.facts.id) {
            let spawn = || remote.spawn_thread((!translates).then_some(id)).to("create a thread");
            let task = if id == pid { self.program } else { spawn()? };
            if translates && id != pid {
                self.ids.add(id, task);
            }
            tasks.push(task);
        }
        Ok(tasks)
    }
}

/// Unmaps all of a new process but its vDSO, which is moved out of the way.
fn clear(task: Task, image: &Image) -> Result<(Remote, Vdso)> {
    let maps = proc::maps(task, false)?;
    let mut vdso = Vdso::find(task, &maps)?;
    let old = image.mappings.iter().map(|mapping| mapping.range.clone()).chain([image.vdso.span()]);
    let taken: Vec<Range<u64>> =
        old.chain(maps.iter().map(|map| map.address.0..map.address.1)).collect();
    let is_free = |&start: &u64| {
        taken.iter().all(|range| range.end <= start || start + 2 * SCRATCH <= range.start)
    };
    let mut places = (1..0x7000).rev().map(|step: u64| step << 32);
    let place = places.find(is_free).ok_or(std::io::Error::other("its address space is full"))?;
    let mut remote = Remote::new(task, vdso.gadget(), place)?;
    for (start, end) in maps.iter().filter(|map| !vdso::is_part(map)).map(|map| map.address) {
        remote.call(SYS_munmap, &[start, end - start])?;
    }
    vdso.move_to(&mut remote, place + SCRATCH).to("move the vDSO")?;
    Ok((remote, vdso))
}

fn fill(task: Task, pages: &Pages, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
    let done = AtomicU64::new(0);
    pages.read(Some(Space::MEMORY), true, |keys, data| {
        let mut ranges = Vec::new();
        for start in keys.iter().map(|&key| Space::offset(key)) {
            push_range(&mut ranges, start..start + PAGE as u64);
        }
        Memory(task).scatter(data, &ranges).to("restore the program's memory")?;
        progress(done.fetch_add(data.len() as u64, Ordering::Relaxed) + data.len() as u64);
        Ok(())
    })
}
