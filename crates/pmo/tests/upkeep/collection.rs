//! Garbage and dangling ObjectIDs, across pools.

use pmo::pool::CollectOptions;
use pmo::{Oid, PString, PVec, Persistent, Pool};

use crate::{KEY, RAW, errno, home, open, store};

#[derive(Persistent)]
struct Node(Option<Oid<Node>>);

#[test]
fn a_cycle_through_two_pools_is_garbage_only_to_both_together() {
    let (_scratch, home) = home();
    let (one, two) = (open(&home, "one"), open(&home, "two"));
    let [near, far, pinned, reached] = pmo::transaction(&[&one, &two], |tx| {
        let (near, pinned) = (tx.alloc(&Node(None))?, tx.alloc(&Node(None))?);
        let (far, reached) =
            tx.in_pool(&two, |tx| Ok((tx.alloc(&Node(Some(near)))?, tx.alloc(&Node(None))?)))?;
        tx.set(near, &Node(Some(far)))?;
        tx.pin(pinned).map(|()| [near, far, pinned, reached])
    })
    .unwrap();
    one.root(|_| Ok(Node(Some(reached)))).unwrap();
    let free = CollectOptions::default().free(true);
    let garbage = |names: &[&str], options| {
        let found = home.collect(names, options).unwrap().garbage;
        let mut oids: Vec<_> = found.iter().map(|it| Oid::<Node>::from_bits(it.oid)).collect();
        oids.sort_by_key(|&oid| oid != near);
        oids
    };
    let report = CollectOptions::default();
    assert_eq!(
        (garbage(&["one"], &report), garbage(&["two", "one", "two"], &report)),
        (vec![], vec![near, far])
    );
    assert_eq!(errno(home.collect(&["one", "two"], &free)), libc::EBUSY);
    drop((one, two));

    drop(Pool::options().home(&home).key(&KEY).create("lost+found").unwrap());
    assert_eq!(errno(home.collect(&["one", "two"], &free)), libc::EACCES);
    assert_eq!(home.collect(&["one"], &report).unwrap().unread[0].name, "lost+found");
    let with_key = free.clone().key(&KEY);
    assert_eq!(garbage(&["one", "two"], &with_key), [near, far]);
    assert_eq!(garbage(&["one", "two"], &report), []);
    let one = open(&home, "one");
    let live = [near, far, pinned, reached].map(|oid| one.read(|view| view.get(oid)).is_ok());
    assert_eq!(live, [false, false, true, true]);
}

#[test]
fn dangling_object_ids_are_found_in_typed_and_untyped_objects() {
    let (_scratch, home) = home();
    let (typed, gone) = (open(&home, "typed"), open(&home, "gone"));
    let lost = gone.root(|_| Ok(0u8)).unwrap();
    let [freed, kept] = typed.transaction(|tx| Ok([tx.alloc(&1u8)?, tx.alloc(&2u8)?])).unwrap();
    let root = typed.root(|tx| {
        let list = PVec::new(tx)?;
        let popped = PString::new(tx, "leaked")?;
        list.push(tx, &popped).and_then(|()| list.pop(tx))?;
        Ok(([freed, kept, lost], list))
    });
    typed.transaction(|tx| tx.free(freed)).unwrap();
    let untyped = RAW.keep(open(&home, "untyped"));
    let words = RAW.root(untyped, 24).unwrap();
    (0..).zip([kept, lost, freed]).for_each(|(at, oid)| store(words + 8 * at, oid.into()));
    RAW.psync(untyped).and_then(|()| RAW.detach(untyped)).unwrap();
    drop(gone);
    home.destroy("gone").unwrap();

    let found = |name| {
        let found = home.collect(&[name], &CollectOptions::default()).unwrap();
        let dangling =
            found.dangling.iter().map(|it| (it.at, it.oid, it.declared)).collect::<Vec<_>>();
        (dangling, found.garbage.iter().map(|it| it.size).collect::<Vec<_>>())
    };
    let (root, freed, lost) = (root.unwrap().to_bits(), freed.to_bits(), lost.to_bits());
    assert_eq!(found("typed"), (vec![(root, freed, true), (root + 16, lost, true)], vec![6]));
    assert_eq!(
        found("untyped"),
        (vec![(words + 8, lost, false), (words + 16, freed, false)], vec![])
    );
}

#[test]
fn a_guarded_read_stays_within_one_live_object() {
    let (_scratch, home) = home();
    let pool = open(&home, "pool");
    let text = u64::from(pool.transaction(|tx| PString::new(tx, "hello")).unwrap());
    assert_eq!(pool.read(|view| view.guard(text + 1, 4)).unwrap(), b"ello");
    for (oid, length) in [(text + 1, 5), (text, usize::MAX), (text + 16, 1), (0, 1)] {
        assert_eq!(errno(pool.read(|view| view.guard(oid, length))), libc::EINVAL);
    }
}
