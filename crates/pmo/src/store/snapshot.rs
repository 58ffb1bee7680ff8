//! Looking at a store without changing it.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use super::contents::Contents;
use super::header::{CLEAN, Header, open_log};
use super::{PoolOptions, Progress};
use crate::directory::{self, Kind};
use crate::storage::{Access, Disk, Packed, Storage};
use crate::{Error, Result};

/// How often a reader starts again because the running program's checkpoint overtook it.
const ATTEMPTS: usize = 20;
/// How often one that gets further each time may run out of attempts.
const PATIENCE: usize = 100;

/// What became of a store's last user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It still holds the store.
    Running,
    /// It ended without closing the store.
    Crashed,
    /// It closed the store.
    Clean,
}

impl State {
    /// The word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Crashed => "crashed",
            Self::Clean => "clean",
        }
    }
}

/// A read-only look at a store's last commit. It takes no lock.
pub struct Snapshot {
    contents: Contents,
    kind: Kind,
    state: State,
}

impl Snapshot {
    /// Opens the store at `path`. If it is running, its next checkpoint makes reads fail, though
    /// never return wrong bytes; [`Snapshot::with`] takes care of that.
    pub fn open(path: &Path) -> Result<Self> {
        Self::retry(path, &PoolOptions::default(), Ok)
    }

    /// Calls `look` with a snapshot, and again with a new one if a running program overtook it.
    pub fn with<T>(path: &Path, mut look: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        Self::retry(path, &PoolOptions::default(), |snapshot| look(&snapshot))
    }

    /// Opens a store that nobody is writing, such as one in a simulator.
    pub fn on(storage: Arc<dyn Storage>) -> Result<Self> {
        Self::of_pool(&storage, &PoolOptions::default())
    }

    pub(crate) fn of_pool(storage: &Arc<dyn Storage>, pool: &PoolOptions<'_>) -> Result<Self> {
        let kind = directory::kind_on(&**storage)?;
        let (contents, _) = Contents::open(storage, Access::Read, pool, &Progress::default())?;
        let state = if contents.header.has(CLEAN) { State::Clean } else { State::Crashed };
        let snapshot = Self { contents, kind, state };
        // A log that was started anew while it was read passes for an empty one.
        if snapshot.is_overtaken()? {
            return Err(Error::damaged(snapshot.log.file.path(), "it changed while it was read"));
        }
        Ok(snapshot)
    }

    /// Whether a checkpoint has been made since it was opened. If so, sound pages may seem damaged.
    pub fn is_overtaken(&self) -> Result<bool> {
        Ok(Header::read(&self.log)?.0.generation != self.header.generation)
    }

    pub(crate) fn retry<T>(
        path: &Path,
        pool: &PoolOptions<'_>,
        mut look: impl FnMut(Self) -> Result<T>,
    ) -> Result<T> {
        let disk: Arc<dyn Storage> = match Packed::at(path)? {
            Some(packed) => Arc::new(packed),
            None => Arc::new(Disk::new(path)?),
        };
        let sequence =
            || Some(Header::read(&open_log(&*disk, Access::Read).ok()?).ok()?.0.sequence);
        let mut previous = None;
        for _ in 0..ATTEMPTS {
            directory::kind_on(&*disk)?;
            let (running, before) = (directory::is_running(path)?, sequence());
            let outcome = Self::of_pool(&disk, pool).and_then(|mut snapshot| {
                if running || (snapshot.state == State::Crashed && directory::is_running(path)?) {
                    snapshot.state = State::Running;
                }
                look(snapshot)
            });
            match outcome {
                Err(error @ Error::Damaged { .. }) if running || sequence() != before => {
                    // Real damage stays where it is.
                    let symptom = Some((error.to_string(), before));
                    if symptom == previous {
                        return Err(error);
                    }
                    previous = symptom;
                }
                outcome => return outcome,
            }
        }
        let path = path.display();
        let message = format!("{path}: the running program changes it faster than it can be read");
        Err(Error::refused(libc::EBUSY, message))
    }

    /// Like `retry`, for a `look` that keeps its work from one attempt to the next.
    pub(super) fn retry_patiently<T>(
        path: &Path,
        pool: &PoolOptions<'_>,
        mut look: impl FnMut(Self) -> Result<T>,
    ) -> Result<T> {
        let is_final =
            |outcome: &Result<T>| !outcome.as_ref().is_err_and(|it| it.errno() == libc::EBUSY);
        let outcome = (1..PATIENCE).map(|_| Self::retry(path, pool, &mut look)).find(is_final);
        outcome.unwrap_or_else(|| Self::retry(path, pool, look))
    }

    /// Fails if a page that was read had to be mended. Beside a writer nothing else says so, and
    /// [`Snapshot::with`] then tells damage from a page that was being overwritten.
    pub fn require_unmended(&self) -> Result<()> {
        let page = self.mended_pages().first().copied().filter(|_| self.state == State::Running);
        page.map_or(Ok(()), |page| {
            let cause = format!("page {page} is bad, but nothing is lost yet: its spare mends it");
            Err(Error::damaged(self.image.path(page * crate::PAGE as u64), cause))
        })
    }

    /// What it holds.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// What became of its last user.
    pub fn state(&self) -> State {
        self.state
    }
}

impl Deref for Snapshot {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.contents
    }
}
