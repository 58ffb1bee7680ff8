//! What the tracer does when a thread stops or ends.

use std::io;
use std::os::unix::fs::MetadataExt;

use libc::*;

use super::Supervisor;
use crate::error::Result;
use crate::files::found::Found;
use crate::files::selection::may_be_quick;
use crate::intercept::waits;
use crate::process::Origin;
use crate::process::tracee::{Recall, State};
use crate::sys::memory::Memory;
use crate::sys::task::Task;
use crate::sys::wait::{self, Event};
use crate::sys::{proc, signals};

/// After this many reports, signals and commits get their turn.
const BATCH: usize = 64;
const NAMESPACES: i32 = CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWUSER
    | CLONE_NEWNET
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP;

impl Supervisor {
    /// Returns whether no more are waiting.
    pub(super) fn handle_reports(&mut self) -> Result<bool> {
        for _ in 0..BATCH {
            let Some((task, event)) = wait::poll()? else { return Ok(true) };
            self.handle(task, event);
        }
        Ok(false)
    }

    /// A step fails if the thread has been killed, or has bad arguments. Either way it is let go.
    fn handle(&mut self, task: Task, event: Event) {
        if let Event::Ended(status) = event {
            if task == self.tree.root {
                self.signals.note_end();
            }
            self.roll.remove(task);
            self.agents.forget(task);
            return self.tree.ended(task, status);
        }
        self.meet(task);
        let mut signal = 0;
        match event {
            Event::Selected => drop(self.selected(task)),
            Event::Entry => drop(self.entered(task)),
            Event::Exit => drop(self.left(task)),
            Event::Exec => {
                self.tree.executed(task);
                self.requests.executed(task);
                self.agents.forget(task);
                self.note_program(task);
            }
            Event::Spawned => drop(self.spawned(task)),
            Event::Signal(number) => {
                let is_for_agent = self.leave_agent(task, Some(number));
                signal = if is_for_agent { 0 } else { self.arriving(task, number) };
                let _ = self.interrupted(task, Some(signal).filter(|&signal| signal != 0));
            }
            Event::Trap | Event::Suspended(_) => {
                self.leave_agent(task, None);
                let _ = self.interrupted(task, None);
                if self.must_freeze(task) {
                    return self.set_state(task, State::Frozen);
                }
                return if event == Event::Trap { self.step(task, 0) } else { self.suspend(task) };
            }
            Event::Ended(_) => unreachable!("handled above"),
        }
        self.release(task, signal);
    }

    /// Lets a stopped thread go on, unless job control has stopped it too.
    pub(super) fn release(&mut self, task: Task, signal: i32) {
        if signal == 0 && task.is_in_group_stop() {
            self.suspend(task);
        } else {
            self.step(task, signal);
        }
    }

    fn step(&mut self, task: Task, signal: i32) {
        if self.must_freeze(task) {
            // Any stop cancels an interruption that was asked for before.
            let _ = task.interrupt();
        }
        self.run_on(task, signal);
    }

    pub(super) fn run_on(&mut self, task: Task, signal: i32) {
        self.set_state(task, State::Running);
        let is_followed = self.tree.tracee(task).is_some_and(|tracee| tracee.is_followed());
        let _ = if is_followed { task.follow(signal) } else { task.run(signal) };
    }

    fn suspend(&mut self, task: Task) {
        let by = task.signal().map_or(SIGSTOP, |info| info.number);
        self.set_state(task, State::Suspended);
        let _ = task.listen();
        if self.must_freeze(task) {
            let _ = task.interrupt();
        }
        // The shell waits for the tracer, and must see it stop for Ctrl-Z.
        if by != SIGSTOP && self.tree.owner(task) == Some(self.tree.root) && self.is_suspended() {
            signals::send_to_self(SIGSTOP);
        }
    }

    /// Whether job control has stopped the process that was started.
    pub(super) fn is_suspended(&self) -> bool {
        let root = self.tree.processes.get(&self.tree.root).filter(|root| !root.threads.is_empty());
        root.is_some_and(|root| {
            root.threads.values().all(|tracee| tracee.state == State::Suspended)
        })
    }

    fn must_freeze(&mut self, task: Task) -> bool {
        self.commits.is_freezing
            && self
                .tree
                .process(task)
                .is_some_and(|process| process.memory.origin != Origin::Borrowed)
    }

    fn set_state(&mut self, task: Task, state: State) {
        if let Some(tracee) = self.tree.tracee(task) {
            tracee.state = state;
        }
    }

    pub(super) fn meet(&mut self, task: Task) {
        if self.tree.meet(task) {
            self.roll.add(task);
            self.legacy.add(task, self.tree.processes.keys().copied());
        }
    }

    /// `parent` has started a thread or process. Only its call tells what the two share.
    fn spawned(&mut self, parent: Task) -> io::Result<()> {
        let (child, regs) = (Task(parent.message()? as i32), parent.regs()?);
        self.meet(child);
        let flags = match regs.call {
            SYS_vfork => CLONE_VM | CLONE_VFORK,
            SYS_clone => regs.args()[0] as i32,
            SYS_clone3 => Memory(parent).read(regs.args()[0])?,
            _ => 0,
        };
        // Another thread could have had a filter added since the fork.
        let watches = self
            .tree
            .process(parent)
            .filter(|parent| parent.threads.len() == 1)
            .map(|parent| parent.watches.clone());
        let Some(process) = self.tree.processes.get_mut(&child) else { return Ok(()) };
        watches.into_iter().for_each(|watches| process.watches.extend(watches));
        if flags & NAMESPACES != 0 {
            process.obstacle = Some("namespaces of its own");
            self.requests.has_other_rights = true;
        }
        // It may have reported first, and have executed a program already.
        if process.memory.origin == Origin::Forked && flags & CLONE_VFORK != 0 {
            process.memory.origin = Origin::Borrowed;
            if process.threads.values().any(|tracee| tracee.state == State::Frozen) {
                self.release(child, 0);
            }
        } else if process.memory.origin == Origin::Forked
            && flags & (CLONE_VM | CLONE_FILES | CLONE_FS) != 0
        {
            process.memory.obstacle =
                Some("the memory, descriptors or directory of another process");
        }
        Ok(())
    }

    pub(super) fn note_program(&mut self, task: Task) {
        let Ok(program) = Found::open(&proc::path(task, "exe"), true) else { return };
        self.journal.reads(&program);
        let (user, file) = (rustix::process::geteuid(), &program.metadata);
        if let Some(process) = self.tree.process(task)
            && file.mode() & S_ISUID != 0
            && !user.is_root()
            && file.uid() != user.as_raw()
        {
            process.memory.obstacle = Some("a set-user-id program");
        }
    }

    fn interrupted(&mut self, task: Task, signal: Option<i32>) -> io::Result<()> {
        self.hide_interruption(task)?;
        let Some(tracee) = self.tree.tracee(task) else { return Ok(()) };
        tracee.is_idle &= signal.is_none();
        waits::interrupted(&mut tracee.wait, task, signal)
    }

    fn entered(&mut self, task: Task) -> io::Result<()> {
        let Some(tracee) = self.tree.tracee(task) else { return Ok(()) };
        let original = task.regs()?;
        let mut regs = original;
        waits::entered(&mut tracee.wait, task, &mut regs)?;
        let is_recalled = tracee.recall == Recall::Ordered && may_be_quick(regs.call, regs.args());
        tracee.recall = if is_recalled { Recall::Entered } else { Recall::None };
        if is_recalled && !self.tree.ids.is_empty() {
            // Bad arguments stay as they are, for the kernel to refuse.
            let _ = self.tree.ids.translate(task, &mut regs);
        }
        self.tree.tracee(task).map_or(Ok(()), |tracee| tracee.change_call(task, &original, &regs))
    }
}
