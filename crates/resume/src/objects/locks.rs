//! Locks on files.

use std::fs::File;
use std::io;
use std::path::Path;

use libc::*;
use procfs_core::{FromRead, LockKind, LockType, Locks};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::sys::proc::Fields;
use crate::sys::settings;
use crate::trace::remote::Remote;

#[derive(Serialize, Deserialize)]
pub struct Lock {
    /// The `fcntl` command that takes it, or `None` for `flock`.
    command: Option<i32>,
    is_exclusive: bool,
    start: u64,
    /// Zero reaches to any end.
    len: u64,
}

/// The locks that are held through one descriptor.
pub fn save(fields: &Fields) -> Result<Vec<Lock>> {
    let lines: Vec<_> = fields.all("lock").collect();
    if lines.is_empty() {
        return Ok(Vec::new());
    }
    let Locks(locks) = Locks::from_read(lines.join("\n").as_bytes()).map_err(io::Error::other)?;
    let convert = |lock: procfs_core::Lock| {
        let command = match lock.lock_type {
            LockType::FLock => None,
            LockType::Posix => Some(F_SETLK),
            LockType::ODF => Some(F_OFD_SETLK),
            LockType::Other(_) => return Err(Error::Unsaveable("a lease on a file".into())),
        };
        let (start, is_exclusive) = (lock.offset_first, matches!(lock.kind, LockKind::Write));
        Ok(Lock {
            command,
            is_exclusive,
            start,
            len: lock.offset_last.map_or(0, |last| last + 1 - start),
        })
    };
    locks.into_iter().map(convert).collect()
}

impl Lock {
    /// Refuses if another process holds it: that one is using a file which a rollback would change.
    pub fn verify(&self, path: &Path) -> Result<()> {
        // NFS grants an exclusive lock only through a descriptor that is open for writing.
        let writer = File::options().read(true).write(self.is_exclusive).open(path);
        let Ok(file) = writer.or_else(|_| File::open(path)) else { return Ok(()) };
        let is_taken = match self.command {
            Some(_) => settings::is_locked(&file, self.request()),
            None => {
                let attempt =
                    if self.is_exclusive { file.try_lock() } else { file.try_lock_shared() };
                matches!(attempt, Err(std::fs::TryLockError::WouldBlock))
            }
        };
        if is_taken { Err(taken(path)) } else { Ok(()) }
    }

    pub fn restore(&self, remote: &Remote, fd: u64, path: &Path) -> Result<()> {
        let outcome = match self.command {
            Some(command) => {
                remote.call(SYS_fcntl, &[fd, command as u64, remote.put(&self.request())?])
            }
            None => {
                let kind = if self.is_exclusive { LOCK_EX } else { LOCK_SH };
                remote.call(SYS_flock, &[fd, (kind | LOCK_NB) as u64])
            }
        };
        outcome.map(drop).map_err(|_| taken(path))
    }

    /// The kernel's `flock`.
    fn request(&self) -> [u64; 4] {
        [if self.is_exclusive { F_WRLCK } else { F_RDLCK } as u64, self.start, self.len, 0]
    }
}

fn taken(path: &Path) -> Error {
    let cause = io::Error::other(format!("another process has locked {}", path.display()));
    Error::System { action: "resume".into(), cause }
}
