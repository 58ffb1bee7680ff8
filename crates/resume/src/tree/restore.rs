//! Builds the tree of an image out of one new process.
//!
//! 1. The shared objects are made, in the tracer.
//! 2. Each process gets its memory, and then forks its children, as [`Shape`] has planned.
//! 3. All join their groups. The ghosts and the zombies end.
//! 4. Each process gets its threads, and then everything else.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use libc::*;

use super::shape::Shape;
use super::{Image, Tree, Zombie};
use crate::error::{Context, Error, Result};
use crate::files::kept::KeptFiles;
use crate::intercept::ids::Ids;
use crate::name::Name;
use crate::objects::open::{Directory, Opened};
use crate::predecessor::Legacy;
use crate::process::mappings::Mapping;
use crate::process::vdso::Vdso;
use crate::process::{Keeping, Origin, Process, Shell, Supplies};
use crate::store::pages::Pages;
use crate::streams::Streams;
use crate::sys::task::Task;
use crate::sys::{proc, settings, signals};
use crate::trace::courier::Courier;
use crate::trace::remote::Remote;

/// What a restore takes from the run.
pub struct Resources<'a> {
    pub keeping: Keeping,
    pub pages: &'a Pages,
    pub streams: &'a Streams,
    pub kept: &'a mut KeptFiles,
    /// Is told of each batch of bytes that is back in memory.
    pub progress: &'a (dyn Fn(u64) + Sync),
    pub legacy: &'a mut Legacy,
}

/// What a node of the shape has become.
enum Built {
    Live(Shell, Origin),
    /// A ghost or a zombie, which has yet to end.
    Passing(Remote),
}

impl Built {
    fn remote(&self) -> &Remote {
        match self {
            Self::Live(shell, _) => &shell.remote,
            Self::Passing(remote) => remote,
        }
    }
}

struct Builder<'a, 'b> {
    image: &'a Image,
    shape: &'a Shape,
    supplies: Supplies<'a>,
    legacy: &'b mut Legacy,
    built: HashMap<usize, Built>,
    /// Each node after the one that forked it, with that one.
    order: Vec<(usize, Option<usize>)>,
    /// By the ids that the job knows.
    tasks: HashMap<i32, Task>,
}

impl Tree {
    /// Restores `image` out of the root, which has just executed the program of the image's root.
    /// Leaves all threads stopped.
    pub fn restore(&mut self, image: &Image, resources: Resources) -> Result<()> {
        let Resources { keeping, pages, streams, kept, progress, legacy } = resources;
        let shape = image.shape().expect("it was checked when it was loaded");
        settings::allow_all_descriptors(self.root)?;
        let (remote, inherited) = strip(self.root)?;
        let opened = Opened::new(
            &image.objects,
            (self.root, inherited),
            pages,
            (streams, kept),
            &mut self.notes,
        )?;
        let supplies = Supplies {
            keeping,
            pages,
            opened,
            notes: &mut self.notes,
            first_limits: &self.first_limits,
            progress,
        };
        let (built, order, tasks) = Default::default();
        let mut builder = Builder { image, shape: &shape, supplies, legacy, built, order, tasks };
        let program = image.root_process().and_then(|root| root.program.as_ref());
        builder.build((shape.root, None), remote, (program, &[]))?;
        builder.join_groups().to("restore a process group")?;
        builder.bury()?;
        let (processes, tasks) = builder.finish(&mut self.ids)?;
        for (kin, status) in &image.zombies {
            self.zombies.extend(Zombie::new(tasks[&kin.id], ExitStatus::from_raw(*status)));
        }
        for process in processes {
            self.owners.extend(process.threads.keys().map(|&task| (task, process.task)));
            self.processes.insert(process.task, process);
        }
        (self.root_id, self.status) = (Some(image.root.0), image.root.1.map(ExitStatus::from_raw));
        if let Keeping::Namespaces { ahead, .. } = keeping {
            self.ahead = ahead;
        }
        Ok(())
    }
}

/// Takes away what a new process has inherited, and returns its descriptors.
fn strip(task: Task) -> Result<(Remote, Vec<(i32, File)>)> {
    let (numbers, ignored) = (proc::descriptors(task)?, proc::status(task)?.sigign);
    let remote = Remote::new(task, Vdso::find(task, &proc::maps(task, false)?)?.gadget(), 0)?;
    let (courier, mut inherited) = (Courier::open(&remote, task)?, Vec::new());
    for fd in numbers {
        inherited.push((fd, courier.take(&remote, fd)?));
        remote.close(fd as u64)?;
    }
    courier.close(&remote)?;
    for signal in (1..=64).filter(|&signal| ignored & signals::bit(signal) != 0) {
        remote.call(SYS_rt_sigaction, &[signal as u64, remote.put(&[0u64; 4])?, 0, 8])?;
    }
    Ok((remote, inherited))
}

impl<'a> Builder<'a, '_> {
    /// Makes `remote` into a node, and forks its descendants. So far it runs `program`, and has
    /// the memory of a process with `mappings`.
    fn build(
        &mut self,
        place: (usize, Option<usize>),
        remote: Remote,
        (mut program, mut mappings): (Option<&'a Name>, &'a [Mapping]),
    ) -> Result<()> {
        let (index, task, node) = (place.0, remote.task, &self.shape.nodes[place.0]);
        self.order.push(place);
        self.legacy.add(task, self.tasks.values().copied());
        self.tasks.insert(node.kin.id, task);
        let built = match self.image.processes.get(index) {
            None => Built::Passing(remote),
            Some(saved) => {
                let other = saved.program.as_ref().filter(|&own| Some(own) != program);
                match other {
                    Some(path) => remote.execute(path).map_err(|cause| {
                        Error::Refused(format!("{} cannot be run: {cause}", path.display()))
                    })?,
                    None => remote.abandon(),
                }
                let shell = Shell::new(task, saved, mappings, &self.supplies)?;
                (program, mappings) = (other.or(program), &saved.mappings);
                Built::Live(
                    shell,
                    if saved.pages.inherited.is_empty() {
                        Origin::Executed
                    } else {
                        Origin::Forked
                    },
                )
            }
        };
        let fork = |builder: &mut Self, &child: &usize| {
            let kin = builder.shape.nodes[child].kin;
            let remote = built
                .remote()
                .fork(builder.supplies.keeping.choice(kin.id), kin.end_signal)
                .to("create a process")?;
            builder.build((child, Some(index)), remote, (program, mappings))
        };
        node.early.iter().try_for_each(|child| fork(self, child))?;
        if node.leads_session() {
            self.start_session(built.remote(), node.kin.id).to("restore a session")?;
        }
        node.late.iter().try_for_each(|child| fork(self, child))?;
        self.built.insert(index, built);
        Ok(())
    }

    fn start_session(&self, remote: &Remote, id: i32) -> std::io::Result<()> {
        remote.call(SYS_setsid, &[])?;
        self.control_terminal(remote, id, |fd, _| {
            remote.call(SYS_ioctl, &[fd, TIOCSCTTY]).map(drop)
        })
    }

    /// If the session `id` has a terminal, gives `work` a descriptor of it and its foreground.
    fn control_terminal(
        &self,
        leader: &Remote,
        id: i32,
        work: impl Fn(u64, Option<i32>) -> std::io::Result<()>,
    ) -> std::io::Result<()> {
        let mut all = self.image.objects.terminals.iter().zip(&self.supplies.opened.terminals);
        let Some((saved, made)) = all.find(|terminal| terminal.0.session == Some(id)) else {
            return Ok(());
        };
        let courier = Courier::open(leader, leader.task)?;
        let fd = courier.give(leader, &made.slave)?;
        work(fd, saved.foreground)?;
        leader.close(fd).and_then(|()| courier.close(leader))
    }

    /// What the kernel calls the process with this id, in the job's own calls.
    fn inner(&self, id: i32) -> u64 {
        self.supplies.keeping.choice(id).or(self.tasks.get(&id).map(|task| task.0)).unwrap_or(0)
            as u64
    }

    fn join_groups(&self) -> std::io::Result<()> {
        let nodes =
            || self.built.iter().map(|(&index, built)| (&self.shape.nodes[index], built.remote()));
        let is_group = |id| self.shape.nodes.iter().any(|node| node.kin.group == Some(id));
        let (leaders, others): (Vec<_>, Vec<_>) = nodes()
            .filter(|(node, _)| !node.leads_session())
            .partition(|(node, _)| is_group(node.kin.id));
        for (_, remote) in &leaders {
            remote.call(SYS_setpgid, &[0, 0])?;
        }
        // A leader that has moved on leaves its group only when the others are in it.
        for (node, remote) in others.into_iter().chain(leaders) {
            if let Some(group) = node.kin.group {
                remote.call(SYS_setpgid, &[0, self.inner(group)])?;
            }
        }
        for (node, remote) in nodes().filter(|(node, _)| node.leads_session()) {
            self.control_terminal(remote, node.kin.id, |fd, group| match group {
                Some(group) => remote
                    .call(SYS_ioctl, &[fd, TIOCSPGRP, remote.put(&(self.inner(group) as i32))?])
                    .map(drop),
                None => Ok(()),
            })?;
        }
        Ok(())
    }

    /// Ends the zombies and the ghosts. Only the ghosts are waited for.
    fn bury(&mut self) -> Result<()> {
        for &(index, parent) in self.order.iter().rev() {
            let Some(place) = index.checked_sub(self.image.processes.len()) else { continue };
            let Some(Built::Passing(remote)) = self.built.remove(&index) else {
                unreachable!("it is no process of the image")
            };
            let zombie = self.image.zombies.get(place);
            remote
                .end(ExitStatus::from_raw(zombie.map_or(0, |zombie| zombie.1)))
                .to("restore a process that had ended")?;
            if let (None, Some(parent)) = (zombie, parent) {
                let id = self.inner(self.shape.nodes[index].kin.id);
                self.built[&parent].remote().call(SYS_wait4, &[id, 0, __WALL as u64])?;
            }
        }
        Ok(())
    }

    /// Returns the processes, and the thread that each id of the job leads to.
    fn finish(mut self, ids: &mut Ids) -> Result<(Vec<Process>, HashMap<i32, Task>)> {
        let (keeping, mut shells) = (self.supplies.keeping, Vec::new());
        for (index, saved) in self.image.processes.iter().enumerate() {
            let Some(Built::Live(mut shell, origin)) = self.built.remove(&index) else {
                unreachable!("it is a process of the image")
            };
            self.tasks.extend(shell.spawn_threads(saved, keeping)?);
            shells.push((shell, origin, saved));
        }
        if let Keeping::Translation { .. } = keeping {
            self.image.ids().for_each(|id| ids.add(id, self.tasks[&id]));
        }
        let directory = Directory { ids, tasks: &self.tasks };
        let uses = self
            .image
            .processes
            .iter()
            .flat_map(|saved| &saved.descriptors)
            .map(|descriptor| descriptor.description);
        self.supplies.opened.refill(uses, &directory, self.supplies.notes)?;
        // Children come first, so that a parent can take the reports of their stops.
        let mut processes = Vec::new();
        for (shell, origin, saved) in shells.into_iter().rev() {
            let children =
                self.image.processes.iter().filter(|other| other.kin.parent == Some(saved.kin.id));
            for child in children.filter(|child| child.stop == Some(true)) {
                shell.remote.take_stop(ids.real(child.kin.id) as u64, 0)?;
            }
            processes.push(Process::restore(shell, saved, origin, &directory, &mut self.supplies)?);
        }
        self.supplies.opened.finish(self.supplies.notes)?;
        Ok((processes, self.tasks))
    }
}
