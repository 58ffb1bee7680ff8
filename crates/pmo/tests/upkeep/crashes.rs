//! Power cuts, full disks and failing writes during commits, snapshots, rollback, collection and compaction.

use std::path::PathBuf;

use fastrand::Rng;
use pmo::storage::{Fault, Simulator};
use pmo::store::{Key, Progress};
use pmo::{Home, Pool, Result};
use proptest::prelude::*;
use tempfile::TempDir;

use crate::graph::{self, Attached, Model, NAMES};
use crate::{KEY, RAW, load, store, walks};

/// A simulated disk's place among the real files.
struct Rig {
    _scratch: TempDir,
    top: PathBuf,
    key: Option<&'static Key>,
}

impl Rig {
    fn with_graph(encrypted: bool, rounds: usize, seed: u64) -> (Self, Simulator, Model) {
        let (scratch, _) = crate::home();
        let top = scratch.path().join("home");
        let (rig, disk) =
            (Self { _scratch: scratch, top, key: encrypted.then_some(&KEY) }, Simulator::new());
        let model =
            rig.on(&disk, |home| graph::build(home, rig.key, rounds, &mut Rng::with_seed(seed)));
        (rig, disk, model)
    }

    fn on<T>(&self, disk: &Simulator, work: impl FnOnce(&Home) -> T) -> T {
        disk.on_disk(&self.top, || work(&Home::at(&self.top).unwrap()))
    }

    /// Fails `work` at each of its points in each way. `check` learns whether it had succeeded.
    fn walk(
        &self,
        before: &Simulator,
        work: impl Fn(&Home) -> Result<()>,
        check: impl Fn(&Home, bool),
    ) -> pmo::storage::Tally {
        self.walk_with(before, |home, _| work(home).is_ok(), |home, &done| check(home, done))
    }

    fn walk_with<T>(
        &self,
        before: &Simulator,
        work: impl Fn(&Home, &Simulator) -> T,
        check: impl Fn(&Home, &T),
    ) -> pmo::storage::Tally {
        let recover =
            |disk: &Simulator| self.on(disk, |home| drop(Attached::new(home, self.key, false)));
        let work = |disk: &Simulator| self.on(disk, |home| work(home, disk));
        let check = |disk: &Simulator, outcome: &T| self.on(disk, |home| check(home, outcome));
        walks::run(before, work, recover, check)
    }

    /// Changes, collects and compacts until something fails. `history` gains each attempted graph,
    /// and `settled` is the last one that was acknowledged. Returns how many objects moved.
    fn live(
        &self,
        home: &Home,
        seed: u64,
        history: &mut Vec<Model>,
        settled: &mut usize,
    ) -> Result<u64> {
        let (mut random, mut moved) = (Rng::with_seed(!seed), 0);
        let mut attempt = |step: &mut dyn FnMut(&mut Model) -> Result<()>| {
            history.push(history[*settled].clone());
            step(&mut history[*settled + 1]).map(|()| *settled += 1)
        };
        for pool in [0, 1, 0] {
            graph::collect(home, self.key)?;
            let (pools, mut finished) = (Attached::new(home, self.key, false)?, false);
            while !finished {
                if random.u8(..3) == 0 {
                    attempt(&mut |model| pools.change(model, 4, &mut random))?;
                }
                attempt(&mut |model| {
                    if random.u8(..4) == 0 {
                        pools.store_plainly(model, pool, &mut random);
                    }
                    let slice = [1000, 20_000, 100_000, 400_000][random.usize(..4)];
                    let so_far;
                    (so_far, finished) = pools.compact(pool, Some(slice))?;
                    moved += if finished { so_far } else { 0 };
                    Ok(())
                })?;
            }
        }
        Ok(moved)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: pmo::storage::effort::share_of(12) as u32, max_shrink_iters: 0, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_reachable_graph_survives_collection_compaction_and_power_cuts(seed: u64, encrypted: bool) {
        let ((rig, before, model), mut random) = (Rig::with_graph(encrypted, 8, seed), Rng::with_seed(seed));
        let mut operations = u64::MAX;
        for _ in 0..6 {
            let (disk, mut history, mut settled) = (before.fork(), vec![model.clone()], 0);
            if operations < u64::MAX {
                disk.fail_after(random.u64(..operations), Fault::Stop);
            }
            let outcome = rig.on(&disk, |home| rig.live(home, seed, &mut history, &mut settled));
            if operations == u64::MAX {
                assert!(outcome.unwrap() > 0);
                operations = disk.operations();
            }
            rig.on(&disk.power_cut(random.u64(..)), |home| {
                let (found, _) = graph::examine(home, rig.key);
                assert!(history[settled..].contains(&found));
                graph::collect(home, rig.key).unwrap();
                let pools = Attached::new(home, rig.key, false).unwrap();
                assert!((0..2).all(|pool| pools.compact(pool, None).unwrap().1));
                drop(pools);
                assert_eq!(graph::examine(home, rig.key), (found.clone(), found.len()));
            });
        }
    }
}

/// After a failure the disk is healed and the program goes on, as it may. So a later commit must
/// neither revive a part of the failed one, nor lose a part of an earlier one.
#[test]
fn psyncs_and_transactions_can_fail_at_each_write_and_sync() {
    const LAST: u64 = 8992;
    let (scratch, _) = crate::home();
    let rig = Rig { top: scratch.path().join("home"), _scratch: scratch, key: None };
    let before = Simulator::new();
    let roots = rig.on(&before, |home| {
        NAMES.map(|name| {
            let pool = RAW.keep(crate::open(home, name));
            RAW.root(pool, LAST + 8).inspect(|_| RAW.detach(pool).unwrap()).unwrap()
        })
    });
    // Each step sets the first and last word of some roots.
    let step = |number: u64, pools: &[usize]| {
        let mut words = pools.iter().flat_map(|&pool| [roots[pool], roots[pool] + LAST]);
        if number == 4 {
            words.for_each(|word| store(word, number));
            return RAW.psync((roots[pools[0]] >> 32) as u32);
        }
        RAW.tx_begin().unwrap();
        words.try_for_each(|word| RAW.tx_add(word, 8).map(|()| store(word, number))).unwrap();
        RAW.tx_commit()
    };
    let work = |home: &Home, disk: &Simulator| {
        let (mut possible, mut has_failed) = (vec![[0, 0]], false);
        let Ok(_attached) = Attached::new(home, None, false) else { return possible };
        for (number, pools) in (1..).zip([&[0, 1][..], &[0], &[0, 1], &[1]]) {
            let mut after = possible.clone();
            after.iter_mut().for_each(|state| pools.iter().for_each(|&it| state[it] = number));
            match step(number, pools) {
                Ok(()) => possible = after,
                Err(error) if error.is_full() && !has_failed => disk.heal(),
                Err(_) => {
                    has_failed = true;
                    possible.extend(after);
                }
            }
        }
        possible
    };
    let check = |home: &Home, possible: &Vec<[u64; 2]>| {
        for read_only in [true, false] {
            let _attached = Attached::new(home, None, read_only).unwrap();
            let found = roots.map(load);
            assert_eq!(found, roots.map(|root| load(root + LAST)));
            assert!(possible.contains(&found), "{found:?} is none of {possible:?}");
        }
    };
    assert!(rig.walk_with(&before, work, check).exceeds(150));
}

#[test]
fn compaction_can_fail_at_each_write_and_sync() {
    let (rig, before, model) = Rig::with_graph(false, 2, 1);
    let expected = rig.on(&before.fork(), |home| graph::examine(home, None));
    assert_eq!(expected.0, model);
    let compact = |home: &Home| {
        let pools = Attached::new(home, None, false)?;
        loop {
            if let (moved, true) = pools.compact(0, Some(100_000))? {
                assert!(moved > 5, "only {moved} objects moved");
                return Ok(());
            }
        }
    };
    assert!(
        rig.walk(&before, compact, |home, _| assert_eq!(graph::examine(home, None), expected))
            .exceeds(100)
    );
}

#[test]
fn collection_can_fail_at_each_write_and_sync() {
    let (rig, before, model) = Rig::with_graph(false, 1, 2);
    let (_, all) = rig.on(&before.fork(), |home| graph::examine(home, None));
    assert!(all > model.len());
    let check = |home: &Home, done: bool| {
        let (found, objects) = graph::examine(home, None);
        assert!(found == model && (objects == model.len() || (objects == all && !done)));
    };
    assert!(rig.walk(&before, |home| graph::collect(home, None).map(drop), check).exceeds(50));
}

#[test]
fn a_snapshot_can_fail_at_each_write_and_sync() {
    let (rig, before, model) = Rig::with_graph(true, 1, 3);
    let take = |home: &Home| home.snapshot(NAMES[0], "saved", rig.key, &Progress::default());
    let check = |home: &Home, done: bool| {
        if home.snapshots(NAMES[0]).unwrap().is_empty() {
            assert!(!done);
            take(home).unwrap();
        }
        // Only a pool that is made again from the snapshot shows all that the snapshot holds.
        home.destroy(NAMES[0]).unwrap();
        home.roll_back(NAMES[0], "saved", rig.key, &Progress::default()).unwrap();
        assert_eq!(graph::examine(home, rig.key).0, model);
    };
    assert!(rig.walk(&before, take, check).exceeds(60));
}

#[test]
fn a_rollback_can_fail_at_each_write_and_sync() {
    let (rig, before, old) = Rig::with_graph(true, 1, 4);
    let mut new = old.clone();
    rig.on(&before, |home| {
        home.snapshot(NAMES[0], "saved", rig.key, &Progress::default()).unwrap();
        let (pools, mut random) = (Attached::new(home, rig.key, false).unwrap(), Rng::with_seed(0));
        (0..6).for_each(|_| pools.store_plainly(&mut new, 0, &mut random));
        pools.compact(0, None).unwrap();
    });
    assert_ne!(old, new);
    let roll_back = |home: &Home| home.roll_back(NAMES[0], "saved", rig.key, &Progress::default());
    let check = |home: &Home, done: bool| {
        let (found, _) = graph::examine(home, rig.key);
        assert!(found == old || (found == new && !done));
    };
    assert!(rig.walk(&before, roll_back, check).exceeds(40));
}

#[test]
fn bringing_back_a_deleted_pool_can_fail_at_each_write_and_sync() {
    let (rig, before, model) = Rig::with_graph(false, 1, 5);
    rig.on(&before, |home| {
        home.snapshot(NAMES[0], "saved", None, &Progress::default()).unwrap();
        home.destroy(NAMES[0]).unwrap();
    });
    let revive = |home: &Home| home.roll_back(NAMES[0], "saved", None, &Progress::default());
    let check = |home: &Home, done: bool| {
        if home.info(NAMES[0]).is_err() {
            assert!(!done);
            revive(home).unwrap();
        }
        assert_eq!(graph::examine(home, None).0, model);
    };
    assert!(rig.walk(&before, revive, check).exceeds(60));
}

#[test]
fn making_and_deleting_a_pool_can_fail_at_each_write_and_sync() {
    let (scratch, _) = crate::home();
    let rig = Rig { top: scratch.path().join("home"), _scratch: scratch, key: None };
    let before = Simulator::new();
    let old = rig.on(&before, |home| crate::open(home, NAMES[0]).root(|_| Ok(1u8)).unwrap());
    let replace = |home: &Home| {
        home.destroy(NAMES[0])?;
        let pool = Pool::options().home(home).create(NAMES[0])?;
        pool.root(|_| Ok(2u8)).and_then(|_| pool.detach())
    };
    let check = |home: &Home, done: bool| {
        let pool = crate::open(home, NAMES[0]);
        let root = pool.root(|_| Ok(3u8)).unwrap();
        let value = pool.read(|view| view.get(root)).unwrap();
        assert!((value == 1) == (root == old) && (value == 2 || !done));
    };
    assert!(rig.walk(&before, replace, check).exceeds(60));
}
