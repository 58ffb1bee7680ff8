//! Changes to the program's files that work whatever their modes are.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};

use super::fingerprint::{Stamp, Time};
use super::found::despite_mode;

/// Makes the new name `to` a hard link to `from` or, across file systems, a durable copy.
pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|cause| {
        if cause.kind() == io::ErrorKind::AlreadyExists {
            return Err(cause);
        }
        let source = from.metadata()?;
        despite_mode(from, || fs::copy(from, to))?;
        // Only root can give a file away.
        let _ = std::os::unix::fs::chown(to, Some(source.uid()), Some(source.gid()));
        set_mode(to, source.mode())?;
        set_modified(to, Stamp::from(&source).modified)?;
        writer(to)?.sync_all()
    })
}

pub fn writer(path: &Path) -> io::Result<File> {
    despite_mode(path, || File::options().write(true).open(path))
}

/// Cuts off what lies beyond `size`.
pub fn cut(path: &Path, size: u64, modified: Time) -> io::Result<()> {
    if path.metadata()?.len() > size {
        writer(path)?.set_len(size)?;
    }
    // Only the owner may set a time.
    let _ = set_modified(path, modified);
    Ok(())
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    match path.metadata()?.mode() == mode {
        true => Ok(()),
        false => fs::set_permissions(path, Permissions::from_mode(mode)),
    }
}

fn set_modified(path: &Path, (tv_sec, tv_nsec): Time) -> io::Result<()> {
    let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let times = Timestamps { last_access, last_modification: Timespec { tv_sec, tv_nsec } };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?)
}
