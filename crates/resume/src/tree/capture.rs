//! Captures all processes of the stopped job as one image.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::process::ExitStatusExt;

use procfs_core::process::{MemoryMap, Stat, Status};

use super::machine::Machine;
use super::{Image, Tree, Zombie, is_ending};
use crate::error::{Error, Result};
use crate::objects::save::{Files, Holdings, Saver};
use crate::process::credentials::Credentials;
use crate::process::mapper::Mapper;
use crate::process::memory::Scan;
use crate::process::thread::Defaults;
use crate::process::{Kin, Origin, Surroundings};
use crate::store::feed::Feed;
use crate::store::pages::Space;
use crate::sys::proc;
use crate::sys::task::Task;

/// The pages of one process are in the first space, and those of the others from this one on.
const FURTHER_SPACES: u32 = 1 << 19;

/// Why there can be no commit, and the process that it is due to.
pub struct Hindrance {
    pub error: Error,
    pub process: Option<Task>,
}

impl<E: Into<Error>> From<E> for Hindrance {
    fn from(error: E) -> Self {
        Self { error: error.into(), process: None }
    }
}

/// An image whose pages have not been copied yet.
pub struct Draft {
    pub image: Image,
    pub holdings: Holdings,
    mapper: Mapper,
    /// For each process of the image.
    sources: Vec<(Task, Vec<MemoryMap>)>,
}

/// What `/proc` says of a process.
struct Facts {
    task: Task,
    status: Status,
    stat: Stat,
}

impl Facts {
    fn of(task: Task, thread: Task) -> io::Result<Self> {
        Ok(Self { task, status: proc::status(thread)?, stat: proc::stat(thread)? })
    }
}

fn due_to(process: Task) -> impl Fn(Error) -> Hindrance {
    move |error| Hindrance { error, process: Some(process) }
}

impl Tree {
    /// What stands in the way of a commit, and is known without stopping the job.
    pub fn obstacle(&self) -> Option<Hindrance> {
        self.processes.values().find_map(|process| {
            let what = process.obstacle.or(process.memory.obstacle)?;
            Some(due_to(process.task)(Error::Unsaveable(what.into())))
        })
    }

    /// Saves all but the pages and the streams.
    pub fn describe(&mut self, files: Files) -> Result<Draft, Hindrance> {
        for process in self.processes.values_mut() {
            process.expire_waits().map_err(due_to(process.task))?;
        }
        let live = self.in_order()?;
        self.zombies.retain(Zombie::is_there);
        let mut dead = Vec::new();
        for zombie in &self.zombies {
            let facts = Facts::of(zombie.task, zombie.task).ok();
            let facts = facts.filter(|facts| self.processes.contains_key(&Task(facts.stat.ppid)));
            dead.extend(facts.map(|facts| (facts, zombie.status.into_raw())));
        }
        let names = self.names(live.iter().chain(dead.iter().map(|zombie| &zombie.0)))?;
        let members: HashSet<_> = live.iter().map(|facts| facts.task.0).collect();
        let kin = |Facts { task, stat, .. }: &Facts| Kin {
            id: names[&task.0],
            parent: members.contains(&stat.ppid).then(|| names[&stat.ppid]),
            group: names.get(&stat.pgrp).copied(),
            session: names.get(&stat.session).copied(),
            end_signal: stat.exit_signal.filter(|&signal| signal >= 0).unwrap_or(libc::SIGCHLD),
        };
        let stops = live.iter().map(|facts| self.stop_of(facts)).collect::<Result<Vec<_>>>()?;
        let (senders, shift): (Vec<_>, _) =
            (self.senders().collect(), self.processes[&live[0].task].memory.shift);
        let around = Surroundings {
            credentials: Credentials::from(&proc::status(proc::own())?),
            limits: &self.first_limits,
            defaults: Defaults::of_tracer(),
            shift,
        };
        let taken: HashSet<_> =
            self.processes.values().filter_map(|process| process.space()).collect();
        let mut spaces = [0]
            .into_iter()
            .chain(FURTHER_SPACES..)
            .map(Space)
            .filter(|space| !taken.contains(space));
        let mut saver = Saver::new(files, &mut self.notes, &self.ids, names.clone())?;
        let mut processes = Vec::new();
        for (facts, stop) in live.iter().zip(stops) {
            let process = self.processes.get_mut(&facts.task).expect("it is live");
            let space = process.space().or_else(|| spaces.next()).expect("one is free");
            let is_kept =
                |info: &_| !is_ending(facts.task, info, &self.stop_on, senders.iter().copied());
            let saved = process.save(
                (kin(facts), &facts.status, &facts.stat),
                space,
                &mut saver,
                &around,
                &is_kept,
            );
            processes.push(crate::process::Saved { stop, ..saved.map_err(due_to(facts.task))? });
        }
        let mut process = None;
        saver.join_ends(&mut process).map_err(|error| Hindrance { error, process })?;
        // After all timers and waits, so that none is early by the clocks that are saved.
        let machine = Machine::save(self.ahead.plus(shift));
        let (mut mapper, mut sources) = (Mapper::new(&mut saver)?, Vec::new());
        for (facts, saved) in live.iter().zip(&mut processes) {
            let process = self.processes.get_mut(&facts.task).expect("it is live");
            let maps = process
                .save_mappings(saved, &mut mapper, &mut saver)
                .map_err(due_to(facts.task))?;
            sources.push((facts.task, maps));
        }
        let image = Image {
            machine,
            root: (self.root_id.unwrap_or(self.root.0), self.status.map(ExitStatusExt::into_raw)),
            vdso: processes[0].vdso.code.to_vec(),
            processes,
            zombies: dead.iter().map(|(facts, status)| (kin(facts), *status)).collect(),
            objects: saver.objects,
            streams: Vec::new(),
            belongings: Default::default(),
        };
        if image.shape().is_none() {
            return Err(
                Error::Passing("a process that was adopted from another session".into()).into()
            );
        }
        Ok(Draft { image, holdings: saver.files.holdings, mapper, sources })
    }

    /// Feeds the pages of `draft` to the commit. Looking for written pages forgets them.
    pub fn copy_pages(&mut self, draft: &mut Draft, feed: &mut Feed) -> Result<()> {
        let may_share =
            self.processes.values().any(|process| process.memory.origin == Origin::Forked);
        let mut scans: Vec<Scan> = Vec::new();
        for (index, (task, maps)) in draft.sources.iter().enumerate() {
            let (earlier, rest) = draft.image.processes.split_at_mut(index);
            let (saved, process) =
                (&mut rest[0], self.processes.get_mut(task).expect("it is live"));
            let is_forked = process.memory.origin == Origin::Forked;
            let parent = earlier
                .iter()
                .zip(&mut scans)
                .find(|other| is_forked && Some(other.0.kin.id) == saved.kin.parent);
            let scan = process.save_pages((saved, maps), parent, may_share, feed)?;
            scans.push(scan);
        }
        Ok(draft.mapper.copy(&draft.image.objects.segments, feed)?)
    }

    /// Whether all threads are still held. One that has been killed shows less than it had, and
    /// its end may have reached others.
    pub fn is_whole(&self) -> bool {
        self.tracees().all(|(task, _)| task.regs().is_ok())
    }

    /// The live processes, with the root first and parents before their children.
    fn in_order(&self) -> io::Result<Vec<Facts>> {
        let all =
            self.processes.values().map(|process| Facts::of(process.task, process.any_thread()));
        let mut all = all.collect::<io::Result<Vec<_>>>()?;
        let parents: HashMap<_, _> =
            all.iter().map(|facts| (facts.task, Task(facts.stat.ppid))).collect();
        let depth =
            |task| std::iter::successors(Some(task), |task| parents.get(task).copied()).count();
        all.sort_by_cached_key(|facts| (depth(facts.task), facts.task != self.root));
        Ok(all)
    }

    /// What the job calls its processes, groups and sessions, by the tracer's ids for them.
    fn names<'a>(&self, all: impl Iterator<Item = &'a Facts>) -> io::Result<HashMap<i32, i32>> {
        let (own, mut names) = (proc::stat(proc::own())?, HashMap::new());
        for Facts { task, status, stat } in all {
            let pairs = [
                (task.0, &status.nstgid),
                (stat.pgrp, &status.nspgid),
                (stat.session, &status.nssid),
            ];
            for (real, inner) in
                pairs.into_iter().filter(|pair| ![own.pgrp, own.session].contains(&pair.0))
            {
                names.insert(real, self.ids.known(proc::innermost(inner, real)));
            }
        }
        Ok(names)
    }

    /// If job control has stopped a process that has a parent in the job: whether `wait` has told.
    fn stop_of(&mut self, facts: &Facts) -> Result<Option<bool>> {
        let process = &self.processes[&facts.task];
        let (is_stopped, id) = (process.any_thread().is_in_group_stop(), process.inner_id as u64);
        let Some(parent) = self.processes.get_mut(&Task(facts.stat.ppid)).filter(|_| is_stopped)
        else {
            return Ok(is_stopped.then_some(false));
        };
        crate::process::thread::leave_restartable_sequence(parent.any_thread())?;
        Ok(Some(!parent.handle()?.remote()?.take_stop(id, libc::WNOWAIT)?))
    }
}
