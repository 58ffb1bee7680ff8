//! All processes of a job. [`Tree`] follows them as they come and go, captures them together as
//! an [`Image`], and is restored from one.

mod capture;
mod image;
pub mod machine;
mod restore;
mod shape;
mod upgrade;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::process::ExitStatus;

pub use self::capture::Hindrance;
pub use self::image::Image;
pub use self::restore::Resources;
#[cfg(any(test, fuzzing))]
pub use self::upgrade::from_version_1;
use crate::intercept::clocks::Clocks;
use crate::intercept::ids::Ids;
use crate::intercept::usage::Usage;
use crate::objects::Notes;
use crate::process::attributes::{self, Limits};
use crate::process::tracee::Tracee;
use crate::process::{AddressSpace, Process};
use crate::sys::proc;
use crate::sys::signals::SignalInfo;
use crate::sys::task::Task;

/// The signals with which something outside may ask a job to end. A commit comes before one, and
/// so never holds one.
pub const ENDINGS: [i32; 6] =
    [libc::SIGTERM, libc::SIGHUP, libc::SIGINT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGXCPU];
/// A signal can arrive after its sender has ended, so this many are remembered.
const DEPARTED: usize = 512;

pub struct Tree {
    /// The process that was started, and how it ended.
    pub root: Task,
    pub status: Option<ExitStatus>,
    pub processes: BTreeMap<Task, Process>,
    pub ids: Ids,
    pub notes: Notes,
    /// The signals that stop the job. They count among the [`ENDINGS`].
    pub stop_on: Vec<i32>,
    /// What restored processes that have ended had used before the resume, with their children,
    /// by the ids that the job knows.
    pub used_before: HashMap<i32, Usage>,
    /// The id by which the job knows the root.
    root_id: Option<i32>,
    /// The process of each thread.
    owners: HashMap<Task, Task>,
    /// Processes that have ended, and that their parents may not have waited for yet.
    zombies: Vec<Zombie>,
    /// The real and inner ids of the last processes to end.
    departed: VecDeque<(Task, i32)>,
    /// How far the job's time namespace is ahead.
    ahead: Clocks,
    first_limits: Limits,
}

struct Zombie {
    task: Task,
    start_time: u64,
    status: ExitStatus,
}

impl Zombie {
    fn new(task: Task, status: ExitStatus) -> Option<Self> {
        let stat = proc::stat(task).ok().filter(|stat| stat.state == 'Z')?;
        Some(Self { task, start_time: stat.starttime, status })
    }

    fn is_there(&self) -> bool {
        proc::stat(self.task).is_ok_and(|stat| stat.starttime == self.start_time)
    }
}

impl Tree {
    /// One that has not met its `root` yet.
    pub fn new(root: Task) -> io::Result<Self> {
        Ok(Self {
            root,
            status: None,
            processes: BTreeMap::new(),
            ids: Ids::default(),
            notes: Notes::default(),
            stop_on: Vec::new(),
            used_before: HashMap::new(),
            root_id: None,
            owners: HashMap::new(),
            zombies: Vec::new(),
            departed: VecDeque::new(),
            ahead: Clocks::default(),
            first_limits: attributes::limits(root)?,
        })
    }

    /// Takes note of a thread, which may report before or after the one that started it. Returns
    /// whether it is a new process.
    pub fn meet(&mut self, task: Task) -> bool {
        if self.owners.contains_key(&task) {
            return false;
        }
        // One that is not traced any more has had its end reported.
        let Some(status) = proc::status(task).ok().filter(|status| status.tracerpid != 0) else {
            return false;
        };
        self.ids.reissued(task);
        let owner = Task(status.tgid);
        if owner == task {
            let inner_id = proc::innermost(&status.nstgid, task.0);
            self.used_before.remove(&inner_id);
            let process = match self.processes.get(&Task(status.ppid)) {
                Some(parent) => parent.child(task, inner_id),
                None => Process::new(task, inner_id),
            };
            self.processes.insert(task, process);
        }
        if let Some(process) = self.processes.get_mut(&owner) {
            process.threads.insert(task, Tracee::default());
            self.owners.insert(task, owner);
        }
        owner == task
    }

    /// The end of a process's first thread comes last, and is that of the process.
    pub fn ended(&mut self, task: Task, status: ExitStatus) {
        self.remove_thread(task);
        if task == self.root && self.status.is_none() {
            self.status = Some(status);
        }
        if let Some(process) = self.processes.remove(&task) {
            self.owners.retain(|_, owner| *owner != task);
            self.departed.truncate(DEPARTED);
            self.departed.push_front((task, process.inner_id));
            if let (used, Some(parent)) = process.used_before {
                self.used_before.insert(self.ids.known(process.inner_id), used.own + used.children);
                self.processes
                    .entry(parent)
                    .and_modify(|parent| parent.used_before.0.children += used.own + used.children);
            }
        }
        if self.zombies.len() == self.zombies.capacity() {
            self.zombies.retain(Zombie::is_there);
            self.zombies.reserve(self.zombies.len() + 16);
        }
        self.zombies.extend(Zombie::new(task, status));
    }

    pub fn remove_thread(&mut self, task: Task) {
        if let Some(process) = self.process(task) {
            process.remove_thread(task);
        }
        self.owners.remove(&task);
    }

    /// The thread that executes a program becomes the first, and the others are gone.
    pub fn executed(&mut self, task: Task) {
        let Some(process) = self.processes.get_mut(&task) else { return };
        let used_before =
            process.threads.get(&task).map(|first| first.used_before).unwrap_or_default();
        for other in std::mem::take(&mut process.threads).into_keys() {
            self.owners.remove(&other);
        }
        process.threads.insert(task, Tracee { used_before, ..Tracee::default() });
        process.memory = AddressSpace::default();
        self.owners.insert(task, task);
    }

    /// The first thread of the process that `task` is a thread of.
    pub fn owner(&self, task: Task) -> Option<Task> {
        self.owners.get(&task).copied()
    }

    /// The process that `task` is a thread of.
    pub fn process(&mut self, task: Task) -> Option<&mut Process> {
        self.processes.get_mut(self.owners.get(&task)?)
    }

    pub fn tracee(&mut self, task: Task) -> Option<&mut Tracee> {
        self.process(task)?.threads.get_mut(&task)
    }

    pub fn tracees(&self) -> impl Iterator<Item = (Task, &Tracee)> {
        self.processes
            .values()
            .flat_map(|process| &process.threads)
            .map(|(&task, tracee)| (task, tracee))
    }

    /// Whether `task`, by the tracer's id, is or has lately been one of the job's processes.
    pub fn has_had(&self, task: Task) -> bool {
        self.processes.contains_key(&task)
            || self.departed.iter().any(|departed| departed.0 == task)
    }

    /// The ids that the job's signals can carry.
    fn senders(&self) -> impl Iterator<Item = i32> {
        self.processes
            .values()
            .map(|process| process.inner_id)
            .chain(self.departed.iter().map(|departed| departed.1))
    }

    /// Whether a signal to `task` is one of [`ENDINGS`], and no part of what the job does.
    pub fn is_ending(&self, task: Task, info: &SignalInfo) -> bool {
        is_ending(task, info, &self.stop_on, self.senders())
    }
}

fn is_ending(
    task: Task,
    info: &SignalInfo,
    stop_on: &[i32],
    mut senders: impl Iterator<Item = i32>,
) -> bool {
    let session = |task| proc::stat(task).map(|stat| stat.session).ok();
    (ENDINGS.contains(&info.number) || stop_on.contains(&info.number))
        && match info.code {
            // The job's own timer.
            libc::SI_KERNEL if info.number == libc::SIGALRM => false,
            // In another session, it comes from a terminal of the job's own.
            libc::SI_KERNEL => session(task) == session(proc::own()),
            _ => info.has_sender() && !senders.any(|id| id == info.sender),
        }
}
