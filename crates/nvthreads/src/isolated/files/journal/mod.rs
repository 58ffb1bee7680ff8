//! What the store holds of each `--file`, and how that reaches the file. `docs/heap-format.md` has
//! the layout.
//!
//! | The store has | The file is | Then |
//! |---|---|---|
//! | no changes | anything | it is left alone |
//! | changes | as the run found it | the state becomes `WRITING`, and as in the last row |
//! | changes | otherwise | refused: someone else changed it |
//! | changes, `WRITING` | half written, maybe | they are written and synced, then dropped |

#[cfg(any(test, fuzzing))]
pub mod fuzz;

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pmo::storage::Disk;
use pmo::store::{SEGMENT_PAGES, Store};
use pmo::{Error, PAGE, Result, diff};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{File, MOST_FILES};

const PAGE_BYTES: u64 = PAGE as u64;

/// Pages of a file's second segment.
const MANIFEST: u64 = 0;
const LENGTH: u64 = 2;
const CHANGED: u64 = 3;

const RUNNING: u64 = 1;
const WRITING: u64 = 2;

/// No window is larger.
const LARGEST: u64 = 1 << 40;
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
}

impl Manifest {
    fn of(original: &Original) -> Result<Self> {
        let (name, mut path) = (original.path.as_os_str().as_bytes(), [0; PAGE]);
        path[..name.len()].copy_from_slice(name);
        let (found, path_length) = (original.fingerprint()?, name.len() as u64);
        Ok(Self { state: RUNNING, found, path_length, path })
    }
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
    length: u64,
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
        Ok(Self {
            index,
            path: path.into(),
            file,
            length: metadata.map_or(0, |metadata| metadata.len()),
        })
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
                self.read(0, &mut bytes).map(|()| xxhash_rust::xxh3::xxh3_64(&bytes))?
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

/// Notes how the run finds a file. The note commits with the first change.
pub fn begin(store: &mut Store, file: File) -> Result<Original> {
    let path = file.path();
    let original = Original::open(file.index, path).map_err(Error::io(path, "use as --file"))?;
    // The changes will be laid over these bytes, so a power cut must not take them.
    original.file.iter().try_for_each(|file| file.sync_all()).map_err(Error::io(path, "sync"))?;
    let name = path.as_os_str().as_bytes();
    if original.length > file.window().len() as u64 || name.len() > PAGE {
        let limit = file.window().len() >> 30;
        return Err(Error::refused(
            libc::EFBIG,
            format!("{}: too long a path, or larger than {limit} GiB", path.display()),
        ));
    }
    put(store, file.index, Manifest::of(&original)?.as_bytes())?;
    file.shared().first_length.store(original.length as usize, Relaxed);
    file.shared().length.store(original.length as usize, Relaxed);
    Ok(original)
}

fn put(store: &mut Store, index: usize, manifest: &[u8]) -> Result<()> {
    let mut diffs = Vec::new();
    diff::encode_bytes((segments(index).1 + MANIFEST) * PAGE_BYTES, manifest, &mut diffs);
    store.append(&diffs)
}

/// Brings every file that the store has changes for to the last commit, and drops those changes.
pub fn write_back(store: &mut Store) -> Result<()> {
    if store.next_used(SEGMENT_PAGES).is_none() {
        return Ok(());
    }
    let mut changed = Vec::new();
    for index in 0..MOST_FILES {
        changed.extend(Changes::read(store, index)?);
    }
    if !changed.is_empty() {
        changed.iter().try_for_each(|changes| put(store, changes.index, WRITING.as_bytes()))?;
        store.commit(0)?;
        changed.iter().try_for_each(|changes| changes.write(store))?;
    }
    store.discard(SEGMENT_PAGES..segments(MOST_FILES).0)?;
    store.commit(0)?;
    store.checkpoint()
}

struct Changes {
    index: usize,
    path: PathBuf,
    length: u64,
    pages: Vec<u64>,
}

impl Changes {
    /// `None` if there are none. Fails if they no longer fit the file.
    fn read(store: &Store, index: usize) -> Result<Option<Self>> {
        let (notes, mut manifest, mut length) = (segments(index).1, Manifest::new_zeroed(), 0_u64);
        store.read_bytes((notes + MANIFEST) * PAGE_BYTES, manifest.as_mut_bytes())?;
        store.read_bytes((notes + LENGTH) * PAGE_BYTES, length.as_mut_bytes())?;
        let (mut pages, mut next, mut flags) = (Vec::new(), notes + CHANGED, [0; PAGE]);
        while let Some(page) = store.next_used(next).filter(|&page| page < notes + SEGMENT_PAGES) {
            store.read(page, &mut flags)?;
            let flagged =
                ((page - notes - CHANGED) * PAGE_BYTES..).zip(flags).filter(|&(_, flag)| flag != 0);
            pages.extend(flagged.map(|(page, _)| page));
            next = page + 1;
        }
        if pages.is_empty() && length == 0 {
            return Ok(None);
        }
        let length = length.checked_sub(1).unwrap_or(manifest.found.length);
        let damaged = |cause| Error::damaged(store.directory().path(), cause);
        if length > LARGEST
            || pages.last().is_some_and(|&page| page >= LARGEST / PAGE_BYTES)
            || ![RUNNING, WRITING].contains(&manifest.state)
        {
            return Err(damaged("its description of a --file makes no sense"));
        }
        let name = manifest
            .path
            .get(..manifest.path_length as usize)
            .filter(|name| name.starts_with(b"/"));
        let name = name.ok_or_else(|| damaged("changes to a --file lack its path"))?;
        let path = PathBuf::from(OsStr::from_bytes(name));
        let now = Original::open(index, &path).map_err(Error::io(&path, "recover"))?;
        let is_intact = match manifest.state {
            WRITING => now.file.is_some() || manifest.found.length == 0,
            _ => now.fingerprint()? == manifest.found,
        };
        if !is_intact {
            let (path, store) = (path.display(), store.directory().path().display());
            return Err(Error::refused(
                libc::ESTALE,
                format!(
                    "{path} was changed or removed by someone else, so the commits in {store} are not written over it. \
                 Restore it as it was, with its time of change, to get them; or run with --fresh to discard them"
                ),
            ));
        }
        Ok(Some(Self { index, path, length, pages }))
    }

    fn write(&self, store: &Store) -> Result<()> {
        const LONGEST_RUN: usize = 256;
        let (file, directory) = Disk::existing_or_new(&self.path)?;
        file.set_len(self.length)?;
        let mut bytes = Vec::new();
        for run in self.pages.chunk_by(|a, b| a + 1 == *b).flat_map(|run| run.chunks(LONGEST_RUN)) {
            bytes.resize(run.len() * PAGE, 0);
            store.read(segments(self.index).0 + run[0], &mut bytes)?;
            let offset = run[0] * PAGE_BYTES;
            file.write_at(
                offset,
                &bytes[..self.length.saturating_sub(offset).min(bytes.len() as u64) as usize],
            )?;
        }
        file.sync()?;
        pmo::storage::Storage::sync(&directory)
    }
}

/// Replays the log of a `heap` or `named` store, and brings each `--file` to its last commit.
///
/// The program's next run still learns that the one before it had crashed.
pub fn recover(store: &Path, progress: pmo::store::Progress) -> Result<()> {
    let options = pmo::store::Options { progress, ..Default::default() };
    let mut store = Store::open(store, pmo::directory::kind(store)?, &options)?;
    write_back(&mut store)?;
    if store.crashed() { Ok(()) } else { store.close_clean() }
}
