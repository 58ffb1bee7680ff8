//! The layout of a whole heap at one moment, checked: the way to list and search its objects.

use std::ops::Range;

use super::class::record_of;
use super::object::{in_slot, within};
use super::table::{self, Entry};
use super::{BLOCK, CAPACITY, Class, Object, Read, Shape, damaged};
use crate::PAGE;

/// Every slab, table and large object of a heap.
#[derive(Debug)]
pub struct Map {
    /// Sorted by offset. An empty entry stands for a table.
    pub(super) entries: Vec<(u64, Entry)>,
}

impl Map {
    /// Reads the block tables, and checks that nothing in them overlaps.
    pub fn load<M: Read>(memory: &M) -> Result<Self, M::Error> {
        let map = Self { entries: table::load(memory)? };
        let mut end = BLOCK;
        for used in map.used() {
            if used.start < end || used.end > CAPACITY {
                return Err(damaged(used.start, "blocks in use overlap or leave the heap"));
            }
            end = used.end;
        }
        Ok(map)
    }

    /// The ranges of blocks in use, lowest first, but for block 0.
    pub fn used(&self) -> impl Iterator<Item = Range<u64>> {
        self.entries.iter().map(|&(offset, entry)| match entry {
            Entry::Large { size, .. } => offset..offset + Shape::blocks(size).size(),
            Entry::Empty | Entry::Slab(_) => offset..offset + BLOCK,
        })
    }

    /// Where the large objects start, lowest first.
    pub fn large(&self) -> impl Iterator<Item = u64> {
        self.entries
            .iter()
            .filter(|(_, entry)| matches!(entry, Entry::Large { .. }))
            .map(|&(offset, _)| offset)
    }

    /// The live object whose slot or blocks hold `offset`.
    pub fn containing<M: Read>(&self, memory: &M, offset: u64) -> Result<Option<Object>, M::Error> {
        let before = &self.entries[..self.entries.partition_point(|&(start, _)| start <= offset)];
        before.last().map_or(Ok(None), |&(start, entry)| within(memory, start, entry, offset))
    }

    /// Every live object but the records of names, lowest first. Each is checked.
    pub fn objects<M: Read>(&self, memory: &M) -> impl Iterator<Item = Result<Object, M::Error>> {
        self.select(memory, |entry| entry != Entry::Slab(Class::NAME))
    }

    pub(super) fn select<M: Read>(
        &self,
        memory: &M,
        wanted: impl Fn(Entry) -> bool,
    ) -> impl Iterator<Item = Result<Object, M::Error>> {
        let entries = self.entries.iter().filter(move |&&(_, entry)| wanted(entry));
        entries.flat_map(move |&(start, entry)| objects_of(memory, start, entry))
    }
}

/// The live objects of the slab or large object at `start`.
pub(super) fn objects_of<M: Read>(
    memory: &M,
    start: u64,
    entry: Entry,
) -> impl Iterator<Item = Result<Object, M::Error>> {
    let count = if let Entry::Slab(class) = entry { class.slots() } else { 1 };
    (0..count).filter_map(move |slot| match entry {
        Entry::Slab(class) => in_slot(memory, start, class, slot).transpose(),
        _ => within(memory, start, entry, start).transpose(),
    })
}

/// The live objects that start in the block at `block`, lowest first.
pub(crate) fn objects_in<M: Read>(memory: &M, block: u64) -> Result<Vec<Object>, M::Error> {
    objects_of(memory, block, table::entry(memory, block)?).collect()
}

/// The first live object that starts within `range`.
pub(crate) fn next_object<M: Read>(
    memory: &M,
    range: Range<u64>,
) -> Result<Option<Object>, M::Error> {
    for block in (range.start - range.start % BLOCK..range.end).step_by(BLOCK as usize) {
        let found = match table::entry(memory, block)? {
            Entry::Slab(class) => {
                let slots = range.start.saturating_sub(block).div_ceil(class.size())..class.slots();
                let mut objects = slots.map(|slot| in_slot(memory, block, class, slot));
                objects.find_map(Result::transpose).transpose()?
            }
            entry if block >= range.start => within(memory, block, entry, block)?,
            _ => None,
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// The live object whose slot or blocks hold `offset`, found without a [`Map`].
pub(crate) fn containing<M: Read>(memory: &M, offset: u64) -> Result<Option<Object>, M::Error> {
    for block in (1..=offset / BLOCK).rev().map(|number| number * BLOCK) {
        match table::entry(memory, block)? {
            Entry::Empty => {}
            entry => return within(memory, block, entry, offset),
        }
    }
    Ok(None)
}

/// The whole pages of the slab or large object at `block` that hold no live byte and no record.
pub(crate) fn idle_pages<M: Read>(memory: &M, block: u64) -> Result<Vec<Range<u64>>, M::Error> {
    const BYTES: u64 = PAGE as u64;
    match table::entry(memory, block)? {
        Entry::Empty => Ok(Vec::new()),
        Entry::Large { size, .. } => {
            let tail = block + size.next_multiple_of(BYTES)..block + Shape::blocks(size).size();
            Ok(Vec::from_iter(Some(tail).filter(|tail| !tail.is_empty())))
        }
        entry @ Entry::Slab(class) => {
            let mut used = [false; (BLOCK / BYTES) as usize];
            for object in objects_of(memory, block, entry) {
                let Object { offset, size, .. } = object?;
                let start = offset - block;
                used[(start / BYTES) as usize..(start + size).div_ceil(BYTES) as usize].fill(true);
                used[(record_of(start / class.size()) / BYTES) as usize] = true;
            }
            let pages = (block..).step_by(PAGE).zip(used);
            Ok(pages.filter(|(_, used)| !used).map(|(page, _)| page..page + BYTES).collect())
        }
    }
}
