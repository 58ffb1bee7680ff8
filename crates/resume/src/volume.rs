//! What the file system under a path is like: where it keeps its files, its clock, and its room.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// Whether the kernel itself keeps the files at `path`. On any other file system, such as NFS or
/// FUSE, a server stamps them, `syncfs` may do nothing, and removing an open file only hides it.
pub fn is_local(path: &Path) -> bool {
    const EXT4_XFS_BTRFS: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
    const TMPFS_RAMFS_OVERLAY: [u32; 3] = [0x0102_1994, 0x8584_58f6, 0x794c_7630];
    const F2FS_ZFS_BCACHEFS: [u32; 3] = [0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e];
    let kinds = [EXT4_XFS_BTRFS, TMPFS_RAMFS_OVERLAY, F2FS_ZFS_BCACHEFS];
    let found = path.ancestors().find_map(|path| rustix::fs::statfs(path).ok());
    found.is_none_or(|found| kinds.as_flattened().contains(&(found.f_type as u32)))
}

pub fn is_overlay(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|found| found.f_type == libc::OVERLAYFS_SUPER_MAGIC)
}

/// Whether `path` has the kind of name under which NFS or FUSE hides a removed file that is open.
pub fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let number = name.strip_prefix(".nfs").or(name.strip_prefix(".fuse_hidden"));
    number.is_some_and(|hex| hex.len() >= 4 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// The files, on file systems that are not local, that the job has been about to remove.
static REMOVED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Before the job removes `path`, which is not local. If the tracer had it open then, it would stay
/// as a hidden file, and the job could not remove its directory.
pub fn let_go(path: &Path) {
    REMOVED.lock().insert(path.into());
}

/// Runs `read`, which opens `path` while the job runs, unless the job may be removing that.
pub fn unless_removed<T>(path: &Path, read: impl FnOnce() -> Option<T>) -> Option<T> {
    if is_local(path) {
        return read();
    }
    let removed = REMOVED.lock();
    if removed.contains(path) { None } else { read() }
}

/// While the job is stopped between its calls: no removal is under way.
pub fn forget_removals() {
    REMOVED.try_lock().iter_mut().for_each(|removed| removed.clear());
}
