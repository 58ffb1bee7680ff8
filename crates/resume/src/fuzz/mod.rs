//! Stores that are forged or that crash, with the real journal and writer but no process.
//!
//! [`image`] and [`journal`] have the bodies of the fuzz targets, as [`storage::fuzz`] describes them.

pub mod image;
pub mod journal;
pub mod sample;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use storage::PAGE;
use storage::Storage;
use storage::directory::{Directory, Kind};

pub use super::mirror::fuzz::mirror;

use super::commit::writer::{Closing, Outcome, Writer};
use super::error::Result;
use super::files::journal::Journal;
use super::files::survey::survey;
use super::files::writing::Writing;
use super::store::Store;

/// Pages by their keys, each filled with one byte.
pub type Memory = BTreeMap<u64, u8>;

pub fn open(storage: impl Storage + 'static) -> storage::Result<Store> {
    Store::open(Directory::on(Arc::new(storage), Kind::Process)?)
}

/// The number of the last commit, which was given as its pause, or 0.
#[cfg(test)]
pub fn last_commit(store: &Store) -> u64 {
    store.head.get().figures.last_pause.as_secs()
}

/// What a supervisor has of a run.
pub struct Run {
    pub store: Store,
    pub journal: Journal,
    writer: Writer,
}

impl Run {
    pub fn begin(storage: impl Storage + 'static) -> Result<Self> {
        let store = open(storage)?;
        store.begin(&sample::command())?;
        Self::on(store)
    }

    pub fn on(store: Store) -> Result<Self> {
        let writer = Writer::start(store.head.clone(), store.pages()?, Arc::default(), None);
        Ok(Self { journal: Journal::new(store.log()?, store.path()), writer, store })
    }

    /// Makes commit `number`. `meanwhile` is what the program does while that is on its way.
    pub fn commit(
        &mut self,
        number: u64,
        (image, mut memory): (Vec<u8>, Memory),
        open: &[Writing],
        meanwhile: impl FnOnce(&mut Journal) -> Result<()>,
    ) -> Result<Outcome> {
        let (mut written, unsynced) = survey(&self.journal, open)?;
        let (mut epoch, journal) = self.journal.cut(open);
        let (time, pause) = (SystemTime::now(), Duration::from_secs(number));
        meanwhile(&mut self.journal)?;
        memory.extend(sample::kept());
        let feed = &mut self.writer.feed;
        for (key, byte) in memory {
            feed.keep(key..key + 1);
            feed.copy(std::slice::from_ref(&(key..key + 1)), |_, page| {
                page.copy_from_slice(&[byte; PAGE]);
                Ok(())
            })?;
        }
        epoch.changes.append(&mut written);
        let (changes, stashed) = (epoch.changes, epoch.stashed);
        self.writer.close(Closing {
            stock: Default::default(),
            number,
            time,
            pause,
            image,
            changes,
            unsynced,
            journal,
            stashed,
        });
        let outcome = self.writer.outcomes.recv().expect("the writer reports on each commit");
        if let Outcome::Durable { journal, .. } = outcome {
            self.journal.committed(journal);
        }
        Ok(outcome)
    }
}

/// What `recover` does with a store that has no signs of life.
pub fn roll_back(store: &Store) -> Result<()> {
    crate::recover::roll_back(store, Default::default(), |_| Ok(()))
}
