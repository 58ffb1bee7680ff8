//! A pool at a path: one packed file, which is a home of its own. The pool's root, the *descriptor*,
//! has the layout and the program's root.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::heap::{BLOCK, Read as _};
use crate::pool::attachment::Attachment;
use crate::pool::header::Header;
use crate::pool::{Home, MAX_SIZE, Pool};
use crate::{Error, PAGE, Result};

/// The name of a pool that is being made begins with this. A crash may leave it behind.
pub const UNFINISHED: &str = ".nvthreads-new-";
const SMALLEST: u64 = 8 << 20;

const MAGIC: [u8; 8] = *b"nvt-obj1";
/// Where the descriptor has the offset of the program's root, and the layout.
pub(super) const ROOT: u64 = 8;
const LAYOUT: u64 = 16;
const LAYOUT_BYTES: usize = 1024;
const DESCRIPTOR: u64 = LAYOUT + LAYOUT_BYTES as u64;

pub(super) fn refuse(path: &Path, errno: i32, why: impl std::fmt::Display) -> Error {
    Error::refused(errno, format!("{}: {why}", path.display()))
}

/// The first two pages of what lies at `path` in place of a pool, unless that is known to be unusable.
fn start_of_file(path: &Path) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    if !path.metadata().map_err(Error::io(path, "open"))?.is_file() {
        return Err(refuse(path, libc::ENOTSUP, "a pool cannot be a device, such as device DAX"));
    }
    let read = File::open(path).and_then(|file| file.take(2 * PAGE as u64).read_to_end(&mut start));
    read.map_err(Error::io(path, "read"))?;
    match start.starts_with(b"PMEMPOOLSET") {
        true => Err(refuse(path, libc::ENOTSUP, "pool sets are not supported by nvthreads")),
        false => Ok(start),
    }
}

/// Makes the pool, which appears at `path` whole or not at all. With `size` 0, it takes the place
/// and the size of a blank file.
pub(super) fn create(path: &Path, layout: &[u8], size: u64, mode: u32) -> Result<()> {
    if layout.len() >= LAYOUT_BYTES {
        return Err(refuse(path, libc::EINVAL, "the name of the layout is too long"));
    }
    let taken = || refuse(path, libc::EEXIST, "it exists already");
    let replaces = size == 0;
    if replaces || path.exists() {
        let is_blank = !path.is_dir() && start_of_file(path)?.iter().all(|&byte| byte == 0);
        (replaces && is_blank).then_some(()).ok_or_else(taken)?;
    }
    let target = if replaces { path.canonicalize() } else { std::path::absolute(path) };
    let target = target.map_err(Error::io(path, "resolve the path"))?;
    let (size, mode) = match target.metadata() {
        Ok(blank) if replaces => (blank.len(), blank.permissions().mode()),
        _ => (size, mode & !umask()),
    };
    if size < SMALLEST {
        return Err(refuse(path, libc::EINVAL, format!("size {size} is below {SMALLEST}")));
    }
    let parent = target.parent().ok_or_else(taken)?;
    let staged = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(parent);
    // The error of `tempfile` has no number.
    let staged = staged.map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => refuse(path, libc::ENOENT, "its directory does not exist"),
        io::ErrorKind::PermissionDenied => refuse(path, libc::EACCES, cause),
        _ => Error::io(path, "create")(cause),
    })?;
    fill(staged.path(), layout, size.min(MAX_SIZE) / BLOCK * BLOCK)?;
    let moded = staged.as_file().set_permissions(Permissions::from_mode(mode & 0o777));
    moded.and_then(|()| staged.as_file().sync_all()).map_err(Error::io(path, "set the mode"))?;
    // Opening the pool syncs its name.
    let published =
        if replaces { staged.persist(&target) } else { staged.persist_noclobber(&target) };
    published.map(drop).map_err(|failure| Error::io(path, "create")(failure.error))
}

fn umask() -> u32 {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.ok().and_then(|status| status.umask).unwrap_or(0o077)
}

fn fill(path: &Path, layout: &[u8], limit: u64) -> Result<()> {
    let home = Home::in_new_file(path, limit)?;
    let pool = Pool::options().home(&home).attach(home.only_pool().unwrap_or_default())?;
    let mut locked = pool.attachment.lock()?;
    let descriptor = locked.grow_root(None, DESCRIPTOR)?.offset;
    locked.pool.mapping.put(descriptor, &MAGIC);
    locked.pool.mapping.put(descriptor + LAYOUT, layout);
    locked.psync()?;
    drop(locked);
    pool.detach()
}

/// The home that the file at `path` is, and the name of its pool.
pub(super) fn home(path: &Path) -> Result<(Home, String)> {
    let home = Home::at(path)?;
    if let Some(name) = home.only_pool().map(String::from) {
        return Ok((home, name));
    } else if !path.is_dir() && start_of_file(path)?.starts_with(b"PMEMOBJ\0") {
        let why = "PMDK made this file, and nvthreads cannot read its format; \
                   carry the data over with a program that is built against each";
        return Err(refuse(path, libc::ENOTSUP, why));
    }
    Err(refuse(path, libc::EINVAL, "it is no pool that pmemobj_create made"))
}

/// The offset of the descriptor, if the pool has the `wanted` layout.
pub(super) fn descriptor(path: &Path, pool: &Attachment, wanted: Option<&[u8]>) -> Result<u64> {
    let read = || {
        let root = Header::root(&pool.mapping)?.filter(|root| root.size == DESCRIPTOR);
        let Some(root) = root.map(|it| Header::within(it, pool.mapping.size())).transpose()? else {
            return Ok(None);
        };
        let layout: [u8; LAYOUT_BYTES] = pool.mapping.array(root.offset + LAYOUT)?;
        Ok((pool.mapping.array(root.offset)? == MAGIC).then_some((root.offset, layout)))
    };
    let Some((offset, layout)) = read().map_err(|fault| pool.fault(fault))? else {
        return Err(refuse(path, libc::EINVAL, "it is no pool that pmemobj_create made"));
    };
    let found = layout.split(|&byte| byte == 0).next().unwrap_or_default();
    match wanted.filter(|&wanted| wanted != found) {
        None => Ok(offset),
        Some(wanted) => {
            let (found, wanted) = (found.escape_ascii(), wanted.escape_ascii());
            let why = format!("it was made with the layout \"{found}\", not \"{wanted}\"");
            Err(refuse(path, libc::EINVAL, why))
        }
    }
}
