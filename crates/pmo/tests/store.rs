//! Stores on a real file system, and what the simulator counts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use pmo::directory::Kind;
use pmo::storage::{Fault, Replay, Simulator};
use pmo::store::{Contents, Options, Progress, SEGMENT_PAGES, Snapshot, State, Store};
use pmo::{Error, PAGE, diff};

fn open(path: &Path) -> Store {
    Store::open(path, Kind::Heap, &Options::default()).unwrap()
}

fn put(store: &mut Store, offset: u64, value: u64) -> pmo::Result<()> {
    let mut diffs = Vec::new();
    diff::encode_bytes(offset, &value.to_le_bytes(), &mut diffs);
    store.append(&diffs)
}

fn get(contents: &Contents, offset: u64) -> pmo::Result<u64> {
    let mut bytes = [0; 8];
    contents.read_bytes(offset, &mut bytes).map(|()| u64::from_le_bytes(bytes))
}

fn total(path: &Path, size: fn(fs::Metadata) -> u64) -> u64 {
    fs::read_dir(path).unwrap().map(|entry| size(entry.unwrap().metadata().unwrap())).sum()
}

#[test]
fn states_and_counters_outlive_crashes() {
    let scratch = tempfile::tempdir().unwrap();
    let state = || Snapshot::open(scratch.path()).unwrap().state();
    let mut store = open(scratch.path());
    assert!(!store.crashed());
    put(&mut store, 4092, 7).unwrap();
    store.commit(3).unwrap();
    put(&mut store, 4092, 8).unwrap();
    assert_eq!(state(), State::Running);
    drop(store);
    assert_eq!(state(), State::Crashed);

    let store = open(scratch.path());
    assert!(store.crashed());
    assert_eq!(get(&store, 4092).unwrap(), 7);
    store.close_clean().unwrap();
    assert_eq!(state(), State::Clean);
    let store = open(scratch.path());
    assert!(!store.crashed());
    assert_eq!((store.counters().commits, store.counters().logged_bytes), (3, 64));
    assert!(total(scratch.path(), |file| file.len()) < 112 << 10);
}

#[test]
fn a_small_commit_is_a_write_to_the_log_one_to_its_spare_and_one_sync() {
    let disk = Simulator::new();
    let mut store = Store::on(Arc::new(disk.clone()), Kind::Heap, &Options::default()).unwrap();
    let mut commit = |value| put(&mut store, 0, value).and_then(|()| store.commit(1)).unwrap();
    (0..1100).for_each(&mut commit);
    let before = (disk.operations(), disk.syncs());
    (0..500).for_each(&mut commit);
    assert_eq!(
        (disk.operations() - before.0, disk.syncs() - before.1),
        (1500 + 500 / 128 + 1, 500)
    );
    assert!(store.log_bytes() < 4 << 20);
}

#[test]
fn nothing_commits_after_a_failed_sync_or_a_lost_append() {
    let disk = Simulator::new();
    let mut store = Store::on(Arc::new(disk.clone()), Kind::Heap, &Options::default()).unwrap();
    put(&mut store, 0, 1).unwrap();
    assert_eq!(store.append(&[1, 2, 3]).unwrap_err().errno(), libc::EINVAL);
    assert_eq!(store.commit(1).unwrap_err().errno(), libc::ECANCELED);
    store.roll_back();
    (0..2).for_each(|_| store.commit(1).unwrap());
    assert_eq!(get(&store, 0).unwrap(), 0);
    disk.fail_after(2, Fault::Io);
    assert!(store.commit(1).unwrap_err().to_string().contains("cannot sync"));
    store.roll_back();
    assert!(matches!(store.commit(1), Err(Error::Halted { .. })));
}

#[test]
fn both_ends_of_a_tebibyte_take_little_space() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut store, far) = (open(scratch.path()), (1 << 40) - 8);
    put(&mut store, 0, 1).and_then(|()| put(&mut store, far, 2)).unwrap();
    store.commit(1).unwrap();
    drop(store);
    let mut store = open(scratch.path());
    assert_eq!((get(&store, far).unwrap(), store.extent()), (2, 1 << 28));
    store.verify(&Progress::default()).unwrap();
    store.discard(1..1 << 29).and_then(|()| store.commit(1)).unwrap();
    store.close_compact().unwrap();
    let snapshot = Snapshot::open(scratch.path()).unwrap();
    assert_eq!((get(&snapshot, 0).unwrap(), get(&snapshot, far).unwrap()), (1, 0));
    snapshot.verify(&Progress::default()).unwrap();
    assert!(total(scratch.path(), |file| file.blocks() * 512) < 128 << 10);
}

#[test]
fn far_segments_leave_the_files_short() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut store, far) = (open(scratch.path()), 63 * SEGMENT_PAGES + 1);
    store.append_page(far, &[1; PAGE]).and_then(|()| store.commit(1)).unwrap();
    store.checkpoint().unwrap();
    assert_eq!(
        (store.next_used(0), store.next_used(far + 1), store.extent()),
        (Some(far), None, 0)
    );
    assert!(total(scratch.path(), |file| file.len()) < 192 << 10);
    store.discard(far - 1..64 * SEGMENT_PAGES).and_then(|()| store.commit(1)).unwrap();
    store.checkpoint().unwrap();
    assert_eq!(fs::metadata(scratch.path().join("image.63")).unwrap().len(), 0);
}

#[test]
fn a_large_commit_is_atomic_and_its_recovery_shows_progress() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut store, pages) = (open(scratch.path()), 20_000);
    (0..pages).for_each(|page| store.append_page(page, &[1; PAGE]).unwrap());
    store.commit(1).unwrap();
    drop(store);
    let reports = Arc::new(AtomicU64::new(0));
    let counter = reports.clone();
    let progress = Progress::new(move |done, total| {
        assert!(done <= total);
        counter.fetch_add(1, Ordering::Relaxed);
    });
    let options = Options { progress, ..Options::default() };
    let mut store = Store::open(scratch.path(), Kind::Heap, &options).unwrap();
    assert!(reports.load(Ordering::Relaxed) > 10);
    (0..1000).for_each(|page| store.append_page(page, &[2; PAGE]).unwrap());
    drop(store);
    let mut bytes = vec![0; pages as usize * PAGE];
    open(scratch.path()).read(0, &mut bytes).unwrap();
    assert!(bytes.chunks(PAGE).all(|page| page == [1; PAGE]));
}

#[test]
fn with_no_spare_a_short_missing_or_foreign_file_is_named() {
    type Harm = fn(&Path);
    let harms: [Harm; 4] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, "").unwrap(),
        |file| {
            fs::write(file, &fs::read(file).unwrap()[..fs::read(file).unwrap().len() / 2]).unwrap()
        },
        |file| fs::write(file, vec![b'x'; 1 << 20]).unwrap(),
    ];
    for name in ["identity", "log", "image", "seals"] {
        for harm in harms {
            let scratch = tempfile::tempdir().unwrap();
            for round in 0..2 {
                let mut store = open(scratch.path());
                put(&mut store, 5000 + round, 1).and_then(|()| store.commit(1)).unwrap();
            }
            harm(&scratch.path().join(name));
            for spare in ["identity.spare", "log.spare", "seals.spare"] {
                fs::remove_file(scratch.path().join(spare)).unwrap();
            }
            let checked = Snapshot::with(scratch.path(), |it| it.verify(&Progress::default()));
            let opened = Store::open(scratch.path(), Kind::Heap, &Options::default()).map(drop);
            for error in [checked.unwrap_err(), opened.unwrap_err()] {
                assert!(error.to_string().contains(&format!("/{name}: ")), "{name}: {error}");
            }
        }
    }
}

#[test]
fn a_running_store_is_read_at_whole_commits() {
    let scratch = tempfile::tempdir().unwrap();
    let options = Options { log_limit: 256 << 10, ..Options::default() };
    let mut store = Store::open(scratch.path(), Kind::Heap, &options).unwrap();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for value in 1..500 {
                put(&mut store, 0, value).and_then(|()| put(&mut store, 1 << 20, value)).unwrap();
                store.commit(1).unwrap();
            }
            done.store(true, Ordering::Relaxed);
        });
        while !done.load(Ordering::Relaxed) {
            let read = |it: &Snapshot| Ok([get(it, 0)?, get(it, 1 << 20)?, it.counters().commits]);
            match Snapshot::with(scratch.path(), read) {
                Ok([a, b, commits]) => assert_eq!([a, b], [commits; 2]),
                Err(error) => assert_eq!(error.errno(), libc::EBUSY, "{error}"),
            }
        }
    });
}

#[test]
fn a_trace_replays_to_power_cuts() {
    let scratch = tempfile::tempdir().unwrap();
    let (path, trace) = (scratch.path().join("store"), scratch.path().join("trace"));
    let options = Options { trace: Some(trace.clone()), log_limit: 16 << 10, ..Options::default() };
    let before = Simulator::load(&path).unwrap();
    let mut acknowledged = Vec::new();
    for _ in 0..2 {
        let mut store = Store::open(&path, Kind::Heap, &options).unwrap();
        for _ in 0..10 {
            put(&mut store, 4092, !(acknowledged.len() as u64))
                .and_then(|()| store.commit(1))
                .unwrap();
            acknowledged.push(fs::metadata(&trace).unwrap().len());
        }
        fs::write(&trace, [fs::read(&trace).unwrap(), vec![6, 0, 0]].concat()).unwrap();
    }
    let (mut replay, mut in_doubt) = (Replay::new(&before, &trace).unwrap(), 0);
    for cut in (acknowledged[0]..acknowledged[19] + 100).step_by(97) {
        let store =
            Store::on(Arc::new(replay.power_cut(cut, cut).unwrap()), Kind::Heap, &options).unwrap();
        let (commits, known) =
            (store.counters().commits, acknowledged.partition_point(|&at| at <= cut) as u64);
        assert!(commits == known || commits == known + 1);
        assert_eq!(get(&store, 4092).unwrap(), !(commits - 1));
        in_doubt += commits - known;
    }
    assert!(in_doubt > 0);
    replay.power_cut(u64::MAX, 0).unwrap().save(&scratch.path().join("copy")).unwrap();
    assert_eq!(open(&scratch.path().join("copy")).counters().commits, 20);
}
