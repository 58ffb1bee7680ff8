//! A random workload against a model, interrupted at every operation.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::PAGE;
use crate::diff::{self, Page};
use crate::storage::{Fault, Simulator};

type Model = BTreeMap<u64, Page>;

#[derive(Clone, Copy)]
struct Setup(Option<&'static Key>, fn() -> Simulator);

const SETUPS: [Setup; 3] = [
    Setup(None, Simulator::new),
    Setup(Some(&[7; 32]), Simulator::new),
    Setup(None, Simulator::persistent_memory),
];

impl Setup {
    fn pool(self) -> PoolOptions<'static> {
        PoolOptions { key: self.0, ..PoolOptions::default() }
    }

    fn open(self, disk: &Simulator) -> Result<Store> {
        let options = Options { log_limit: 24 << 10, ..Options::default() };
        Store::in_directory(
            Directory::on(Arc::new(disk.clone()), Kind::Heap)?,
            &options,
            &self.pool(),
        )
    }

    fn snapshot(self, disk: &Simulator) -> Result<Snapshot> {
        Snapshot::of_pool(&(Arc::new(disk.clone()) as _), &self.pool())
    }

    /// Checks that `disk` holds a commit from `history`, at least the `acknowledged`th.
    fn check(self, disk: &Simulator, history: &[Model], acknowledged: usize) -> usize {
        let snapshot = match self.snapshot(disk) {
            Err(error) if error.errno() == libc::ENOENT && acknowledged == 0 => return 0,
            snapshot => snapshot.unwrap(),
        };
        let commits = snapshot.counters().commits as usize;
        assert!(commits >= acknowledged, "commit {acknowledged} was lost");
        assert!(pages(&snapshot) == history[commits], "commit {commits} has other bytes");
        commits
    }

    /// Commits, closes and reopens until the first error. `history` gains each attempted commit;
    /// returns how many were acknowledged, and whether all went well.
    fn work(self, disk: &Simulator, seed: u64, history: &mut Vec<Model>) -> (usize, bool) {
        let (mut random, mut acknowledged) = (Rng::with_seed(seed), history.len() - 1);
        let outcome = (0..3).try_for_each(|round| {
            let mut store = self.open(disk)?;
            for _ in 0..6 {
                let mut model = history[acknowledged].clone();
                change(&mut store, &mut model, &mut random)?;
                history.push(model);
                store.commit(1)?;
                acknowledged += 1;
            }
            change(&mut store, &mut Model::new(), &mut random)?;
            match round {
                0 => store.close_clean(),
                1 => Ok(()),
                _ => store.close_compact(),
            }
        });
        (acknowledged, outcome.is_ok())
    }
}

fn pages(contents: &Contents) -> Model {
    contents.verify_the_rest().unwrap();
    let mut model = Model::new();
    let collect = |number, page: &Page| {
        assert!(!(contents.extent()..SEGMENT_PAGES).contains(&number));
        assert!(
            contents.next_used(number) == Some(number) && model.insert(number, *page).is_none()
        );
        Ok(())
    };
    contents.each_page(&Progress::default(), collect).unwrap();
    model.retain(|_, page| *page != [0; PAGE]);
    let mut start = [[1; PAGE]; 12];
    contents.read(0, start.as_flattened_mut()).unwrap();
    assert!((0..).zip(start).all(|(at, page)| page == *model.get(&at).unwrap_or(&[0; PAGE])));
    model
}

fn change(store: &mut Store, model: &mut Model, random: &mut Rng) -> Result<()> {
    for _ in 0..random.usize(1..6) {
        let number =
            [0, 0, 122, SEGMENT_PAGES - 3, 5 * SEGMENT_PAGES][random.usize(..5)] + random.u64(..10);
        let page = model.entry(number).or_insert([0; PAGE]);
        let old = *page;
        match random.u8(..12) {
            0 => {
                let pages = number..number + [1, 3, 1 << 30][random.usize(..3)];
                model.retain(|number, _| !pages.contains(number));
                store.discard(pages)?;
            }
            1..5 => {
                page.fill(random.u8(..4));
                store.append_page(number, page)?;
            }
            _ => {
                let (start, mut diffs) = (random.usize(..PAGE), Vec::new());
                random.fill(&mut page[start..PAGE.min(start + 900)]);
                diff::encode(number, &old, page, &mut diffs);
                store.append(&diffs)?;
            }
        }
    }
    model.retain(|_, page| *page != [0; PAGE]);
    Ok(())
}

/// Runs the workload with `fault` injected at each operation in turn.
fn at_every_operation(fault: Fault, examine: impl Fn(Setup, Simulator, Vec<Model>, usize, u64)) {
    for (seed, setup) in (0..).zip(SETUPS) {
        for operations in 0.. {
            let (disk, mut history) = (setup.1(), vec![Model::new()]);
            disk.fail_after(operations, fault);
            let (acknowledged, _) = setup.work(&disk, seed, &mut history);
            let past_the_end = disk.operations() <= operations;
            disk.heal();
            examine(setup, disk, history, acknowledged, operations);
            if past_the_end {
                assert!(acknowledged == 18 && operations > 100);
                break;
            }
        }
    }
}

#[test]
fn a_power_cut_anywhere_keeps_every_acknowledged_commit() {
    at_every_operation(Fault::Stop, |setup, disk, history, acknowledged, point| {
        for seed in 0..6 {
            let after = disk.power_cut(point << 8 | seed);
            let commits = setup.check(&after, &history, acknowledged);
            assert!(pages(&setup.open(&after).unwrap()) == history[commits]);
        }
    });
}

/// Goes on after a first failure, and cuts the power during the recovery or soon after it.
fn fail_again(
    setup: Setup,
    disk: &Simulator,
    mut history: Vec<Model>,
    acknowledged: usize,
    seed: u64,
) {
    history.truncate(setup.check(disk, &history, acknowledged) + 1);
    disk.fail_after(Rng::with_seed(seed).u64(..50), Fault::Stop);
    let before = history.len() - 1;
    let (later, _) = setup.work(disk, seed, &mut history);
    for seed in seed..seed + 3 {
        setup.check(
            &disk.power_cut(seed),
            &history,
            if later > before { later } else { acknowledged },
        );
    }
}

#[test]
fn a_second_crash_loses_nothing_either() {
    at_every_operation(Fault::Stop, |setup, disk, history, acknowledged, point| {
        for seed in [point, point + 1000] {
            fail_again(setup, &disk.power_cut(seed), history.clone(), acknowledged, seed);
        }
        fail_again(setup, &disk, history, acknowledged, point);
    });
}

#[test]
fn an_io_error_anywhere_loses_nothing() {
    at_every_operation(Fault::Io, |setup, disk, history, acknowledged, point| {
        fail_again(setup, &disk, history, acknowledged, point);
    });
}

#[test]
fn a_full_disk_anywhere_leaves_exactly_the_last_commit_open() {
    at_every_operation(Fault::Full, |setup, disk, history, acknowledged, point| {
        assert_eq!(setup.check(&disk, &history, acknowledged), acknowledged);
        if acknowledged > 0 {
            disk.fail_after(0, Fault::Full);
            assert!(pages(&setup.open(&disk).unwrap()) == history[acknowledged]);
        }
        fail_again(setup, &disk, history, acknowledged, point);
    });
}

#[test]
fn a_flipped_byte_is_an_error_that_names_the_file() {
    for setup in SETUPS.into_iter().take(2) {
        let (disk, mut history) = (Simulator::new(), vec![Model::new()]);
        assert_eq!(setup.work(&disk, 5, &mut history), (18, true));
        for name in [LOG, IMAGE, SEALS] {
            let size = disk.open(name, Access::Read).unwrap().size().unwrap();
            for offset in (0..size.min(100 << 10)).step_by(if name == LOG { 7 } else { 509 }) {
                let copy = disk.power_cut(0);
                flip(&copy, name, offset);
                let snapshot = setup.snapshot(&copy);
                let error = snapshot.and_then(|it| it.verify(&Progress::default())).unwrap_err();
                assert!(
                    error.to_string().starts_with(&format!("simulated/{name}: damaged")),
                    "{error}"
                );
            }
        }
    }
}

fn flip(disk: &Simulator, name: &str, offset: u64) {
    let (file, mut byte) = (disk.open(name, Access::Write).unwrap(), [0]);
    file.read_at(offset, &mut byte).unwrap();
    file.write_at(offset, &[byte[0] ^ 0x10]).unwrap();
}

#[test]
fn damage_to_a_synced_commit_is_never_a_quiet_rollback() {
    let disk = Simulator::new();
    let mut store = Store::on(Arc::new(disk.clone()), Kind::Heap, &Options::default()).unwrap();
    for page in 0..7 {
        let mut diffs = Vec::new();
        diff::encode_bytes(page * PAGE as u64, b"some bytes", &mut diffs);
        store.append(&diffs).unwrap();
        store.commit(1).unwrap();
    }
    let crashed = disk.power_cut(0);
    store.close_clean().unwrap();
    for (disk, frames) in [(crashed, 6), (disk, 7)] {
        for offset in (1..=frames).flat_map(|frame| [3, 90, 140].map(|at| frame * PAGE as u64 + at))
        {
            let copy = disk.power_cut(0);
            flip(&copy, LOG, offset);
            assert!(
                matches!(SETUPS[0].snapshot(&copy), Err(crate::Error::Damaged { .. })),
                "{offset}"
            );
        }
    }
}

#[test]
fn a_prepared_transaction_counts_only_if_it_was_decided() {
    for decided in [false, true] {
        let disk = Simulator::new();
        let mut store = SETUPS[0].open(&disk).unwrap();
        store.append_page(3, &[9; PAGE]).unwrap();
        store.prepare(77).unwrap();
        let disk = Arc::new(disk.power_cut(0));
        assert_eq!(SETUPS[0].open(&disk).err().unwrap().errno(), libc::EINVAL);
        let ask = |transaction| Ok(decided && transaction == 77);
        let pool = PoolOptions { decided: Some(&ask), ..PoolOptions::default() };
        let directory = Directory::on(disk, Kind::Heap).unwrap();
        let store = Store::in_directory(directory, &Options::default(), &pool).unwrap();
        assert_eq!(pages(&store).contains_key(&3), decided);
    }
}
