//! Bringing each `--file` to the store's last commit.
//!
//! | The store has | The file is | Then |
//! |---|---|---|
//! | no changes, after a crash | empty, and the run had found none | it is removed |
//! | no changes | anything else | it is left alone |
//! | changes | as the run found it | the state becomes `WRITING`, and as in the next row |
//! | changes, `WRITING` | the same but for those changes | they are written and synced, then dropped |
//! | changes | otherwise | refused: someone else changed it |

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pmo::directory::{self, Kind};
use pmo::storage::{Disk, File, Storage};
use pmo::store::{Contents, Options, Progress, SEGMENT_PAGES, Snapshot, Store};
use pmo::{Error, PAGE, Result};
use zerocopy::{FromZeros, IntoBytes};

use super::{
    CHANGED, FileLock, LARGEST_HASHED, LENGTH, MANIFEST, Manifest, Original, PAGE_BYTES, RUNNING,
    WRITING, put, segments,
};
use crate::settings::MOST_FILES;

/// No replica is larger.
const LARGEST: u64 = 1 << 40;

/// Brings every file that the store has changes for to the last commit, and drops those changes.
/// Returns the files.
pub fn write_back(store: &mut Store) -> Result<Vec<PathBuf>> {
    if store.next_used(SEGMENT_PAGES).is_none() {
        return Ok(Vec::new());
    }
    let changed = (0..MOST_FILES).filter_map(|index| Changes::read(store, index).transpose());
    let changed = changed.collect::<Result<Vec<_>>>()?;
    let locks = changed.iter().map(|changes| FileLock::take(&changes.path));
    let _locks = locks.collect::<Result<Vec<_>>>()?;
    // A file that cannot be written is not half written.
    let files = changed.iter().map(|changes| Disk::existing_or_new(&changes.path));
    let files = files.collect::<Result<Vec<_>>>()?;
    if !changed.is_empty() {
        changed.iter().try_for_each(|changes| put(store, changes.index, &changes.manifest))?;
        store.commit(0)?;
        changed.iter().zip(files).try_for_each(|(changes, file)| changes.write(store, file))?;
    }
    store.discard(SEGMENT_PAGES..segments(MOST_FILES).0)?;
    store.commit(0)?;
    store.checkpoint()?;
    Ok(changed.into_iter().map(|changes| changes.path).collect())
}

/// Removes each empty file that a run which crashed had made. Its bytes and its length were never
/// committed, and many programs take an empty file for one that another process is just filling.
/// [`write_back`] makes it again if anything of it was committed.
pub fn remove_unused_files(store: &Contents, directory: &Path) -> Result<()> {
    for index in (0..MOST_FILES).filter(|_| store.next_used(SEGMENT_PAGES).is_some()) {
        let manifest = manifest(store, index)?;
        let is_empty =
            |path: &PathBuf| path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        let path = manifest.file(directory).filter(|_| manifest.was_missing == 1).filter(is_empty);
        // A file that another run is using looks empty too.
        if let Some((path, Ok(_lock))) = path.as_ref().map(|path| (path, FileLock::take(path))) {
            std::fs::remove_file(path).map_err(Error::io(path, "remove"))?;
        }
    }
    Ok(())
}

fn manifest(store: &Contents, index: usize) -> Result<Manifest> {
    let mut manifest = Manifest::new_zeroed();
    store.read_bytes((segments(index).1 + MANIFEST) * PAGE_BYTES, manifest.as_mut_bytes())?;
    Ok(manifest)
}

struct Changes {
    index: usize,
    /// As it is to be while they are written.
    manifest: Manifest,
    path: PathBuf,
    length: u64,
    pages: Vec<u64>,
}

impl Changes {
    /// `None` if there are none. Fails if they no longer fit the file.
    fn read(store: &Store, index: usize) -> Result<Option<Self>> {
        let (notes, manifest, mut length) = (segments(index).1, manifest(store, index)?, 0_u64);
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
        let (found, directory) = (manifest.found.length, store.directory().path());
        let length = length.checked_sub(1).unwrap_or(found);
        let damaged = |cause| Error::damaged(directory, cause);
        if length > LARGEST
            || pages.last().is_some_and(|&page| page >= LARGEST / PAGE_BYTES)
            || ![RUNNING, WRITING].contains(&manifest.state)
        {
            return Err(damaged("its description of a --file makes no sense"));
        }
        let path = manifest.file(directory);
        let path = path.ok_or_else(|| damaged("changes to a --file lack its path"))?;
        let now = Original::open(index, &path).map_err(Error::io(&path, "recover"))?;
        let unchanged = || checksum_of_rest(&now, found.min(length), &pages);
        let is_intact = match manifest.state {
            WRITING => {
                (found.min(length)..=found.max(length)).contains(&now.length)
                    && unchanged()? == manifest.unchanged
            }
            _ => now.fingerprint()? == manifest.found,
        };
        if !is_intact {
            let (path, store) = (path.display(), directory.display());
            let message = format!(
                "{path} was changed or removed by someone else, so the commits in {store} are not \
                 written over it. Restore it as it was, with its time of change, to get them; or \
                 run with --fresh to discard them"
            );
            return Err(Error::refused(libc::ESTALE, message));
        }
        let manifest = Manifest { state: WRITING, unchanged: unchanged()?, ..manifest };
        Ok(Some(Self { index, manifest, path, length, pages }))
    }

    fn write(&self, store: &Store, (file, directory): (Arc<dyn File>, Disk)) -> Result<()> {
        const LONGEST_RUN: usize = 256;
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
        directory.sync()
    }
}

/// Of the first `length` bytes, but for the `changed` pages. A large file is sampled.
fn checksum_of_rest(file: &Original, length: u64, changed: &[u64]) -> Result<u64> {
    let (step, mut sum, mut bytes) = (length.div_ceil(LARGEST_HASHED).max(1), 0, [0; PAGE]);
    for page in (0..length.div_ceil(PAGE_BYTES)).step_by(step as usize) {
        if changed.binary_search(&page).is_err() {
            let bytes = &mut bytes[..PAGE_BYTES.min(length - page * PAGE_BYTES) as usize];
            file.read(page, bytes)?;
            sum = pmo::checksum::seeded(sum, bytes);
        }
    }
    Ok(sum)
}

/// Replays the log of a `heap` or `named` store, and brings each `--file` to its last commit.
///
/// The program's next run still learns that the one before it had crashed.
pub fn recover(store: &Path, progress: Progress) -> Result<()> {
    let options = Options { progress, ..Default::default() };
    let mut store = Store::open(store, directory::kind(store)?, &options)?;
    remove_unused_files(&store, store.directory().path())?;
    write_back(&mut store)?;
    if store.crashed() { Ok(()) } else { store.close_clean() }
}

/// Deletes a store of any kind. A `--file` that is half written is finished first, since nothing
/// else could do that.
pub fn discard(store: &Path) -> Result<()> {
    let is_writing = |snapshot: Snapshot| {
        (0..MOST_FILES).any(|index| manifest(&snapshot, index).is_ok_and(|it| it.state == WRITING))
    };
    if matches!(directory::kind(store), Ok(Kind::Heap | Kind::Named))
        && Snapshot::open(store).is_ok_and(is_writing)
        && let Err(error) = recover(store, Progress::default())
        && ![libc::ESTALE, libc::EBADMSG].contains(&error.errno())
    {
        return Err(error);
    }
    if matches!(directory::kind(store), Ok(Kind::Heap | Kind::Named))
        && let Ok(snapshot) = Snapshot::open(store)
    {
        // Damage must not keep a store from being discarded.
        let _ = remove_unused_files(&snapshot, store);
    }
    directory::discard(store)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::fuzz::{OLD, commit_changes, new_bytes};
    use super::*;

    /// A store and a file as a write-back leaves them that was stopped after setting the length.
    fn half_written(top: &Path) -> (PathBuf, PathBuf) {
        let (directory, path) = (top.join("store"), top.join("file"));
        let mut store = Store::open(&directory, Kind::Named, &Options::default()).unwrap();
        commit_changes(&mut store, &path).unwrap();
        let changes = Changes::read(&store, 0).unwrap().unwrap();
        put(&mut store, 0, &changes.manifest).and_then(|()| store.commit(0)).unwrap();
        Disk::existing_or_new(&path).unwrap().0.set_len(changes.length).unwrap();
        (directory, path)
    }

    #[test]
    fn discarding_finishes_a_file_that_is_half_written() {
        let scratch = tempfile::tempdir().unwrap();
        let (store, path) = half_written(scratch.path());
        discard(&store).unwrap();
        assert!(fs::read(path).unwrap() == new_bytes() && directory::kind(&store).is_err());
    }

    #[test]
    fn another_file_in_the_place_of_a_half_written_one_is_left_alone() {
        let scratch = tempfile::tempdir().unwrap();
        let ((store, path), other) = (half_written(scratch.path()), OLD.map(|byte| !byte));
        fs::write(&path, other).unwrap();
        assert_eq!(recover(&store, Progress::default()).unwrap_err().errno(), libc::ESTALE);
        discard(&store).unwrap();
        assert!(fs::read(path).unwrap() == other);
    }
}
