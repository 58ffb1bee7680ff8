//! The store on a simulated disk that loses power, fills up and fails.

use std::path::Path;
use std::sync::Arc;

use storage::PAGE;
use storage::directory::{Directory, Kind};
use storage::{Access, Fault, Simulator, Storage, Walk};

use super::head::Phase;
use super::{Store, decode};
use crate::commit::writer::Outcome;
use crate::error::Result;
use crate::files::record::Record;
use crate::fuzz::image::read_memory;
use crate::fuzz::{Memory, Run, last_commit, open, roll_back, sample};
use crate::inspect::verify;
use crate::name::Name;

const ROUNDS: u64 = 7;

/// What commit `round` holds: pages come, go, change, stay and turn to zeros.
fn memory(round: u64) -> Memory {
    let count = match round {
        0 => 0,
        _ if round % 5 == 4 => 6,
        _ => 90,
    };
    let keys = (0..count).filter(|key| !(key + round).is_multiple_of(7));
    keys.map(|key| (key, if key % 3 == 0 { key } else { key * round % 11 } as u8)).collect()
}

/// A path that cannot exist, and whose record takes two sectors.
fn name(round: u64) -> Name {
    Path::new("/dev/null").join(format!("{round:0700}")).into()
}

/// What a run was told had succeeded.
#[derive(Default)]
struct Told {
    committed: u64,
    recorded: Vec<u64>,
    is_finishing: bool,
    has_finished: bool,
}

impl Told {
    /// Record `round` is appended while commit `round` is on its way.
    fn commit(&mut self, run: &mut Run, round: u64) -> Result<Outcome> {
        let outcome = run.commit(round, (sample::image(), memory(round)), &[], |journal| {
            journal.creates(&name(round)).map(|()| self.recorded.push(round))
        })?;
        if let Outcome::Durable { .. } = outcome {
            self.committed = round;
        }
        Ok(outcome)
    }

    /// A whole run. If it `goes_on`, a commit that fails is followed by the next, with room.
    fn work(&mut self, disk: &Simulator, goes_on: bool) -> Result<()> {
        let mut run = Run::begin(disk.clone())?;
        for round in 1..=ROUNDS {
            match self.commit(&mut run, round)? {
                Outcome::Durable { .. } => {}
                Outcome::Failed(_) if goes_on => disk.heal(),
                Outcome::Failed(error) | Outcome::Halted(error) => return Err(error),
            }
        }
        if !goes_on {
            self.is_finishing = true;
            run.store.close(Phase::Finished { status: 0, outputs: Vec::new() }, None)?;
            self.has_finished = true;
        }
        Ok(())
    }

    /// Asserts that `disk` holds one whole commit, none older than was acknowledged, and all
    /// records since; and that a run can go on from there.
    fn assert_recovers(&self, disk: &Simulator) {
        let store = open(disk.clone()).unwrap();
        verify(&store).unwrap();
        let (head, round) = (store.head.get(), last_commit(&store));
        if let Phase::Finished { .. } = head.phase {
            assert!(self.is_finishing);
        } else {
            assert!(round >= self.committed && !self.has_finished);
            assert_eq!(read_memory(&store).unwrap(), memory(round));
            let (found, is_undone) = (records(&store).unwrap(), head.last_failure.is_some());
            let mut needed = self.recorded.iter().filter(|&&recorded| recorded >= round);
            assert!(is_undone && found.is_empty() || needed.all(|&r| found.contains(&name(r))));
        }
        match head.phase {
            Phase::Unfinished => roll_back(&store).unwrap(),
            _ => store.begin(&sample::command()).unwrap(),
        }
        Self::default().commit(&mut Run::on(store).unwrap(), 9).unwrap();
        assert_eq!(read_memory(&open(disk.worst_power_cut()).unwrap()).unwrap(), memory(9));
    }
}

fn records(store: &Store) -> storage::Result<Vec<Name>> {
    let mut names = Vec::new();
    store.log()?.scan(|_, body| {
        names.push(decode::<Record>(store.path(), body)?.paths()[0].clone());
        Ok(())
    })?;
    Ok(names)
}

fn walk(walk: Walk, goes_on: bool) {
    let work = |disk: &Simulator| {
        let mut told = Told::default();
        let _ = told.work(disk, goes_on);
        told
    };
    let recover = |disk: &Simulator| {
        let store = open(disk.clone())?;
        // This tells the check that the records may be gone.
        store.head.update(|head| head.last_failure = Some(1))?;
        roll_back(&store)
    };
    let check = |disk: &Simulator, told: &Told| told.assert_recovers(disk);
    let tally = walk.run(&Simulator::new(), work, |disk| drop(recover(disk)), check);
    assert!(tally.exceeds(10 * ROUNDS as usize * walk.faults.len()), "{tally:?}");
}

#[test]
fn a_failure_anywhere_leaves_a_whole_commit_and_its_journal() {
    walk(Walk { cuts: 2, second_crash_every: 7, ..Walk::default() }, false);
}

#[test]
fn commits_work_again_after_a_failure_anywhere() {
    let faults = vec![Fault::Full, Fault::Io];
    walk(Walk { faults, cuts: 1, second_crash_every: 0, seed: 1 }, true);
}

#[test]
fn damage_to_a_journal_record_or_one_head_is_never_a_quiet_rollback() {
    let (disk, mut told) = (Simulator::new(), Told::default());
    told.work(&disk, true).unwrap();
    let flipped = |name, offset| {
        let (disk, mut byte) = (disk.fork(), [0]);
        let file = disk.open(name, Access::Write).unwrap();
        file.read_at(offset, &mut byte).unwrap();
        file.write_at(offset, &[byte[0] ^ 1]).unwrap();
        disk
    };
    for copy in [0, PAGE as u64] {
        told.assert_recovers(&flipped("state", copy + 9));
    }
    let disk = flipped("journal.1", 100);
    disk.remove("journal.1.spare").unwrap();
    let damaged = records(&open(disk).unwrap());
    assert!(damaged.unwrap_err().to_string().contains("journal.1: damaged"));
}

#[test]
fn no_bad_sector_loses_anything() {
    let (disk, mut told) = (Simulator::new(), Told::default());
    let mut run = Run::begin(disk.clone()).unwrap();
    // The last commit has few pages, and its parity comes from those of the one before.
    for round in [3, 4, 9] {
        told.commit(&mut run, round).unwrap();
    }
    let check = |disk: Arc<dyn Storage>| {
        let look = |store: Store| {
            verify(&store).unwrap();
            assert_eq!(
                (read_memory(&store).unwrap(), records(&store).unwrap()),
                (memory(9), vec![name(9)])
            );
            store
        };
        look(Store::view(disk.clone()).unwrap());
        let store = look(Store::open(Directory::on(disk, Kind::Process).unwrap()).unwrap());
        roll_back(&store).unwrap();
    };
    assert!(disk.each_bad_sector(check).unwrap() > 200);
}

#[test]
fn the_parity_follows_the_pages_through_all_commits() {
    let (disk, mut told) = (Simulator::new(), Told::default());
    let mut run = Run::begin(disk.clone()).unwrap();
    for round in [1, 1, 2, 3, 4, 5, 82, 5] {
        told.commit(&mut run, round).unwrap();
        let slots = disk.open("pages", Access::Read).unwrap().size().unwrap();
        for offset in (0..slots).step_by(7 * PAGE) {
            let copy = disk.fork();
            copy.open("pages", Access::Write).unwrap().write_at(offset, &[0xa5; 9]).unwrap();
            assert_eq!(read_memory(&open(copy).unwrap()).unwrap(), memory(round));
        }
    }
}

#[test]
fn long_frames_come_back_from_any_offset() {
    let store = Run::begin(Simulator::new()).unwrap().store;
    let body = |len: usize| (0..len).map(|at| (at % 251) as u8).collect::<Vec<_>>();
    let bodies = [300_000, 1, 262_144, 4_072, 400_000, 262_120].map(body);
    let (mut log, mut expected) = (store.log().unwrap(), bodies.iter());
    bodies.iter().for_each(|body| log.append(body).unwrap());
    let compare = |_, found: &[u8]| {
        assert!(expected.next().is_some_and(|body| body == found));
        Ok(())
    };
    log.scan(compare).unwrap();
    assert!(expected.next().is_none());
}

#[test]
fn the_room_taken_follows_the_memory_down() {
    let disk = Simulator::new();
    let mut run = Run::begin(disk.clone()).unwrap();
    let mut commit = |round| Told::default().commit(&mut run, round).unwrap();
    let file = disk.open("pages", Access::Read).unwrap();
    let pages = |round| (memory(round).len() + sample::kept().count() + 2) as u64;
    for round in [1, 2, 3, 5, 6] {
        commit(round);
        assert!(file.size().unwrap() / PAGE as u64 <= 2 * pages(round));
    }
    (0..3).for_each(|turn| drop(commit(4 + 5 * turn)));
    let extents =
        std::iter::successors(file.next_data(0).unwrap(), |last| file.next_data(last.end).unwrap());
    let taken = extents.map(|data| data.end - data.start).sum::<u64>() / PAGE as u64;
    assert!(taken <= 2 * pages(14), "{taken} slots take room for {} pages", pages(14));
}
