//! The volatile half of the allocator: which slots and blocks are free to reserve.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use super::class::record_of;
use super::object::in_slot;
use super::table::{self, Entry};
use super::{BLOCK, CAPACITY, Class, Extents, Fault, Map, Shape, Write, damaged};

/// The free space of one heap. Slabs are read only as they are needed.
#[derive(Debug)]
pub struct Allocator {
    free: Extents,
    /// The free slots of each slab that has been read, the next to be used last.
    slabs: HashMap<u64, Vec<u16>, BuildHasherDefault<DefaultHasher>>,
    /// By class, the slabs that have a free slot or have not been read.
    candidates: [BTreeSet<u64>; Class::COUNT],
    /// By class, a slab whose free slots are known to be in order.
    sorted: [u64; Class::COUNT],
}

impl Allocator {
    /// The allocator of the heap that `map` describes, which may grow to `limit` bytes.
    pub fn new(map: &Map, limit: u64) -> Self {
        let limit = limit.min(CAPACITY) / BLOCK * BLOCK;
        let (mut free, mut end) = (Extents::default(), BLOCK);
        for used in map.used() {
            free.insert(end..used.start.min(limit));
            end = used.end;
        }
        free.insert(end..limit);
        let mut candidates = std::array::from_fn(|_| BTreeSet::new());
        for &(offset, entry) in &map.entries {
            if let Entry::Slab(class) = entry {
                BTreeSet::insert(&mut candidates[class.index()], offset);
            }
        }
        Self { free, slabs: HashMap::default(), candidates, sorted: [0; _] }
    }

    /// Reserves space at a multiple of `align`. It may hold old bytes.
    pub fn reserve<M: Write>(
        &mut self,
        memory: &mut M,
        shape: Shape,
        align: u64,
    ) -> Result<u64, M::Error> {
        match shape {
            Shape::Slot(class) => self.reserve_slot(memory, class),
            Shape::Blocks(bytes) => self.reserve_blocks(memory, bytes, align),
        }
    }

    /// Reserves low space for the object at `offset`, if there is any below it. A slab that has
    /// room goes before a new one.
    pub(crate) fn reserve_below<M: Write>(
        &mut self,
        memory: &mut M,
        shape: Shape,
        offset: u64,
    ) -> Result<Option<u64>, M::Error> {
        let Shape::Slot(class) = shape else {
            return self.take_below(memory, shape.size(), offset);
        };
        let own = offset - offset % BLOCK;
        let lowest = loop {
            let Some(&slab) = self.candidates[class.index()].range(..=own).next() else {
                break None;
            };
            self.adopt(memory, class, slab)?;
            if self.candidates[class.index()].contains(&slab) {
                break Some(slab);
            }
        };
        if lowest.is_none_or(|slab| slab == own)
            && let Some(slab) = self.take_below(memory, BLOCK, own)?
        {
            self.format(memory, class, slab)?;
            return self.reserve_slot(memory, class).map(Some);
        }
        let Some(slab) = lowest else { return Ok(None) };
        let free = self.slabs.entry(slab).or_default();
        if std::mem::replace(&mut self.sorted[class.index()], slab) != slab {
            free.sort_unstable_by(|a, b| b.cmp(a));
        }
        let is_lower =
            free.last().is_some_and(|&slot| slab + u64::from(slot) * class.size() < offset);
        is_lower.then(|| self.reserve_slot(memory, class)).transpose()
    }

    fn take_below<M: Write>(
        &mut self,
        memory: &mut M,
        bytes: u64,
        bound: u64,
    ) -> Result<Option<u64>, M::Error> {
        let Some(offset) = self.free.take_lowest(bytes, bound) else { return Ok(None) };
        self.prepare(memory, offset).inspect_err(|_| self.free.insert(offset..offset + bytes))?;
        Ok(Some(offset))
    }

    /// Reserves the blocks of `range`, which follow a large object, if all of them are free.
    pub fn extend<M: Write>(
        &mut self,
        memory: &mut M,
        range: Range<u64>,
    ) -> Result<bool, M::Error> {
        let taken = self.free.take_exactly(range.clone());
        if taken {
            memory.grow(range.end).inspect_err(|_| self.free.insert(range))?;
        }
        Ok(taken)
    }

    /// Reads the slab that holds `offset`, unless that was done before.
    ///
    /// Call this before unmarking a slot that this allocator did not reserve: read later, the slot
    /// would pass for free before it is given back.
    pub fn adopt<M: Write>(
        &mut self,
        memory: &M,
        class: Class,
        offset: u64,
    ) -> Result<(), M::Error> {
        let slab = offset - offset % BLOCK;
        if self.slabs.contains_key(&slab) {
            return Ok(());
        }
        let mut free = Vec::new();
        for slot in (0..class.slots()).rev() {
            if in_slot(memory, slab, class, slot)?.is_none() {
                free.push(slot as u16);
            }
        }
        if free.is_empty() {
            self.candidates[class.index()].remove(&slab);
        }
        self.slabs.insert(slab, free);
        Ok(())
    }

    /// Returns reserved space that is not marked live, and cannot be again after a crash.
    pub fn give_back<M: Write>(
        &mut self,
        memory: &mut M,
        shape: Shape,
        offset: u64,
    ) -> Result<(), M::Error> {
        let Shape::Slot(class) = shape else {
            self.free.insert(offset..offset + shape.size());
            return Ok(());
        };
        let slab = offset - offset % BLOCK;
        let (Some(free), Some(slot)) = (self.slabs.get_mut(&slab), class.slot_of(offset)) else {
            return Err(damaged(offset, "a freed slot is in no known slab"));
        };
        free.push(slot as u16);
        self.sorted[class.index()] = 0;
        let candidates = &mut self.candidates[class.index()];
        candidates.insert(slab);
        // The last slab with room stays, or one object coming and going would format it each time.
        if free.len() as u64 == class.slots() && candidates.len() > 1 {
            memory
                .write_structure(table::place_of_reserved(memory, slab)?, &Entry::Empty.encode())?;
            candidates.remove(&slab);
            self.slabs.remove(&slab);
            self.free.insert(slab..slab + BLOCK);
        }
        Ok(())
    }

    /// Whether the block at `offset` is free.
    pub fn is_free(&self, offset: u64) -> bool {
        self.free.contains(offset)
    }

    /// Makes sure that a large object can start at `offset`, within blocks already reserved.
    pub fn prepare<M: Write>(&mut self, memory: &mut M, offset: u64) -> Result<(), M::Error> {
        if table::place(memory, offset)?.is_none() {
            let table = self.take(memory, BLOCK, BLOCK)?;
            table::create(memory, offset, table)?;
        }
        Ok(())
    }

    fn reserve_slot<M: Write>(&mut self, memory: &mut M, class: Class) -> Result<u64, M::Error> {
        loop {
            let slab = match self.candidates[class.index()].first() {
                Some(&slab) => slab,
                None => {
                    let slab = self.reserve_blocks(memory, BLOCK, BLOCK)?;
                    self.format(memory, class, slab).map(|()| slab)?
                }
            };
            self.adopt(memory, class, slab)?;
            let free = self.slabs.entry(slab).or_default();
            let slot = free.pop();
            if free.is_empty() {
                *free = Vec::new();
                self.candidates[class.index()].remove(&slab);
            }
            if let Some(slot) = slot {
                return Ok(slab + u64::from(slot) * class.size());
            }
        }
    }

    fn format<M: Write>(
        &mut self,
        memory: &mut M,
        class: Class,
        slab: u64,
    ) -> Result<(), M::Error> {
        let records = record_of(class.slots() - 1);
        memory.write_structure(slab + records, &vec![0; (BLOCK - records) as usize])?;
        let entry = Entry::Slab(class).encode();
        memory.write_structure(table::place_of_reserved(memory, slab)?, &entry)?;
        self.slabs.insert(slab, (0..class.slots() as u16).rev().collect());
        self.candidates[class.index()].insert(slab);
        memory.formatted(slab);
        Ok(())
    }

    fn reserve_blocks<M: Write>(
        &mut self,
        memory: &mut M,
        bytes: u64,
        align: u64,
    ) -> Result<u64, M::Error> {
        // The first table goes before the first object, where it is not in the way of growth.
        self.prepare(memory, 0)?;
        let offset = self.take(memory, bytes, align)?;
        self.prepare(memory, offset).inspect_err(|_| self.free.insert(offset..offset + bytes))?;
        Ok(offset)
    }

    fn take<M: Write>(&mut self, memory: &mut M, bytes: u64, align: u64) -> Result<u64, M::Error> {
        let offset = self.free.take(bytes, align).ok_or(Fault::Full(bytes))?;
        memory.grow(offset + bytes).inspect_err(|_| self.free.insert(offset..offset + bytes))?;
        Ok(offset)
    }
}
