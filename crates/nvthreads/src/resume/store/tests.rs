//! The store on a simulated disk that loses power, fills up and fails.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use pmo::directory::{Directory, Kind};
use pmo::storage::{Access, Fault, Simulator, Storage};
use pmo::{PAGE, Result};

use super::Store;
use super::head::Commit;
use super::log::Log;
use super::pages::{Pages, Space};

const ROUNDS: u64 = 12;

/// What commit `round` holds: pages come, go, change, stay and turn to zeros.
fn memory(round: u64) -> BTreeMap<u64, u8> {
    let keys =
        (0..if round % 5 == 4 { 6 } else { 90 }).filter(|key| !(key + round).is_multiple_of(7));
    keys.map(|key| (key, if key % 3 == 0 { key } else { key * round % 11 } as u8)).collect()
}

struct Run {
    store: Store,
    pages: Pages,
    log: Log,
    /// The last commit that was acknowledged, and the last journal record.
    committed: u64,
    recorded: u64,
}

impl Run {
    fn open(disk: &Simulator) -> Result<Self> {
        let store = Store::open(Directory::on(Arc::new(disk.clone()), Kind::Process)?)?;
        Ok(Self { pages: store.pages()?, log: store.log()?, store, committed: 0, recorded: 0 })
    }

    fn begin(disk: &Simulator) -> Self {
        Self::open(disk).unwrap().store.begin(&"command").unwrap();
        Self::open(disk).unwrap()
    }

    /// Record `round` is appended while commit `round` is on its way.
    fn commit(&mut self, round: u64) -> Result<()> {
        let journal = self.log.cut();
        self.log.append(&vec![round as u8; 700])?;
        self.recorded = round;
        let memory = memory(round);
        let keys: Vec<_> = memory.keys().copied().collect();
        let mut data: Vec<_> = memory.values().flat_map(|&byte| [byte; PAGE]).collect();
        let staged = self.pages.stage(&keys, &mut data);
        let prepared =
            staged.and_then(|()| self.pages.prepare(keys.iter().map(|&k| k..k + 1).collect()));
        let prepared = prepared.inspect_err(|_| self.pages.abandon())?;
        self.store.head.update(|head| {
            let (table, size) = (prepared.table, prepared.size);
            head.commit = Some(Commit { table, time: SystemTime::UNIX_EPOCH, size });
            (head.journal, head.figures.commits) = (journal, round);
        })?;
        self.pages.settle(&prepared);
        self.log.committed(journal);
        self.committed = round;
        Ok(())
    }

    fn records(&self) -> Result<Vec<u64>> {
        let mut records = Vec::new();
        self.log.scan(|_, body| {
            records.push(body[0].into());
            Ok(())
        })?;
        Ok(records)
    }

    /// Asserts that `disk` holds one whole commit, none older than was acknowledged, and all
    /// records since.
    fn assert_recovers(&self, disk: &Simulator) {
        let found = Self::open(disk).unwrap();
        let round = found.store.head.get().figures.commits;
        assert!(round >= self.committed);
        let pages = Mutex::new(BTreeMap::new());
        let collect = |keys: &[u64], data: &[u8]| {
            pages
                .lock()
                .unwrap()
                .extend(keys.iter().copied().zip(data.iter().copied().step_by(PAGE)));
            Result::<()>::Ok(())
        };
        found.pages.read(Some(Space::MEMORY), true, collect).unwrap();
        assert_eq!(
            pages.into_inner().unwrap(),
            if round == 0 { BTreeMap::new() } else { memory(round) }
        );
        let needed: Vec<_> = (round.max(1)..=self.recorded).collect();
        assert!(found.records().unwrap().starts_with(&needed));
    }
}

/// Calls `check` with a run that met `fault` at each operation in turn.
fn at_each_step(fault: Fault, check: impl Fn(&mut Run, &Simulator, u64)) {
    for step in 0.. {
        let disk = Simulator::new();
        let mut run = Run::begin(&disk);
        disk.fail_after(step, fault);
        if (1..=ROUNDS).try_for_each(|round| run.commit(round)).is_ok() {
            assert!(step > 5 * ROUNDS, "the fault was met at too few steps");
            return;
        }
        check(&mut run, &disk, step);
    }
}

#[test]
fn a_power_cut_at_any_step_leaves_a_whole_commit_and_its_journal() {
    at_each_step(Fault::Stop, |run, disk, step| {
        (0..4).for_each(|seed| run.assert_recovers(&disk.power_cut(step * 4 + seed)));
    });
}

#[test]
fn a_full_disk_keeps_the_last_commit_and_later_ones_work() {
    at_each_step(Fault::Full, |run, disk, step| {
        run.assert_recovers(&disk.power_cut(step));
        disk.heal();
        (run.recorded + 1..=ROUNDS + 2).for_each(|round| run.commit(round).unwrap());
        run.assert_recovers(&disk.power_cut(step));
    });
}

#[test]
fn damage_to_a_journal_record_or_one_head_is_never_a_quiet_rollback() {
    let disk = Simulator::new();
    let mut run = Run::begin(&disk);
    (1..=3).for_each(|round| run.commit(round).unwrap());
    let flip = |name, offset| {
        let (file, mut byte) = (disk.open(name, Access::Write).unwrap(), [0]);
        file.read_at(offset, &mut byte).unwrap();
        file.write_at(offset, &[byte[0] ^ 1]).unwrap();
    };
    for copy in [0, PAGE as u64] {
        flip("state", copy + 9);
        run.assert_recovers(&disk);
    }
    flip("journal.1", 100);
    assert!(run.records().unwrap_err().to_string().contains("journal.1: damaged"));
}

#[test]
fn the_room_taken_follows_the_memory_down() {
    let disk = Simulator::new();
    let mut run = Run::begin(&disk);
    let size = || disk.open("pages", Access::Read).unwrap().size().unwrap() / PAGE as u64;
    for round in [1, 2, 3, 5, 6] {
        run.commit(round).unwrap();
        assert!(size() <= 2 * memory(round).len() as u64);
    }
    (0..3).for_each(|turn| run.commit(4 + 5 * turn).unwrap());
    let file = disk.open("pages", Access::Read).unwrap();
    let extents =
        std::iter::successors(file.next_data(0).unwrap(), |last| file.next_data(last.end).unwrap());
    let taken = extents.map(|data| data.end - data.start).sum::<u64>() / PAGE as u64;
    assert!(taken <= 12, "{taken} slots take room for 6 pages");
}
