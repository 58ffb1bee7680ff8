//! What compaction moves, what it leaves, and what that saves.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use pmo::pool::CompactOptions;
use pmo::storage::Access;
use pmo::store::Progress;
use pmo::{Oid, PBox, PMap, PString, PVec, Persistent, Pool, Reader, Result};

use crate::{KEY, RAW, errno, home, load, open, store};

#[derive(Persistent)]
enum Either {
    Number(u64),
    Text(PString),
    Both { flag: bool, pair: (u8, [Option<PBox<u32>>; 2]) },
}

type Shelf = PMap<u32, PVec<Either>>;

fn contents(shelf: Shelf, view: &Reader<'_>) -> Result<BTreeMap<u32, String>> {
    let show = |either: Result<Either>| match either? {
        Either::Number(number) => Ok(number.to_string()),
        Either::Text(text) => text.get(view),
        Either::Both { pair: (_, [_, boxed]), .. } => Ok(boxed.unwrap().get(view)?.to_string()),
    };
    let entry = |entry: Result<(u32, PVec<Either>)>| {
        let (key, list) = entry?;
        Ok((key, list.iter(view)?.map(show).collect::<Result<String>>()?))
    };
    shelf.iter(view)?.map(entry).collect()
}

#[test]
fn rust_containers_move_in_slices_while_other_threads_use_them() {
    let (_scratch, home) = home();
    let pool = open(&home, "pool");
    let root = pool.root(Shelf::new).unwrap();
    let put = |tx: &mut pmo::Transaction<'_>, key: u32| {
        let (list, text, boxed) = (PVec::new(tx)?, PString::new(tx, "text")?, PBox::new(tx, &key)?);
        let both = Either::Both { flag: true, pair: (1, [None, Some(boxed)]) };
        list.extend(tx, &[Either::Number(key.into()), Either::Text(text), both])?;
        tx.get(root)?.insert(tx, &key, &list).map(drop)
    };
    pool.transaction(|tx| (0..5000).try_for_each(|key| put(tx, key))).unwrap();
    pool.transaction(|tx| {
        (0..5000).filter(|key| key % 10 != 0).try_for_each(|key| {
            let list = tx.get(root)?.remove(tx, &key)?;
            tx.dispose(list)
        })
    })
    .unwrap();
    let options = CompactOptions::default().slice(8192);
    let (done, slices) = std::thread::scope(|scope| {
        scope
            .spawn(|| (500..700).for_each(|key| pool.transaction(|tx| put(tx, 10 * key)).unwrap()));
        let mut before = 0;
        let slice = |count| {
            let done = pool.compact_with(&options).unwrap();
            assert!(done.moved_objects - std::mem::replace(&mut before, done.moved_objects) <= 65);
            done.finished.then_some((done, count))
        };
        (1..).find_map(slice).unwrap()
    });
    assert!(done.moved_objects > 1000 && slices > 20, "{done:?} in {slices} slices");
    assert_eq!(errno(pool.read(|_| pool.compact())), libc::EDEADLK);
    drop(pool);
    let expected = (0..7000).step_by(10).map(|key| (key, format!("{key}text{key}"))).collect();
    assert_eq!(open(&home, "pool").read(|view| contents(view.get(root)?, view)).unwrap(), expected);
}

#[derive(Persistent)]
struct Holder {
    plain: [Oid<u64>; 6],
    disguised: Either,
    keyed: PMap<Oid<u64>, ()>,
}

#[test]
fn what_cannot_be_proved_movable_stays() {
    let (_scratch, home) = home();
    let (pool, other) = (open(&home, "pool"), open(&home, "other"));
    let make = |count| {
        pool.transaction(|tx| (0..count).map(|it| tx.alloc(&it)).collect::<Result<Vec<_>>>())
    };
    let (spacers, targets) = (make(50u64).unwrap(), make(7).unwrap());
    let [free, pinned, disguised, keyed, foreign, saved, unnamed] = targets[..] else {
        unreachable!()
    };
    let root = pool.root(|tx| {
        let map = PMap::new(tx)?;
        map.insert(tx, &keyed, &())?;
        tx.pin(pinned)?;
        let plain = [free, pinned, disguised, keyed, foreign, saved];
        Ok(Holder { plain, disguised: Either::Number(disguised.to_bits()), keyed: map })
    });
    let link = other.root(|_| Ok(saved)).unwrap();
    other.snapshot("other, earlier").unwrap();
    other.transaction(|tx| tx.set(link, &foreign)).unwrap();
    pool.transaction(|tx| spacers.iter().try_for_each(|&oid| tx.free(oid))).unwrap();
    pool.snapshot("pool, earlier").unwrap();
    let (root, secret) =
        (root.unwrap(), Pool::options().home(&home).key(&KEY).create("secret").unwrap());
    let stayed = || {
        let Holder { plain, disguised: Either::Number(number), .. } =
            pool.read(|view| view.get(root)).unwrap()
        else {
            unreachable!()
        };
        let values =
            plain.iter().chain([&unnamed]).map(|&oid| pool.read(|view| view.get(oid)).unwrap());
        assert!(values.eq(0..7) && number == disguised.to_bits());
        std::array::from_fn(|index| plain[index] == targets[index])
    };
    let movable = || {
        home.space_map("pool", None, &Progress::default())
            .unwrap()
            .iter()
            .map(|it| it.movable)
            .sum::<u64>()
    };

    assert!(movable() > 0);
    drop(secret);
    assert_eq!(
        (&*pool.compact().unwrap().unread[0].name, stayed(), movable()),
        ("secret", [true; 6], 0)
    );
    pool.compact_with(&CompactOptions::default().ignore_unread(true)).unwrap();
    assert_eq!(stayed(), [false, true, true, true, true, true]);
    ["secret", "other, earlier"].into_iter().for_each(|name| home.destroy(name).unwrap());
    pool.transaction(|tx| tx.unpin(pinned)).unwrap();
    pool.compact().unwrap();
    assert_eq!(stayed(), [false, false, true, true, true, false]);
}

#[test]
fn a_dangling_object_id_does_not_come_to_name_a_moved_object() {
    let (_scratch, home) = home();
    let pool = open(&home, "pool");
    let oids = pool.transaction(|tx| Ok([tx.alloc(&0u8)?, tx.alloc(&1)?, tx.alloc(&2)?])).unwrap();
    let root = pool.root(|_| Ok([oids[0], oids[2], oids[2]])).unwrap();
    pool.transaction(|tx| tx.free(oids[0]).and_then(|()| tx.free(oids[1]))).unwrap();
    assert_eq!(pool.compact().unwrap().moved_objects, 1);
    assert_eq!(pool.read(|view| view.get(root)).unwrap(), [oids[0], oids[1], oids[1]]);
    assert_eq!(errno(pool.read(|view| view.get(oids[0]))), libc::EINVAL);
}

#[test]
fn an_uncommitted_store_in_another_pool_pins_between_slices() {
    let (_scratch, home) = home();
    let [pool, other] = ["pool", "other"].map(|name| RAW.keep(open(&home, name)));
    let layout = RAW.register_type(pool, 8, &[0]).unwrap();
    let [first, second, kept, moved] = [(); 4].map(|()| RAW.alloc_typed(pool, layout, 8).unwrap());
    let (root, far) = (RAW.root(pool, 32).unwrap(), RAW.root(other, 8).unwrap());
    RAW.set_type(root, layout)
        .and_then(|()| RAW.free(first))
        .and_then(|()| RAW.free(second))
        .unwrap();
    let slice = || RAW.compact(pool, &CompactOptions::default().slice(1 << 20)).unwrap();
    assert!(!slice().finished);
    [(root, kept), (root + 8, moved + 7), (far, kept)]
        .into_iter()
        .for_each(|(at, oid)| store(at, oid));
    while !slice().finished {}
    assert_eq!([load(root), load(root + 8)], [kept, first + 7]);
    [pool, other].into_iter().for_each(|pool| RAW.detach(pool).unwrap());
}

/// Fills a pool with a list, and frees nine objects in ten. Returns the rest, with their sizes.
fn thin_out(
    pool: u32,
    layout: u64,
    count: usize,
    sizes: std::ops::RangeInclusive<u64>,
) -> Vec<(u64, u64)> {
    let (mut random, root) = (fastrand::Rng::with_seed(1), RAW.root(pool, 8).unwrap());
    RAW.set_type(root, layout).unwrap();
    let mut objects = Vec::new();
    for size in (0..count).map(|_| random.u64(sizes.clone())) {
        let oid = RAW.alloc_typed(pool, layout, size).unwrap();
        // SAFETY: the guard vouches for the bytes.
        unsafe { RAW.guard(oid, size, Access::Write).unwrap().write_bytes(1, size as usize) };
        objects.push((oid, size));
    }
    RAW.psync(pool).unwrap();
    objects.retain(|&(oid, _)| random.u8(..10) == 0 || RAW.free(oid).map(|()| false).unwrap());
    store(objects.iter().fold(root, |last, &(oid, _)| (store(last, oid), oid).1), 0);
    objects
}

#[test]
fn typed_objects_end_up_within_a_quarter_of_their_bytes() {
    for (count, sizes) in [(250_000, 32..=32), (100_000, 64..=64), (100_000, 40..=300)] {
        let (_scratch, home) = home();
        let pool = RAW.keep(open(&home, "pool"));
        let objects =
            thin_out(pool, RAW.register_type(pool, 0, &[0]).unwrap(), count, sizes.clone());
        let (live, before) =
            (objects.iter().map(|it| it.1).sum::<u64>(), home.info("pool").unwrap().disk_bytes);
        RAW.compact(pool, &CompactOptions::default()).unwrap();
        let after = home.info("pool").unwrap().disk_bytes;
        println!("{sizes:?}: {live} bytes live, {before} on the disk before and {after} after");
        // However small a pool is, its spares take nine pages.
        assert!(before > 10 * live && 4 * (after - 9 * 4096) <= 5 * live);
        let list = std::iter::successors(Some(RAW.root(pool, 0).unwrap()), |&oid| {
            Some(load(oid)).filter(|&it| it != 0)
        });
        assert_eq!(list.count(), 1 + objects.len());
        RAW.detach(pool).unwrap();
    }
}

#[test]
fn untyped_objects_stay_and_every_free_page_is_returned() {
    let (scratch, home) = home();
    let pool = RAW.keep(open(&home, "pool"));
    let objects = thin_out(pool, 0, 20_000, 100..=600);
    let shrunk = RAW.alloc(pool, 65_000).unwrap();
    (0..8000).for_each(|word| store(shrunk + 8 * word, 1));
    RAW.psync(pool).and_then(|()| RAW.realloc(shrunk, 33_000)).unwrap();
    assert_eq!(RAW.compact(pool, &CompactOptions::default()).unwrap().moved_objects, 0);
    assert!(objects.windows(2).all(|pair| load(pair[0].0) == pair[1].0));

    let mut needed = BTreeSet::new();
    for (offset, size) in
        objects.into_iter().chain([(shrunk, 33_000)]).map(|it| (it.0 % (1 << 32), it.1))
    {
        needed.extend(offset / 4096..(offset + size).div_ceil(4096));
        // The slabs of these sizes have all their records in their last page.
        needed.extend((size < 1000).then_some((offset / 4096) | 15));
    }
    // The header, the directory and its table; the root and its record.
    let stored = scratch.path().join("pool/image").metadata().unwrap().blocks() / 8;
    assert_eq!(stored, needed.len() as u64 + 3 + 2);
    RAW.detach(pool).unwrap();
}
