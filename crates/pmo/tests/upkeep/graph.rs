//! A random graph of C objects in two pools, and its model.
//!
//! An object is its number, then `LINKS` pairs of an ObjectID and how far inside its target that
//! points. Its last word is its number again.

use std::collections::BTreeMap;

use fastrand::Rng;
use pmo::pool::{CollectOptions, CompactOptions};
use pmo::storage::Access;
use pmo::store::{Key, Progress};
use pmo::{Home, Pool, Result};

use crate::{RAW, load, store};

pub const NAMES: [&str; 2] = ["one", "two"];
const LINKS: usize = 3;
/// The second is not aligned.
const OFFSETS: [usize; LINKS] = [16, 35, 56];

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    size: u64,
    /// A number, and an offset in that object.
    links: [Option<(u64, u64)>; LINKS],
}

/// The reachable objects, by number. The roots are 0 and 1.
pub type Model = BTreeMap<u64, Node>;

fn prune(model: &mut Model) {
    let (mut all, mut work) = (std::mem::take(model), vec![0, 1]);
    while let Some(number) = work.pop() {
        if let Some(node) = all.remove(&number) {
            work.extend(node.links.iter().flatten().map(|link| link.0));
            model.insert(number, node);
        }
    }
}

/// Both pools, attached until this is dropped.
pub struct Attached([u32; 2]);

impl Attached {
    pub fn new(home: &Home, key: Option<&Key>, read_only: bool) -> Result<Self> {
        let attach = |name| Pool::options().home(home).key(key).read_only(read_only).attach(name);
        Ok(Self([attach(NAMES[0])?, attach(NAMES[1])?].map(|pool| RAW.keep(pool))))
    }

    /// What the roots reach, and where it is. Every access is guarded.
    pub fn read(&self) -> (Model, BTreeMap<u64, u64>) {
        let (mut model, mut oids) = (Model::new(), BTreeMap::new());
        let mut work = self.0.map(|pool| RAW.root(pool, 0).unwrap()).to_vec();
        while let Some(oid) = work.pop() {
            let (number, size) = (load(oid), load(oid + 8));
            if let Some(known) = oids.insert(number, oid) {
                assert_eq!(known, oid, "object {number} exists twice");
                continue;
            }
            assert_eq!(load(oid + size - 8), number);
            assert!(RAW.guard(oid, size + 1, Access::Read).is_err());
            let links = OFFSETS.map(|at| {
                let (target, inside) = (load(oid + at as u64), load(oid + at as u64 + 8));
                (target != 0).then(|| work.push(target - inside))?;
                Some((load(target - inside), inside))
            });
            model.insert(number, Node { size, links });
        }
        (model, oids)
    }

    fn make(&self, number: u64, random: &mut Rng) -> Result<(u64, Node)> {
        let pool = self.0[usize::from(random.u8(..6) == 0)];
        let size = [80, 80, 80, 200, 200, 3000, 9000, 70_000][random.usize(..8)] + random.u64(..9);
        let layout = if random.u8(..8) == 0 { 0 } else { RAW.register_type(pool, 0, &OFFSETS)? };
        let oid = RAW.alloc_typed(pool, layout, size)?;
        if random.u8(..30) == 0 {
            RAW.pin(oid, true)?;
            RAW.pin(oid, false)?;
        }
        Ok((oid, fill(oid, number, size)))
    }

    /// One transaction that adds, relinks and frees objects. Afterwards `model` is what it would
    /// leave, whether or not it commits.
    pub fn change(&self, model: &mut Model, changes: usize, random: &mut Rng) -> Result<()> {
        let (found, mut oids) = self.read();
        assert_eq!(&found, model);
        RAW.tx_begin()?;
        let changed = (0..changes).try_for_each(|_| {
            let pick = |random: &mut Rng| *model.keys().nth(random.usize(..model.len())).unwrap();
            let (holder, other, link) = (pick(random), pick(random), random.usize(..LINKS));
            let old = model[&holder].links[link];
            let target = match random.u8(..10) {
                0 if other > 1 => return free(model, &oids, other),
                1 | 2 if old.is_none() || random.u8(..4) == 0 => other,
                _ => {
                    let number = random.u64(2..) | 2;
                    let (oid, node) = self.make(number, random)?;
                    oids.insert(number, oid);
                    model.insert(number, node);
                    set_link(model, &oids, (number, random.usize(..LINKS)), old)?;
                    number
                }
            };
            let inside = if random.bool() { 0 } else { random.u64(..model[&target].size) };
            set_link(model, &oids, (holder, link), Some((target, inside)))
        });
        prune(model);
        changed.or_else(|error| RAW.tx_abort().and(Err(error)))?;
        RAW.tx_commit()
    }

    /// Copies a link within one object by plain stores, and leaves them for compaction to commit.
    pub fn store_plainly(&self, model: &mut Model, pool: usize, random: &mut Rng) {
        let (_, oids) = self.read();
        let own: Vec<_> =
            oids.iter().filter(|(_, oid)| (*oid >> 32) as u32 == self.0[pool]).collect();
        let (&(number, oid), from, to) =
            (random.choice(&own).unwrap(), random.usize(..LINKS), random.usize(..LINKS));
        for word in [0, 8] {
            store(oid + OFFSETS[to] as u64 + word, load(oid + OFFSETS[from] as u64 + word));
        }
        let links = &mut model.get_mut(number).unwrap().links;
        links[to] = links[from];
        prune(model);
    }

    /// Returns how many objects have moved, and whether the pass is over.
    pub fn compact(&self, pool: usize, slice: Option<u64>) -> Result<(u64, bool)> {
        let done = RAW.compact(self.0[pool], &CompactOptions::default().slice(slice))?;
        Ok((done.moved_objects, done.finished))
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // The disk may have failed.
        self.0.map(|pool| RAW.detach(pool)).into_iter().for_each(drop);
    }
}

fn fill(oid: u64, number: u64, size: u64) -> Node {
    [(0, number), (8, size), (size - 8, number)]
        .into_iter()
        .for_each(|(at, it)| store(oid + at, it));
    Node { size, links: [None; LINKS] }
}

fn set_link(
    model: &mut Model,
    oids: &BTreeMap<u64, u64>,
    (holder, link): (u64, usize),
    target: Option<(u64, u64)>,
) -> Result<()> {
    let at = oids[&holder] + OFFSETS[link] as u64;
    RAW.tx_add(at, 16)?;
    store(at, target.map_or(0, |(number, inside)| oids[&number] + inside));
    store(at + 8, target.map_or(0, |(_, inside)| inside));
    model.get_mut(&holder).unwrap().links[link] = target;
    Ok(())
}

/// Links to the object go where its first link went.
fn free(model: &mut Model, oids: &BTreeMap<u64, u64>, number: u64) -> Result<()> {
    let is_it = |link: &Option<(u64, u64)>| link.is_some_and(|link| link.0 == number);
    let heir = model.remove(&number).unwrap().links.into_iter().find(|link| !is_it(link)).flatten();
    for (holder, node) in model.clone() {
        let mut links = (0..LINKS).filter(|&link| is_it(&node.links[link]));
        links.try_for_each(|link| set_link(model, oids, (holder, link), heir))?;
    }
    RAW.free(oids[&number])
}

/// Makes both pools, with a graph that has holes between its objects.
pub fn build(home: &Home, key: Option<&Key>, rounds: usize, random: &mut Rng) -> Model {
    let mut model = Model::new();
    for (number, name) in (0..).zip(NAMES) {
        let pool = RAW.keep(Pool::options().home(home).key(key).create(name).unwrap());
        let root = RAW.root(pool, 80).unwrap();
        RAW.set_type(root, RAW.register_type(pool, 0, &OFFSETS).unwrap()).unwrap();
        model.insert(number, fill(root, number, 80));
        RAW.psync(pool).and_then(|()| RAW.detach(pool)).unwrap();
    }
    let (pools, mut spacers) = (Attached::new(home, key, false).unwrap(), Vec::new());
    for _ in 0..rounds {
        spacers.extend((0..8).map(|_| pools.make(u64::MAX, random).unwrap().0));
        pools.change(&mut model, 12, random).unwrap();
    }
    // A few stay as garbage.
    spacers.into_iter().skip(3).for_each(|oid| RAW.free(oid).unwrap());
    pools.0.into_iter().for_each(|pool| RAW.psync(pool).unwrap());
    model
}

pub fn collect(home: &Home, key: Option<&Key>) -> Result<usize> {
    let options = CollectOptions::default().free(true).key(key);
    let found = home.collect(&NAMES, &options)?;
    assert_eq!(found.dangling, []);
    Ok(found.garbage.len())
}

/// Verifies both pools, and returns their graph and the number of all their objects.
pub fn examine(home: &Home, key: Option<&Key>) -> (Model, usize) {
    let objects = NAMES.map(|name| home.check(name, key, &Progress::default()).unwrap().objects);
    (Attached::new(home, key, true).unwrap().read().0, (objects[0] + objects[1]) as usize)
}
