//! One thread.

use std::io;

use libc::*;
use serde::{Deserialize, Serialize};

use crate::intercept::ids::Ids;
use crate::intercept::waits::{self, Wait};
use crate::sys::cpu::Extended;
use crate::sys::memory::Memory;
use crate::sys::proc;
use crate::sys::settings::{self, Affinity};
use crate::sys::signals::SignalInfo;
use crate::sys::task::{Regs, Task};
use crate::trace::remote::Remote;

/// The signals that ask a program to end. A commit comes before one, and so never holds one.
pub const TERMINATIONS: [i32; 3] = [SIGTERM, SIGINT, SIGHUP];

/// What only the thread itself can tell. It changes only by calls that the tracer sees.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Facts {
    /// As the program knows it.
    pub id: i32,
    cleared_at_exit: u64,
    signal_stack: [u64; 3],
}

impl Facts {
    pub fn ask(remote: &Remote, ids: &Ids) -> io::Result<Self> {
        Ok(Self {
            id: ids.known(remote.call(SYS_gettid, &[])? as i32),
            cleared_at_exit: remote.fetch(SYS_prctl, &[PR_GET_TID_ADDRESS as u64])?,
            signal_stack: remote.fetch(SYS_sigaltstack, &[0])?,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Thread {
    pub facts: Facts,
    pub regs: Regs,
    pub wait: Option<Wait>,
    extended: Extended,
    blocked: u64,
    pending: Vec<SignalInfo>,
    robust_list: [u64; 2],
    rseq: [u64; 3],
    name: Vec<u8>,
    /// Only if the program has chosen it.
    affinity: Option<Affinity>,
}

impl Thread {
    pub fn save(task: Task, facts: Facts, wait: Option<&Wait>, ids: &Ids) -> io::Result<Self> {
        let mut regs = task.regs()?;
        let mut name = std::fs::read(proc::path(task, "comm"))?;
        name.pop();
        Ok(Self {
            facts,
            wait: waits::for_commit(wait, &mut regs),
            regs,
            extended: Extended::from_xsave(&task.xsave()?),
            blocked: task.blocked()?,
            pending: pending(task, false, ids)?,
            robust_list: settings::robust_list(task)?,
            rseq: task.rseq()?,
            name,
            affinity: settings::affinity(task)
                .filter(|set| Some(*set) != settings::affinity(proc::own())),
        })
    }

    pub fn is_sound(&self) -> bool {
        self.extended.is_sound() && self.wait.as_ref().is_none_or(Wait::is_sound)
    }

    /// Makes a new thread into this one, as of when `remote` is dropped. `pid` is the id that the
    /// kernel gives the process where the program runs.
    pub fn restore(&self, remote: &mut Remote, pid: u64) -> io::Result<()> {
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
        for info in &self.pending {
            remote
                .call(SYS_rt_tgsigqueueinfo, &[pid, tid, info.number as u64, remote.put(info)?])?;
        }
        remote.task.set_xsave(self.extended.clone().into_xsave(remote.task.xsave()?))?;
        (remote.regs, remote.blocked) = (self.regs, self.blocked);
        Ok(())
    }
}

/// The queued signals that a resumed program should get.
pub fn pending(task: Task, whole_process: bool, ids: &Ids) -> io::Result<Vec<SignalInfo>> {
    let mut queue = task.pending(whole_process)?;
    queue.retain(|info| {
        !TERMINATIONS.contains(&info.number) && ![SIGKILL, SIGSTOP].contains(&info.number)
    });
    for info in queue.iter_mut().filter(|info| info.has_sender()) {
        info.sender = ids.known(info.sender);
    }
    Ok(queue)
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
