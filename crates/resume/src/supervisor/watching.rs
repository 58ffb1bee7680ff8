//! Finishes the calls that touch files, and gives processes the watches that they come to need.

use super::Supervisor;
use crate::error::Result;
use crate::files::calls::Afterwards;
use crate::files::found::Found;
use crate::files::watch::{self, Watch};
use crate::sys::proc;
use crate::sys::task::{Regs, Task};
use crate::trace::remote::Remote;

impl Supervisor {
    /// Looks at all that a stopped process has open, before it first runs.
    pub(super) fn watch_descriptors(&mut self, process: Task) -> Result<()> {
        let (task, mut wanted) = (self.tree.processes[&process].any_thread(), Vec::new());
        self.note_program(task);
        for fd in proc::descriptors(task)? {
            let reviewed = watch::review(&mut self.journal, task, fd);
            wanted.extend(self.or_gap(reviewed).into_iter().flatten());
        }
        let process = self.tree.processes.get_mut(&process).expect("it is stopped");
        if !wanted.is_empty() {
            let handle = process.handle()?;
            process.watches.add(handle.remote()?, wanted)?;
        }
        Ok(())
    }

    pub(super) fn finish_file_call(
        &mut self,
        task: Task,
        work: Afterwards,
        result: i32,
    ) -> Result<Vec<Watch>> {
        match work {
            Afterwards::ReviewResult => self.review(task, result),
            Afterwards::Review(fd) => self.moved_back(task, fd),
            Afterwards::WatchMappings => Ok(vec![Watch::Mappings]),
            Afterwards::Renamed { from, to, exchange } => {
                self.journal.renamed(&from, &to, exchange).map(|()| Vec::new())
            }
            Afterwards::Linked(name) => self.journal.linked(&name).map(|()| Vec::new()),
        }
    }

    pub(super) fn review(&mut self, task: Task, fd: i32) -> Result<Vec<Watch>> {
        let wanted = watch::review(&mut self.journal, task, fd)?;
        if self.tree.process(task).is_some_and(|process| process.writes_unseen)
            && wanted.contains(&Watch::Seeks(fd))
        {
            self.journal.overwrites(&Found::descriptor(task, fd)?, 0..u64::MAX)?;
        }
        Ok(wanted)
    }

    /// The position of `fd` is that of its duplicates too, in this process and in others.
    fn moved_back(&mut self, task: Task, fd: i32) -> Result<Vec<Watch>> {
        let wanted = self.review(task, fd)?;
        if !wanted.contains(&Watch::Writes(fd)) {
            return Ok(wanted);
        }
        let (Ok(file), Some(owner)) = (Found::descriptor(task, fd), self.tree.owner(task)) else {
            return Ok(wanted);
        };
        let mut others = self.tree.processes.values().filter(|other| other.task != owner);
        if others.any(|other| !other.watches.overwriters(other.any_thread(), &file).is_empty()) {
            self.journal.overwrites(&file, 0..u64::MAX)?;
        }
        Ok(self.tree.processes[&owner]
            .watches
            .overwriters(task, &file)
            .into_iter()
            .chain(wanted)
            .collect())
    }

    /// At the exit from a call, whose instruction serves for the further ones.
    pub(super) fn watch(&mut self, task: Task, regs: &Regs, wanted: Vec<Watch>) -> Result<()> {
        let Some(process) = self.tree.process(task) else { return Ok(()) };
        let missing = process.watches.missing(wanted);
        if !missing.is_empty() {
            process.watches.add(&Remote::new(task, regs.rip - 2, 0)?, missing)?;
        }
        Ok(())
    }
}
