//! Decides which processes get an [agent](crate::agent), and keeps agents out of sight.

use std::collections::HashMap;
use std::time::Instant;

use libc::*;

use super::Supervisor;
use crate::agent::equip;
use crate::agent::evict::evict;
use crate::agent::layout::LANES;
use crate::error::Result;
use crate::files::calls;
use crate::sys::notify::Request;
use crate::sys::task::Task;

/// Set, it keeps all code of the job as it is.
const NO_AGENT: &str = "NVTHREADS_NO_AGENT";
/// So many waits for the tracer take several times as long as putting an agent in.
const WORTH_IT: u32 = 400;
/// The job runs at least this many times as long as it was last stopped for agents.
const STRETCH: u32 = 20;
const SERVED: [i64; 17] = [
    SYS_open,
    SYS_openat,
    SYS_creat,
    SYS_pwrite64,
    SYS_pwritev,
    SYS_ftruncate,
    SYS_ioctl,
    SYS_fchmod,
    SYS_chmod,
    SYS_fchmodat,
    SYS_mkdir,
    SYS_mkdirat,
    SYS_unlink,
    SYS_unlinkat,
    SYS_rename,
    SYS_renameat,
    SYS_renameat2,
];

pub struct Agents {
    is_off: bool,
    /// By process, since it executed its program or lost its agent.
    demands: HashMap<Task, Demand>,
    is_wanted: bool,
    not_before: Instant,
}

#[derive(Default)]
struct Demand {
    /// The addresses that its calls have come from, each with a call's number until it has been tried.
    sites: HashMap<u64, Option<i64>>,
    /// How many calls have come from the untried ones.
    calls: u32,
    has_agent: bool,
}

fn are_allowed() -> bool {
    std::env::var_os(NO_AGENT).is_none_or(|value| value.is_empty())
}

/// Whether this machine and the user let jobs have agents.
pub fn try_agents() -> std::io::Result<()> {
    if are_allowed() {
        crate::sys::memory::try_writing_code()
    } else {
        Err(std::io::Error::other(format!("{NO_AGENT} is set")))
    }
}

impl Agents {
    pub fn new() -> Self {
        let (demands, not_before) = (HashMap::new(), Instant::now());
        Self { is_off: !are_allowed(), demands, is_wanted: false, not_before }
    }

    /// `process` has ended, or has executed another program.
    pub fn forget(&mut self, process: Task) {
        self.demands.remove(&process);
    }
}

impl Supervisor {
    pub(super) fn are_agents_due(&self) -> bool {
        let Agents { is_wanted, not_before, .. } = self.agents;
        is_wanted && Instant::now() >= not_before && !self.requests.are_unfinished()
    }

    pub(super) fn take_notes(&mut self) {
        let taken = self.journal.take_notes();
        self.or_gap(taken);
    }

    /// After a request has been recorded, and before its call runs.
    pub(super) fn learn_from(&mut self, Request { task, call, address, args, .. }: Request) {
        let is_served = SERVED.contains(&call) && !self.agents.is_off;
        let Some(process) = self.tree.owner(task).filter(|_| is_served) else { return };
        let demand = self.agents.demands.entry(process).or_default();
        if demand.sites.entry(address).or_insert(Some(call)).is_some() {
            demand.calls += 1;
            self.agents.is_wanted |= demand.calls >= WORTH_IT;
        } else if demand.has_agent {
            let may_shelve = self.may_shelve();
            calls::permit(&mut self.journal, task, (call, args), may_shelve);
        }
    }

    /// Stops the job to give agents to the processes that want them. A process that cannot have one
    /// only stays slower.
    pub(super) fn add_agents(&mut self) -> Result<()> {
        let began = Instant::now();
        let is_wanted = self.agents.demands.values().any(|demand| demand.calls >= WORTH_IT);
        let is_frozen =
            is_wanted && self.tree.obstacle().is_none() && self.freeze()? && !self.agents.is_off;
        self.take_notes();
        let threads = self.tree.processes.values().map(|process| process.any_thread());
        let mut lanes = Vec::from_iter(threads.filter(|_| is_frozen).filter_map(equip::lane_of));
        for (task, demand) in self.agents.demands.iter_mut().filter(|it| it.1.calls >= WORTH_IT) {
            demand.calls = 0;
            let Some(process) = self.tree.processes.get_mut(task).filter(|_| is_frozen) else {
                continue;
            };
            let (Ok(handle), Ok(desk)) = (process.handle(), self.journal.open_desk()) else {
                continue;
            };
            let free = || (0..LANES).find(|lane| !lanes.contains(lane));
            let Some(lane) = equip::lane_of(handle.task).or_else(free) else { continue };
            let sites = demand.sites.iter_mut().filter_map(|(at, call)| Some((*at, call.take()?)));
            let _ = equip::add((&handle, *task), desk, lane, &Vec::from_iter(sites));
            demand.has_agent = equip::lane_of(handle.task).is_some();
            lanes.push(lane);
        }
        (self.agents.is_wanted, self.agents.not_before) =
            (false, began + began.elapsed() * STRETCH);
        // Whoever has asked for a commit meanwhile gets it next.
        if self.commits.askers.is_empty() && !self.signals.has_requests() {
            self.thaw();
        }
        Ok(())
    }

    /// While the job is frozen, and the journal has been settled.
    pub(super) fn remove_agents(&mut self) -> Result<()> {
        if self.journal.desk.is_some() {
            for process in self.tree.processes.values_mut() {
                equip::remove(&process.handle()?)?;
            }
            self.journal.desk = None;
        }
        self.agents.demands.retain(|_, demand| demand.sites.values().all(Option::is_some));
        Ok(())
    }

    /// Has the present agents pass each call on, without a call of their own. There will be no new
    /// ones either if that is `for_good`.
    pub(super) fn silence_agents(&mut self, for_good: bool) {
        self.agents.is_off |= for_good;
        self.journal.desk.iter_mut().for_each(|desk| desk.close());
    }

    /// At a trap, or before `signal`: takes the thread out of any agent. Returns whether the signal is
    /// for a fault of the agent's, which the program must not get.
    pub(super) fn leave_agent(&mut self, task: Task, signal: Option<i32>) -> bool {
        if self.journal.desk.is_none() {
            return false;
        }
        let is_fault = matches!(signal, Some(SIGSEGV | SIGBUS | SIGSYS))
            && task.signal().is_ok_and(|info| info.code > 0);
        let is_its_fault = evict(task, is_fault).unwrap_or(false) && is_fault;
        if is_its_fault {
            self.silence_agents(true);
        }
        is_its_fault
    }
}
