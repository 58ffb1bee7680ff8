//! Changes to the program's files that work whatever their modes are.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FallocateFlags, Timespec, Timestamps, UTIME_OMIT};

use super::fingerprint::{Stamp, Time};
use super::found::despite_mode;

/// Makes the new name `to` a hard link to `from` or, across file systems, a durable copy.
pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|cause| {
        if cause.kind() == io::ErrorKind::AlreadyExists {
            return Err(cause);
        }
        match fs::read_link(from) {
            Ok(target) => std::os::unix::fs::symlink(target, to),
            Err(_) => copy(from, to),
        }
    })
}

/// Makes the new file `to` a durable copy of `from`, with its holes, owner, mode and time.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let (source, reader) = (from.metadata()?, despite_mode(from, || File::open(from))?);
    let copy = File::options().write(true).create_new(true).mode(0o600).open(to)?;
    copy_range(&reader, 0..source.len(), &copy, 0)?;
    copy.set_len(source.len())?;
    // Only root can give a file away.
    let _ = std::os::unix::fs::chown(to, Some(source.uid()), Some(source.gid()));
    set_mode(to, source.mode())?;
    set_modified(to, Stamp::from(&source).modified)?;
    copy.sync_all()
}

/// Copies `bytes` of `source` to `offset` in `target`, but for the holes.
pub fn copy_range(
    mut source: &File,
    bytes: Range<u64>,
    mut target: &File,
    offset: u64,
) -> io::Result<()> {
    let mut at = bytes.start;
    while let Some(data) = next_data(source, at).filter(|data| data.start < bytes.end) {
        at = data.end.min(bytes.end);
        source.seek(SeekFrom::Start(data.start))?;
        target.seek(SeekFrom::Start(offset + data.start - bytes.start))?;
        io::copy(&mut source.take(at - data.start), &mut target)?;
        if at == bytes.end {
            break;
        }
    }
    Ok(())
}

/// The first run of bytes at or after `offset` that is not known to be a hole.
pub fn next_data(file: &File, offset: u64) -> Option<Range<u64>> {
    match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(offset)) {
        Ok(start) => Some(
            start..rustix::fs::seek(file, rustix::fs::SeekFrom::Hole(start)).unwrap_or(u64::MAX),
        ),
        Err(rustix::io::Errno::NXIO) => None,
        Err(_) => Some(offset..u64::MAX),
    }
}

/// Makes `bytes` of a file read as zeros, and take no room where its file system can do that.
pub fn make_hole(path: &Path, bytes: &Range<u64>) -> io::Result<()> {
    let mut file = writer(path)?;
    let (size, mode) =
        (file.metadata()?.len(), FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
    let len = bytes.end.min(size).saturating_sub(bytes.start);
    if len > 0 && rustix::fs::fallocate(&file, mode, bytes.start, len).is_err() {
        file.seek(SeekFrom::Start(bytes.start))?;
        io::copy(&mut io::repeat(0).take(len), &mut file)?;
    }
    file.set_len(size.max(bytes.end))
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

pub fn set_modified(path: &Path, (tv_sec, tv_nsec): Time) -> io::Result<()> {
    let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let times = Timestamps { last_access, last_modification: Timespec { tv_sec, tv_nsec } };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?)
}
