//! How far a job's mirror has come, as its run last knew.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{directory, post};
use crate::store::encode;

/// The state of a job's mirror.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MirrorReport {
    /// Where it is.
    pub place: String,
    /// The time of the commit that it holds, or of the job's end.
    pub holds: Option<SystemTime>,
    /// Whether it holds the end of this run.
    pub is_finished: bool,
    /// The bytes that this run has sent.
    pub sent_bytes: u64,
    /// Why the last attempt to send failed.
    pub trouble: Option<String>,
}

impl MirrorReport {
    pub(crate) fn read(store: &Path) -> Option<Self> {
        postcard::from_bytes(&fs::read(path(store)).ok()?).ok()
    }

    /// On failure, the mirror only seems to lag.
    pub(crate) fn write(&self, store: &Path) {
        let _ = post(&path(store), &encode(self));
    }
}

fn path(store: &Path) -> PathBuf {
    directory(store).join("mirror")
}
