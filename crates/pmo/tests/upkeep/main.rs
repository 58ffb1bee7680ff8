//! Snapshots, guards, collection and compaction of pools, and their files under faults.
#![allow(unsafe_code)]

mod collection;
mod compaction;
mod crashes;
mod damage;
mod graph;
mod sectors;
mod snapshots;
#[path = "../walks/mod.rs"]
mod walks;

use pmo::pool::raw::Raw;
use pmo::storage::Access;
use pmo::{Home, Pool, Result};
use tempfile::TempDir;

// SAFETY: each test uses its own pools, and from one thread where it uses this.
const RAW: Raw = unsafe { Raw::new() };
const KEY: [u8; 32] = [5; 32];

fn home() -> (TempDir, Home) {
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let home = Home::at(scratch.path()).unwrap();
    (scratch, home)
}

fn open(home: &Home, name: &str) -> Pool {
    Pool::options().home(home).open(name).unwrap()
}

fn errno<T>(outcome: Result<T>) -> i32 {
    outcome.err().expect("a refusal").errno()
}

fn load(oid: u64) -> u64 {
    // SAFETY: the guard vouches for the bytes.
    unsafe { RAW.guard(oid, 8, Access::Read).unwrap().cast::<u64>().read_unaligned() }
}

/// A plain store.
fn store(oid: u64, value: u64) {
    // SAFETY: the guard vouches for the bytes.
    unsafe { RAW.guard(oid, 8, Access::Write).unwrap().cast::<u64>().write_unaligned(value) }
}
