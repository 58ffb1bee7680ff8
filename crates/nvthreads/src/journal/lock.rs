//! Keeps a second run, with another store, off a `--file`.
//!
//! A lock on the file would meet the program's own, and the file may not exist yet. So each
//! directory above it is locked, at the byte given by a hash of the rest of the path.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use pmo::{Error, Result};

/// A run that was just killed may take a moment to let go.
const ATTEMPTS: u32 = 12;

/// The files of this process's own run.
static OWN: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub struct FileLock {
    path: PathBuf,
    directories: Vec<File>,
}

impl FileLock {
    /// `path` must be absolute.
    pub fn take(path: &Path) -> Result<Self> {
        if OWN.lock().is_ok_and(|own| own.contains(path)) {
            return Ok(Self { path: path.into(), directories: Vec::new() });
        }
        for attempt in 0..ATTEMPTS {
            if let Some(directories) = lock_directories(path) {
                return Ok(Self { path: path.into(), directories });
            }
            // Two runs that start together see each other, so they must not try again together.
            let pause = 20 + (std::process::id() + attempt).wrapping_mul(0x9e37_79b9) % 41;
            std::thread::sleep(Duration::from_millis(pause.into()));
        }
        let refusal = format!("{} is in use as the --file of another run", path.display());
        Err(Error::refused(libc::EBUSY, refusal))
    }

    /// Keeps the lock until the process ends or executes another program.
    pub fn hold_for_good(self) {
        std::mem::forget(self.directories);
        OWN.lock().iter_mut().for_each(|own| _ = own.insert(self.path.clone()));
    }
}

/// `None` if another run has one of the locks. A directory can take only read locks, so each run
/// takes its own and then asks whether a write lock would meet another.
fn lock_directories(path: &Path) -> Option<Vec<File>> {
    let mut locked = Vec::new();
    for above in path.ancestors().skip(1) {
        let (Ok(directory), Ok(rest)) = (File::open(above), path.strip_prefix(above)) else {
            continue;
        };
        let l_start = (pmo::checksum::of(rest.as_os_str().as_bytes()) >> 2) as i64;
        let byte =
            |kind| libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len: 1, l_pid: 0 };
        let mut other = byte(libc::F_WRLCK);
        let asked = fcntl(&directory, FcntlArg::F_OFD_SETLK(&byte(libc::F_RDLCK)))
            .and_then(|_| fcntl(&directory, FcntlArg::F_OFD_GETLK(&mut other)));
        if asked.is_ok() && other.l_type != libc::F_UNLCK as i16 {
            return None;
        }
        locked.push(directory);
    }
    Some(locked)
}
