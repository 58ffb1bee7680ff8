//! All that a pool's writer knows besides the pool's bytes, and how that becomes commits.
//!
//! | Change | Is committed |
//! |---|---|
//! | the allocator's structure | with the next commit of any kind |
//! | an allocation outside a transaction | likewise, zeroed, since that commit may refer to it |
//! | a transaction's ranges, allocations and frees | with the transaction |
//! | flushed ranges | with the next transaction or `psync` |
//! | plain stores, and frees outside a transaction | by `psync` |
//!
//! Freed space is reused only once the free is durable, and no reader has an earlier version.

mod commit;
mod compact;
mod digests;
mod index;
mod memory;
mod moves;
mod objects;
mod psync;
mod quarantine;
mod ranges;
mod spaces;
mod tags;
mod undo;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering};

pub use compact::{CompactOptions, Compaction};
pub(super) use digests::Digests;

use self::memory::Structure;
use self::undo::Undo;
use super::Home;
use super::memory::Pager;
use super::resident::Resident;
use crate::Result;
use crate::heap::{Allocator, Object};
use crate::store::Store;

/// A transaction's number, unique within the process.
pub(super) type TxId = u64;

pub(super) fn new_id() -> TxId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(super) struct Writer {
    store: Store,
    /// Read when it is first needed, so that attaching takes no time for it.
    heap: Option<Heap>,
    structure: Structure,
    /// Allocated outside a transaction since the last commit.
    unsaved: BTreeMap<u64, Object>,
    /// Freed outside a transaction since the last `psync`.
    freed: Vec<Object>,
    /// Flushed since the last commit.
    flushed: Vec<Range<u64>>,
    /// This pool's part in each open transaction.
    parts: BTreeMap<TxId, Part>,
    /// Freed by commits, each with the first version that does not have them.
    retired: VecDeque<(u64, Vec<Object>)>,
    quarantine: quarantine::Quarantine,
    /// For the next part.
    spare: Undo,
    digests: Digests,
    cold: psync::Cold,
    /// A compaction, between its slices.
    pass: Option<Box<compact::Pass>>,
}

struct Heap {
    allocator: Allocator,
    /// Where objects of whole blocks start.
    large: BTreeSet<u64>,
}

#[derive(Default)]
pub(super) struct Part {
    undo: Undo,
    /// Small objects that the undo has whole, and some fresh ones.
    saved: foldhash::HashSet<u64>,
    /// Allocated here, so committed whole, with no need for undo.
    fresh: BTreeMap<u64, Object>,
    /// Given another size or tag in place.
    resized: BTreeSet<u64>,
    freed: Vec<Object>,
}

/// A writer, locked, with its pool.
pub(super) struct Locked<'a> {
    pub pool: &'a Resident,
    /// Keeps a guarded pool open to the library.
    pub _open: Option<domains::Guard<'a>>,
    pub writer: MutexGuard<'a, Writer>,
}

impl Writer {
    pub fn new(mut store: Store, digests: Digests) -> Self {
        store.rest_if_over(0);
        // Under such a pager, threads do not have their mappings in common for free.
        if !(Pager::current().copies)() {
            store.allow_mapping();
        }
        Self {
            store,
            heap: None,
            structure: Structure::default(),
            unsaved: BTreeMap::new(),
            freed: Vec::new(),
            flushed: Vec::new(),
            parts: BTreeMap::new(),
            retired: VecDeque::new(),
            quarantine: Default::default(),
            spare: Undo::default(),
            digests,
            cold: psync::Cold::default(),
            pass: None,
        }
    }

    fn part(&mut self, tx: TxId) -> &mut Part {
        let Self { parts, spare, .. } = self;
        parts.entry(tx).or_insert_with(|| Part { undo: std::mem::take(spare), ..Part::default() })
    }

    pub fn has_open_transactions(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn commits(&self) -> u64 {
        self.store.counters().commits
    }

    pub fn close(mut self, home: &Home) -> Result<()> {
        // This only gives freed space back to the file system, so it may fail.
        let _ = self.commit_structure();
        let crashed = self.store.crashed();
        self.store.close_compact()?;
        if crashed {
            home.sweep_decisions();
        }
        Ok(())
    }
}
