//! What the named objects of a program's heap reach.
//!
//! Nothing is known of types, so any eight bytes, at any alignment, that hold an address within an
//! object count as a pointer to it. Garbage may be kept; a reachable object is never lost, unless
//! the program disguises its only pointer.

use std::collections::HashMap;
use std::ops::Range;

use super::map::objects_of;
use super::table::{self, Entry};
use super::{BASE, BLOCK, CAPACITY, Class, Map, Object, Read, Write, unmark};

/// Pointers may carry a tag in the bits that the CPU does not use.
const ADDRESS: u64 = (1 << 48) - 1;
const SMALLEST_SLOT: u64 = 16;

/// A bit for each place at which an object can start, by block.
#[derive(Default)]
pub(super) struct Marks(HashMap<u64, Box<[u64; (BLOCK / SMALLEST_SLOT / 64) as usize]>>);

impl Marks {
    fn place(object: &Object) -> (u64, usize, u64) {
        let slot = object.offset % BLOCK / SMALLEST_SLOT;
        (object.offset / BLOCK, slot as usize / 64, 1 << (slot % 64))
    }

    /// Marks `object`, and says whether it was unmarked.
    fn insert(&mut self, object: &Object) -> bool {
        let (block, word, bit) = Self::place(object);
        let word = &mut self.0.entry(block).or_insert_with(|| Box::new([0; _]))[word];
        std::mem::replace(word, *word | bit) & bit == 0
    }

    pub fn contains(&self, object: &Object) -> bool {
        let (block, word, bit) = Self::place(object);
        self.0.get(&block).is_some_and(|words| words[word] & bit != 0)
    }
}

/// Frees what no named object reaches, and dissolves the slabs that are then empty.
pub fn collect<M: Write>(map: &Map, memory: &mut M) -> Result<(), M::Error> {
    let marks = reached(map, memory)?;
    for &(start, entry) in &map.entries {
        let garbage: Vec<_> = match entry {
            Entry::Empty | Entry::Slab(Class::NAME) => continue,
            _ if !marks.0.contains_key(&(start / BLOCK)) => {
                memory.write(table::place_of_reserved(memory, start)?, &Entry::Empty.encode())?;
                continue;
            }
            _ => objects_of(memory, start, entry).collect::<Result<_, _>>()?,
        };
        for object in garbage.iter().filter(|object| !marks.contains(object)) {
            unmark(memory, object)?;
        }
    }
    Ok(())
}

pub(super) fn reached<M: Read>(map: &Map, memory: &M) -> Result<Marks, M::Error> {
    let (mut marks, mut buffer) = (Marks::default(), Vec::new());
    let mut work: Vec<_> = map.names(memory)?.into_iter().map(|name| name.object).collect();
    work.retain(|object| marks.insert(object));
    while let Some(object) = work.pop() {
        words(memory, object.offset..object.offset + object.size, 1, &mut buffer, |_, word| {
            let offset = (word & ADDRESS).wrapping_sub(BASE);
            if offset < CAPACITY {
                work.extend(map.containing(memory, offset)?.filter(|target| marks.insert(target)));
            }
            Ok(())
        })?;
    }
    Ok(marks)
}

/// Visits the offset and value of each word within `bytes` that starts at a multiple of `step`.
/// Words within long runs of zeros may be passed over.
#[inline]
pub fn words<M: Read>(
    memory: &M,
    bytes: Range<u64>,
    step: usize,
    buffer: &mut Vec<u8>,
    mut visit: impl FnMut(u64, u64) -> Result<(), M::Error>,
) -> Result<(), M::Error> {
    let Range { mut start, end } = bytes;
    let mut piece = BLOCK;
    while start < end {
        // Pieces overlap, so that a word across two of them is seen.
        buffer.resize((end - start).min(piece + 7) as usize, 0);
        memory.read(start, buffer)?;
        for (at, word) in buffer.windows(8).enumerate().step_by(step) {
            visit(start + at as u64, word.try_into().map_or(0, u64::from_le_bytes))?;
        }
        start += piece;
        if start < end {
            let skipped = (memory.skip_zeros(start) & !7).saturating_sub(8).saturating_sub(start);
            start += skipped;
            // Each read of a store may replay much of its log, so dense data is read in large pieces.
            piece = if skipped < piece { (2 * piece).min(256 * BLOCK) } else { BLOCK };
        }
    }
    Ok(())
}
