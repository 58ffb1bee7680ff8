//! The hold on a store: an open file description lock, which ends with its last holder.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::{Access, Packed, open_regular};
use crate::{Error, Result};

pub(super) const NAME: &str = "lock";
/// How long a killed holder may take to finish a sync and free its memory.
const DYING: Duration = Duration::from_secs(30);
/// How long a hold that this process has dropped may live on in a child that it is just starting.
const SPAWNING: Duration = Duration::from_millis(250);

/// A hold on a store. Processes that inherit its descriptor share it.
#[derive(Debug)]
pub struct Lock {
    file: File,
    /// Where a writer leaves its pid.
    signature: u64,
}

impl Lock {
    /// Takes the hold, alone for writing or shared for reading. A live holder is given `grace` to
    /// go away; a killed one is waited for.
    pub fn acquire(directory: &Path, access: Access, grace: Duration) -> Result<Self> {
        loop {
            let lock = Self::open(directory, access)?;
            lock.wait_for(directory, access, grace)?;
            // A lock on a file that was deleted meanwhile, with its store, keeps nobody out.
            if lock.file.metadata().map_err(Error::io(directory, "lock"))?.nlink() > 0 {
                return Ok(if access == Access::Write { lock.signed() } else { lock });
            }
        }
    }

    /// For a reader: a second shared hold, on a descriptor that can write. Once the first hold is
    /// dropped, `finish_upgrade` makes it a writer's, or else leaves it a reader's.
    pub fn begin_upgrade(directory: &Path) -> Result<Self> {
        let lock = Self::open(directory, Access::Write)?;
        lock.wait_for(directory, Access::Read, Duration::ZERO).map(|()| lock)
    }

    /// See `begin_upgrade`.
    pub fn finish_upgrade(self, directory: &Path) -> Result<()> {
        self.wait_for(directory, Access::Write, Duration::ZERO)?;
        self.signed();
        Ok(())
    }

    /// Whether someone's hold conflicts with `access`. Asking takes no lock.
    pub fn would_refuse(directory: &Path, access: Access) -> Result<bool> {
        match Self::open(directory, Access::Read) {
            Err(error) if error.errno() == libc::ENOENT => Ok(false),
            lock => lock?.conflicts(access).map_err(Error::io(directory, "test the lock")),
        }
    }

    fn open(directory: &Path, access: Access) -> Result<Self> {
        let (path, write) = (directory.join(NAME), access == Access::Write);
        if write {
            super::owner::refuse_planted_link(directory)?;
        }
        match open_regular(&path, File::options().write(write).create(write), libc::O_NOFOLLOW) {
            // A packed file is its own lock.
            Err(error) if error.errno() == libc::ENOTDIR && Packed::at(directory)?.is_some() => {
                let file = open_regular(directory, File::options().write(write), 0)?;
                Ok(Self { file, signature: Packed::SIGNATURE })
            }
            opened => opened.map(|file| Self { file, signature: 0 }),
        }
    }

    fn wait_for(&self, directory: &Path, access: Access, grace: Duration) -> Result<()> {
        let (start, kind) = (Instant::now(), kind_for(access));
        loop {
            match self.fcntl(libc::F_OFD_SETLK, kind) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                outcome => return outcome.map(drop).map_err(Error::io(directory, "lock")),
            }
            let pid = self.writer();
            let patience = match pid {
                Some(pid) if pid as u32 == std::process::id() => grace.max(SPAWNING),
                Some(pid) if is_dying(pid) => DYING,
                _ => grace,
            };
            if start.elapsed() >= patience {
                // A writer that was dying a moment ago may be gone by now.
                let last_try = self.fcntl(libc::F_OFD_SETLK, kind);
                return last_try
                    .map(drop)
                    .map_err(|_| Error::InUse { path: directory.into(), pid });
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// The pid only improves waiting and messages, so a full disk need not stop us.
    fn signed(self) -> Self {
        let _ = self
            .file
            .write_all_at(format!("{:10}\n", std::process::id()).as_bytes(), self.signature);
        self
    }

    fn conflicts(&self, access: Access) -> io::Result<bool> {
        Ok(self.fcntl(libc::F_OFD_GETLK, kind_for(access))? != libc::F_UNLCK)
    }

    fn writer(&self) -> Option<i32> {
        let mut text = [0; 10];
        self.conflicts(Access::Read).ok()?.then_some(())?;
        self.file.read_exact_at(&mut text, self.signature).ok()?;
        str::from_utf8(&text).ok()?.trim().parse().ok()
    }

    fn fcntl(&self, command: i32, kind: i32) -> io::Result<i32> {
        let mut range =
            libc::flock { l_type: kind as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        // SAFETY: the descriptor is open, and both lock commands take a pointer to one `flock`.
        match unsafe { libc::fcntl(self.file.as_raw_fd(), command, &raw mut range) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(range.l_type.into()),
        }
    }
}

fn kind_for(access: Access) -> i32 {
    if access == Access::Write { libc::F_WRLCK } else { libc::F_RDLCK }
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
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
