//! What an application needs of a pool: collections, readers beside the writer, types that change.

mod collections;
mod follower;
mod migration;
mod model;
mod readers;
mod stale;

use std::path::Path;

use parking_lot::RwLock;
use pmo::store::Progress;
use pmo::{Home, Pool, Result};
use tempfile::TempDir;

/// A child has copies of its parent's descriptors until it executes, and with them a hold that
/// another test has just taken. So a test that starts children runs alone.
static TESTS: RwLock<()> = RwLock::new(());

struct Scratch<Turn> {
    directory: TempDir,
    _turn: Turn,
}

impl<Turn> Scratch<Turn> {
    fn with_home(_turn: Turn) -> (Self, Home) {
        let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let home = Home::at(directory.path()).unwrap();
        (Self { directory, _turn }, home)
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }
}

fn home() -> (Scratch<impl Sized>, Home) {
    Scratch::with_home(TESTS.read())
}

fn home_for_children() -> (Scratch<impl Sized>, Home) {
    Scratch::with_home(TESTS.write())
}

fn open(home: &Home) -> Pool {
    Pool::options().home(home).open("pool").unwrap()
}

fn follow(home: &Home) -> Pool {
    Pool::options().home(home).follow(true).attach("pool").unwrap()
}

fn objects(home: &Home) -> u64 {
    home.check("pool", None, &Progress::default()).unwrap().objects
}

fn errno<T>(outcome: Result<T>) -> i32 {
    outcome.err().expect("a refusal").errno()
}
