//! One process of the job. [`Process`] is what the tracer knows while it runs; it captures itself
//! as a [`Saved`], and is restored from one. Each other file saves one part and restores it.

pub mod attributes;
mod capture;
pub mod credentials;
pub mod descriptors;
mod huge;
pub mod mapper;
pub mod mappings;
pub mod memory;
mod restore;
pub mod thread;
pub mod timers;
pub mod tracee;
pub mod vdso;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use storage::pagemap::Tracker;

use self::attributes::{Answers, Attributes};
pub use self::capture::Surroundings;
use self::mappings::Mapping;
pub use self::restore::{Keeping, Shell, Supplies};
use self::tracee::Tracee;
use self::vdso::Vdso;
use crate::error::Result;
use crate::files::watch::Watches;
use crate::intercept::clocks::Clocks;
use crate::intercept::ipc::Adjustments;
use crate::intercept::usage::Account;
use crate::name::Name;
use crate::objects::Objects;
use crate::ranges::Ranges;
use crate::store::pages::Space;
use crate::sys::proc;
use crate::sys::task::Task;
use crate::trace::handle::Handle;

/// No mapping reaches this address.
const ADDRESS_LIMIT: u64 = 1 << 56;

pub struct Process {
    /// Its first thread, which may have ended.
    pub task: Task,
    /// Its id in its own pid namespace, which is what its signals carry.
    pub inner_id: i32,
    pub threads: BTreeMap<Task, Tracee>,
    pub watches: Watches,
    /// Whether it can write to files without a system call that the tracer sees.
    pub writes_unseen: bool,
    pub has_memory_policy: bool,
    /// Something that it or an ancestor has done, after which it can never be saved.
    pub obstacle: Option<&'static str>,
    pub adjustments: Adjustments,
    /// The processor time from before the last resume, and the parent that it counts for.
    pub used_before: (Account, Option<Task>),
    pub memory: AddressSpace,
}

/// What holds for a process until it executes another program.
#[derive(Default)]
pub struct AddressSpace {
    pub origin: Origin,
    /// What the stand-in for the vDSO adds to the clocks.
    pub shift: Clocks,
    /// Whether it has given advice or locked memory, which only the costly `smaps` shows.
    pub has_advice: bool,
    /// Where it has put guard pages, which no list of mappings shows.
    pub guards: Ranges,
    /// The highest that it has allocated.
    pub protection_keys: i64,
    /// Why this program cannot be saved.
    pub obstacle: Option<&'static str>,
    vdso: Option<Vdso>,
    /// `None` until one has been tried for.
    tracker: Option<Option<Tracker>>,
    huge: huge::HugePages,
    /// Where the store has its pages.
    space: Option<Space>,
    /// The pages that the store does not have, since this parent has the same.
    inherited: Option<(Task, Ranges)>,
    /// What it told the last commit, which holds while all its threads are idle.
    answers: Option<Answers>,
}

/// How a process came by its address space.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    #[default]
    Executed,
    Forked,
    /// It is the parent's, which waits in `vfork` and cannot be stopped until it gets it back.
    Borrowed,
}

/// A process's place in the tree, by the ids that the job knows. `None` lies outside the job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Kin {
    pub id: i32,
    pub parent: Option<i32>,
    pub group: Option<i32>,
    pub session: Option<i32>,
    /// What the parent gets when it ends.
    pub end_signal: i32,
}

/// What a commit holds of a process.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub kin: Kin,
    /// Unless its file has been removed.
    pub program: Option<Name>,
    pub attributes: Attributes,
    pub threads: Vec<thread::Thread>,
    pub timers: timers::Timers,
    pub descriptors: Vec<descriptors::Descriptor>,
    pub mappings: Vec<Mapping>,
    pub vdso: Vdso,
    pub pages: memory::Pages,
    pub guards: Ranges,
    pub protection_keys: i64,
    /// How far its clocks are ahead of the job's.
    pub skew: Clocks,
    pub used: Account,
    /// If job control has stopped it: whether its parent has been told by `wait`.
    pub stop: Option<bool>,
}

impl Process {
    pub fn new(task: Task, inner_id: i32) -> Self {
        Self {
            task,
            inner_id,
            threads: BTreeMap::new(),
            watches: Watches::default(),
            writes_unseen: false,
            has_memory_policy: false,
            obstacle: None,
            adjustments: Adjustments::new(),
            used_before: Default::default(),
            memory: AddressSpace::default(),
        }
    }

    /// A process that this one has just forked.
    pub fn child(&self, task: Task, inner_id: i32) -> Self {
        let Self { writes_unseen, has_memory_policy, obstacle, .. } = *self;
        let AddressSpace { shift, has_advice, protection_keys, .. } = self.memory;
        let memory = AddressSpace {
            origin: Origin::Forked,
            shift,
            has_advice,
            guards: self.memory.guards.clone(),
            protection_keys,
            obstacle: self.memory.obstacle,
            vdso: self.memory.vdso.clone(),
            ..AddressSpace::default()
        };
        Self { writes_unseen, has_memory_policy, obstacle, memory, ..Self::new(task, inner_id) }
    }

    /// Its live threads, the first one first.
    pub fn tasks(&self) -> Vec<Task> {
        let mut tasks: Vec<_> = self.threads.keys().copied().collect();
        tasks.sort_by_key(|&task| task != self.task);
        tasks
    }

    pub fn any_thread(&self) -> Task {
        let other = self.threads.keys().next().filter(|_| !self.threads.contains_key(&self.task));
        other.copied().unwrap_or(self.task)
    }

    pub fn remove_thread(&mut self, task: Task) {
        self.threads.remove(&task);
        self.memory.answers = None;
    }

    pub fn vdso(&mut self) -> Result<&Vdso> {
        if self.memory.vdso.is_none() {
            let task = self.any_thread();
            self.memory.vdso = Some(Vdso::find(task, &proc::maps(task, false)?)?);
        }
        Ok(self.memory.vdso.as_ref().expect("just found"))
    }

    /// While all its threads are stopped.
    pub fn handle(&mut self) -> Result<Handle> {
        Ok(Handle::new(self.any_thread(), self.task, self.vdso()?.gadget()))
    }

    /// Where the store has its pages, once a commit has held it.
    pub fn space(&self) -> Option<Space> {
        self.memory.space
    }
}

impl Saved {
    /// Whether it runs code from more than one file.
    pub fn has_libraries(&self) -> bool {
        let code = self.mappings.iter().filter(|mapping| mapping.access & libc::PROT_EXEC != 0);
        let mut files = code.filter(|mapping| mapping.has_file()).map(|mapping| &mapping.backing);
        files.next().is_some_and(|first| files.any(|other| other != first))
    }

    pub fn is_sound(&self, objects: &Objects) -> bool {
        let are_sound = |ranges: &Ranges| {
            ranges
                .iter()
                .flat_map(|range| [range.start, range.end])
                .chain([ADDRESS_LIMIT])
                .is_sorted()
        };
        self.attributes.is_sound()
            && !self.threads.is_empty()
            && self.threads.iter().all(thread::Thread::is_sound)
            && self.mappings.iter().all(|mapping| mapping.is_sound(objects))
            && self.vdso.is_sound()
            && self.descriptors.iter().all(|descriptor| descriptor.is_sound(objects))
            && self.pages.space.0 >> 20 == 0
            && are_sound(&self.guards)
            && are_sound(&self.pages.inherited)
            && [self.skew.monotonic, self.skew.boottime]
                .iter()
                .all(|nanos| nanos.unsigned_abs() >> 61 == 0)
    }
}
