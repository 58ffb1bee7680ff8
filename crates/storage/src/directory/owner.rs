//! Keeping other users out of a store.
//!
//! Whoever can put a file in a store decides what its next run does: a `--file` is written to the
//! path that the store names, and a `process` store holds code.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::process::geteuid;

use super::{is_frame, is_own};
use crate::{Disk, Storage};
use crate::{Error, Result};

const OTHERS_WRITE: u32 = 0o022;

/// Makes sure that the directory and the store's files in it are the caller's, and takes the right
/// to write them from everyone else.
pub fn make_private(disk: &Disk) -> Result<()> {
    let path = disk.path();
    refuse_planted_link(path)?;
    let directory = path.metadata().map_err(Error::io(path, "examine"))?;
    if directory.mode() & libc::S_ISVTX != 0 {
        return Err(refusal(path, "all users share it; choose a new directory inside it"));
    }
    take(path, &directory)?;
    for name in disk.list()?.iter().filter(|name| is_own(name) || is_frame(name)) {
        let path = path.join(name);
        // A run that holds the store may remove a file meanwhile.
        path.symlink_metadata().map_or(Ok(()), |file| take(&path, &file))?;
    }
    Ok(())
}

/// Refuses a symbolic link by which another user has chosen where `path` leads.
pub(super) fn refuse_planted_link(path: &Path) -> Result<()> {
    // A trailing slash would make the kernel follow it.
    match path.components().as_path().symlink_metadata() {
        Ok(link) if link.is_symlink() && ![0, geteuid().as_raw()].contains(&link.uid()) => {
            Err(refusal(path, &format!("it is a symbolic link that user {} made", link.uid())))
        }
        _ => Ok(()),
    }
}

fn take(path: &Path, found: &Metadata) -> Result<()> {
    if found.uid() != geteuid().as_raw() {
        let cause = format!(
            "it belongs to user {}, who could redirect the store's writes; \
             run as that user, or use a directory or a copy of your own",
            found.uid()
        );
        return Err(refusal(path, &cause));
    }
    if found.mode() & OTHERS_WRITE != 0 && !found.is_symlink() {
        let private = Permissions::from_mode(found.mode() & !OTHERS_WRITE);
        fs::set_permissions(path, private).map_err(Error::io(path, "close it to other users"))?;
    }
    Ok(())
}

fn refusal(path: &Path, cause: &str) -> Error {
    Error::refused(libc::EACCES, format!("{}: not safe for a store: {cause}", path.display()))
}
