//! Committing and aborting one pool's part of a transaction.

use std::ops::Range;

use super::memory::{Recording, Structure};
use super::{Digests, Locked, Part, TxId, Writer, undo};
use crate::heap::{self, Object, Shape};
use crate::pool::memory::{Mapping, with_buffer};
use crate::store::{Store, Ticket};
use crate::{Error, PAGE, Result, ranges};

const BYTES: u64 = PAGE as u64;
/// A pool keeps the buffers of a commit no larger than this.
const SMALL: u64 = 32 << 10;

/// The way into the log for all but `psync`.
pub(super) struct Log<'a> {
    pub store: &'a mut Store,
    pub digests: &'a mut Digests,
}

impl Log<'_> {
    fn bytes(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.digests.forget(&(offset..offset + bytes.len() as u64));
        if let Some(page) = bytes.try_into().ok().filter(|_| offset.is_multiple_of(BYTES)) {
            return self.store.append_page(offset / BYTES, page);
        }
        self.store.append_bytes(offset, bytes)
    }

    fn discard(&mut self, range: Range<u64>) -> Result<()> {
        self.digests.forget(&range);
        self.store.discard(range.start / BYTES..range.end / BYTES)
    }

    fn structure(&mut self, structure: &Structure) -> Result<()> {
        structure.changes.iter().try_for_each(|(range, bytes)| match bytes.is_empty() {
            true => self.discard(range.clone()),
            false => self.bytes(range.start, bytes),
        })
    }

    /// Logs what the mapping has in `range`, but for its zeros if the log has just `discarded` it.
    fn mapping(&mut self, mapping: &Mapping, range: Range<u64>, discarded: bool) -> Result<()> {
        ranges::pieces(range, BYTES).try_for_each(|piece| {
            with_buffer((piece.end - piece.start) as usize, |bytes| {
                mapping.get(piece.start, bytes);
                if discarded && *bytes == [0; PAGE][..bytes.len()] {
                    Ok(())
                } else {
                    self.bytes(piece.start, bytes)
                }
            })
        })
    }

    /// Discards the blocks of a large object, and says whether it is one.
    pub fn discard_blocks(&mut self, object: &Object) -> Result<bool> {
        let Shape::Blocks(bytes) = object.shape else { return Ok(false) };
        self.discard(object.offset..object.offset + bytes).map(|()| true)
    }
}

impl Writer {
    /// Appends what goes with every commit, apart from the slots and records of unsaved objects.
    pub(super) fn stage_common(&mut self) -> Result<()> {
        let mut log = Log { store: &mut self.store, digests: &mut self.digests };
        log.structure(&self.structure)?;
        self.unsaved.values().try_for_each(|object| log.discard_blocks(object).map(drop))
    }

    pub(super) fn commit_structure(&mut self) -> Result<()> {
        if !self.structure.changes.is_empty() {
            let staged = Log { store: &mut self.store, digests: &mut self.digests }
                .structure(&self.structure);
            staged.and_then(|()| self.store.commit(0)).inspect_err(|_| self.store.roll_back())?;
            self.structure = Structure::default();
        }
        Ok(())
    }
}

impl Locked<'_> {
    /// Commits a transaction that changed no other pool. After an error, the caller aborts.
    pub fn commit(&mut self, tx: TxId) -> Result<()> {
        self.stage(tx).and_then(|()| self.writer.store.commit(1))?;
        self.settle(tx);
        Ok(())
    }

    /// Like `commit`, but the sync may be left to the pool's [`outstanding`](Self::outstanding)
    /// ticket. The part is returned if it must be kept until then, for `settle_part` or `undo`.
    pub fn commit_unsynced(&mut self, tx: TxId) -> Result<Option<(Ticket, Part)>> {
        self.stage(tx).and_then(|()| self.writer.store.commit_unsynced(1))?;
        // A version hides the commit from readers until it is durable, and for ever if that fails.
        let ticket =
            self.writer.store.last_ticket().filter(|_| self.pool.mapping.history.writing() == 0);
        let Some(ticket) = ticket else {
            self.settle(tx);
            return Ok(None);
        };
        self.after_commit(Vec::new());
        Ok(Some((ticket, self.writer.parts.remove(&tx).unwrap_or_default())))
    }

    /// The last commit if it is not yet durable, and whether there is anything to `reclaim`.
    pub fn outstanding(&self) -> (Option<Ticket>, bool) {
        (self.writer.store.last_ticket(), !self.writer.retired.is_empty())
    }

    /// Gives back the freed objects that no reader can reach any more.
    pub fn reclaim(&mut self) {
        let history = &self.pool.mapping.history;
        while self.writer.retired.front().is_some_and(|it| it.0 <= history.oldest()) {
            let freed = self.writer.retired.pop_front().into_iter().flat_map(|it| it.1);
            freed.for_each(|object| self.give_back(object));
        }
    }

    /// Makes this part durable, to count if `decision` is taken. After an error, the caller aborts.
    pub fn prepare(&mut self, tx: TxId, decision: u64) -> Result<()> {
        self.stage(tx).and_then(|()| self.writer.store.prepare(decision))
    }

    /// Notes that the prepared part counts, and says whether the pool's own log now shows that.
    pub fn confirm(&mut self, tx: TxId) -> bool {
        let confirmed = self.writer.store.commit(0).inspect_err(|error| self.halt(error)).is_ok();
        self.settle(tx);
        confirmed
    }

    /// Stops all commits, because only attaching again can tell what is committed.
    pub fn halt(&mut self, cause: &Error) {
        self.writer.store.halt(cause);
    }

    pub fn abort(&mut self, tx: TxId) {
        self.writer.store.roll_back();
        self.writer.parts.remove(&tx).into_iter().for_each(|part| self.undo(part));
    }

    pub fn undo(&mut self, part: Part) {
        for &offset in &part.resized {
            heap::object_at(&self.pool.mapping, offset)
                .iter()
                .for_each(|it| self.pool.bounds.forget(it));
        }
        part.undo.entries().for_each(|(offset, old)| self.pool.mapping.put(offset, old));
        part.fresh.into_values().for_each(|object| self.give_back(object));
    }

    fn stage(&mut self, tx: TxId) -> Result<()> {
        self.writer.stage_common()?;
        let (pool, writer) = (self.pool, &mut *self.writer);
        let mut log = Log { store: &mut writer.store, digests: &mut writer.digests };
        for object in writer.unsaved.values() {
            let mut record = Structure::default();
            heap::mark(&mut Recording(pool, &mut record), object)
                .map_err(|fault| pool.fault(fault))?;
            log.structure(&record)?;
            if let Shape::Slot(class) = object.shape {
                log.bytes(object.offset, &vec![0; class.size() as usize])?;
            }
        }
        let flushed = ranges::joined(writer.flushed.clone());
        for piece in flushed.into_iter().flat_map(|range| ranges::pieces(range, BYTES)) {
            with_buffer((piece.end - piece.start) as usize, |bytes| {
                pool.mapping.get(piece.start, bytes);
                let open = writer.parts.values().rev().flat_map(|part| part.undo.entries());
                open.for_each(|entry| undo::overlay(entry, piece.start, bytes));
                log.bytes(piece.start, bytes)
            })?;
        }
        let part = writer.parts.entry(tx).or_default();
        for object in part.fresh.values() {
            let discarded = log.discard_blocks(object)?;
            log.mapping(&pool.mapping, object.offset..object.offset + object.size, discarded)?;
        }
        let ranges = part.undo.ranges();
        if let Some(pass) = &mut writer.pass {
            let fresh =
                part.fresh.values().map(|object| object.offset..object.offset + object.size);
            fresh.chain(ranges.iter().cloned()).for_each(|bytes| pass.index.note_change(&bytes));
        }
        ranges.iter().try_for_each(|range| log.mapping(&pool.mapping, range.clone(), false))?;
        part.freed.iter().try_for_each(|object| log.discard_blocks(object).map(drop))
    }

    fn settle(&mut self, tx: TxId) {
        let part = self.writer.parts.remove(&tx).unwrap_or_default();
        self.after_commit(Vec::new());
        self.settle_part(part);
    }

    pub fn settle_part(&mut self, Part { undo, freed, .. }: Part) {
        self.writer.spare = undo.recycled();
        self.retire(freed);
    }

    pub(super) fn after_commit(&mut self, freed: Vec<Object>) {
        self.writer.structure = Structure::default();
        self.writer.unsaved.clear();
        self.writer.flushed.clear();
        self.writer.store.rest_if_over(SMALL);
        self.retire(freed);
    }

    fn retire(&mut self, freed: Vec<Object>) {
        if !self.pool.mapping.history.is_used() {
            // Only Rust's transactions make versions, so no reader can have an earlier one.
            freed.into_iter().for_each(|object| self.give_back(object));
        } else if !freed.is_empty() {
            self.writer.retired.push_back((self.pool.mapping.history.writing(), freed));
            self.reclaim();
        }
    }
}

impl Part {
    pub fn frees(&self) -> bool {
        !self.freed.is_empty()
    }
}
