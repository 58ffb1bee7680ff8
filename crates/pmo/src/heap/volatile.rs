//! Persistent words that point into volatile memory, and so mean nothing after a restart.
//!
//! Each run notes in block 0 where its volatile memory was, pushing out the oldest notes.

use std::ops::Range;

use super::reach::{reached, words};
use super::table::DIRECTORY_END;
use super::{Map, Object, Read, Write};

/// A count of the ranges ever noted, then the last [`KEPT`] of them as pairs of words.
const COUNT: u64 = DIRECTORY_END;
const RANGES: u64 = COUNT + 16;
const KEPT: u64 = 1023;

/// A word of a live object whose value was an address of volatile memory in a recent run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VolatilePointer {
    /// The object that holds the word.
    pub object: Object,
    /// The word's offset in the heap.
    pub offset: u64,
    /// The word.
    pub value: u64,
}

/// Notes the addresses of this run's volatile memory.
pub fn record_volatile<M: Write>(memory: &mut M, ranges: &[Range<u64>]) -> Result<(), M::Error> {
    let mut count = u64::from_le_bytes(memory.array(COUNT)?);
    for range in ranges {
        let pair = u128::from(range.start) | u128::from(range.end) << 64;
        memory.write_structure(RANGES + count % KEPT * 16, &pair.to_le_bytes())?;
        count = count.wrapping_add(1);
    }
    memory.write_structure(COUNT, &count.to_le_bytes())
}

/// Visits the aligned words that point into volatile memory, lowest first.
///
/// With `collected`, objects that the next start will collect are passed over.
pub fn volatile_pointers<M: Read>(
    map: &Map,
    memory: &M,
    collected: bool,
    mut visit: impl FnMut(VolatilePointer),
) -> Result<(), M::Error> {
    let ranges = noted(memory)?;
    let marks = collected.then(|| reached(map, memory)).transpose()?;
    let mut buffer = Vec::new();
    for object in map.objects(memory) {
        let object = object?;
        if marks.as_ref().is_some_and(|marks| !marks.contains(&object)) {
            continue;
        }
        words(
            memory,
            object.offset..object.offset + object.size,
            8,
            &mut buffer,
            |offset, value| {
                let before = &ranges[..ranges.partition_point(|range| range.start <= value)];
                if before.last().is_some_and(|range| value < range.end) {
                    visit(VolatilePointer { object, offset, value });
                }
                Ok(())
            },
        )?;
    }
    Ok(())
}

/// The noted ranges by start, each ending no earlier than those before it.
fn noted<M: Read>(memory: &M) -> Result<Vec<Range<u64>>, M::Error> {
    let read = |index| memory.array(RANGES + index * 16).map(u128::from_le_bytes);
    let ranges = (0..KEPT).map(|index| read(index).map(|pair| pair as u64..(pair >> 64) as u64));
    let mut ranges = ranges.collect::<Result<Vec<_>, _>>()?;
    ranges.sort_by_key(|range| range.start);
    for index in 1..ranges.len() {
        ranges[index].end = ranges[index].end.max(ranges[index - 1].end);
    }
    Ok(ranges)
}
