//! The places in a pool that may refer to each of its objects.
//!
//! An entry is only a hint, and is checked when it is used. So between slices the index needs no
//! more than a new look at the pages that commits have changed.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::heap::Fault;
use crate::pool::home::Label;
use crate::pool::layout::OID;
use crate::pool::memory::Mapping;
use crate::pool::references::Ids;
use crate::{PAGE, ranges};

pub(super) struct Index {
    ids: Ids,
    /// The offset that is named, and the offset of the ObjectID that names it.
    entries: BTreeSet<(u32, u32)>,
    changed: BTreeSet<u64>,
    buffer: Vec<u8>,
}

impl Index {
    pub fn new(label: &Label) -> Self {
        let (entries, changed) = Default::default();
        Self { ids: Ids::new(label.ids()), entries, changed, buffer: Vec::new() }
    }

    /// Call this for all `bytes` of objects that are committed.
    pub fn note_change(&mut self, bytes: &Range<u64>) {
        self.changed.extend(bytes.start / PAGE as u64..bytes.end.div_ceil(PAGE as u64));
    }

    pub(super) fn catch_up(&mut self, mapping: &Mapping) -> Result<(), Fault> {
        let mut runs = Vec::new();
        std::mem::take(&mut self.changed)
            .into_iter()
            .for_each(|page| ranges::push(&mut runs, page));
        runs.iter()
            .try_for_each(|run| self.scan(mapping, run.start * PAGE as u64..run.end * PAGE as u64))
    }

    /// Enters the ObjectIDs that overlap `bytes`.
    pub(super) fn scan(&mut self, mapping: &Mapping, bytes: Range<u64>) -> Result<(), Fault> {
        let around = bytes.start.saturating_sub(OID - 1)..mapping.size().min(bytes.end + OID - 1);
        self.ids.scan(mapping, around, &mut self.buffer, |at, oid| {
            self.entries.insert((oid as u32, at as u32));
        })
    }

    pub(super) fn insert(&mut self, oid: u64, at: u64) {
        self.entries.insert((oid as u32, at as u32));
    }

    /// The places that hold an ObjectID into `space`, with that ObjectID. They may be free.
    pub(super) fn naming(&self, mapping: &Mapping, space: &Range<u64>) -> Vec<(u64, u64)> {
        let entries =
            self.entries.range((space.start as u32, 0)..=((space.end - 1) as u32, u32::MAX));
        let current = |&(target, at): &(u32, u32)| {
            let mut bytes = [0; OID as usize];
            mapping.get(at.into(), &mut bytes);
            let oid = u64::from_le_bytes(bytes);
            (oid as u32 == target && self.ids.covers(oid)).then_some((at.into(), oid))
        };
        entries.filter_map(current).collect()
    }
}
