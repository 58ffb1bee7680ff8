//! The ordered map against redb's and LMDB's, and threads that commit together.

use std::ops::Range;
use std::time::Instant;

use pmo::{Home, POrderedMap, Persistent, Pool};
use redb::{ReadableDatabase, TableDefinition};
use tempfile::TempDir;

use crate::harness::compile_linked;
use crate::{DISK, TMPFS, have_rivals, medians, run};

const KEYS: u64 = 1_000_000;
/// These and `key_of` are also in maps.c.
const BATCHES: u64 = 50;
const BATCH: u64 = 1000;
const SCANS: u64 = 100_000;
const SCAN: usize = 100;

fn key_of(number: u64) -> u64 {
    let mixed = (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

fn looked_up() -> impl Iterator<Item = u64> {
    (0..KEYS).map(|index| key_of(index * 7919 % KEYS))
}

/// The nanoseconds for each step of four phases, and a digest of what was read.
fn phases(
    insert: impl Fn(Range<u64>),
    look_up: impl Fn() -> u64,
    scan: impl Fn() -> u64,
) -> Vec<f64> {
    let (mut times, mut last) = (Vec::new(), Instant::now());
    let mut lap = |count: u64| {
        let start = std::mem::replace(&mut last, Instant::now());
        times.push((last - start).as_secs_f64() * 1e9 / count as f64);
    };
    insert(0..KEYS);
    lap(KEYS);
    (0..BATCHES).for_each(|batch| insert(KEYS + batch * BATCH..KEYS + (batch + 1) * BATCH));
    lap(BATCHES * BATCH);
    let found = look_up();
    lap(KEYS);
    let scanned = scan();
    lap(SCANS);
    times.push((found.wrapping_add(scanned) as u32).into());
    times
}

fn new_map<V: Persistent>(place: &str) -> (Pool, POrderedMap<u64, V>, TempDir) {
    let scratch = tempfile::tempdir_in(place).unwrap();
    let pool = Pool::options().home(&Home::at(scratch.path()).unwrap()).create("pool").unwrap();
    let root = pool.root(POrderedMap::new).unwrap();
    let map = pool.read(|reader| reader.get(root)).unwrap();
    (pool, map, scratch)
}

fn pool_phases(place: &str) -> Vec<f64> {
    let (pool, map, _scratch) = &new_map::<u64>(place);
    let insert = |mut numbers: Range<u64>| {
        pool.transaction(|tx| numbers.try_for_each(|it| map.insert(tx, &key_of(it), &it).map(drop)))
            .unwrap()
    };
    let look_up = || {
        pool.read(|reader| Ok(looked_up().map(|key| map.get(reader, &key).unwrap().unwrap()).sum()))
            .unwrap()
    };
    let scan = || {
        let sum = pool.read(|reader| {
            let entries =
                (0..SCANS).flat_map(|it| map.range(reader, key_of(it)..).unwrap().take(SCAN));
            Ok(entries
                .map(Result::unwrap)
                .map(|(key, value)| key ^ value)
                .fold(0, u64::wrapping_add))
        });
        sum.unwrap()
    };
    phases(insert, look_up, scan)
}

fn redb_phases(place: &str) -> Vec<f64> {
    const TABLE: TableDefinition<u64, u64> = TableDefinition::new("map");
    let scratch = tempfile::tempdir_in(place).unwrap();
    let database = redb::Database::create(scratch.path().join("redb")).unwrap();
    let insert = |numbers: Range<u64>| {
        let tx = database.begin_write().unwrap();
        let mut table = tx.open_table(TABLE).unwrap();
        numbers.for_each(|it| drop(table.insert(key_of(it), it).unwrap()));
        drop(table);
        tx.commit().unwrap();
    };
    let table = || database.begin_read().unwrap().open_table(TABLE).unwrap();
    let look_up = || {
        let table = table();
        looked_up().map(|key| table.get(key).unwrap().unwrap().value()).sum()
    };
    let scan = || {
        let table = table();
        let entries = (0..SCANS).flat_map(|it| table.range(key_of(it)..).unwrap().take(SCAN));
        entries
            .map(Result::unwrap)
            .map(|(key, value)| key.value() ^ value.value())
            .fold(0, u64::wrapping_add)
    };
    phases(insert, look_up, scan)
}

pub fn maps() {
    if !have_rivals() {
        return;
    }
    let lmdb = compile_linked("benches/pools/maps.c", &["-O2", "-llmdb"]);
    for (medium, place) in [DISK, TMPFS] {
        let [ours, redb, lmdb] = medians(5, ["pool", "redb", "LMDB"], |system| match system {
            "pool" => pool_phases(place),
            "redb" => redb_phases(place),
            _ => run(&lmdb, [&KEYS.to_string(), "-"], place),
        });
        assert!(ours[4] == redb[4] && ours[4] == lmdb[4], "the results differ");
        let steps =
            ["insert, all in one commit", "insert, 1,000 a commit", "look-up", "scan of 100"];
        for (at, step) in steps.iter().enumerate() {
            let (ours, redb, lmdb) = (ours[at], redb[at], lmdb[at]);
            println!(
                "  {medium:5} {step:25} {ours:6.0} ns; redb {redb:6.0} ns, {:.2}x; LMDB {lmdb:6.0} ns, {:.2}x",
                ours / redb,
                ours / lmdb
            );
        }
    }
}

/// The microseconds for each of `count` commits of the work of commits.c, which `threads` share.
pub fn map_commits(place: &str, count: u64, threads: u64) -> f64 {
    let (pool, map, _scratch) = &new_map::<[u64; 8]>(place);
    let update = |record: u64, value: u64| {
        pool.transaction(|tx| map.insert(tx, &record, &[value; 8])).unwrap();
    };
    (0..1100).for_each(|record| update(record % 1000, 1));
    let start = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                (0..count / threads).for_each(|value| update(fastrand::u64(..1000), value))
            });
        }
    });
    start.elapsed().as_secs_f64() * 1e6 / count as f64
}

pub fn threads() {
    let counts = ["1", "2", "8"];
    let times =
        medians(7, counts, |threads| vec![map_commits(DISK.1, 32_768, threads.parse().unwrap())]);
    for (threads, time) in counts.iter().zip(&times) {
        let (rate, ratio) = (1e6 / time[0], times[0][0] / time[0]);
        println!("  {threads} threads: {rate:6.0} commits a second, {ratio:.2}x");
    }
}
