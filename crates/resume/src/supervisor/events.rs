//! What the tracer does when a thread stops or ends.

use std::io;

use super::{AddressSpace, Member, State, Supervisor, Tracee};
use crate::error::Result;
use crate::files::found::Found;
use crate::files::watch::Watches;
use crate::intercept::clocks::Clocks;
use crate::intercept::waits;
use crate::sys::task::{Regs, Task};
use crate::sys::wait::{self, Event};
use crate::sys::{proc, signals};

/// After this many reports, signals and commits get their turn.
const BATCH: usize = 64;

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
            self.status = self.status.or((task == self.program).then_some(status));
            return self.forget(task);
        }
        self.meet(task);
        let mut signal = 0;
        match event {
            Event::Selected => drop(self.selected(task)),
            Event::Entry => drop(self.entered(task)),
            Event::Exit => drop(self.left(task)),
            Event::Exec => self.executed(task),
            Event::Spawned => {
                task.message().into_iter().for_each(|new| self.meet(Task(new as i32)))
            }
            Event::Signal(number) => {
                signal = self.arriving(task, number);
                let _ = self.interrupted(task, Some(signal).filter(|&signal| signal != 0));
            }
            Event::Suspended(by) => return self.suspended(task, by),
            Event::Trap => {
                let _ = self.interrupted(task, None);
                if self.must_freeze(task) {
                    return self.set_state(task, State::Frozen);
                }
            }
            Event::Ended(_) => unreachable!("handled above"),
        }
        self.release(task, signal);
    }

    /// Lets a stopped thread go on.
    pub(super) fn release(&mut self, task: Task, signal: i32) {
        if self.must_freeze(task) {
            // Any stop cancels an interruption that was asked for before.
            let _ = task.interrupt();
        }
        self.step(task, signal);
    }

    pub(super) fn step(&mut self, task: Task, signal: i32) {
        self.set_state(task, State::Running);
        let has_business =
            |t: &Tracee| t.original.is_some() || t.afterwards.is_some() || t.wait.is_some();
        let step = if self.tracees.get(&task).is_some_and(has_business) {
            Task::follow
        } else {
            Task::run
        };
        let _ = step(task, signal);
    }

    fn must_freeze(&self, task: Task) -> bool {
        (self.commits.is_freezing || self.signals.has_requests()) && self.is_own(task)
    }

    fn set_state(&mut self, task: Task, state: State) {
        self.tracees.entry(task).and_modify(|tracee| tracee.state = state);
    }

    /// Takes note of a thread, which may report before or after the one that started it.
    fn meet(&mut self, task: Task) {
        if self.tracees.contains_key(&task) {
            return;
        }
        let Ok(status) = proc::status(task) else { return };
        if status.tracerpid == 0 {
            // Its end has been reported already.
            self.ended_children.extend((status.tgid == task.0).then_some(task));
            return;
        }
        self.tracees.insert(task, Tracee::new(Task(status.tgid)));
        if status.tgid == task.0 {
            // It has the filters of its parent too, but which they were at the fork is unknown.
            let inherit = |parent: &Member| Member { watches: Watches::default(), ..*parent };
            let member = self.members.get(&Task(status.ppid)).map(inherit);
            self.members.insert(task, member.unwrap_or_default());
            self.roll.add(task);
        }
    }

    fn forget(&mut self, task: Task) {
        self.tracees.remove(&task);
        self.roll.remove(task);
        if task != self.program {
            self.ids.remove(task);
            if self.members.remove(&task).is_some() {
                self.ended_children.retain(|&child| is_child(child, self.program));
                self.ended_children.push(task);
            }
        }
    }

    /// Whether the program has a child, alive or not yet waited for, or any further descendant.
    pub(super) fn has_children(&mut self) -> bool {
        if self.members.len() > 1 {
            return true;
        }
        self.ended_children.retain(|&child| is_child(child, self.program));
        !self.ended_children.is_empty()
    }

    /// The thread that executes a program becomes the first, and the others are gone.
    fn executed(&mut self, process: Task) {
        let gone: Vec<_> =
            self.tracees.iter().filter(|t| t.1.process == process).map(|t| *t.0).collect();
        gone.into_iter().filter(|&task| task != process).for_each(|task| self.forget(task));
        self.tracees.insert(process, Tracee::new(process));
        self.member(process).shift = Clocks::default();
        if process == self.program {
            self.space = AddressSpace::default();
        }
        self.note_program(process);
    }

    pub(super) fn note_program(&mut self, task: Task) {
        if let Ok(program) = Found::open(&proc::path(task, "exe"), true) {
            self.journal.reads(&program);
        }
    }

    fn suspended(&mut self, task: Task, by: i32) {
        let _ = self.interrupted(task, None);
        self.set_state(task, State::Suspended);
        let _ = task.listen();
        // The shell waits for the tracer, and must see it stop for Ctrl-Z.
        let is_suspended = |task: &Task| self.tracees[task].state == State::Suspended;
        if by != libc::SIGSTOP && self.is_own(task) && self.threads().iter().all(is_suspended) {
            signals::send_to_self(libc::SIGSTOP);
        }
    }

    fn interrupted(&mut self, task: Task, signal: Option<i32>) -> io::Result<()> {
        let Some(tracee) = self.tracees.get_mut(&task) else { return Ok(()) };
        waits::interrupted(&mut tracee.wait, task, signal)
    }

    fn entered(&mut self, task: Task) -> io::Result<()> {
        let Some(tracee) = self.tracees.get_mut(&task) else { return Ok(()) };
        let original = task.regs()?;
        let mut regs = original;
        waits::entered(&mut tracee.wait, task, &mut regs)?;
        tracee.change_call(task, &original, &regs)
    }
}

impl Tracee {
    /// Changes the arguments of a call, until its exit.
    pub(super) fn change_call(&mut self, task: Task, from: &Regs, to: &Regs) -> io::Result<()> {
        if (from.call, from.args()) == (to.call, to.args()) {
            return Ok(());
        }
        self.original.get_or_insert(*from);
        task.set_regs(to)
    }
}

fn is_child(task: Task, parent: Task) -> bool {
    proc::stat(task).is_ok_and(|stat| stat.ppid == parent.0)
}
