//! The safe Rust interface to pools.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pmo::directory::Kind;
use pmo::store::{Options, Progress, Store};
use pmo::{
    Error, Home, Oid, PAGE, PBox, PMap, PString, PVec, Persistent, Pool, Result, Transaction,
};
use tempfile::TempDir;

fn home() -> (TempDir, Home) {
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let home = Home::at(scratch.path()).unwrap();
    (scratch, home)
}

fn open(home: &Home, name: &str) -> Pool {
    Pool::options().home(home).open(name).unwrap()
}

fn get<T: Persistent>(pool: &Pool, oid: Oid<T>) -> Result<T> {
    pool.read(|view| view.get(oid))
}

fn objects(home: &Home, name: &str) -> u64 {
    home.check(name, None, &Progress::default()).unwrap().objects
}

#[derive(Persistent, Debug, PartialEq)]
enum Shape<T> {
    Empty,
    Pair(T, T),
    Named { r#type: char, corners: [(bool, f32); 2], inner: Option<i128> },
}

#[derive(Persistent)]
struct Node {
    label: PString,
    next: Option<PBox<Node>>,
}

#[derive(Persistent)]
struct Everything {
    words: PMap<str, PVec<PString>>,
    shapes: PVec<Shape<u8>>,
    list: Option<PBox<Node>>,
}

fn everything(tx: &mut Transaction<'_>, nodes: usize) -> Result<Everything> {
    let (words, shapes, mut list) = (PMap::new(tx)?, PVec::new(tx)?, None);
    for key in ["", "ключ", "two words"] {
        let (values, value) = (PVec::new(tx)?, PString::new(tx, key)?);
        values.push(tx, &value)?;
        words.insert(tx, key, &values)?;
    }
    let named = Shape::Named { r#type: '好', corners: [(true, 1.5); 2], inner: Some(-1) };
    shapes.extend(tx, &[Shape::Empty, Shape::Pair(1, 2), named])?;
    for _ in 0..nodes {
        let node = Node { label: PString::new(tx, "node")?, next: list };
        list = Some(PBox::new(tx, &node)?);
    }
    Ok(Everything { words, shapes, list })
}

#[test]
fn values_outlive_their_attachment_and_are_freed_whole() {
    let (_scratch, home) = home();
    let pool = open(&home, "pool");
    let oid = pool.transaction(|tx| everything(tx, 50_000).and_then(|it| tx.alloc(&it))).unwrap();
    pool.detach().unwrap();
    let pool = open(&home, "pool");
    let read = |view: &pmo::Reader<'_>| {
        let Everything { words, shapes, .. } = view.get(oid)?;
        Ok((
            words.get(view, "ключ")?.unwrap().get(view, 0)?.unwrap().get(view)?,
            shapes.to_vec(view)?,
        ))
    };
    let (word, shapes) = pool.read(read).unwrap();
    assert_eq!(word, "ключ");
    assert_eq!(shapes[..2], [Shape::Empty, Shape::Pair(1, 2)]);
    assert_eq!(
        shapes[2],
        Shape::Named { r#type: '好', corners: [(true, 1.5); 2], inner: Some(-1) }
    );
    pool.transaction(|tx| tx.free(oid)).unwrap();
    assert_eq!(objects(&home, "pool"), 0);
    assert_eq!(pool.transaction(|tx| tx.free(oid)).unwrap_err().errno(), libc::EINVAL);
}

#[test]
fn errors_and_panics_roll_back() {
    let (_scratch, home) = home();
    let pool = open(&home, "pool");
    let root = pool.root(|_| Ok(1u32)).unwrap();
    let spoil =
        |tx: &mut Transaction<'_>| tx.set(root, &2).and_then(|()| everything(tx, 3)).map(drop);
    let failed = pmo::transaction(&[&pool], |tx| -> Result<(), Box<dyn std::error::Error>> {
        spoil(tx)?;
        Err("changed my mind".into())
    });
    assert_eq!(failed.unwrap_err().to_string(), "changed my mind");
    let panics =
        || pool.transaction(|tx| spoil(tx).map(|()| std::panic::resume_unwind(Box::new(()))));
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    let outer = pool.transaction(|tx| {
        pool.transaction(spoil)?;
        assert_eq!((tx.get(root)?, get(&pool, root)?), (2, 2));
        pool.transaction(|_| Err::<(), _>(Error::refused(1, "inner"))).unwrap_err();
        Ok(())
    });
    assert_eq!(outer.unwrap_err().errno(), libc::ECANCELED);
    assert_eq!(pool.read(|_| pool.transaction(spoil)).unwrap_err().errno(), libc::EDEADLK);
    pool.transaction(|tx| tx.update(root, |_, value| Ok(std::mem::replace(value, *value + 10))))
        .unwrap();
    assert_eq!((get(&pool, root).unwrap(), objects(&home, "pool")), (11, 1));
}

#[test]
fn a_changed_struct_is_refused() {
    #[derive(Persistent)]
    struct Old {
        low: u32,
        high: u32,
        list: PVec<u32>,
    }
    #[derive(Persistent)]
    struct Swapped {
        high: u32,
        low: u32,
        list: PVec<u32>,
    }
    #[derive(Persistent)]
    struct Signed {
        low: u32,
        high: i32,
        list: PVec<u32>,
    }
    #[derive(Persistent)]
    struct Deeper {
        low: u32,
        high: u32,
        list: PVec<f32>,
    }

    let (_scratch, home) = home();
    open(&home, "pool").root(|tx| Ok(Old { low: 1, high: 2, list: PVec::new(tx)? })).unwrap();
    let pool = open(&home, "pool");
    let message = pool.root::<Swapped>(|_| unreachable!()).unwrap_err().to_string();
    assert!(message.contains("layout") && message.contains("Swapped"), "{message}");
    assert!(pool.root::<Signed>(|_| unreachable!()).is_err());
    assert!(pool.root::<Deeper>(|_| unreachable!()).is_err());
    let deeper = pool.read(|reader| reader.get(reader.root::<Deeper>()?.unwrap())).unwrap();
    assert!(pool.transaction(|tx| deeper.list.push(tx, &1.0)).is_err());
    assert_eq!(get(&pool, pool.root::<Old>(|_| unreachable!()).unwrap()).unwrap().high, 2);
}

#[test]
fn containers_behave_like_those_of_std() {
    let (_scratch, home) = home();
    let pool = open(&home, "pool");
    let root = pool.root(|tx| Ok((PMap::<u16, u64>::new(tx)?, PVec::<u64>::new(tx)?))).unwrap();
    let (map, vec) = get(&pool, root).unwrap();
    let (mut model, mut random) = ((BTreeMap::new(), Vec::new()), fastrand::Rng::with_seed(1));
    for round in 0..200 {
        let mut next = model.clone();
        let outcome = pool.transaction(|tx| {
            for _ in 0..100 {
                let (key, value) = (random.u16(..10 + 20 * round), random.u64(..));
                assert_eq!(map.get(tx, &key)?, next.0.get(&key).copied());
                if random.u8(..5) < 2 {
                    assert_eq!(
                        (map.remove(tx, &key)?, vec.pop(tx)?),
                        (next.0.remove(&key), next.1.pop())
                    );
                    continue;
                }
                assert_eq!(map.insert(tx, &key, &value)?, next.0.insert(key, value));
                vec.extend(tx, &[value; 3])?;
                next.1.extend([value; 3]);
                let old = next.1.get_mut(usize::from(key)).map(|place| std::mem::replace(place, 7));
                assert_eq!(vec.set(tx, key.into(), &7).ok(), old);
            }
            if round % 3 == 0 { Err(Error::refused(1, "abort")) } else { Ok(()) }
        });
        model = if outcome.is_ok() { next } else { model };
    }
    drop(pool);
    let stored = open(&home, "pool")
        .read(|view| Ok((map.iter(view)?.collect::<Result<_>>()?, vec.to_vec(view)?)));
    assert!(stored.unwrap() == model);
    assert_eq!(objects(&home, "pool"), 5 + model.0.len() as u64);
}

#[test]
fn threads_see_whole_transactions_over_two_pools() {
    let (_scratch, home) = home();
    let (one, two) = (open(&home, "one"), open(&home, "two"));
    let (left, right) =
        (one.root(|_| Ok([0u64; 99])).unwrap(), two.root(|_| Ok([0u64; 99])).unwrap());
    std::thread::scope(|scope| {
        for pools in [[&one, &two], [&two, &one]] {
            scope.spawn(move || {
                for _ in 0..200 {
                    let add = |tx: &mut Transaction<'_>| {
                        let count = tx.get(left)?[0] + 1;
                        tx.set(right, &[u64::MAX; 99])?;
                        tx.set(left, &[count; 99]).and_then(|()| tx.set(right, &[count; 99]))
                    };
                    pmo::transaction(&pools, add).unwrap();
                    let seen = get(pools[0], right).unwrap();
                    assert!(seen == [seen[0]; 99] && seen[0] <= 400);
                }
            });
        }
    });
    assert_eq!(one.transaction(|tx| tx.set(right, &[0; 99])).unwrap_err().errno(), libc::EACCES);
    let far = pmo::transaction(&[&one, &two], |tx| tx.in_pool(&two, |tx| tx.alloc(&5u8))).unwrap();
    assert_eq!(far.to_bits() >> 32, two.id().into());
    drop((one, two));
    let one = Pool::options().home(&home).read_only(true).attach("one").unwrap();
    assert_eq!((get(&one, right).unwrap()[98], get(&one, far).unwrap()), (400, 5));
    assert_eq!(one.transaction(|_| Ok(())).unwrap_err().errno(), libc::EACCES);
}

#[test]
fn a_copy_is_never_mixed_with_its_original() {
    let (scratch, home) = home();
    let list = open(&home, "first").root(PVec::<u8>::new).unwrap();
    pmo::storage::Simulator::load(&scratch.path().join("first"))
        .unwrap()
        .save(&scratch.path().join("copy"))
        .unwrap();
    assert_eq!(home.info("copy").unwrap().copy_of.unwrap(), "first");
    home.adopt("copy", None).unwrap();
    let (first, copy) = (open(&home, "first"), open(&home, "copy"));
    copy.transaction(|tx| tx.get(list)?.extend(tx, &[1; 500])).unwrap();
    let len = |pool: &Pool| pool.read(|view| view.get(list)?.len(view)).unwrap();
    assert_eq!((len(&first), len(&copy)), (0, 500));
    assert!(pmo::transaction(&[&first, &copy], |_| Ok::<_, Error>(())).is_err());
}

/// The pool's checksums are valid, but its contents, the allocator's records included, are not.
#[test]
fn hostile_bytes_are_errors() {
    let (scratch, home) = home();
    let (mut random, mut errors) = (fastrand::Rng::with_seed(2), 0);
    for round in 0..500 {
        Pool::options()
            .home(&home)
            .limit(4 << 20)
            .create("pool")
            .unwrap()
            .root(|tx| everything(tx, 3))
            .unwrap();
        let mut store =
            Store::open(&scratch.path().join("pool"), Kind::Pool, &Options::default()).unwrap();
        let mut bytes = vec![0; store.extent() as usize * PAGE];
        store.read(0, &mut bytes).unwrap();
        let words =
            bytes.as_chunks::<8>().0.iter().enumerate().filter(|(_, word)| **word != [0; 8]);
        let (words, mut diffs): (Vec<_>, _) = (words.collect(), Vec::new());
        for _ in 0..1 + round % 3 {
            let (at, other) =
                (8 * random.choice(&words).unwrap().0 as u64, *random.choice(&words).unwrap().1);
            match random.u8(..3) {
                0 => pmo::diff::encode_bytes(at, &other, &mut diffs),
                1 => pmo::diff::encode_bytes(at, &[0xff; 8], &mut diffs),
                _ => pmo::diff::encode_bytes(at + random.u64(..8), &[random.u8(..)], &mut diffs),
            }
        }
        store.append(&diffs).and_then(|()| store.commit(1)).unwrap();
        drop(store);
        let _ = home.check("pool", None, &Progress::default());
        let used = Pool::options().home(&home).attach("pool").and_then(|pool| {
            let root = pool.root(|tx| everything(tx, 1))?;
            pool.transaction(|tx| {
                let it = tx.get(root)?;
                for entry in it.words.iter(tx)? {
                    entry?.1.iter(tx)?.try_for_each(|text| text?.get(tx).map(drop))?;
                }
                it.words.remove(tx, "")?;
                let more = PVec::new(tx)?;
                (0..9)
                    .try_for_each(|key| it.words.insert(tx, &key.to_string(), &more).map(drop))?;
                (0..9).try_for_each(|key| it.words.remove(tx, &key.to_string()).map(drop))?;
                it.shapes.push(tx, &Shape::Empty)?;
                tx.dispose(it)
            })
        });
        errors += u32::from(used.is_err());
        home.destroy("pool").unwrap();
    }
    assert!(errors > 250, "only {errors} were noticed");
}

/// FUSE and NFS leave a stand-in for a deleted file for as long as it is open.
#[test]
fn a_pool_is_destroyed_where_deleted_files_linger() {
    let scratch = tempfile::tempdir().unwrap();
    let (home, path) = (Home::at(scratch.path()).unwrap(), scratch.path().join("pool"));
    drop(Pool::options().home(&home).create("pool").unwrap());
    std::fs::hard_link(path.join("lock"), path.join(".fuse_hidden01")).unwrap();
    std::thread::scope(|scope| {
        let destroying = scope.spawn(|| home.destroy("pool"));
        let lock = std::fs::File::open(path.join(".fuse_hidden01")).unwrap();
        let is_held = || {
            use rustix::fs::{FlockOperation, fcntl_lock};
            fcntl_lock(&lock, FlockOperation::NonBlockingLockShared).is_err()
        };
        while !destroying.is_finished() && (path.join("lock").exists() || is_held()) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        std::fs::remove_file(path.join(".fuse_hidden01")).unwrap();
        destroying.join().unwrap().unwrap();
    });
    assert!(!path.exists());
}
