//! Readers beside a writer, and writers that share a sync.

use fastrand::Rng;
use pmo::storage::{Fault, Simulator};
use pmo::{Home, Key, PString, Pool};

use crate::follower::Follower;
use crate::model::Model;
use crate::{errno, follow, home, home_for_children, open};

#[test]
fn other_processes_see_whole_commits() {
    if Follower::took_over() {
        return;
    }
    let ((_scratch, home), mut random, mut model) =
        (home_for_children(), Rng::with_seed(4), Model::default());
    let mut pool = open(&home);
    let (lasting, own) = (Follower::start(&home), follow(&home));
    for round in 0..12 {
        let _killed = Follower::start(&home);
        for _ in 0..25 {
            model.change(&pool, 12, if round % 4 == 3 { 2 } else { 7 }, &mut random).unwrap();
            if random.u8(..4) == 0 {
                assert_eq!(own.read(Model::read).unwrap(), model);
            }
        }
        lasting.await_commit();
        if round % 2 == 0 {
            pool.compact().unwrap();
        } else {
            drop(pool);
            pool = open(&home);
        }
    }
    lasting.finish();
}

#[test]
fn threads_see_whole_commits_through_compaction() {
    let ((_scratch, home), mut random) = (home(), Rng::with_seed(5));
    let (pool, follower) = (&open(&home), &follow(&home));
    std::thread::scope(|scope| {
        let alive = std::sync::Arc::new(());
        for pool in [pool, follower, follower] {
            let alive = std::sync::Arc::downgrade(&alive);
            scope.spawn(move || {
                while alive.strong_count() > 0 {
                    pool.read(Model::read).unwrap();
                }
            });
        }
        let mut model = Model::default();
        for round in 0..150 {
            model.change(pool, 10, if round % 50 < 30 { 8 } else { 1 }, &mut random).unwrap();
            (round % 25 == 24).then(|| pool.compact().unwrap());
        }
    });
}

#[test]
fn neither_waits_for_the_other() {
    let (_scratch, home) = home();
    let pool = &open(&home);
    let root = pool.root(|tx| PString::new(tx, "first")).unwrap();
    let now = |pool: &Pool| pool.read(|reader| reader.get(root)?.get(reader)).unwrap();
    let elsewhere = |work: &(dyn Fn() + Sync)| std::thread::scope(|scope| drop(scope.spawn(work)));
    let replace = |text: &str| {
        let before = now(pool);
        let replaced = pool.transaction(|tx| {
            let (old, new) = (tx.get(root)?, PString::new(tx, text)?);
            tx.dispose(old).and_then(|()| tx.set(root, &new))?;
            elsewhere(&|| assert_eq!(now(pool), before));
            Ok(())
        });
        replaced.unwrap();
    };
    for reading in [pool, &follow(&home)] {
        replace("first");
        let read = reading.read(|reader| {
            let lent = reader.get(root)?.as_str(reader)?;
            elsewhere(&|| {
                (0..300).for_each(|number| replace(&format!("{number:0>1000}")));
                replace("later");
                assert_eq!(now(reading), "later");
            });
            Ok([lent.into_owned(), reader.get(root)?.get(reader)?, now(reading)])
        });
        assert_eq!(read.unwrap(), ["first"; 3]);
    }
}

#[test]
fn a_follower_needs_the_key_and_cannot_write() {
    let ((_scratch, home), key) = (home(), Key::from([7; 32]));
    let options = Pool::options().home(&home);
    assert_eq!(errno(options.clone().follow(true).open("pool")), libc::ENOENT);
    let pool = options.clone().key(&key).open("pool").unwrap();
    assert_eq!(errno(options.clone().follow(true).attach("pool")), libc::EACCES);
    let follower = options.key(&key).follow(true).attach("pool").unwrap();
    let root = pool.root(|_| Ok(5u8)).unwrap();
    assert_eq!(follower.read(|reader| reader.get(root)).unwrap(), 5);
    assert_eq!(errno(follower.transaction(|tx| tx.set(root, &6))), libc::EACCES);
}

/// Threads count up together until the disk fails. Whatever any was told is there after a power cut.
#[test]
fn a_shared_sync_acknowledges_nothing_early() {
    let _turn = crate::TESTS.read();
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (path, mut random, mut disk) =
        (scratch.path().join("home"), Rng::with_seed(6), Simulator::new());
    let root = disk.on_disk(&path, || open(&Home::at(&path).unwrap()).root(|_| Ok(0u64)).unwrap());
    for fault in [Fault::Stop, Fault::Io, Fault::Full].repeat(8) {
        let told = disk.on_disk(&path, || {
            let pool = open(&Home::at(&path).unwrap());
            disk.fail_after(random.u64(..200), fault);
            let count = || {
                pool.transaction(|tx| {
                    tx.update(root, |_, count| Ok(std::mem::replace(count, *count + 1) + 1))
                })
            };
            let told = std::thread::scope(|scope| {
                let threads =
                    [(); 4].map(|()| scope.spawn(|| (0..100).map_while(|_| count().ok()).max()));
                threads.map(|thread| thread.join().unwrap()).into_iter().max().flatten()
            });
            let seen = pool.read(|reader| reader.get(root)).unwrap();
            assert!(told.is_none_or(|told| seen == told), "{seen} was seen, but {told:?} told");
            disk.fail_after(0, Fault::Stop);
            seen
        });
        disk = disk.power_cut(random.u64(..));
        let found = disk
            .on_disk(&path, || open(&Home::at(&path).unwrap()).read(|it| it.get(root)).unwrap());
        assert!((told..=told + 4).contains(&found), "{found} after {told}");
    }
}
