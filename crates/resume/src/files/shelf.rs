//! The names of files that were removed by renaming them into the stash. A rename is atomic, and
//! the name tells where the file came from, so such a removal needs no sync.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::name::Name;
use crate::store::STASH;

const PREFIX: &str = "~nv";
/// A job that looks for `*.o` below its directory must not find those that it has removed.
const SUFFIX: &str = "~nv";

/// That of the `count`th file, which was at `path` in the directory of the burst with this number.
/// It is relative to the store.
pub fn name(count: u64, burst: u64, path: &Path) -> Name {
    let mut name = OsString::from(format!("{STASH}/{PREFIX}{count}.{burst}."));
    name.extend(path.file_name());
    name.push(SUFFIX);
    PathBuf::from(name).into()
}

/// The count, the burst and the old name of the file at `path`, if that is a shelved one.
pub fn parse(path: &Path) -> Option<(u64, u64, &OsStr)> {
    let name = path.file_name()?.as_bytes().strip_prefix(PREFIX.as_bytes())?;
    let mut parts = name.strip_suffix(SUFFIX.as_bytes())?.splitn(3, |&byte| byte == b'.');
    let mut number = || str::from_utf8(parts.next()?).ok()?.parse().ok();
    let (count, burst, old) = (number()?, number()?, OsStr::from_bytes(parts.next()?));
    let is_sound = path.parent()?.ends_with(STASH) && Path::new(old).file_name() == Some(old);
    is_sound.then_some((count, burst, old))
}
