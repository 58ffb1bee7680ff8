//! A handle whose object is gone gives an error, and never another object's data.

use pmo::{Error, PBytes, PString, PVec, Pool, Result};

use crate::{errno, home, open};

/// Makes and frees enough to reuse all space many times, and leaves the free places taken.
fn churn(pool: &Pool, size: usize) {
    for keep in [false, false, false, true] {
        let made: Vec<_> = pool
            .transaction(|tx| {
                (0..(200_000 / size).max(4)).map(|_| PString::new(tx, &"x".repeat(size))).collect()
            })
            .unwrap();
        pool.transaction(|tx| made.iter().filter(|_| !keep).try_for_each(|&text| tx.dispose(text)))
            .unwrap();
    }
}

#[test]
fn one_in_the_pool_stays_stale_in_later_runs() {
    for size in [40, 100_000] {
        let (_scratch, home) = home();
        let root = open(&home).root(|tx| PString::new(tx, &"a".repeat(size))).unwrap();
        for run in 0..3 {
            let pool = open(&home);
            match run {
                0 => pool.transaction(|tx| tx.dispose(tx.get(root)?)).unwrap(),
                _ => drop(pool.compact().unwrap()),
            }
            churn(&pool, size);
            assert_eq!(errno(pool.read(|reader| reader.get(root)?.get(reader))), libc::EINVAL);
        }
    }
}

#[test]
fn one_in_a_variable_is_stale_after_a_free_an_abort_or_a_move() {
    let (_scratch, home) = home();
    let (pool, text) = (open(&home), "a".repeat(40));
    let root = pool.root(PVec::<PString>::new).unwrap();
    let [freed, moved, kept] = pool
        .transaction(|tx| {
            let made = (0..3000).map(|_| PString::new(tx, &text)).collect::<Result<Vec<_>>>()?;
            tx.get(root)?.extend(tx, &made[2998..])?;
            tx.pin(made[2999])?;
            made[..2998].iter().try_for_each(|&text| tx.dispose(text))?;
            Ok([made[0], made[2998], made[2999]])
        })
        .unwrap();
    assert!(pool.compact().unwrap().moved_objects > 0);
    let mut aborted = None;
    let _ = pool.transaction(|tx| {
        aborted = Some(PString::new(tx, &text)?);
        Err::<(), _>(Error::refused(libc::EINTR, "abandoned"))
    });
    churn(&pool, 40);
    for stale in [freed, moved, aborted.unwrap()] {
        assert_eq!(errno(pool.read(|reader| stale.get(reader))), libc::EINVAL);
        assert_eq!(errno(pool.transaction(|tx| tx.dispose(stale))), libc::EINVAL);
    }
    assert_eq!(pool.read(|reader| kept.get(reader)).unwrap(), text);
}

#[test]
fn space_is_still_reused_up_to_the_limit() {
    let (_scratch, home) = home();
    let pool = Pool::options().home(&home).limit(1 << 20).create("pool").unwrap();
    for size in [700_000, 3000].into_iter().flat_map(|size| [size; 400]) {
        let bytes = pool.transaction(|tx| PBytes::new(tx, &vec![0; size])).unwrap();
        pool.transaction(|tx| tx.dispose(bytes)).unwrap();
    }
}
