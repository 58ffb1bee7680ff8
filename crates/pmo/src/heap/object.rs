//! One object's record: whether it is live, its exact size, and its tag.

use super::class::record_of;
use super::table::{self, Entry};
use super::{BLOCK, Class, Fault, Read, Shape, Write, damaged};

/// An allocated object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Object {
    /// Where it starts.
    pub offset: u64,
    /// The size that was asked for.
    pub size: u64,
    /// The space that it occupies.
    pub shape: Shape,
    /// Its type, as the heap's owner numbers types; 0 for none.
    pub tag: u16,
}

/// The live object that starts at `offset`.
#[inline]
pub fn object_at<M: Read>(memory: &M, offset: u64) -> Result<Object, M::Error> {
    let object = within(memory, offset - offset % BLOCK, table::entry(memory, offset)?, offset)?;
    object.filter(|object| object.offset == offset).ok_or_else(|| Fault::NotLive(offset).into())
}

/// The live object whose space holds `offset`, if it or its slab begins at `start`.
#[inline]
pub fn object_within<M: Read>(
    memory: &M,
    start: u64,
    offset: u64,
) -> Result<Option<Object>, M::Error> {
    within(memory, start, table::entry(memory, start)?, offset)
}

/// The live object whose space holds `offset`, given the entry of the block at `start`.
#[inline]
pub(super) fn within<M: Read>(
    memory: &M,
    start: u64,
    entry: Entry,
    offset: u64,
) -> Result<Option<Object>, M::Error> {
    match entry {
        Entry::Slab(class) if offset - start < BLOCK => {
            class.slot_of(offset).map_or(Ok(None), |slot| in_slot(memory, start, class, slot))
        }
        Entry::Large { size, tag } if offset - start < Shape::blocks(size).size() => {
            Ok(Some(Object { offset: start, size, shape: Shape::blocks(size), tag }))
        }
        _ => Ok(None),
    }
}

/// The object in a slot of the slab at `slab`, if the slot is in use.
#[inline]
pub(super) fn in_slot<M: Read>(
    memory: &M,
    slab: u64,
    class: Class,
    slot: u64,
) -> Result<Option<Object>, M::Error> {
    let record = u32::from_le_bytes(memory.array(slab + record_of(slot))?);
    let Some(size) = u64::from(record as u16).checked_sub(1) else { return Ok(None) };
    if size > class.size() {
        return Err(damaged(slab + record_of(slot), "an object is larger than its slot"));
    }
    let (offset, tag) = (slab + slot * class.size(), (record >> 16) as u16);
    Ok(Some(Object { offset, size, shape: Shape::Slot(class), tag }))
}

/// Records `object` as live in space that was reserved for it, or changes its size or tag.
///
/// # Panics
///
/// If the size does not suit the shape.
#[inline]
pub fn mark<M: Write>(memory: &mut M, object: &Object) -> Result<(), M::Error> {
    let &Object { size, tag, shape, .. } = object;
    assert!(match shape {
        Shape::Slot(class) => size <= class.size(),
        Shape::Blocks(_) => shape == Shape::blocks(size),
    });
    let record = u32::from(tag) << 16 | u32::from((size as u16).wrapping_add(1));
    set(memory, object, record, Entry::Large { size, tag })
}

/// Records `object` as free. Its space stays reserved.
#[inline]
pub fn unmark<M: Write>(memory: &mut M, object: &Object) -> Result<(), M::Error> {
    set(memory, object, 0, Entry::Empty)
}

#[inline]
fn set<M: Write>(
    memory: &mut M,
    object: &Object,
    record: u32,
    entry: Entry,
) -> Result<(), M::Error> {
    let offset = object.offset;
    match object.shape {
        Shape::Slot(class) => {
            let slot = class.slot_of(offset).ok_or(Fault::NotLive(offset))?;
            memory.write(offset - offset % BLOCK + record_of(slot), &record.to_le_bytes())
        }
        Shape::Blocks(_) => {
            memory.write(table::place_of_reserved(memory, offset)?, &entry.encode())
        }
    }
}
