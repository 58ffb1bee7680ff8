//! The collections against std's, through aborts, compaction, power cuts and hostile bytes.

use std::borrow::Cow;
use std::fmt::Debug;

use fastrand::Rng;
use pmo::directory::Kind;
use pmo::storage::{Fault, Simulator};
use pmo::store::{Options, Store};
use pmo::{Error, Home, OrderedKey, PAGE, POrderedMap, PString, Pool};

use crate::follower::Follower;
use crate::model::{Model, Root};
use crate::{errno, follow, home, home_for_children, objects, open};

#[test]
fn they_match_std_as_they_grow_and_shrink_to_nothing() {
    let ((_scratch, home), mut random) = (home(), Rng::with_seed(1));
    let (pool, mut model) = (open(&home), Model::default());
    pool.root(Root::new).unwrap();
    let empty = objects(&home);
    for round in 0..200 {
        model.change(&pool, 60, if round < 70 { 9 } else { 2 }, &mut random).unwrap();
        let abandoned = pool.transaction(|_| {
            model.clone().change(&pool, 30, 5, &mut random)?;
            Err::<(), _>(Error::refused(libc::EINTR, "abandoned"))
        });
        assert_eq!(errno(abandoned), libc::EINTR);
        if round % 25 == 24 {
            pool.compact().unwrap();
            assert_eq!(pool.read(Model::read).unwrap(), model);
        }
    }
    while model != Model::default() {
        model.change(&pool, 100, 0, &mut random).unwrap();
    }
    assert_eq!(objects(&home), empty);
    model.change(&pool, 2000, 10, &mut random).unwrap();
    pool.transaction(|tx| tx.dispose(tx.get(tx.root::<Root>()?.unwrap())?)).unwrap();
    assert_eq!(objects(&home), 1);
}

/// Another process follows each run, up to the write at which the power fails.
#[test]
fn a_power_cut_leaves_a_commit_no_older_than_the_last_acknowledged() {
    if Follower::took_over() {
        return;
    }
    let seed = std::env::var("SEED").map_or(2, |seed| seed.parse().unwrap());
    let (scratch, mut random) = (home_for_children().0, Rng::with_seed(seed));
    let path = scratch.path().join("home");
    let (mut disk, mut model, mut cut_short) = (Simulator::new(), Model::default(), 0);
    disk.on_disk(&path, || drop(open(&Home::at(&path).unwrap())));
    let mut followed = 0;
    for _ in 0..40 {
        let mut attempted = model.clone();
        disk.fail_after(random.u64(..150), Fault::Stop);
        let outcome = disk.on_disk(&path, || {
            let home = Home::at(&path).unwrap();
            let follower = Follower::start(&home);
            follower.await_commit();
            let outcome = Pool::options().home(&home).attach("pool").and_then(|pool| {
                (0..12).try_for_each(|round| {
                    attempted.change(&pool, 20, 6, &mut random)?;
                    model = attempted.clone();
                    if round == 6 { pool.compact().map(drop) } else { Ok(()) }
                })
            });
            followed += follower.finish();
            outcome
        });
        cut_short += u32::from(outcome.is_err());
        disk = disk.power_cut(random.u64(..));
        let found =
            disk.on_disk(&path, || follow(&Home::at(&path).unwrap()).read(Model::read).unwrap());
        assert!(found == model || found == attempted);
        model = found;
    }
    assert!(cut_short > 8 && followed > 0 && model != Model::default(), "{cut_short}, {followed}");
}

#[test]
fn an_insert_that_finds_no_room_cannot_be_committed_half_done() {
    let (_scratch, home) = home();
    let pool = Pool::options().home(&home).limit(1 << 20).create("pool").unwrap();
    let root = pool.root(POrderedMap::<u64, u64>::new).unwrap();
    let filled = pool.transaction(|tx| {
        let map = tx.get(root)?;
        Ok((0..).take_while(|key| map.insert(tx, key, key).is_ok()).count())
    });
    assert_eq!(errno(filled), libc::ECANCELED);
    assert_eq!(pool.read(|reader| reader.get(root)?.iter(reader).map(Iterator::count)).unwrap(), 0);
}

#[test]
fn keys_sort_as_their_values_do() {
    fn check<K: OrderedKey<Owned = K> + PartialEq + Debug>(sorted: &[K]) {
        for last in [true, false] {
            let encode = |key: &K| {
                let mut bytes = Vec::new();
                key.encode(last, &mut bytes);
                assert_eq!(K::decode(&mut &bytes[..], last).as_ref(), Some(key));
                bytes
            };
            assert!(sorted.iter().map(encode).is_sorted_by(|a, b| a < b), "{sorted:?}");
        }
    }
    check(&[i64::MIN, -1, 0, 1, 256, i64::MAX]);
    check(&[0, 255, 256, u128::MAX]);
    check(&[f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-300, 2.0, f64::INFINITY]);
    check(&[(false, 'é'), (true, '\0'), (true, '好')]);
    check(&[(vec![], 9u8), (vec![0], 0), (vec![0, 0], 0), (vec![0, 1], 0), (vec![255], 0)]);
}

#[test]
fn text_has_prefixes_and_is_lent_only_where_it_cannot_change() {
    let (_scratch, home) = home();
    let pool = open(&home);
    let root = pool.root(POrderedMap::<str, PString>::new).unwrap();
    let is_lent = |reader: &pmo::Reader<'_>| {
        let map = reader.get(root)?;
        let keys: Vec<_> = map.prefix(reader, "ab")?.map(|entry| entry.unwrap().0).collect();
        assert_eq!(keys, ["ab", "ab\0", "abc"]);
        assert_eq!((map.range(reader, "b".."a")?.count(), map.prefix(reader, "")?.count()), (0, 6));
        let text = map.last(reader)?.unwrap().1.as_str(reader)?;
        assert_eq!(text, "b");
        Ok(matches!(text, Cow::Borrowed(_)))
    };
    let in_transaction = pool.transaction(|tx| {
        for key in ["b", "abc", "ab", "", "ab\0", "ac"] {
            let text = PString::new(tx, key)?;
            tx.get(root)?.insert(tx, key, &text)?;
        }
        is_lent(tx)
    });
    let lent = [in_transaction, follow(&home).read(is_lent), pool.read(is_lent)];
    assert_eq!(lent.map(Result::unwrap), [false, false, true]);
}

/// The pool's checksums are valid, but its contents are not.
#[test]
fn hostile_bytes_are_errors() {
    let ((scratch, home), mut random, mut errors) = (home(), Rng::with_seed(3), 0);
    type Root = (POrderedMap<str, PString>, pmo::PDeque<u8>);
    let key = |number: u32| format!("{number:0width$}", width = number as usize % 40);
    let make = |tx: &mut pmo::Transaction<'_>| {
        let root: Root = (POrderedMap::new(tx)?, pmo::PDeque::new(tx)?);
        for number in 0..120 {
            let text = PString::new(tx, "text")?;
            root.0.insert(tx, &key(number), &text).and_then(|_| root.1.push_front(tx, &1))?;
        }
        Ok(root)
    };
    for round in 0..400 {
        Pool::options().home(&home).limit(4 << 20).create("pool").unwrap().root(make).unwrap();
        let mut store =
            Store::open(&scratch.path().join("pool"), Kind::Pool, &Options::default()).unwrap();
        let mut bytes = vec![0; store.extent() as usize * PAGE];
        store.read(0, &mut bytes).unwrap();
        let words = bytes.as_chunks::<8>().0.iter().enumerate();
        let words: Vec<_> = words.filter(|(_, word)| ![[0; 8], [b'0'; 8]].contains(word)).collect();
        let mut diffs = Vec::new();
        for _ in 0..1 + round % 9 {
            let (at, other) =
                (8 * random.choice(&words).unwrap().0 as u64, random.choice(&words).unwrap().1);
            let small = random.u64(..70).to_le_bytes();
            pmo::diff::encode_bytes(at, [other, &small, &[0xff; 8]][random.usize(..3)], &mut diffs);
        }
        store.append(&diffs).and_then(|()| store.commit(1)).unwrap();
        drop(store);
        let used = Pool::options().home(&home).attach("pool").and_then(|pool| {
            let root = pool.root(make)?;
            let _ = pool.read(|reader| {
                let map = reader.get(root)?.0;
                let all = map.iter(reader)?.chain(map.iter(reader)?.rev()).flatten();
                Ok(all.flat_map(|(_, text)| text.as_str(reader)).count())
            });
            pool.transaction(|tx| {
                let (map, queue) = tx.get(root)?;
                for number in 100..200 {
                    let text = PString::new(tx, "more")?;
                    map.insert(tx, &key(number), &text).and_then(|_| queue.push_back(tx, &2))?;
                    map.remove(tx, &key(number - 100)).and_then(|_| map.pop_last(tx))?;
                }
                tx.dispose((map, queue))
            })
        });
        errors += u32::from(used.is_err());
        home.destroy("pool").unwrap();
    }
    assert!(errors > 150, "only {errors} were noticed");
}
