//! Snapshots, compaction, guards, pins and C types, on a pool that is attached.

use super::attachment::Attachment;
use super::header::Header;
use super::process::Process;
use super::raw::{Raw, attached, changeable, follow, nonzero};
use super::writer::{CompactOptions, Compaction};
use super::{Pool, transaction};
use crate::storage::Access;
use crate::store::Progress;
use crate::{Reader, Result};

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
        let _alone = Reader::lock_alone(&[self])?;
        self.attachment.lock()?.compact(options, false, Process::neighbour)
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
        let pool = attached(pool)?;
        transaction::change(&pool, |locked, tx| {
            let tag = locked.registered(layout)?;
            Ok(pool.oid(locked.alloc(tx, nonzero(size)?, tag)?.offset))
        })
    }

    pub fn set_type(self, oid: u64, layout: u64) -> Result<()> {
        let (pool, offset) = changeable(oid)?;
        transaction::change(&pool, |locked, tx| {
            let tag = locked.registered(layout)?;
            locked.retag(tx, offset, |old| old & Header::PINNED | tag)
        })
    }

    pub fn pin(self, oid: u64, pinned: bool) -> Result<()> {
        let (pool, offset) = changeable(oid)?;
        transaction::change(&pool, |locked, tx| locked.pin(tx, offset, pinned))
    }
}
