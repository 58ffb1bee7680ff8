//! The library and headers inside this binary, and a place from which to load the library.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use nvthreads::program::LIBRARY_NAME;
use rustix::fs::{MemfdFlags, StatVfsMountFlags};

/// The library.
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libnvthreads.so"));
/// The name and text of each C header.
pub static HEADERS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/headers.rs"));

/// A path to the library that `LD_PRELOAD` can hold: in the user's cache, or else in memory.
pub fn library_path() -> Result<PathBuf> {
    cached().map_or_else(in_memory, Ok).context("cannot find a place for libnvthreads.so")
}

/// `LD_PRELOAD` with the library in front.
pub fn preload() -> Result<OsString> {
    let mut list = library_path()?.into_os_string();
    if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
        list.extend([":".into(), others]);
    }
    Ok(list)
}

/// Replaces a file in one step, so that programs which run from the old one carry on.
pub fn write_file(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.persist(path)?;
    Ok(())
}

fn cached() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = given.filter(|dir| dir.is_absolute());
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    let dir = cache.join("nvthreads").join(env!("LIBRARY_HASH"));
    // Under sudo, the home may be another user's: make nothing there.
    if !is_trusted(&dir.ancestors().find_map(|dir| dir.canonicalize().ok())?) {
        return None;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(&dir).ok()?;
    let dir = dir.canonicalize().ok()?;
    // The loader splits LD_PRELOAD at spaces and colons, and expands dollar signs.
    let spellable = !dir.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
    let noexec = rustix::fs::statvfs(&dir).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    if !spellable || noexec || !is_trusted(&dir) {
        return None;
    }
    let path = dir.join(LIBRARY_NAME);
    // A power cut can leave the copy torn, and the loader would run the program without it.
    if !fs::read(&path).is_ok_and(|copy| copy == LIBRARY) {
        write_file(&path, LIBRARY, 0o700).ok()?;
    }
    Some(path)
}

/// Whether only this user and root can replace what is in `dir`.
fn is_trusted(dir: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    dir.ancestors().all(|ancestor| {
        ancestor.metadata().is_ok_and(|meta| {
            let sticky = meta.mode() & libc::S_ISVTX != 0 && ancestor != dir;
            [0, user].contains(&meta.uid()) && (meta.mode() & 0o022 == 0 || sticky)
        })
    })
}

/// A copy that lives as long as this process, across exec.
fn in_memory() -> io::Result<PathBuf> {
    let mut file = File::from(rustix::fs::memfd_create(LIBRARY_NAME, MemfdFlags::empty())?);
    file.write_all(LIBRARY)?;
    Ok(fs::canonicalize("/proc/self/fd")?.join(file.into_raw_fd().to_string()))
}
