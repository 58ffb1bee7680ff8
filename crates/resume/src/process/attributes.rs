//! What the threads of a process share, other than memory, descriptors and timers.

use std::io;

use libc::*;
use procfs_core::process::{Stat, Status};
use serde::{Deserialize, Serialize};

use super::credentials::Credentials;
use crate::error::{Context, Error, Result};
use crate::files::found::Found;
use crate::intercept::ids::Ids;
use crate::name::Name;
use crate::sys::signals::{self, SignalInfo};
use crate::sys::task::Task;
use crate::sys::{cpu, proc, settings};
use crate::trace::handle::Handle;
use crate::trace::remote::Remote;

const GET_PERMISSIONS: u64 = 0x1022;
const REQUEST_PERMISSION: u64 = 0x1023;

/// The resource limits that the job started with.
pub type Limits = Vec<[u64; 2]>;

pub fn limits(task: Task) -> io::Result<Limits> {
    (0..settings::RESOURCES).map(|resource| settings::limit(task, resource, None)).collect()
}

#[derive(Serialize, Deserialize)]
pub struct Attributes {
    pub directory: Name,
    pub umask: u32,
    /// Only if they differ from the tracer's.
    pub credentials: Option<Credentials>,
    /// The limits that the job has changed.
    pub limits: Vec<(u32, [u64; 2])>,
    pub answers: Answers,
    pub pending: Vec<SignalInfo>,
}

/// What cannot change unless the process runs, and mostly takes system calls of its own to learn.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Answers {
    /// The addresses of `prctl_mm_map`, the end of the heap among them.
    pub layout: [u64; 11],
    #[serde(with = "serde_bytes")]
    pub auxiliary_vector: Vec<u8>,
    /// Each signal that is not left at its default, with the kernel's `sigaction`.
    pub actions: Vec<(i32, [u64; 4])>,
    pub adopts_orphans: bool,
    pub may_use_tiles: bool,
    #[serde(skip)]
    pub has_timers: bool,
}

impl Answers {
    pub fn ask(remote: &Remote, status: &Status, stat: &Stat) -> io::Result<Self> {
        let mut actions = Vec::new();
        let special = status.sigcgt | status.sigign | signals::bit(SIGCHLD);
        for signal in (1..=64).filter(|&signal| special & signals::bit(signal) != 0) {
            let action = remote.room(32)?;
            remote.call(SYS_rt_sigaction, &[signal as u64, 0, action, 8])?;
            actions.push((signal, remote.memory().read(action)?));
        }
        let layout = [
            Some(stat.startcode),
            Some(stat.endcode),
            stat.start_data,
            stat.end_data,
            stat.start_brk,
            Some(remote.call(SYS_brk, &[])?),
            Some(stat.startstack),
            stat.arg_start,
            stat.arg_end,
            stat.env_start,
            stat.env_end,
        ];
        let permissions = || remote.fetch::<u64>(SYS_arch_prctl, &[GET_PERMISSIONS]).unwrap_or(0);
        Ok(Self {
            layout: layout.map(Option::unwrap_or_default),
            auxiliary_vector: std::fs::read(proc::path(remote.task, "auxv"))?,
            actions,
            adopts_orphans: remote.fetch::<i32>(SYS_prctl, &[PR_GET_CHILD_SUBREAPER as u64])? != 0,
            may_use_tiles: cpu::has_tiles() && permissions() >> cpu::TILES & 1 == 1,
            has_timers: true,
        })
    }
}

impl Attributes {
    /// `own` and `first_limits` are what the job started with. No signal is pending yet.
    pub fn save(
        handle: &Handle,
        status: &Status,
        answers: Answers,
        (own, first_limits): (&Credentials, &Limits),
    ) -> Result<Self> {
        let directory = Found::open(&proc::path(handle.task, "cwd"), true)?;
        if directory.is_unlinked {
            return Err(Error::Passing("a working directory that has been removed".into()));
        }
        // The limits of another user's process can be out of reach even for root.
        let ask = |_| {
            let one = |resource| handle.remote()?.fetch(SYS_getrlimit, &[u64::from(resource)]);
            (0..settings::RESOURCES).map(one).collect::<io::Result<Limits>>()
        };
        let changed = |(resource, now): &(u32, _)| first_limits[*resource as usize] != *now;
        Ok(Self {
            directory: directory.name,
            umask: status.umask.unwrap_or(0o022),
            credentials: Some(Credentials::from(status)).filter(|now| now != own),
            limits: (0..).zip(limits(handle.task).or_else(ask)?).filter(changed).collect(),
            answers,
            pending: Vec::new(),
        })
    }

    pub fn is_sound(&self) -> bool {
        self.limits.iter().all(|limit| limit.0 < settings::RESOURCES)
    }

    /// Once the memory is mapped and the descriptors are open. `remote` is the first thread, `pid`
    /// its id, and all signals have their default actions.
    pub fn restore(
        &self,
        remote: &Remote,
        pid: u64,
        first_limits: &Limits,
        ids: &Ids,
    ) -> Result<()> {
        let Answers { layout, auxiliary_vector, actions, .. } = &self.answers;
        remote.call(SYS_umask, &[self.umask.into()])?;
        let path = remote.put_path(&self.directory)?;
        remote.call(SYS_chdir, &[path]).on(&self.directory, "enter the directory")?;
        let set_layout = |vector: &[u8]| {
            const SAME_PROGRAM: u64 = 0xffff_ffff << 32;
            let rest = [remote.put(vector)?, vector.len() as u64 | SAME_PROGRAM];
            let request = remote.put(&[&layout[..], &rest].concat()[..])?;
            remote.call(SYS_prctl, &[PR_SET_MM as u64, PR_SET_MM_MAP as u64, request, 104])
        };
        // An older kernel has no room for a newer one's vector, of which the stack has a copy.
        set_layout(auxiliary_vector).or_else(|_| set_layout(&[])).to("restore the heap")?;
        // Setting the default action drops the signals that restoring its children has caused.
        for (signal, action) in [(SIGCHLD, [0; 4])].iter().chain(actions) {
            remote.call(SYS_rt_sigaction, &[*signal as u64, remote.put(action)?, 0, 8])?;
        }
        for info in &self.pending {
            let info = info.renamed(|id| ids.real(id));
            remote.call(SYS_rt_sigqueueinfo, &[pid, info.number as u64, remote.put(&info)?])?;
        }
        if self.answers.adopts_orphans {
            remote.call(SYS_prctl, &[PR_SET_CHILD_SUBREAPER as u64, 1])?;
        }
        if self.answers.may_use_tiles
            && remote.call(SYS_arch_prctl, &[REQUEST_PERMISSION, cpu::TILES]).is_err()
        {
            return Err(Error::Refused(
                "this machine lacks AMX, which the program may be using".into(),
            ));
        }
        let descriptors = (RLIMIT_NOFILE, first_limits[RLIMIT_NOFILE as usize]);
        for &(resource, [soft, hard]) in [&descriptors].into_iter().chain(&self.limits) {
            let most = first_limits[resource as usize][1];
            let set = |limit: [u64; 2]| settings::limit(remote.task, resource, Some(&limit));
            set([soft, hard])
                .or_else(|_| set([soft.min(most), most]))
                .to("restore a resource limit")?;
        }
        Ok(())
    }
}
