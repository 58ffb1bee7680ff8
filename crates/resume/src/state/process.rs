//! What the threads of a process share, other than memory, descriptors and timers.

use std::io;

use libc::*;
use serde::{Deserialize, Serialize};

use super::credentials::Credentials;
use super::thread;
use crate::error::{Context, Error, Result};
use crate::files::found::Found;
use crate::intercept::ids::Ids;
use crate::name::Name;
use crate::sys::signals::{self, SignalInfo};
use crate::sys::task::Task;
use crate::sys::{proc, settings};
use crate::trace::remote::Remote;

/// The resource limits that the program started with.
pub type Limits = Vec<[u64; 2]>;

pub fn limits(task: Task) -> io::Result<Limits> {
    (0..settings::RESOURCES).map(|resource| settings::limit(task, resource, None)).collect()
}

#[derive(Serialize, Deserialize)]
pub struct Process {
    /// As the program knows it.
    pub id: i32,
    pub program: Name,
    directory: Name,
    umask: u32,
    /// Only if they differ from the tracer's.
    pub credentials: Option<Credentials>,
    /// The limits that the program has changed.
    limits: Vec<(u32, [u64; 2])>,
    /// The addresses of `prctl_mm_map`, the end of the heap among them.
    layout: [u64; 11],
    auxiliary_vector: Vec<u8>,
    /// Each signal that is not left at its default, with the kernel's `sigaction`.
    actions: Vec<(i32, [u64; 4])>,
    pending: Vec<SignalInfo>,
}

impl Process {
    pub fn save(remote: &Remote, ids: &Ids, first_limits: &Limits) -> Result<Self> {
        let task = remote.task;
        let (status, stat) = (proc::status(task)?, proc::stat(task)?);
        let directory = Found::open(&proc::path(task, "cwd"), true)?;
        if directory.is_unlinked {
            return Err(Error::Unsaveable("a working directory that has been removed".into()));
        }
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
        let own = Credentials::from(&proc::status(proc::own())?);
        // The limits of another user's process can be out of reach even for root.
        let ask = |_| {
            let one = |resource| remote.fetch(SYS_getrlimit, &[u64::from(resource)]);
            (0..settings::RESOURCES).map(one).collect::<io::Result<Limits>>()
        };
        let changed = |(resource, now): &(u32, _)| first_limits[*resource as usize] != *now;
        Ok(Self {
            id: ids.known(remote.call(SYS_getpid, &[])? as i32),
            program: Found::open(&proc::path(task, "exe"), true)?.name,
            directory: directory.name,
            umask: status.umask.unwrap_or(0o022),
            credentials: Some(Credentials::from(&status)).filter(|now| *now != own),
            limits: (0..).zip(limits(task).or_else(ask)?).filter(changed).collect(),
            layout: layout.map(Option::unwrap_or_default),
            auxiliary_vector: std::fs::read(proc::path(task, "auxv"))?,
            actions,
            pending: thread::pending(task, true, ids)?,
        })
    }

    pub fn is_sound(&self) -> bool {
        self.limits.iter().all(|limit| limit.0 < settings::RESOURCES)
    }

    /// What paths that are opened again depend on.
    pub fn restore_surroundings(&self, remote: &Remote) -> Result<()> {
        remote.call(SYS_umask, &[self.umask.into()])?;
        let path = remote.put_path(&self.directory)?;
        remote.call(SYS_chdir, &[path]).on(&self.directory, "enter the directory").map(drop)
    }

    /// Once the memory is mapped. `remote` is the first thread, and `pid` its id.
    pub fn restore(&self, remote: &Remote, pid: u64, first_limits: &Limits) -> Result<()> {
        let set_layout = |vector: &[u8]| {
            const SAME_PROGRAM: u64 = 0xffff_ffff << 32;
            let rest = [remote.put(vector)?, vector.len() as u64 | SAME_PROGRAM];
            let request = remote.put(&[&self.layout[..], &rest].concat()[..])?;
            remote.call(SYS_prctl, &[PR_SET_MM as u64, PR_SET_MM_MAP as u64, request, 104])
        };
        // An older kernel has no room for a newer one's vector, of which the stack has a copy.
        set_layout(&self.auxiliary_vector).or_else(|_| set_layout(&[])).to("restore the heap")?;
        let inherited = proc::status(remote.task)?.sigign;
        let defaults = (1..=64).filter(|&signal| inherited & signals::bit(signal) != 0);
        for (signal, action) in
            defaults.map(|signal| (signal, [0; 4])).chain(self.actions.iter().copied())
        {
            remote.call(SYS_rt_sigaction, &[signal as u64, remote.put(&action)?, 0, 8])?;
        }
        for info in &self.pending {
            remote.call(SYS_rt_sigqueueinfo, &[pid, info.number as u64, remote.put(info)?])?;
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
