//! The hold on a store: an open file description lock, which ends with its last holder.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::storage::Access;
use crate::{Error, Result};

pub(super) const NAME: &str = "lock";
/// How long a killed holder may take to finish a sync and free its memory.
const DYING: Duration = Duration::from_secs(30);

/// A hold on a store. Processes that inherit its descriptor share it.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Takes the hold, alone for writing or shared for reading. A live holder is given `grace` to
    /// go away; a killed one is waited for.
    pub(crate) fn acquire(directory: &Path, access: Access, grace: Duration) -> Result<Self> {
        let (path, write) = (directory.join(NAME), access == Access::Write);
        let file = File::options().read(true).write(write).create(write).mode(0o600).open(&path);
        let lock = Self(file.map_err(Error::io(&path, "open"))?);
        let start = Instant::now();
        while !lock.try_acquire(access).map_err(Error::io(&path, "lock"))? {
            let pid = lock.writer();
            if start.elapsed() >= if pid.is_some_and(is_dying) { DYING } else { grace } {
                return Err(Error::InUse { path: directory.into(), pid });
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        if write {
            // The pid only improves waiting and messages, so a full disk need not stop us.
            let _ = lock.0.write_all_at(format!("{:10}\n", std::process::id()).as_bytes(), 0);
        }
        Ok(lock)
    }

    /// Whether a writer holds `directory`. Asking takes no lock.
    pub(super) fn is_held(directory: &Path) -> Result<bool> {
        let path = directory.join(NAME);
        match File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            file => file.and_then(|file| Self(file).has_writer()),
        }
        .map_err(Error::io(&path, "test the lock"))
    }

    fn try_acquire(&self, access: Access) -> io::Result<bool> {
        let kind = if access == Access::Write { libc::F_WRLCK } else { libc::F_RDLCK };
        match self.fcntl(libc::F_OFD_SETLK, kind) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    fn has_writer(&self) -> io::Result<bool> {
        Ok(self.fcntl(libc::F_OFD_GETLK, libc::F_RDLCK)? != libc::F_UNLCK)
    }

    fn writer(&self) -> Option<i32> {
        let mut text = [0; 10];
        self.has_writer().ok()?.then_some(())?;
        self.0.read_exact_at(&mut text, 0).ok()?;
        str::from_utf8(&text).ok()?.trim().parse().ok()
    }

    fn fcntl(&self, command: i32, kind: i32) -> io::Result<i32> {
        let mut range =
            libc::flock { l_type: kind as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        // SAFETY: the descriptor is open, and both lock commands take a pointer to one `flock`.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut range) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(range.l_type.into()),
        }
    }
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether `pid` has been killed, is exiting, or is gone and has left the lock to its children.
fn is_dying(pid: i32) -> bool {
    use procfs::process::{Process, StatFlags};
    let gone = rustix::process::Pid::from_raw(pid.max(0))
        .is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH));
    gone || Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| {
        stat.flags & StatFlags::PF_EXITING.bits() != 0
            || stat.signal & 1 << (libc::SIGKILL - 1) != 0
    })
}
