//! The heap of a `heap` or `named` store, as of its last commit. Changes nothing.

use std::path::Path;

use anyhow::{Result, bail};
use pmo::directory::{self, Kind};
use pmo::heap::{self, Map, Name, Object, Pages, VolatilePointer};
use pmo::repair::Failure;
use pmo::store::Snapshot;

use crate::progress;

/// Whether `store` holds a whole process. If not, it holds a heap.
pub fn is_process(store: &Path) -> Result<bool> {
    match directory::kind(store)? {
        Kind::Process => Ok(true),
        Kind::Heap | Kind::Named => Ok(false),
        kind => bail!("{} is a {kind}: use nvthreads pool", store.display()),
    }
}

/// Calls `look` with the store's heap, and again if a running program overtakes it.
pub fn with<T>(
    store: &Path,
    mut look: impl FnMut(&Stored<'_>) -> pmo::Result<T>,
) -> pmo::Result<T> {
    Snapshot::with(store, |snapshot| look(&Stored { store, snapshot }))
}

/// An object, by its name if it has one.
pub fn describe(object: &Object, name: Option<&[u8]>) -> String {
    match name {
        Some(name) => format!("\"{}\"", String::from_utf8_lossy(name).escape_debug()),
        None => format!("the {} bytes at {:#x}", object.size, heap::BASE + object.offset),
    }
}

pub struct Stored<'a> {
    pub store: &'a Path,
    pub snapshot: &'a Snapshot,
}

impl Stored<'_> {
    /// The named objects, sorted by name.
    pub fn names(&self) -> pmo::Result<Vec<Name>> {
        let memory = self.memory();
        self.blame(Map::load(&memory).and_then(|map| map.names(&memory)))
    }

    /// Verifies every checksum and the allocator's records, and calls `visit` with each object.
    pub fn verify(&self, mut visit: impl FnMut(Object)) -> pmo::Result<()> {
        self.snapshot.verify(&progress::of_store("verifying"))?;
        let memory = self.memory();
        let map = self.blame(Map::load(&memory))?;
        self.blame(map.objects(&memory).try_for_each(|object| object.map(&mut visit)))
    }

    /// Calls `visit` with each word that the next run will find pointing into volatile memory.
    pub fn volatile_pointers(&self, visit: impl FnMut(VolatilePointer)) -> pmo::Result<()> {
        let (memory, collected) = (self.memory(), self.snapshot.kind() == Kind::Heap);
        let map = self.blame(Map::load(&memory))?;
        self.blame(heap::volatile_pointers(&map, &memory, collected, visit))
    }

    fn memory(&self) -> impl heap::Read<Error = Failure> {
        Pages::new(
            |page, out: &mut [u8]| self.snapshot.read(page, out).map_err(Failure::Store),
            |page| self.snapshot.next_used(page),
        )
    }

    fn blame<T>(&self, outcome: Result<T, Failure>) -> pmo::Result<T> {
        outcome.map_err(|failure| failure.at(self.store))
    }
}
