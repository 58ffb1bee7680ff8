//! How to open a store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Key;
use super::header::Label;
use crate::{Error, Result};

/// Options for [`Store::open`](super::Store::open).
#[derive(Clone)]
pub struct Options {
    /// A file that records every durable operation, for [`Replay`](crate::storage::Replay).
    pub trace: Option<PathBuf>,
    /// Told how far recovery has come.
    pub progress: Progress,
    /// The longest that the log gets before a checkpoint, in bytes. A store that writes few pages
    /// checkpoints sooner. The last commit, and the pages that a checkpoint saves, come on top.
    pub log_limit: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { trace: None, progress: Progress::default(), log_limit: 512 << 20 }
    }
}

/// Someone to tell how far a long job has come. The default is nobody.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<dyn Fn(u64, u64) + Send + Sync>>);

impl Progress {
    /// Calls `report(done, total)` now and then. Only their ratio matters.
    pub fn new(report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }

    pub(crate) fn report(&self, done: u64, total: u64) {
        self.0.iter().for_each(|report| report(done, total));
    }

    /// The progress of a job that is one of `parts`, after `earlier` others.
    pub(crate) fn part(&self, earlier: u64, parts: u64) -> Self {
        let whole = self.clone();
        Self::new(move |done, total| whole.report(earlier * total + done, parts * total))
    }
}

/// What only pools and repairs need.
#[derive(Default)]
pub(crate) struct PoolOptions<'a> {
    pub key: Option<&'a Key>,
    /// For a new store.
    pub label: Option<Label>,
    /// A new store does not exist until its directory is published.
    pub unpublished: bool,
    /// Whether a prepared transaction was decided.
    pub decided: Option<&'a dyn Fn(u64) -> Result<bool>>,
    /// Whether to leave out the commits in a page that a running writer has yet to fill and sync.
    pub whole_blocks: bool,
    /// Whether to open a store that has lost commits or seals, so as to repair it.
    pub salvages: bool,
}

impl PoolOptions<'_> {
    pub(super) fn is_decided(&self, transaction: u64, store: &Path) -> Result<bool> {
        let decided = self.decided.ok_or_else(|| {
            let advice = "it ends in a transaction over several pools; attach it as a pool";
            Error::refused(libc::EINVAL, format!("{}: {advice}", store.display()))
        })?;
        decided(transaction)
    }
}
