//! Taking, walking, listing and going back to snapshots.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use pmo::store::Progress;
use pmo::{Home, PAGE, PVec, Pool, Result};

use crate::{KEY, errno, home, open};

fn list_in(pool: &Pool) -> Vec<u64> {
    pool.read(|view| view.get(view.root::<PVec<u64>>()?.unwrap())?.to_vec(view)).unwrap()
}

fn extend(pool: &Pool, values: &[u64]) {
    let root = pool.root(PVec::new).unwrap();
    pool.transaction(|tx| tx.get(root)?.extend(tx, values)).unwrap();
}

fn reader(home: &Home, name: &str) -> Pool {
    Pool::options().home(home).read_only(true).attach(name).unwrap()
}

fn roll_back(home: &Home, name: &str, snapshot: &str) -> Result<()> {
    home.roll_back(name, snapshot, None, &Progress::default())
}

#[test]
fn snapshots_are_listed_walked_and_rolled_back_to() {
    let (_scratch, home) = home();
    let (pool, _other) = (open(&home, "pool"), open(&home, "other"));
    for (value, name) in [(1, "monday"), (2, "friday")] {
        extend(&pool, &[value]);
        pool.snapshot(name).unwrap();
    }
    let monday = reader(&home, "monday");
    extend(&pool, &[3; 100_000]);
    monday.snapshot("monday again").unwrap();
    assert_eq!((list_in(&monday), list_in(&reader(&home, "friday"))), (vec![1], vec![1, 2]));
    assert_eq!(home.snapshots("pool").unwrap(), ["monday", "monday again", "friday"]);
    assert_eq!(home.info("friday").unwrap().snapshot_of.unwrap(), "pool");

    assert_eq!(errno(pool.snapshot("other")), libc::EEXIST);
    assert_eq!(errno(pool.snapshot("../out")), libc::EINVAL);
    assert_eq!(errno(Pool::options().home(&home).open("friday")), libc::EACCES);
    assert_eq!(errno(monday.compact()), libc::EACCES);
    assert_eq!(errno(roll_back(&home, "pool", "friday")), libc::EBUSY);
    let id = pool.id();
    drop((pool, _other));
    for (name, snapshot) in [("other", "friday"), ("pool", "other"), ("monday again", "friday")] {
        assert_eq!(errno(roll_back(&home, name, snapshot)), libc::EINVAL);
    }
    assert_eq!(errno(roll_back(&home, "typo", "friday")), libc::ENOENT);

    for (snapshot, expected) in [("monday again", &[1][..]), ("friday", &[1, 2])] {
        roll_back(&home, "pool", snapshot).unwrap();
        assert!(home.info("pool").unwrap().disk_bytes < 150_000);
        let pool = open(&home, "pool");
        assert_eq!((pool.id(), &list_in(&pool)[..]), (id, expected));
        extend(&pool, &[4]);
    }
    home.destroy("friday").unwrap();
    assert_eq!((home.snapshots("pool").unwrap().len(), list_in(&monday)), (2, vec![1]));
}

#[test]
fn a_damaged_or_deleted_pool_comes_back_but_never_from_a_damaged_snapshot() {
    let (scratch, home) = home();
    let spoil = |file: &str| {
        let path = scratch.path().join(file);
        fs::File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .write_all_at(&[0xff; PAGE], 0)
            .unwrap();
        let spare = if file.ends_with("log") { "log.spare" } else { "seals.spare" };
        fs::remove_file(path.with_file_name(spare)).unwrap();
    };
    let pool = open(&home, "pool");
    extend(&pool, &[1]);
    pool.snapshot("sound").and_then(|()| pool.snapshot("spoilt")).unwrap();
    extend(&pool, &[2]);
    let id = pool.id();
    drop(pool);
    spoil("spoilt/image");
    assert_eq!(errno(roll_back(&home, "pool", "spoilt")), libc::EBADMSG);
    assert_eq!(list_in(&reader(&home, "pool")), [1, 2]);

    spoil("pool/image");
    roll_back(&home, "pool", "sound").unwrap();
    assert_eq!(list_in(&reader(&home, "pool")), [1]);
    spoil("pool/log");
    assert_eq!(errno(roll_back(&home, "pool", "sound")), libc::EBADMSG);
    home.destroy("pool").unwrap();
    roll_back(&home, "new name", "sound").unwrap();
    let pool = open(&home, "new name");
    assert_eq!((pool.id(), list_in(&pool)), (id, vec![1]));
    assert_eq!(home.snapshots("new name").unwrap().len(), 2);
}

#[test]
fn a_snapshot_of_a_pool_in_use_has_whole_transactions() {
    let (_scratch, home) = home();
    let (pool, stop) = (open(&home, "pool"), AtomicBool::new(false));
    extend(&pool, &[0; 20_000]);
    let root = pool.root::<PVec<u64>>(|_| unreachable!()).unwrap();
    let step = || {
        let each = |tx: &mut pmo::Transaction<'_>| {
            let list = tx.get(root)?;
            let next = list.get(tx, 0)?.unwrap() + 1;
            (0..20_000)
                .step_by(500)
                .try_for_each(|at| list.set(tx, at, &next).map(drop))
                .map(|()| next)
        };
        pool.transaction(each).unwrap()
    };
    let taken = std::thread::scope(|scope| {
        // The bound lets the copy finish even where it cannot keep up.
        scope.spawn(|| {
            (0..20_000).take_while(|_| !stop.load(Ordering::Relaxed)).map(|_| step()).last()
        });
        let take = |name| (step(), pool.snapshot(name), name);
        let taken = ["a", "b", "c", "d"].map(take);
        stop.store(true, Ordering::Relaxed);
        taken
    });
    for (least, outcome, name) in taken {
        let list = outcome.map(|()| list_in(&reader(&home, name))).unwrap();
        assert!(list[0] >= least && list.iter().step_by(500).all(|&value| value == list[0]));
    }
}

#[test]
fn no_nonce_covers_two_plaintexts_across_snapshots_and_rollbacks() {
    let (scratch, home) = home();
    let options = Pool::options().home(&home).key(&KEY);
    // Under one key and nonce, pages that differ in a few bytes would have most blocks in common.
    let (mut pages, mut blocks) = (HashSet::new(), HashSet::new());
    let mut look_at = |name: &str| {
        let image = fs::read(scratch.path().join(name).join("image")).unwrap();
        for page in
            image.chunks(PAGE).filter(|page| **page != [0; PAGE] && pages.insert(page.to_vec()))
        {
            assert!(page.chunks(16).all(|block| blocks.insert(block.to_vec())));
        }
    };
    extend(&options.open("pool").unwrap(), &[7; 3000]);
    assert_eq!(errno(home.snapshot("pool", "saved", None, &Progress::default())), libc::EACCES);
    assert_eq!(home.names().unwrap(), ["pool"]);
    options.attach("pool").unwrap().snapshot("saved").unwrap();
    look_at("saved");
    for round in 0..3 {
        extend(&options.attach("pool").unwrap(), &[round]);
        look_at("pool");
        assert_eq!(errno(roll_back(&home, "pool", "saved")), libc::EACCES);
        home.roll_back("pool", "saved", Some(&KEY), &Progress::default()).unwrap();
        look_at("pool");
    }
    assert_eq!(list_in(&options.read_only(true).attach("saved").unwrap()), [7; 3000]);
}
