//! Repairing a store that holds a heap. It has two steps, so that whoever asks can learn what is
//! lost before the store looks sound again.

use std::collections::BTreeMap;
use std::path::Path;

use crate::diff::Page;
use crate::directory::{self, Directory};
use crate::heap::{self, Draft, Fault, Losses, Pages};
use crate::store::{Options, PoolOptions, Progress, SEGMENT_PAGES, Salvage, Store};
use crate::{Error, PAGE, Result, ranges};

/// Why the heap could not be read or mended.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] Error),
    /// The allocator's records make no sense.
    #[error(transparent)]
    Heap(#[from] Fault),
}

impl Failure {
    /// As an error of the store at `path`.
    pub fn at(self, path: &Path) -> Error {
        match self {
            Self::Store(error) => error,
            Self::Heap(fault) => Error::damaged(path, fault.to_string()),
        }
    }
}

/// The heap as a repair will leave it.
pub(crate) type Mended<'a> = Draft<Pages<&'a Fetch<'a>, fn(u64) -> Option<u64>>>;
type Fetch<'a> = dyn Fn(u64, &mut [u8]) -> Result<(), Failure> + 'a;

/// A repair that is worked out, and not yet made.
pub struct Plan {
    /// What is left of the store.
    pub salvage: Salvage,
    /// What lay in its lost pages.
    pub losses: Losses,
    changes: BTreeMap<u64, Box<Page>>,
}

impl Plan {
    /// For a `heap` or `named` store.
    pub fn for_store(path: &Path, progress: Progress) -> Result<Self> {
        let directory = Directory::open(path, directory::kind(path)?)?;
        let options = Options { progress, ..Options::default() };
        Self::new(directory, &options, &PoolOptions::default(), |_, _| Ok(()))
    }

    /// `finish` mends what the heap's owner keeps, given the lost pages.
    pub(crate) fn new(
        directory: Directory,
        options: &Options,
        pool: &PoolOptions<'_>,
        finish: impl FnOnce(&mut Mended<'_>, &[u64]) -> Result<(), Failure>,
    ) -> Result<Self> {
        let (path, bytes) = (directory.path().to_owned(), |page| page * PAGE as u64);
        let salvage = Salvage::of(directory, options, pool)?;
        let pages = salvage.lost_pages();
        if pages.last().is_some_and(|&page| page >= SEGMENT_PAGES) {
            let cause = "changes to a --file are lost, so none of them is written to that file";
            return Err(Error::damaged(path, cause));
        }
        let (mut losses, mut changes) = Default::default();
        if !pages.is_empty() {
            let lost =
                ranges::joined(pages.iter().map(|&page| bytes(page)..bytes(page + 1)).collect());
            let fetch = |first: u64, out: &mut [u8]| Ok(salvage.read(first, out)?);
            let mut memory: Mended<'_> = Draft::new(Pages::new(&fetch as _, Some as _));
            let mend = || {
                let losses = heap::salvage(&mut memory, &lost, bytes(salvage.extent()))?;
                finish(&mut memory, pages).map(|()| losses)
            };
            (losses, changes) = (mend().map_err(|failure| failure.at(&path))?, memory.changes);
        }
        Ok(Self { salvage, losses, changes })
    }

    /// Whether anything cannot be brought back.
    pub fn loses(&self) -> bool {
        !self.salvage.lost_pages().is_empty() || self.salvage.commits_left().is_some()
    }

    /// Makes the repair, in one commit.
    pub fn apply(self) -> Result<Store> {
        self.salvage.apply(&self.changes)
    }
}
