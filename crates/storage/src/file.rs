//! The one way to stable storage.
//!
//! Until a file is synced, each of its writes may be lost, or torn at multiples of
//! [`File::atomic_write`], independently of the others. Until the directory is synced, the same
//! holds for each creation, rename and removal.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::{Error, Result};

/// The unit of tracking, diffing and checksumming, in bytes.
pub const PAGE: usize = 4096;
/// The bytes that a disk writes whole or not at all.
pub const SECTOR: usize = 512;

/// What an open file may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reading only.
    Read,
    /// Reading and writing.
    Write,
}

/// A directory of files.
pub trait Storage: Send + Sync {
    /// Where it is, for messages.
    fn path(&self) -> &Path;
    /// The names in it, sorted.
    fn list(&self) -> Result<Vec<String>>;
    /// Makes an empty file that only its owner may use, emptying any of that name.
    fn create(&self, name: &str) -> Result<Arc<dyn File>>;
    /// Opens a regular file, never through a symbolic link, or fails with `ENOENT`.
    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>>;
    /// Renames a file atomically, replacing `to`.
    fn rename(&self, from: &str, to: &str) -> Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> Result<()>;
    /// Makes all creations, renames and removals durable.
    fn sync(&self) -> Result<()>;

    /// Makes the empty file `name` share the blocks of `source`, and says whether it could.
    fn clone_file(&self, _source: &Path, _name: &str) -> Result<bool> {
        Ok(false)
    }

    /// Opens a file whose absence is damage.
    fn require(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        self.open(name, access).map_err(|error| match error.errno() {
            libc::ENOENT => Error::damaged(self.path().join(name), "the file is missing"),
            _ => error,
        })
    }
}

/// An open file.
pub trait File: Send + Sync {
    /// Where it is, for messages.
    fn path(&self) -> &Path;
    /// Its length in bytes.
    fn size(&self) -> Result<u64>;
    /// Fills `buffer`. A file that ends too soon is [`Error::Damaged`].
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()>;
    /// Writes all of `bytes`, extending the file if need be.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()>;
    /// Reserves disk space for `range`, extending the file if need be.
    fn allocate(&self, range: Range<u64>) -> Result<()>;
    /// Cuts the file, or extends it with a hole.
    fn set_len(&self, len: u64) -> Result<()>;
    /// Makes `range` read as zeros and gives its space back. The length stays.
    fn punch_hole(&self, range: Range<u64>) -> Result<()>;
    /// Makes the contents and length durable.
    fn sync(&self) -> Result<()>;
    /// The first run of bytes at or after `offset` that is not known to be a hole.
    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>>;

    /// Like `write_at`, for much data that will not be read soon. It bypasses the page cache where
    /// it can, which needs the offset, the length and the address to be multiples of a page.
    fn write_bulk(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_at(offset, bytes)
    }

    /// Stores `bytes` in space that is allocated, with no system call, if the file is on tmpfs, and
    /// says whether it did. They need no sync, but a kill can tear them anywhere.
    fn store_in_memory(&self, _offset: u64, _bytes: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// The size of the aligned pieces that a power cut leaves either old or new.
    fn atomic_write(&self) -> usize {
        SECTOR
    }

    /// The size of the aligned pieces that the medium rewrites whole to change any byte of them.
    fn block_size(&self) -> usize {
        PAGE
    }

    /// The whole of a small file.
    fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size()? as usize];
        self.read_at(0, &mut bytes)?;
        Ok(bytes)
    }
}

/// The error for a file with fewer than `needed` bytes.
pub fn cut_short(path: &Path, needed: u64) -> Error {
    Error::damaged(path, format!("the file is cut short: it should have at least {needed} bytes"))
}

pub(super) fn next_data(file: &std::fs::File, offset: u64) -> io::Result<Option<Range<u64>>> {
    let run = seek(file, SeekFrom::Data(offset))
        .and_then(|start| Ok(start..seek(file, SeekFrom::Hole(start))?));
    match run {
        Ok(run) => Ok(Some(run)),
        Err(Errno::NXIO) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
