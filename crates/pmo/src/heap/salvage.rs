//! Making a heap usable again after some of its pages were lost, and telling what lay in them.
//!
//! Where the allocator's records are lost, all the space that they described is marked as in use,
//! so that no new object overwrites one that the program still refers to.

use std::collections::BTreeMap;
use std::ops::Range;

use super::class::{RECORD, record_of};
use super::object::in_slot;
use super::table::{self, Entry};
use super::{BLOCK, Class, Map, Object, Read, Shape, Write, damaged, mark, unmark};
use crate::diff::Page;
use crate::{PAGE, ranges};

/// What lay in the lost pages of a heap.
#[derive(Debug, Default)]
pub struct Losses {
    /// The objects whose bytes may be wrong, each with its name if it has one.
    pub objects: Vec<(Object, Option<Vec<u8>>)>,
    /// The space whose records were lost. Its objects keep their bytes, but not their sizes or types.
    pub records: Vec<Range<u64>>,
    /// Whether names may be missing.
    pub names: bool,
}

/// Mends the records of a heap of `end` bytes, of which the sorted ranges `lost` may be wrong.
pub fn salvage<M: Write>(
    memory: &mut M,
    lost: &[Range<u64>],
    end: u64,
) -> Result<Losses, M::Error> {
    let is_lost = |offset: u64, len: u64| ranges::meets(lost, &(offset..offset + len.max(1)));
    let (mut losses, mut doubtful) = (Losses::default(), Vec::new());
    for zone in (0..end).step_by(table::ZONE as usize) {
        let Some(place) = table::place(memory, zone)? else {
            if end > BLOCK && is_lost(table::place_in_directory(zone), 4) {
                return Err(damaged(zone, "the place of its block table is lost"));
            }
            continue;
        };
        let entries = (place..place + BLOCK).step_by(table::ENTRY as usize);
        for (at, block) in
            entries.zip((zone..).step_by(BLOCK as usize)).filter(|it| is_lost(it.0, 1))
        {
            let stored = memory.array(at)?;
            if !Entry::decode::<M::Error>(stored, at).is_ok_and(|entry| entry.encode() == stored) {
                memory.write(at, &Entry::Empty.encode())?;
            }
            doubtful.extend((BLOCK..end).contains(&block).then_some(block));
        }
    }
    let map = Map::load(memory)?;
    let (used, mut fences) = (Vec::from_iter(map.used()), Vec::new());
    for offset in doubtful.into_iter().filter(|&block| !ranges::contains(&used, block)) {
        fences.push(Object { offset, size: BLOCK, shape: Shape::Blocks(BLOCK), tag: 0 });
    }
    for &(slab, entry) in map.entries.iter().filter(|(start, _)| is_lost(*start, BLOCK)) {
        let Entry::Slab(class) = entry else { continue };
        losses.names |= class == Class::NAME;
        for slot in (0..class.slots()).filter(|&slot| is_lost(slab + record_of(slot), RECORD)) {
            let (offset, shape) = (slab + slot * class.size(), Shape::Slot(class));
            let whole = Object { offset, size: class.size(), shape, tag: 0 };
            match in_slot(memory, slab, class, slot) {
                Ok(Some(_)) => {}
                _ if class == Class::NAME => unmark(memory, &whole)?,
                _ => fences.push(whole),
            }
        }
    }
    fences.iter().try_for_each(|fence| mark(memory, fence))?;
    losses.records =
        ranges::joined(fences.iter().map(|it| it.offset..it.offset + it.size).collect());

    let map = Map::load(memory)?;
    for object in map.select(memory, |entry| entry == Entry::Slab(Class::NAME)).collect::<Vec<_>>()
    {
        let record = object?;
        if map.name(memory, record).is_err() {
            losses.names = true;
            unmark(memory, &record)?;
        }
    }
    let names = map.names(memory)?;
    for object in map.objects(memory) {
        let object = object?;
        if is_lost(object.offset, object.size) && !ranges::contains(&losses.records, object.offset)
        {
            let name = names.iter().find(|name| name.object == object);
            losses.objects.push((object, name.map(|it| it.name.clone())));
        }
    }
    Ok(losses)
}

/// A heap with changes that are kept in memory.
pub struct Draft<M> {
    stored: M,
    /// The pages that were changed.
    pub changes: BTreeMap<u64, Box<Page>>,
}

impl<M> Draft<M> {
    /// With no change yet.
    pub fn new(stored: M) -> Self {
        Self { stored, changes: BTreeMap::new() }
    }
}

impl<M: Read> Read for Draft<M> {
    type Error = M::Error;

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), M::Error> {
        for piece in ranges::pieces(offset..offset + out.len() as u64, PAGE as u64) {
            let out = &mut out[(piece.start - offset) as usize..(piece.end - offset) as usize];
            match self.changes.get(&(piece.start / PAGE as u64)) {
                Some(page) => {
                    out.copy_from_slice(&page[piece.start as usize % PAGE..][..out.len()])
                }
                None => self.stored.read(piece.start, out)?,
            }
        }
        Ok(())
    }
}

impl<M: Read> Write for Draft<M> {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), M::Error> {
        for piece in ranges::pieces(offset..offset + bytes.len() as u64, PAGE as u64) {
            let bytes = &bytes[(piece.start - offset) as usize..(piece.end - offset) as usize];
            let (number, mut page) = (piece.start / PAGE as u64, Box::new([0; PAGE]));
            self.read(number * PAGE as u64, &mut page[..])?;
            page[piece.start as usize % PAGE..][..bytes.len()].copy_from_slice(bytes);
            self.changes.insert(number, page);
        }
        Ok(())
    }

    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), M::Error> {
        self.write(offset, bytes)
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), M::Error> {
        self.write(range.start, &vec![0; (range.end - range.start) as usize])
    }
}
