//! Snapshots, compaction, guards, pins and C types, on a pool that is attached.

use super::Pool;
use super::attachment::Attachment;
use super::header::Header;
use super::process::Process;
use super::raw::{Raw, allocate, attached, change, follow, nonzero};
use super::turn::Turn;
use super::writer::{CompactOptions, Compaction};
use crate::Result;
use crate::storage::Access;
use crate::store::Progress;

impl Pool {
    /// Makes the read-only pool `name` from the last commit. Transactions go on meanwhile.
    pub fn snapshot(&self, name: &str) -> Result<()> {
        self.attachment.snapshot(name)
    }

    /// Moves objects together, patches the ObjectIDs in the pool that refer to them, and gives the
    /// space back to the file system.
    ///
    /// Handles that the program still has go stale, but for those of the root and of
    /// [pinned](crate::Transaction::pin) objects: read them from the pool again.
    pub fn compact(&self) -> Result<Compaction> {
        self.compact_with(&CompactOptions::default())
    }

    /// Like [`compact`](Self::compact), in slices or with other options.
    pub fn compact_with(&self, options: &CompactOptions) -> Result<Compaction> {
        let _alone = Turn::take_alone([&*self.attachment])?;
        let mut locked = self.attachment.lock()?;
        locked.compact(options, false, Process::neighbour)
    }
}

impl Attachment {
    pub(crate) fn snapshot(&self, name: &str) -> Result<()> {
        self.refuse_after_fork()?;
        if self.home.peek(&self.name)?.0 != self.label {
            return Err(self.refuse(libc::ESTALE, "it was moved while it was attached"));
        }
        self.home.snapshot(&self.name, name, self.key.as_ref(), &Progress::default())
    }
}

#[allow(missing_docs, reason = "the methods are those of pmo.h")]
impl Raw {
    pub fn snapshot(self, pool: u32, name: &str) -> Result<()> {
        attached(pool)?.snapshot(name)
    }

    pub fn compact(self, pool: u32, options: &CompactOptions) -> Result<Compaction> {
        let pool = attached(pool)?;
        pool.lock()?.compact(options, true, Process::neighbour)
    }

    pub fn guard(self, oid: u64, length: u64, access: Access) -> Result<*mut u8> {
        let (pool, offset) = follow(oid, access)?;
        pool.permitted(access)?;
        pool.guard(offset..offset.saturating_add(length))?;
        self.direct(oid, access)
    }

    pub fn register_type(self, pool: u32, size: usize, offsets: &[usize]) -> Result<u64> {
        let pool = attached(pool)?;
        pool.lock()?.register(size, offsets)
    }

    pub fn alloc_typed(self, pool: u32, layout: u64, size: u64) -> Result<u64> {
        allocate(pool, |locked, tx| {
            let tag = locked.registered(layout)?;
            locked.alloc(tx, nonzero(size)?, tag)
        })
    }

    pub fn set_type(self, oid: u64, layout: u64) -> Result<()> {
        change(oid, |locked, tx, offset| {
            let tag = locked.registered(layout)?;
            locked.retag(tx, offset, |old| old & Header::PINNED | tag)
        })
    }

    pub fn pin(self, oid: u64, pinned: bool) -> Result<()> {
        change(oid, |locked, tx, offset| locked.pin(tx, offset, pinned))
    }
}
