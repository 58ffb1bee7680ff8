//! Random programs over two pools, against a model, with the power cut at random points.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::Index;

use super::attachment::Attachment;
use super::raw::Raw;
use super::*;
use crate::heap::Map;
use crate::storage::{Disk, Recorder, Replay, Simulator};
use crate::store::{Key, Progress};

// SAFETY: each test uses its own pools, from one thread.
const RAW: Raw = unsafe { Raw::new() };
const NAMES: [&str; 2] = ["one", "two"];

#[derive(Clone, Debug)]
enum Step {
    Alloc(usize, u64),
    Realloc(Index, u64),
    Free(Index),
    Store(Index, Index, u8),
    Psync(usize),
    Begin,
    Commit,
    Abort,
    Reattach,
}

fn step() -> impl Strategy<Value = Step> {
    let size = || prop_oneof![4 => 1..100u64, 2 => 20_000..33_000u64, 1 => 60_000..140_000u64];
    prop_oneof![
        5 => (0..2usize, size()).prop_map(|(pool, size)| Step::Alloc(pool, size)),
        2 => (any::<Index>(), size()).prop_map(|(object, size)| Step::Realloc(object, size)),
        3 => any::<Index>().prop_map(Step::Free),
        9 => any::<(Index, Index, u8)>().prop_map(|(object, at, byte)| Step::Store(object, at, byte)),
        3 => (0..2usize).prop_map(Step::Psync),
        3 => Just(Step::Begin),
        3 => Just(Step::Commit),
        1 => Just(Step::Abort),
        1 => Just(Step::Reattach),
    ]
}

/// The live objects of both pools, by ObjectID.
type Objects = BTreeMap<u64, Vec<u8>>;

fn pool_of(oid: u64) -> u32 {
    (oid >> 32) as u32
}

#[derive(Default)]
struct Model {
    current: Objects,
    durable: Objects,
    /// The first sizes of objects allocated outside a transaction since their pool's last commit.
    unsaved: BTreeMap<u64, usize>,
    /// Resized in place outside a transaction, and left alone by transactions until a `psync`.
    resized: BTreeSet<u64>,
    open: Option<Open>,
}

struct Open {
    before: Objects,
    /// The bytes of each object that the transaction takes along.
    taken: Vec<(u64, std::ops::Range<usize>)>,
}

impl Model {
    fn pick(&self, index: &Index) -> Option<u64> {
        let oid = *self.current.keys().nth(index.index(self.current.len().max(1)))?;
        (self.open.is_none() || !self.resized.contains(&oid)).then_some(oid)
    }

    fn take(&mut self, oid: u64, range: std::ops::Range<usize>) {
        self.open.iter_mut().for_each(|open| open.taken.push((oid, range.clone())));
    }

    fn add(&mut self, oid: u64, bytes: Vec<u8>) {
        self.take(oid, 0..bytes.len());
        if self.open.is_none() {
            self.unsaved.insert(oid, bytes.len());
        }
        assert!(self.current.insert(oid, bytes).is_none());
    }

    fn remove(&mut self, oid: u64) -> Vec<u8> {
        self.take(oid, 0..0);
        if self.open.is_none() && self.unsaved.remove(&oid).is_some() {
            self.resized.remove(&oid);
        }
        self.current.remove(&oid).unwrap()
    }

    fn psync(&mut self, pool: u32) {
        let settled = self.open.as_ref().map_or(&self.current, |open| &open.before);
        self.durable.retain(|&oid, _| pool_of(oid) != pool);
        self.durable.extend(settled.clone().into_iter().filter(|(oid, _)| pool_of(*oid) == pool));
        self.unsaved.retain(|&oid, _| pool_of(oid) != pool);
        self.resized.retain(|&oid| pool_of(oid) != pool);
    }

    fn commit(&mut self, open: Open) {
        let touched =
            |oid: &u64| open.taken.iter().any(|(other, _)| pool_of(*other) == pool_of(*oid));
        for (oid, size) in self.unsaved.clone().into_iter().filter(|(oid, _)| touched(oid)) {
            self.unsaved.remove(&oid);
            self.durable.insert(oid, vec![0; size]);
        }
        for (oid, range) in open.taken {
            let Some(bytes) = self.current.get(&oid) else {
                self.durable.remove(&oid);
                continue;
            };
            let durable = self.durable.entry(oid).or_default();
            durable.resize(bytes.len(), 0);
            let range = range.start.min(bytes.len())..range.end.min(bytes.len());
            durable[range.clone()].copy_from_slice(&bytes[range]);
        }
    }
}

fn attach(home: &Home, key: Option<&Key>, read_only: bool) -> [u32; 2] {
    NAMES.map(|name| {
        RAW.keep(Pool::options().home(home).key(key).read_only(read_only).attach(name).unwrap())
    })
}

fn detach(pools: [u32; 2]) {
    pools.into_iter().for_each(|pool| RAW.detach(pool).unwrap());
}

fn attachment(pool: u32) -> Arc<Attachment> {
    process::Process::current().find(pool).unwrap()
}

fn objects(pools: [u32; 2]) -> Objects {
    let mut found = Objects::new();
    for pool in pools.map(attachment) {
        for object in Map::load(&pool.mapping).unwrap().objects(&pool.mapping).map(Result::unwrap) {
            let mut bytes = vec![0; object.size as usize];
            pool.mapping.get(object.offset, &mut bytes);
            found.insert(pool.oid(object.offset), bytes);
        }
    }
    found
}

fn perform(step: &Step, model: &mut Model, pools: [u32; 2]) -> Option<()> {
    match *step {
        Step::Alloc(pool, size) => {
            model.add(RAW.alloc(pools[pool], size).unwrap(), vec![0; size as usize])
        }
        Step::Realloc(object, size) => {
            let old = model.pick(&object)?;
            let (new, old_size) = (RAW.realloc(old, size).unwrap(), model.current[&old].len());
            if new == old {
                model.current.get_mut(&old)?.resize(size as usize, 0);
                model.take(old, old_size.min(size as usize)..size as usize);
                model.resized.extend(model.open.is_none().then_some(old));
            } else {
                let mut bytes = model.remove(old);
                bytes.resize(size as usize, 0);
                model.add(new, bytes);
            }
        }
        Step::Free(object) => {
            let oid = model.pick(&object)?;
            RAW.free(oid).unwrap();
            model.remove(oid);
        }
        Step::Store(object, at, byte) => {
            let oid = model.pick(&object)?;
            let bytes = model.current.get_mut(&oid)?;
            let start = at.index(bytes.len());
            let range = start..bytes.len().min(start + 1 + 40 * usize::from(byte));
            bytes[range.clone()].fill(byte % 4);
            if model.open.is_some() {
                RAW.tx_add(oid + start as u64, range.len() as u64).unwrap();
            }
            attachment(pool_of(oid))
                .mapping
                .put(u64::from(oid as u32) + start as u64, &bytes[range.clone()]);
            model.take(oid, range);
        }
        Step::Psync(pool) => {
            RAW.psync(pools[pool]).unwrap();
            model.psync(pools[pool]);
        }
        Step::Begin if model.open.is_none() => {
            RAW.tx_begin().unwrap();
            model.open = Some(Open { before: model.current.clone(), taken: Vec::new() });
        }
        Step::Commit => {
            let open = model.open.take()?;
            RAW.tx_commit().unwrap();
            model.commit(open);
        }
        Step::Abort => {
            model.current = model.open.take()?.before;
            RAW.tx_abort().unwrap();
        }
        Step::Begin | Step::Reattach => {}
    }
    Some(())
}

/// Runs `steps`, and returns the trace's length and the durable objects after each.
fn run(home: &Home, key: Option<&Key>, steps: &[Step], trace: &Path) -> Vec<(u64, Objects)> {
    let (pools, mut model, mut history) =
        (attach(home, key, false), Model::default(), vec![(0, Objects::new())]);
    for step in steps.iter().chain(&[Step::Abort]) {
        perform(step, &mut model, pools);
        if matches!(step, Step::Reattach) && model.open.is_none() {
            detach(pools);
            attach(home, key, false);
            model = Model {
                current: model.durable.clone(),
                durable: model.durable,
                ..Model::default()
            };
        }
        assert!(objects(pools) == model.current, "wrong objects after {step:?}");
        history.push((trace.metadata().unwrap().len(), model.durable.clone()));
    }
    detach(pools);
    history
}

fn survives_power_cuts(key: Option<&Key>, steps: &[Step], seed: u64) {
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let (path, trace) = (scratch.path().join("home"), scratch.path().join("trace"));
    for name in NAMES {
        Pool::options().home(&Home::at(&path).unwrap()).key(key).create(name).unwrap();
    }
    let before = Simulator::load(&path).unwrap();
    let home = Home::on(Arc::new(Recorder::new(Disk::new(&path).unwrap(), &trace).unwrap()));
    let history = run(&home, key, steps, &trace);

    let (mut replay, mut random) =
        (Replay::new(&before, &trace).unwrap(), fastrand::Rng::with_seed(seed));
    for [(start, old), (end, new)] in
        history.windows(2).map(|pair| [&pair[0], &pair[1]]).filter(|[a, b]| a.0 < b.0)
    {
        // The writes that decide a commit are short and come last.
        let near_the_end =
            |random: &mut fastrand::Rng| end.saturating_sub(random.u64(..9000)).max(*start);
        let mut cuts =
            [random.u64(*start..*end), near_the_end(&mut random), near_the_end(&mut random), *end];
        cuts.sort();
        for cut in cuts {
            let copy = tempfile::tempdir_in(scratch.path()).unwrap();
            replay.power_cut(cut, random.u64(..)).unwrap().save(copy.path()).unwrap();
            let home = Home::at(copy.path()).unwrap();
            home.check(NAMES[0], key, &Progress::default()).unwrap();
            for read_only in [true, false] {
                let pools = attach(&home, key, read_only);
                let found = objects(pools);
                detach(pools);
                assert!(
                    found == *new || (cut < *end && found == *old),
                    "cut at {cut} of {start}..{end}"
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: crate::storage::effort::share_of(40) as u32, max_shrink_iters: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn plain_pools_survive_power_cuts(steps in prop::collection::vec(step(), 20..70), seed: u64) {
        survives_power_cuts(None, &steps, seed);
    }

    #[test]
    fn encrypted_pools_survive_power_cuts(steps in prop::collection::vec(step(), 20..70), seed: u64) {
        survives_power_cuts(Some(&[3; 32]), &steps, seed);
    }
}
