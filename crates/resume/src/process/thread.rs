//! One thread.

use std::io;

use libc::*;
use serde::{Deserialize, Serialize};

use super::tracee::Tracee;
use crate::error::{Error, Result};
use crate::intercept::ids::Ids;
use crate::intercept::usage::Usage;
use crate::intercept::waits::{self, Wait};
use crate::sys::cpu::Extended;
use crate::sys::memory::Memory;
use crate::sys::proc;
use crate::sys::settings::{self, Affinity};
use crate::sys::signals::SignalInfo;
use crate::sys::task::{Regs, Task};
use crate::trace::remote::Remote;

/// What only the thread itself can tell. It changes only by calls that the tracer sees.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Facts {
    /// As the program knows it.
    pub id: i32,
    pub cleared_at_exit: u64,
    pub signal_stack: [u64; 3],
    /// What it gets when its parent ends.
    pub death_signal: i32,
    /// The mode and the nodes, if the job has chosen them.
    pub memory_policy: Option<(u32, [u64; 16])>,
}

/// The bits of a set of nodes, and one more, as the kernel counts them.
const NODES: u64 = 1025;

impl Facts {
    pub fn ask(remote: &Remote, ids: &Ids, has_memory_policy: bool) -> io::Result<Self> {
        let policy = || {
            let (mode, nodes) = (remote.room(4)?, remote.room(128)?);
            remote.call(SYS_get_mempolicy, &[mode, nodes, NODES])?;
            io::Result::Ok((remote.memory().read(mode)?, remote.memory().read(nodes)?))
        };
        Ok(Self {
            id: ids.known(remote.call(SYS_gettid, &[])? as i32),
            cleared_at_exit: remote.fetch(SYS_prctl, &[PR_GET_TID_ADDRESS as u64])?,
            signal_stack: remote.fetch(SYS_sigaltstack, &[0])?,
            death_signal: remote.fetch(SYS_prctl, &[PR_GET_PDEATHSIG as u64])?,
            memory_policy: has_memory_policy.then(policy).and_then(io::Result::ok),
        })
    }
}

/// The tracer's settings. A thread that has the same gets those of the command that resumes it.
pub struct Defaults {
    affinity: Option<Affinity>,
    scheduling: Option<[u64; 6]>,
}

impl Defaults {
    pub fn of_tracer() -> Self {
        Self {
            affinity: settings::affinity(proc::own()),
            scheduling: settings::scheduling(proc::own()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Thread {
    pub facts: Facts,
    pub regs: Regs,
    pub wait: Option<Wait>,
    pub extended: Extended,
    pub blocked: u64,
    pub pending: Vec<SignalInfo>,
    pub robust_list: [u64; 2],
    pub rseq: [u64; 3],
    pub name: Vec<u8>,
    /// Only if the job has chosen them.
    pub affinity: Option<Affinity>,
    pub scheduling: Option<[u64; 6]>,
    pub used: Usage,
}

impl Thread {
    /// With no pending signal and no time used yet.
    pub fn save(task: Task, tracee: &Tracee, defaults: &Defaults) -> Result<Self> {
        let (mut regs, extended) = (task.regs()?, Extended::from_xsave(&task.xsave()?));
        if extended.has_tiles() {
            return Err(Error::Passing("AMX tiles that are in use".into()));
        }
        let mut name = std::fs::read(proc::path(task, "comm"))?;
        name.pop();
        Ok(Self {
            facts: tracee.facts.expect("they have been asked for"),
            wait: waits::for_commit(tracee.wait.as_ref(), &mut regs),
            regs,
            extended,
            blocked: task.blocked()?,
            pending: Vec::new(),
            robust_list: settings::robust_list(task)?,
            rseq: task.rseq()?,
            name,
            affinity: settings::affinity(task).filter(|&set| Some(set) != defaults.affinity),
            scheduling: settings::scheduling(task)
                .filter(|&chosen| Some(chosen) != defaults.scheduling),
            used: Usage::default(),
        })
    }

    pub fn is_sound(&self) -> bool {
        self.extended.is_sound() && self.wait.as_ref().is_none_or(Wait::is_sound)
    }

    /// Makes a new thread into this one, as of when `remote` is dropped. `pid` is the id that the
    /// kernel gives the process where the program runs.
    pub fn restore(&self, remote: &mut Remote, pid: u64, ids: &Ids) -> io::Result<()> {
        let tid = remote.call(SYS_set_tid_address, &[self.facts.cleared_at_exit])?;
        let mut stack = self.facts.signal_stack;
        stack[1] = u64::from(stack[1] as u32 & !(SS_ONSTACK as u32));
        remote.call(SYS_sigaltstack, &[remote.put(&stack)?])?;
        remote.call(SYS_set_robust_list, &self.robust_list)?;
        if let [address @ (1..), len, signature] = self.rseq {
            remote.call(SYS_rseq, &[address, len, 0, signature])?;
        }
        remote.call(
            SYS_prctl,
            &[PR_SET_NAME as u64, remote.put(&[&self.name[..], &[0]].concat()[..])?],
        )?;
        if let Some(set) = &self.affinity {
            // This machine may not have those processors.
            let _ =
                remote.call(SYS_sched_setaffinity, &[0, size_of_val(set) as u64, remote.put(set)?]);
        }
        // Nor need it have those nodes, or grant that priority.
        if let Some((mode, nodes)) = &self.facts.memory_policy {
            let _ = remote.call(SYS_set_mempolicy, &[(*mode).into(), remote.put(nodes)?, NODES]);
        }
        if let Some(attributes) = &self.scheduling {
            let _ = remote.call(SYS_sched_setattr, &[0, remote.put(attributes)?]);
        }
        for info in &self.pending {
            let info = &info.renamed(|id| ids.real(id));
            remote
                .call(SYS_rt_tgsigqueueinfo, &[pid, tid, info.number as u64, remote.put(info)?])?;
        }
        remote.task.set_xsave(self.extended.clone().into_xsave(remote.task.xsave()?))?;
        (remote.regs, remote.blocked) = (self.regs, self.blocked);
        Ok(())
    }
}

/// Of the signals in `queue`, those that a resumed program should get.
pub fn worth_saving(
    queue: Vec<SignalInfo>,
    ids: &Ids,
    is_kept: &dyn Fn(&SignalInfo) -> bool,
) -> Vec<SignalInfo> {
    let kept = queue
        .into_iter()
        .filter(|info| ![SIGKILL, SIGSTOP].contains(&info.number) && is_kept(info));
    kept.map(|info| info.renamed(|id| ids.known(id))).collect()
}

/// Aborts a restartable sequence that the thread is in, as the kernel is about to. It would not
/// once the thread has run a system call for the tracer.
pub fn leave_restartable_sequence(task: Task) -> io::Result<()> {
    let [area @ (1..), ..] = task.rseq()? else { return Ok(()) };
    let Ok(sequence @ 1..) = Memory(task).read::<u64>(area + 8) else { return Ok(()) };
    let ([_, start, len, abort], mut regs) =
        (Memory(task).read::<[u64; 4]>(sequence)?, task.regs()?);
    if regs.rip.wrapping_sub(start) < len {
        regs.rip = abort;
        task.set_regs(&regs)?;
    }
    Ok(())
}
