//! A random workload against a model, interrupted at every operation.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::PAGE;
use crate::diff::{self, Page};
use crate::storage::{Fault, Simulator, Tally, Walk};

pub(super) type Model = BTreeMap<u64, Page>;

#[derive(Clone, Copy)]
pub(super) struct Setup(Option<&'static Key>, pub fn() -> Simulator);

pub(super) const SETUPS: [Setup; 3] = [
    Setup(None, Simulator::new),
    Setup(Some(&[7; 32]), Simulator::new),
    Setup(None, Simulator::persistent_memory),
];

impl Setup {
    pub fn pool(self) -> PoolOptions<'static> {
        PoolOptions { key: self.0, ..PoolOptions::default() }
    }

    pub fn open(self, disk: &Simulator) -> Result<Store> {
        let options = Options { log_limit: 24 << 10, ..Options::default() };
        Store::in_directory(
            Directory::on(Arc::new(disk.clone()), Kind::Heap)?,
            &options,
            &self.pool(),
        )
    }

    pub fn snapshot(self, disk: &Simulator) -> Result<Snapshot> {
        Snapshot::of_pool(&(Arc::new(disk.clone()) as _), &self.pool())
    }

    /// Checks that `disk` holds a commit from `history`, at least the `acknowledged`th.
    pub fn check(self, disk: &Simulator, history: &[Model], acknowledged: usize) -> usize {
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
    pub fn work(self, disk: &Simulator, seed: u64, history: &mut Vec<Model>) -> (usize, bool) {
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

pub(super) fn pages(contents: &Contents) -> Model {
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

pub(super) fn change(store: &mut Store, model: &mut Model, random: &mut Rng) -> Result<()> {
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

/// Each commit that was attempted, and how many were acknowledged.
type Told = (Vec<Model>, usize);

/// Walks the workload that `walk.seed` chooses.
fn walk(setup: Setup, walk: &Walk, check: impl Fn(&Simulator, &Told)) -> Tally {
    let work = |disk: &Simulator| {
        let mut history = vec![Model::new()];
        let (acknowledged, _) = setup.work(disk, walk.seed, &mut history);
        (history, acknowledged)
    };
    let tally = walk.run(&setup.1(), work, |disk| drop(setup.open(disk)), check);
    assert!(tally.exceeds(100));
    tally
}

#[test]
fn no_failure_anywhere_loses_an_acknowledged_commit() {
    for (seed, setup) in (0..).zip(SETUPS) {
        let options = Walk { seed, cuts: 2, second_crash_every: 29, ..Walk::default() };
        walk(setup, &options, |disk, (history, acknowledged)| {
            setup.check(disk, history, *acknowledged);
        });
    }
}

/// Goes on after a first failure, and cuts the power during the recovery or soon after it.
fn fail_again(setup: Setup, disk: &Simulator, (history, acknowledged): &Told, seed: u64) {
    let mut history = history[..=setup.check(disk, history, *acknowledged)].to_vec();
    disk.fail_after(Rng::with_seed(seed).u64(..60), Fault::Stop);
    let before = history.len() - 1;
    let (later, _) = setup.work(disk, seed, &mut history);
    let acknowledged = if later > before { later } else { *acknowledged };
    setup.check(&disk.power_cut(seed), &history, acknowledged);
}

#[test]
fn work_goes_on_after_a_failure_anywhere() {
    for (seed, setup) in (3..).zip(SETUPS) {
        let (options, turn) =
            (Walk { seed, cuts: 1, second_crash_every: 0, ..Walk::default() }, Cell::new(0));
        walk(setup, &options, |disk, told| {
            fail_again(setup, disk, told, turn.replace(turn.get() + 1));
        });
    }
}

#[test]
fn a_full_disk_anywhere_leaves_exactly_the_last_commit_open() {
    for (seed, setup) in (6..).zip(SETUPS) {
        let options = Walk { seed, faults: vec![Fault::Full], cuts: 0, second_crash_every: 0 };
        walk(setup, &options, |disk, (history, acknowledged)| {
            assert_eq!(setup.check(disk, history, *acknowledged), *acknowledged);
            if *acknowledged > 0 {
                disk.fail_after(0, Fault::Full);
                assert!(pages(&setup.open(disk).unwrap()) == history[*acknowledged]);
            }
        });
    }
}

#[test]
#[ignore = "a part of tests/campaign/run"]
fn power_cuts_by_the_million() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (cuts, first) = (number("CUTS", 1_000_000), number("SEED", fastrand::u32(..).into()));
    let (mut tally, mut seed) = (Tally::default(), first);
    while tally.power_cuts < cuts {
        println!("seed {seed}, after {tally:?}");
        let (setup, options) = (
            SETUPS[seed as usize % 3],
            Walk { seed, cuts: 12, second_crash_every: 5, ..Walk::default() },
        );
        tally += walk(setup, &options, |disk, (history, acknowledged)| {
            setup.check(disk, history, *acknowledged);
        });
        seed += 1;
    }
    println!("passed {} simulated power cuts from seed {first}: {tally:?}", tally.power_cuts);
}

#[test]
fn a_store_that_was_copied_a_moment_ago_is_synced_before_commits_rest_on_it() {
    let (setup, original, mut history) = (SETUPS[0], Simulator::new(), vec![Model::new()]);
    assert_eq!(setup.work(&original, 5, &mut history), (18, true));
    let copy = Simulator::new();
    for name in original.list().unwrap() {
        let (from, to) = (original.open(&name, Access::Read).unwrap(), copy.create(&name).unwrap());
        let mut offset = 0;
        while let Some(data) = from.next_data(offset).unwrap() {
            let mut bytes = vec![0; (data.end - data.start) as usize];
            from.read_at(data.start, &mut bytes).unwrap();
            to.write_at(data.start, &bytes).unwrap();
            offset = data.end;
        }
        to.set_len(from.size().unwrap()).unwrap();
    }
    setup.open(&copy).unwrap().commit(1).unwrap();
    history.push(history[18].clone());
    setup.check(&copy.worst_power_cut(), &history, 19);
}

#[test]
fn a_kill_while_closing_and_a_power_cut_while_opening_leave_a_header_in_persistent_memory() {
    let (setup, before) = (SETUPS[2], Simulator::persistent_memory());
    setup.open(&before).unwrap().close_clean().unwrap();
    let work = |disk: &Simulator| drop(setup.open(disk).and_then(Store::close_clean));
    for seed in 0..30 {
        let options = Walk { seed, faults: vec![Fault::Stop], cuts: 0, second_crash_every: 1 };
        options.run(&before, work, work, |disk, ()| drop(setup.snapshot(disk).unwrap()));
    }
}

#[test]
fn with_no_spare_a_flipped_byte_is_an_error_that_names_the_file() {
    for setup in SETUPS.into_iter().take(2) {
        let (disk, mut history) = (Simulator::new(), vec![Model::new()]);
        assert_eq!(setup.work(&disk, 5, &mut history), (18, true));
        for name in [LOG, IMAGE, SEALS] {
            let size = disk.open(name, Access::Read).unwrap().size().unwrap();
            for offset in (0..size.min(100 << 10)).step_by(if name == LOG { 7 } else { 509 }) {
                let copy = without_spares(&disk.power_cut(0));
                flip(&copy, name, offset);
                if name == LOG {
                    flip(&copy, name, offset ^ (PAGE as u64 / 2));
                }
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

/// As release 0.1.0 would have left it.
pub(super) fn without_spares(disk: &Simulator) -> Simulator {
    let (disk, names) = (disk.fork(), disk.list().unwrap());
    names.iter().filter(|name| name.contains(".spare")).for_each(|name| disk.remove(name).unwrap());
    disk.sync().map(|()| disk).unwrap()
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
            let copy = without_spares(&disk.power_cut(0));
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

#[test]
fn the_commits_of_one_sync_share_pages_and_the_next_sync_has_its_own() {
    for (seed, setup) in (0..20).zip(SETUPS[..2].iter().cycle()) {
        let (disk, mut random, mut history) = (setup.1(), Rng::with_seed(seed), vec![Model::new()]);
        let (mut store, mut shared) = (setup.open(&disk).unwrap(), 0);
        for _ in 0..20 {
            let acknowledged = history.len() - 1;
            for _ in 0..random.usize(1..8) {
                if random.u8(..4) == 0 {
                    change(&mut store, &mut Model::new(), &mut random).unwrap();
                    store.roll_back();
                }
                let mut model = history[history.len() - 1].clone();
                change(&mut store, &mut model, &mut random).unwrap();
                let commit =
                    if random.u8(..8) > 0 { Store::commit_unsynced } else { Store::commit };
                commit(&mut store, 1).unwrap();
                assert!(pages(&store) == model);
                history.push(model);
                shared += usize::from(!store.contents.end.offset.is_multiple_of(PAGE as u64));
            }
            let cut = disk.power_cut(random.u64(..));
            let kept = setup.check(&cut, &history, acknowledged);
            assert!(pages(&setup.open(&cut).unwrap()) == history[kept]);
            let pool = PoolOptions { whole_blocks: true, ..setup.pool() };
            let shown = Snapshot::of_pool(&(Arc::new(disk.clone()) as _), &pool).unwrap();
            assert!(shown.end.offset.is_multiple_of(PAGE as u64));
            assert!(pages(&shown) == history[acknowledged.max(shown.counters().commits as usize)]);
            store.last_ticket().inspect(|ticket| ticket.wait().unwrap());
            assert!(store.syncs.end(store.contents.end).offset.is_multiple_of(PAGE as u64));
            setup.check(&disk.power_cut(random.u64(..)), &history, history.len() - 1);
        }
        assert!(shared > 0);
    }
}
