//! What the tracer knows of a running thread.

use std::io;

use super::thread::Facts;
use crate::files::calls::Afterwards as FileWork;
use crate::intercept::usage::Usage;
use crate::intercept::waits::Wait;
use crate::name::Name;
use crate::sys::task::{Regs, Task};

#[derive(Default)]
pub struct Tracee {
    pub state: State,
    /// Its registers before the tracer changed the arguments of the call that it is in.
    pub original: Option<Regs>,
    pub afterwards: Option<Afterwards>,
    pub wait: Option<Wait>,
    pub recall: Recall,
    /// The file that the tracer has removed for it, if that was its last request.
    pub shelved: Option<Name>,
    pub facts: Option<Facts>,
    /// Whether it is still in the call in which the last commit found it waiting.
    pub is_idle: bool,
    /// If it has been restored: its id, and the processor time from before.
    pub known_as: Option<i32>,
    pub used_before: Usage,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Running,
    /// Held at a trap, for a commit.
    Frozen,
    /// Stopped by job control.
    Suspended,
}

/// A call that has notified the tracer, and has been told to start again so that it can be followed.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Recall {
    #[default]
    None,
    Ordered,
    /// It has entered again, and will stop at its exit.
    Entered,
}

/// What remains to be done at the exit from a call.
pub enum Afterwards {
    File(FileWork),
    /// It concerns a System V object or a message queue, which it may have made.
    Ipc {
        is_new: bool,
    },
    /// The call's number and arguments say what.
    Look,
}

impl Tracee {
    /// Whether the tracer must see the entries to its calls and the exits from them.
    pub fn is_followed(&self) -> bool {
        let is_changed = self.original.is_some() || self.recall != Recall::None;
        is_changed || self.afterwards.is_some() || self.wait.is_some() || self.is_idle
    }

    /// Changes the arguments of a call, until its exit.
    pub fn change_call(&mut self, task: Task, from: &Regs, to: &Regs) -> io::Result<()> {
        if (from.call, from.args()) == (to.call, to.args()) {
            return Ok(());
        }
        self.original.get_or_insert(*from);
        task.set_regs(to)
    }
}
