//! Examines many files quickly, if those of one directory come together.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, Stat};

use crate::sys::parallel;

/// A thread is worth this many files.
const PART: usize = 256;

/// The directory of the last file, held open so that its path need not be followed again.
#[derive(Default)]
pub struct Neighbours<'a> {
    above: &'a [u8],
    directory: Option<OwnedFd>,
}

impl<'a> Neighbours<'a> {
    /// What is at the absolute `path`, which may be a symbolic link.
    pub fn examine(&mut self, path: &'a Path) -> Option<Stat> {
        let (above, name) = split(path);
        if above != self.above || name.is_empty() {
            // Only a second file makes it worth opening.
            (self.above, self.directory) = (above, None);
            return rustix::fs::lstat(path).ok();
        }
        if self.directory.is_none() {
            self.directory =
                rustix::fs::open(above, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        }
        match &self.directory {
            Some(directory) => rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok(),
            None => rustix::fs::lstat(path).ok(),
        }
    }
}

/// The bytes of `path` up to its last slash, and the rest.
pub fn split(path: &Path) -> (&[u8], &[u8]) {
    let bytes = path.as_os_str().as_bytes();
    bytes.split_at(bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

/// What `take` makes of each of `paths`.
pub fn map<P, R>(
    paths: &[P],
    take: impl Fn(&P, Option<Stat>) -> R + Sync,
) -> impl Iterator<Item = R>
where
    P: AsRef<Path> + Sync,
    R: Send,
{
    let of_part = |part: &&[P]| {
        let mut neighbours = Neighbours::default();
        Vec::from_iter(part.iter().map(|path| take(path, neighbours.examine(path.as_ref()))))
    };
    parallel::map(&Vec::from_iter(paths.chunks(PART)), 1, of_part).into_iter().flatten()
}
