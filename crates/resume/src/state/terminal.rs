//! The modes of a terminal that the program has taken over, as an editor or a prompt does.

use libc::*;
use serde::{Deserialize, Serialize};

use crate::sys::proc;
use crate::trace::remote::Remote;

/// The kernel's `termios`.
#[derive(Serialize, Deserialize)]
pub struct Modes([u32; 9]);

impl Modes {
    /// `None` unless `fd` is a terminal that does not work by echoed lines.
    pub fn save(remote: &Remote, fd: u64) -> Option<Self> {
        let modes: [u32; 9] =
            is_in_foreground().then(|| remote.fetch(SYS_ioctl, &[fd, TCGETS]))?.ok()?;
        (modes[3] & (ICANON | ECHO) != ICANON | ECHO).then_some(Self(modes))
    }

    /// Does nothing if `fd` is no terminal now.
    pub fn restore(&self, remote: &Remote, fd: u64) {
        if is_in_foreground() {
            let _ =
                remote.put(&self.0).and_then(|modes| remote.call(SYS_ioctl, &[fd, TCSETS, modes]));
        }
    }
}

/// If not, the modes are those of the shell or of another job.
fn is_in_foreground() -> bool {
    proc::stat(proc::own()).is_ok_and(|stat| stat.tpgid == stat.pgrp)
}
