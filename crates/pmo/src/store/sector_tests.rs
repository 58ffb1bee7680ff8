//! A bad sector in each place of a store, with spares and without.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::tests::{Model, SETUPS, Setup, change, pages, without_spares};
use super::*;
use crate::PAGE;
use crate::storage::{Simulator, Walk, effort};

/// A store with pages in its image and its log, crashed and closed, and its last commit.
fn samples(setup: Setup, seed: u64) -> ([Simulator; 2], Model) {
    let (disk, mut history, mut random) = (setup.1(), vec![Model::new()], Rng::with_seed(seed));
    assert_eq!(setup.work(&disk, seed, &mut history), (18, true));
    let (mut store, mut model) = (setup.open(&disk).unwrap(), history.remove(18));
    for _ in 0..3 {
        change(&mut store, &mut model, &mut random).and_then(|()| store.commit(1)).unwrap();
    }
    let crashed = disk.fork();
    store.close_clean().unwrap();
    ([crashed, disk], model)
}

fn salvage(setup: Setup, disk: Arc<dyn Storage>) -> Result<Salvage> {
    Salvage::of(Directory::on(disk, Kind::Heap)?, &Options::default(), &setup.pool())
}

#[test]
fn no_bad_sector_loses_anything() {
    for (seed, setup) in (0..).zip(SETUPS) {
        let (disks, model) = samples(setup, seed);
        let check = |disk: Arc<dyn Storage>| {
            let read = || pages(&Snapshot::of_pool(&disk, &setup.pool()).unwrap());
            // Nothing tells that an unreadable page at the log's end held no commit.
            if Snapshot::of_pool(&disk, &setup.pool()).is_err_and(|it| it.errno() == libc::EIO) {
                let found = salvage(setup, disk.clone()).unwrap();
                assert!(found.lost_pages().is_empty() && found.commits_left() == Some(21));
                found.apply(&BTreeMap::new()).unwrap();
            }
            assert!(read() == model);
            let directory = Directory::on(disk.clone(), Kind::Heap).unwrap();
            let store = Store::in_directory(directory, &Options::default(), &setup.pool());
            store
                .and_then(|mut store| store.commit(1).and_then(|()| store.close_compact()))
                .unwrap();
            assert!(read() == model);
        };
        assert!(disks[seed as usize % 2].each_bad_sector(check).unwrap() > 300);
    }
}

/// Each stored page of the first segment in turn, which is much quicker than each sector.
fn each_bad_page(setup: Setup, disk: &Simulator, model: &Model) {
    for &page in model.keys().filter(|&&page| page < SEGMENT_PAGES).step_by(effort::stride()) {
        let copy = disk.fork();
        copy.open(IMAGE, Access::Write).unwrap().write_at(page * PAGE as u64, &[0xa5; 99]).unwrap();
        assert!(pages(&setup.snapshot(&copy).unwrap()) == *model, "page {page}");
    }
}

#[test]
fn an_old_store_gains_its_spares_whatever_fails_meanwhile() {
    for (seed, setup) in (3..).zip(&SETUPS[..2]) {
        let ([crashed, _], model) = samples(*setup, seed);
        let work = |disk: &Simulator| drop(setup.open(disk).and_then(Store::close_clean));
        let check = |disk: &Simulator, (): &()| {
            assert!(pages(&setup.snapshot(disk).unwrap()) == model);
            work(disk);
            each_bad_page(*setup, disk, &model);
        };
        let walk = Walk { seed, cuts: 1, second_crash_every: 0, ..Walk::default() };
        assert!(walk.run(&without_spares(&crashed), work, work, check).exceeds(100));
    }
}

#[test]
fn a_repair_names_what_is_lost_and_keeps_the_rest() {
    for (seed, setup) in (5..).zip(&SETUPS[..2]) {
        let ([_, closed], model) = samples(*setup, seed);
        setup.open(&closed).and_then(Store::close_compact).unwrap();
        let check = |disk: Arc<dyn Storage>| {
            let found = match salvage(*setup, disk.clone()) {
                Err(error) => {
                    let names =
                        |file| error.to_string().starts_with(&format!("simulated/{file}: "));
                    return assert!(names("identity") || names(LOG), "{error}");
                }
                Ok(found) => found,
            };
            let lost = found.lost_pages().to_vec();
            found.apply(&BTreeMap::new()).and_then(Store::close_compact).unwrap();
            let (mut left, mut expected) =
                (pages(&Snapshot::of_pool(&disk, &setup.pool()).unwrap()), model.clone());
            for pages in [&mut left, &mut expected] {
                pages.retain(|page, _| !lost.contains(page));
            }
            assert!(left == expected);
        };
        without_spares(&closed).each_bad_sector(check).unwrap();
    }
}

#[test]
fn a_repair_goes_back_to_the_commit_before_a_lost_one_whatever_fails_meanwhile() {
    let (setup, disk, mut history) = (SETUPS[0], Simulator::new(), vec![Model::new()]);
    let mut store = Store::on(Arc::new(disk.clone()), Kind::Heap, &Options::default()).unwrap();
    for page in 0..5 {
        store.append_page(page, &[1; PAGE]).and_then(|()| store.commit(1)).unwrap();
        history.push((0..=page).map(|page| (page, [1; PAGE])).collect());
    }
    store.close_clean().unwrap();
    // Each commit has two pages, so this is the third.
    disk.open(LOG, Access::Write).unwrap().write_at(5 * PAGE as u64, &[7; 2 * PAGE]).unwrap();
    assert!(setup.snapshot(&disk).is_err());
    assert_eq!(salvage(setup, Arc::new(disk.fork())).unwrap().commits_left(), Some(2));
    let repair = |disk: &Simulator| {
        salvage(setup, Arc::new(disk.clone()))?.apply(&BTreeMap::new()).map(drop)
    };
    let check = |disk: &Simulator, _: &Result<()>| {
        repair(disk).unwrap();
        assert_eq!(setup.check(disk, &history, 2), 2);
    };
    disk.open(LOG, Access::Write).unwrap().sync().unwrap();
    Walk { second_crash_every: 0, ..Walk::default() }.run(&disk, repair, |_| {}, check);
}

#[test]
fn a_checkpoint_keeps_the_parity_of_a_bad_page_that_it_has_yet_to_read() {
    let (setup, disk) = (SETUPS[0], Simulator::new());
    let mut store = setup.open(&disk).unwrap();
    (0..9).for_each(|page| store.append_page(page, &[page as u8 + 1; PAGE]).unwrap());
    store.commit(1).and_then(|()| store.checkpoint()).unwrap();
    store
        .discard(1..9)
        .and_then(|()| store.append_bytes(0, &[1]))
        .and_then(|()| store.commit(1))
        .unwrap();
    disk.open(IMAGE, Access::Write).unwrap().write_at(99, &[0xa5]).unwrap();
    store.checkpoint().unwrap();
    assert!(pages(&store) == Model::from([(0, [1; PAGE])]));
}
