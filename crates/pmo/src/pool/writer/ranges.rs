//! Changes that name bytes and not objects, as libpmemobj's do: flushes, and ranges of transactions.

use std::ops::Range;

use super::{Locked, Part, TxId};
use crate::heap::{self, BLOCK, Object};
use crate::{Result, ranges};

/// From this many on, flushed ranges are joined whenever their number has doubled.
const MANY: usize = 1 << 10;

impl Part {
    /// Whether `range` lies in an object that this part has allocated.
    fn has_made(&self, range: &Range<u64>) -> bool {
        let before = self.fresh.range(..=range.start).next_back();
        before.is_some_and(|(_, object)| range.end <= object.offset + object.size)
    }
}

impl Locked<'_> {
    fn among_objects(&self, range: &Range<u64>) -> Result<()> {
        if BLOCK <= range.start && range.end <= self.pool.mapping.size() {
            return Ok(());
        }
        let (len, start) = (range.end - range.start, range.start);
        let why = format!("the {len} bytes at offset {start:#x} are not among its objects");
        Err(self.pool.refuse(libc::EINVAL, why))
    }

    /// Makes `range` a part of a transaction, whatever objects it covers.
    pub fn add_range(&mut self, tx: TxId, range: Range<u64>) -> Result<()> {
        self.among_objects(&range)?;
        let (pool, part) = (self.pool, self.writer.part(tx));
        match part.has_made(&range) {
            true => Ok(()),
            false => part.undo.save(&pool.mapping, range).map_err(|fault| pool.fault(fault)),
        }
    }

    /// Has the next commit take what lies in `range`, less the changes of open transactions.
    pub fn flush(&mut self, range: Range<u64>) {
        let range = range.start.max(BLOCK)..range.end.min(self.pool.mapping.size());
        let writer = &mut *self.writer;
        let will_commit = |part: &Part| part.has_made(&range) || part.undo.has_lately_saved(&range);
        if range.is_empty() || writer.parts.values().any(will_commit) {
            return;
        }
        if writer.flushed.len() == writer.flushed.capacity() && writer.flushed.len() >= MANY {
            writer.flushed = ranges::joined(std::mem::take(&mut writer.flushed));
            writer.flushed.reserve(writer.flushed.len());
        }
        writer.flushed.push(range);
    }

    pub fn has_flushed(&self) -> bool {
        !self.writer.flushed.is_empty()
    }

    /// Hands all that the open transaction `from` has done to `tx`. False if there is no such.
    pub fn merge(&mut self, tx: TxId, from: TxId) -> bool {
        let Some(from) = self.writer.parts.remove(&from) else { return false };
        let part = self.writer.part(tx);
        part.undo.append(from.undo);
        part.fresh.extend(from.fresh);
        part.resized.extend(from.resized);
        part.freed.extend(from.freed);
        true
    }

    /// The first object that starts after `offset`, as if no open transaction had allocated or freed.
    pub fn next_committed(&self, offset: u64) -> Result<Option<Object>> {
        let (mapping, parts) = (&self.pool.mapping, self.writer.parts.values());
        let is_fresh = |it: &Object| parts.clone().any(|part| part.fresh.contains_key(&it.offset));
        let mut next = offset;
        let live = loop {
            let found = heap::next_object(mapping, next + 1..mapping.size());
            match found.map_err(|fault| self.pool.fault(fault))? {
                Some(object) if is_fresh(&object) => next = object.offset,
                found => break found,
            }
        };
        let freed = parts.clone().flat_map(|part| &part.freed).copied();
        let freed = freed.filter(|object| object.offset > offset && !is_fresh(object));
        Ok(freed.chain(live).min_by_key(|object| object.offset))
    }
}
