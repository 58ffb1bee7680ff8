//! Copies of a store that commits and checkpoints at the worst moments.

use std::path::Path;
use std::sync::{Arc, Mutex};

use fastrand::Rng;

use crate::directory::{Directory, Kind};
use crate::storage::{Access, Disk, File, Storage};
use crate::store::tests::{Model, change, pages};
use crate::store::{Options, PoolOptions, Progress, Snapshot, Store};
use crate::{PAGE, Result};

struct Busy {
    store: Store,
    history: Vec<Model>,
    random: Rng,
    /// How much longer it disturbs the copy.
    turns: usize,
}

impl Busy {
    fn take_turn(&mut self) {
        let Some(turns) = self.turns.checked_sub(1) else { return };
        self.turns = turns;
        for _ in 0..self.random.usize(..3) {
            let mut model = self.history[self.history.len() - 1].clone();
            change(&mut self.store, &mut model, &mut self.random).unwrap();
            self.store.commit(1).unwrap();
            self.history.push(model);
            if self.random.bool() {
                self.store.checkpoint().unwrap();
            }
        }
    }
}

/// A disk with reflinks, during which the original goes on.
struct Cloning(Disk, Arc<Mutex<Busy>>);

impl Storage for Cloning {
    fn clone_file(&self, source: &Path, name: &str) -> Result<bool> {
        let copy = self.0.open(name, Access::Write)?;
        let (original, mut offset) =
            (Disk::new(source.parent().unwrap())?.open("image", Access::Read)?, 0);
        self.1.lock().unwrap().take_turn();
        while let Some(data) = original.next_data(offset)? {
            let mut page = [0; PAGE];
            original.read_at(data.start, &mut page)?;
            copy.write_at(data.start, &page)?;
            offset = data.start + PAGE as u64;
            if offset.is_multiple_of(3) {
                self.1.lock().unwrap().take_turn();
            }
        }
        Ok(true)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, name: &str) -> Result<Arc<dyn File>> {
        self.0.create(name)
    }

    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        self.0.open(name, access)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> Result<()> {
        self.0.sync()
    }
}

#[test]
fn a_copy_of_a_busy_store_is_one_of_its_commits_and_can_be_restored() {
    let mut overtaken = 0;
    for seed in 0..120 {
        let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let (source, target) = (scratch.path().join("source"), scratch.path().join("copy"));
        let pool = PoolOptions { key: (seed % 4 < 2).then_some(&[9; 32]), ..Default::default() };
        let directory = Directory::open(&source, Kind::Pool).unwrap();
        let store = Store::in_directory(directory, &Options::default(), &pool).unwrap();
        let mut random = Rng::with_seed(seed);
        let turns = 10 + random.usize(..25);
        let mut busy = Busy { store, history: vec![Model::new()], random, turns };
        (0..10).for_each(|_| busy.take_turn());
        let (first, busy) = (busy.history.len() - 1, Arc::new(Mutex::new(busy)));

        let directory = Directory::open_through(&target, Kind::Pool, |disk| {
            Ok(if seed % 2 == 0 { Arc::new(disk) } else { Arc::new(Cloning(disk, busy.clone())) })
        });
        let meddler = busy.clone();
        let progress = Progress::new(move |_, _| meddler.lock().unwrap().take_turn());
        Store::copy(&source, directory.unwrap(), &pool, &progress)
            .unwrap()
            .close_compact()
            .unwrap();

        let (copy, mut busy) = (Snapshot::retry(&target, &pool, Ok).unwrap(), busy.lock().unwrap());
        let commits = copy.counters().commits as usize;
        assert!(commits >= first && pages(&copy) == busy.history[commits], "seed {seed}");
        overtaken += usize::from(commits > first);
        busy.turns = 5;
        (0..5).for_each(|_| busy.take_turn());
        busy.store.restore(&copy, &Progress::default()).unwrap();
        busy.store.trim().unwrap();
        assert!(pages(&busy.store) == busy.history[commits], "seed {seed}");
    }
    assert!(overtaken > 60, "only {overtaken} copies were overtaken");
}
