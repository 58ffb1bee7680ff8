//! How much of a disk the store may take. What the job will yet write is unknown, so the store
//! leaves it as much as it has written so far, and at least [`LEAST`]; but half the room is enough.

use std::io;
use std::path::Path;

const LEAST: u64 = 1 << 30;

/// The bytes that this user can still write on the disk of `path`, if it tells.
pub fn free(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Fails unless the store's file at `path`, which takes `taken` bytes, may take `more`. The job
/// has `written` that many bytes to its own files.
pub fn require(path: &Path, taken: u64, more: u64, written: u64) -> storage::Result<()> {
    match free(path) {
        Some(free) if free < more + (free.saturating_add(taken) / 2).min(written.max(LEAST)) => {
            let action = "grow and leave the job room for its own files";
            Err(storage::Error::io(path, action)(io::Error::from_raw_os_error(libc::ENOSPC)))
        }
        _ => Ok(()),
    }
}
