//! Keeping new typed objects away from the places that stale handles name.
//!
//! A handle is only an offset, and any number of copies may outlive its object. So the place of a
//! freed object is *suspect* until a sweep over the pool's handles finds none that names it. The
//! allocator knows nothing of this: when it offers a suspect place, that is set aside.

use std::collections::HashSet;

use super::Locked;
use crate::Result;
use crate::heap::{BLOCK, Fault, Map, Object, Read, Shape};
use crate::pool::header::Header;
use crate::pool::layout::Layouts;

const ALIGN: u64 = 16;
/// A sweep reads the whole pool, so it waits until this share of it was freed.
const SHARE: u64 = 8;

#[derive(Default)]
pub(super) struct Quarantine {
    /// False until a sweep has found the stale handles that earlier runs left.
    swept: bool,
    suspect: HashSet<u32>,
    /// Reserved, so that the allocator offers something else.
    aside: Vec<(Shape, u64)>,
    /// The bytes that became suspect since the last sweep.
    freed: u64,
}

impl Quarantine {
    pub fn suspect(&mut self, object: &Object) {
        self.suspect.insert(object.offset as u32);
        self.freed += object.shape.size().min(BLOCK);
    }

    /// Whether `offset` was suspect. It is not any more.
    pub fn clear(&mut self, offset: u64) -> bool {
        !self.suspect.is_empty() && self.suspect.remove(&(offset as u32))
    }
}

impl Locked<'_> {
    /// Reserves space that no stale handle names.
    pub(super) fn reserve_unsuspected(&mut self, shape: Shape) -> Result<u64> {
        loop {
            let Quarantine { swept, freed, .. } = self.writer.quarantine;
            if !swept || freed > (self.pool.mapping.size() / SHARE).max(BLOCK) {
                self.sweep()?;
            }
            let offset = match self
                .change(None, |heap, it| heap.allocator.reserve(it, shape, ALIGN))
            {
                Err(error) if error.errno() == libc::ENOMEM && self.writer.quarantine.freed > 0 => {
                    self.sweep()?;
                    continue;
                }
                reserved => reserved?,
            };
            if !self.writer.quarantine.suspect.contains(&(offset as u32)) {
                return Ok(offset);
            }
            let mut first = shape;
            if let Shape::Blocks(bytes) = shape {
                first = Shape::Blocks(BLOCK);
                let rest = Shape::Blocks(bytes - BLOCK);
                self.change(None, |heap, it| heap.allocator.give_back(it, rest, offset + BLOCK))?;
            }
            self.writer.quarantine.aside.push((first, offset));
        }
    }

    /// Leaves only those free places suspect that a handle in the pool names, or would after an abort.
    pub(super) fn sweep(&mut self) -> Result<()> {
        let (named, live) = self.named_and_live().map_err(|fault| self.pool.fault(fault))?;
        let old = std::mem::take(&mut self.writer.quarantine);
        let suspect: HashSet<u32> = named.without(&live).collect();
        let is_released = |offset: &u32| !suspect.contains(offset) && !live.has(*offset);
        self.pool.reuse.note(old.suspect.into_iter().filter(is_released));
        self.writer.quarantine = Quarantine { swept: true, suspect, ..Quarantine::default() };
        old.aside.into_iter().for_each(|(shape, offset)| self.give_back_space(shape, offset));
        Ok(())
    }

    fn named_and_live(&self) -> Result<(Places, Places), Fault> {
        let (mapping, parts) = (&self.pool.mapping, &self.writer.parts);
        let (mut named, mut live) = (Places::new(mapping.size())?, Places::new(mapping.size())?);
        let mut note = |word: [u8; 8]| {
            let oid = u64::from_le_bytes(word);
            if self.pool.label.answers_to((oid >> 32) as u32) {
                named.add(oid as u32);
            }
        };
        let (map, layouts) = (Map::load(mapping)?, Layouts::load(mapping)?);
        let undecided = parts.values().flat_map(|part| &part.freed).map(|object| Ok(*object));
        for object in map.objects(mapping).chain(undecided) {
            let object = Header::within(object?, mapping.size())?;
            live.add(object.offset as u32);
            let bytes = object.offset..object.offset + object.size;
            layouts.each_field(mapping, &object, bytes, &mut |at| {
                note(mapping.array(at).unwrap_or_default())
            })?;
        }
        for (_, old) in parts.values().flat_map(|part| part.undo.entries()) {
            old.windows(8).flat_map(<[u8; 8]>::try_from).for_each(&mut note);
        }
        Ok((named, live))
    }
}

/// A bit for each place at which an object can start.
struct Places(Vec<u64>);

impl Places {
    fn new(size: u64) -> Result<Self, Fault> {
        let words = zerocopy::FromZeros::new_vec_zeroed((size / ALIGN / 64) as usize);
        words.map(Self).map_err(|_| Fault::NoMemory)
    }

    fn add(&mut self, offset: u32) {
        let place = offset as usize / ALIGN as usize;
        self.0.get_mut(place / 64).into_iter().for_each(|word| *word |= 1 << (place % 64));
    }

    fn has(&self, offset: u32) -> bool {
        let place = offset as usize / ALIGN as usize;
        self.0.get(place / 64).is_some_and(|word| word >> (place % 64) & 1 != 0)
    }

    fn without(&self, other: &Self) -> impl Iterator<Item = u32> {
        let words = (0..).zip(self.0.iter().zip(&other.0).map(|(own, other)| own & !other));
        words.filter(|&(_, word)| word != 0).flat_map(|(index, word): (u32, u64)| {
            (0..64)
                .filter(move |bit| word >> bit & 1 != 0)
                .map(move |bit| (index * 64 + bit) * ALIGN as u32)
        })
    }
}
