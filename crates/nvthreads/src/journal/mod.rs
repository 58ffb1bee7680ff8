//! What the store holds of each `--file`. `docs/heap-format.md` has the layout.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lock;
mod write_back;

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use lock::FileLock;
use pmo::store::{SEGMENT_PAGES, Store};
use pmo::{Error, PAGE, Result, diff};
pub use write_back::{discard, recover, remove_unused_files, write_back};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const PAGE_BYTES: u64 = PAGE as u64;

/// Pages of a file's second segment.
const MANIFEST: u64 = 0;
const LENGTH: u64 = 2;
const CHANGED: u64 = 3;

const RUNNING: u64 = 1;
const WRITING: u64 = 2;

/// Up to this size a file is known by its contents, and beyond it by its time of change.
const LARGEST_HASHED: u64 = 16 << 20;

/// How the run found a file.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Fingerprint {
    length: u64,
    hash_or_time: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Manifest {
    state: u64,
    found: Fingerprint,
    path_length: u64,
    path: [u8; PAGE],
    /// The directory that holds both the store and the file: the length of its path, or 0 if that
    /// is not known, and how many levels it is above the store.
    common_length: u64,
    levels: u64,
    /// While `WRITING`, a checksum of bytes that stay as they are.
    unchanged: u64,
    /// 1 if there was no file when the run began.
    was_missing: u64,
}

impl Manifest {
    fn of(original: &Original, store: &Store) -> Result<Self> {
        let (file, store) = (resolved(&original.path), resolved(store.directory().path()));
        let (name, mut path) = (file.as_os_str().as_bytes(), [0; PAGE]);
        let too_long = || Error::io(&file, "use as --file")(ErrorKind::InvalidFilename.into());
        path.get_mut(..name.len()).ok_or_else(too_long)?.copy_from_slice(name);
        let common = (0..).zip(store.ancestors()).find(|(_, above)| file.starts_with(above));
        let (levels, common) = common.unwrap_or((0, Path::new("")));
        Ok(Self {
            state: RUNNING,
            found: original.fingerprint()?,
            path_length: name.len() as u64,
            path,
            common_length: common.as_os_str().len() as u64,
            levels,
            unchanged: 0,
            was_missing: original.file.is_none().into(),
        })
    }

    /// Where the file is now. If the store was moved or copied, that is the same place relative to
    /// the store, unless there is a file only at the old one.
    fn file(&self, store: &Path) -> Option<PathBuf> {
        let name = self.path.get(..self.path_length as usize)?;
        let old = Some(Path::new(OsStr::from_bytes(name))).filter(|old| old.is_absolute())?;
        let beside = || {
            let common = name.get(..self.common_length as usize).filter(|part| !part.is_empty())?;
            let tail = old.strip_prefix(OsStr::from_bytes(common)).ok()?;
            Some(resolved(store).ancestors().nth(self.levels as usize)?.join(tail))
        };
        Some(beside().filter(|new| new.exists() || !old.exists()).unwrap_or_else(|| old.into()))
    }
}

/// `path` with no links or dots in its directory, if that exists.
pub fn resolved(path: &Path) -> PathBuf {
    let resolve = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolve().unwrap_or_else(|| path.into())
}

/// The first pages of the segments for the bytes of file `index`, and for what is known of it.
fn segments(index: usize) -> (u64, u64) {
    let bytes = (2 * index as u64 + 1) * SEGMENT_PAGES;
    (bytes, bytes + SEGMENT_PAGES)
}

/// A file as it was at the start of the run, which it stays on the disk.
#[derive(Clone)]
pub struct Original {
    index: usize,
    path: PathBuf,
    /// `None` if it did not exist.
    file: Option<Arc<fs::File>>,
    pub length: u64,
}

impl Original {
    fn open(index: usize, path: &Path) -> io::Result<Self> {
        let metadata = match fs::metadata(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => None,
            Ok(metadata) if !metadata.is_file() => {
                return Err(io::Error::other("it is not a regular file"));
            }
            other => Some(other?),
        };
        let file = metadata.as_ref().map(|_| fs::File::open(path)).transpose()?.map(Arc::new);
        let length = metadata.map_or(0, |metadata| metadata.len());
        Ok(Self { index, path: path.into(), file, length })
    }

    fn fingerprint(&self) -> Result<Fingerprint> {
        let hash_or_time = match &self.file {
            Some(file) if self.length > LARGEST_HASHED => {
                let metadata = file.metadata().map_err(Error::io(&self.path, "examine"))?;
                (metadata.mtime() as u64)
                    .wrapping_mul(1_000_000_000)
                    .wrapping_add(metadata.mtime_nsec() as u64)
            }
            _ => {
                let mut bytes = vec![0; self.length as usize];
                self.read(0, &mut bytes).map(|()| pmo::checksum::of(&bytes))?
            }
        };
        Ok(Fingerprint { length: self.length, hash_or_time })
    }

    /// Fills `out` from `page` on, with zeros past the end.
    pub fn read(&self, page: u64, out: &mut [u8]) -> Result<()> {
        let there = self.length.saturating_sub(page * PAGE_BYTES).min(out.len() as u64);
        let (there, past) = out.split_at_mut(there as usize);
        past.fill(0);
        let read =
            self.file.iter().try_for_each(|file| file.read_exact_at(there, page * PAGE_BYTES));
        read.map_err(Error::io(&self.path, "read"))
    }

    pub fn in_store(&self, page: u64) -> u64 {
        segments(self.index).0 + page
    }

    pub fn length_in_store(&self) -> u64 {
        segments(self.index).1 + LENGTH
    }

    /// Adds the diffs that put a page into the store, ahead of its first change.
    pub fn copy_to_store(&self, page: u64, diffs: &mut Vec<u8>) -> Result<()> {
        let mut bytes = [0; PAGE];
        self.read(page, &mut bytes)?;
        diff::encode(self.in_store(page), &[0; PAGE], &bytes, diffs);
        diff::encode_bytes((segments(self.index).1 + CHANGED) * PAGE_BYTES + page, &[1], diffs);
        Ok(())
    }
}

/// Notes how the run finds file `index`, which may have `most` bytes. The note commits with the
/// first change, or at once if the program is yet to make the file.
pub fn begin(store: &mut Store, index: usize, path: &Path, most: usize) -> Result<Original> {
    let original = Original::open(index, path).map_err(Error::io(path, "use as --file"))?;
    // The changes will be laid over these bytes, so a power cut must not take them.
    original.file.iter().try_for_each(|file| file.sync_all()).map_err(Error::io(path, "sync"))?;
    if original.length > most as u64 {
        let refusal = format!("{}: larger than {} GiB", path.display(), most >> 30);
        return Err(Error::refused(libc::EFBIG, refusal));
    }
    put(store, index, &Manifest::of(&original, store)?)?;
    if original.file.is_none() {
        store.commit(0)?;
    }
    Ok(original)
}

fn put(store: &mut Store, index: usize, manifest: &Manifest) -> Result<()> {
    let (offset, mut diffs) = ((segments(index).1 + MANIFEST) * PAGE_BYTES, Vec::new());
    diff::encode_bytes(offset, manifest.as_bytes(), &mut diffs);
    store.append(&diffs)
}
