//! Journals that are forged, and write-backs that fail.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use pmo::directory::Kind;
use pmo::fuzz::patches;
use pmo::storage::Simulator;
use pmo::store::{Options, Store};
use pmo::{PAGE, Result, diff};
use zerocopy::IntoBytes;

use super::{CHANGED, LENGTH, MANIFEST, Manifest, Original, PAGE_BYTES, put, segments, write_back};

pub(super) const OLD: [u8; 3 * PAGE] = [1; _];
/// Each of these is written at its offset, and the last makes the file longer.
const WRITES: [(usize, &[u8]); 2] = [(100, b"in the first page"), (4 * PAGE + 7, b"past the end")];

/// The file after the commit that `commit_changes` makes.
pub(super) fn new_bytes() -> Vec<u8> {
    let mut bytes = OLD.to_vec();
    for (at, new) in WRITES {
        bytes.resize(bytes.len().max(at + new.len()), 0);
        bytes[at..at + new.len()].copy_from_slice(new);
    }
    bytes
}

/// Makes the file at `path`, and commits what a run that changes it would.
pub(super) fn commit_changes(store: &mut Store, path: &Path) -> Result<()> {
    fs::write(path, OLD).unwrap();
    let (original, mut diffs) = (Original::open(0, path).unwrap(), Vec::new());
    put(store, 0, &Manifest::of(&original, store)?)?;
    for (at, new) in WRITES {
        original.copy_to_store((at / PAGE) as u64, &mut diffs)?;
        diff::encode_bytes(original.in_store(0) * PAGE_BYTES + at as u64, new, &mut diffs);
    }
    let length = new_bytes().len() + 1;
    diff::encode_bytes(original.length_in_store() * PAGE_BYTES, length.as_bytes(), &mut diffs);
    store.append(&diffs).and_then(|()| store.commit(1))
}

/// A forged description of a file. Its path is left alone, and may only be cut short within its
/// last part, so that nothing outside a scratch directory is read or written.
pub fn journal(input: &[u8]) -> bool {
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let path = scratch.path().join("the mapped file");
    let mut store =
        Store::on(Arc::new(Simulator::new()), Kind::Named, &Options::default()).unwrap();
    commit_changes(&mut store, &path).unwrap();
    let notes = segments(0).1;
    for patch in patches(input) {
        let sites = [(MANIFEST, 32), (LENGTH, 8), (CHANGED, 16), (CHANGED + (1 << 28), 8)];
        let (page, len) = sites[patch.place(sites.len())];
        let (mut bytes, mut diffs) = (vec![0; len], Vec::new());
        store.read(notes + page, &mut bytes).unwrap();
        patch.apply(&mut bytes);
        let outside = 1..=scratch.path().as_os_str().as_bytes().len() as u64;
        if page == MANIFEST && outside.contains(&u64::from_le_bytes(*bytes.last_chunk().unwrap())) {
            continue;
        }
        diff::encode_bytes((notes + page) * PAGE_BYTES, &bytes, &mut diffs);
        store.append(&diffs).and_then(|()| store.commit(1)).unwrap();
    }
    let written = write_back(&mut store).map(drop);
    let length = path.metadata().unwrap().len();
    match &written {
        Ok(()) if input.is_empty() => assert!(fs::read(&path).unwrap() == new_bytes()),
        Ok(()) => assert!(store.next_used(0).is_none() && length <= 1 << 40),
        Err(error) => assert!(length < 1 << 20 && fs::read(&path).unwrap() == OLD, "{error}"),
    }
    written.is_ok()
}

#[test]
fn a_forged_journal_is_written_back_or_leaves_the_file_alone() {
    pmo::fuzz::feed(400, journal);
}

#[test]
fn a_write_back_that_fails_anywhere_is_finished_by_the_next() {
    use pmo::storage::Walk;
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let top = scratch.path().join("top");
    let (store, path) = (top.join("store"), top.join("file"));
    let before = Simulator::new();
    before.on_disk(&top, || {
        let mut store = Store::open(&store, Kind::Named, &Options::default()).unwrap();
        commit_changes(&mut store, &path).unwrap();
        let (file, directory) = pmo::storage::Disk::existing_or_new(&path).unwrap();
        file.sync().and_then(|()| pmo::storage::Storage::sync(&directory)).unwrap();
    });
    let recover = || super::recover(&store, pmo::store::Progress::default());
    let work = |disk: &Simulator| disk.on_disk(&top, || recover().is_ok());
    let check = |disk: &Simulator, &finished: &bool| {
        disk.on_disk(&top, || {
            assert!(!finished || fs::read(&path).unwrap() == new_bytes());
            recover().unwrap();
            assert!(fs::read(&path).unwrap() == new_bytes());
        })
    };
    let walk = Walk { cuts: 2, second_crash_every: 40, ..Walk::default() };
    assert!(walk.run(&before, work, |disk| _ = work(disk), check).exceeds(100));
}
