//! The identity of a program that was started by root and gave up some of its rights.

use std::io;

use libc::*;
use procfs_core::process::Status;
use serde::{Deserialize, Serialize};

use crate::trace::remote::Remote;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Credentials {
    /// Real, effective and saved.
    users: [u32; 3],
    groups: [u32; 3],
    further_groups: Vec<u32>,
    /// Effective, permitted and inheritable.
    capabilities: [u64; 3],
}

impl From<&Status> for Credentials {
    fn from(status: &Status) -> Self {
        Self {
            users: [status.ruid, status.euid, status.suid],
            groups: [status.rgid, status.egid, status.sgid],
            further_groups: status.groups.clone(),
            capabilities: [status.capeff, status.capprm, status.capinh],
        }
    }
}

impl Credentials {
    /// Gives them to one thread.
    pub fn restore(&self, remote: &Remote) -> io::Result<()> {
        let further = &self.further_groups[..];
        remote.call(SYS_setgroups, &[further.len() as u64, remote.put(further)?])?;
        remote.call(SYS_setresgid, &self.groups.map(u64::from))?;
        remote.call(SYS_prctl, &[PR_SET_KEEPCAPS as u64, 1])?;
        remote.call(SYS_setresuid, &self.users.map(u64::from))?;
        remote.call(SYS_prctl, &[PR_SET_KEEPCAPS as u64, 0])?;
        set_capabilities(remote, self.capabilities)
    }
}

pub fn set_capabilities(remote: &Remote, sets: [u64; 3]) -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let halves = [sets.map(|set| set as u32), sets.map(|set| (set >> 32) as u32)];
    remote.call(SYS_capset, &[remote.put(&[VERSION_3, 0])?, remote.put(&halves)?]).map(drop)
}
