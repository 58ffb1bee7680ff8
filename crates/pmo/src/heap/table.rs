//! The block table: what starts at each block.
//!
//! Block 0 has a directory with the block number of each zone's table, and a table is one block of
//! entries. Tables are made only for zones in which something starts, so a small heap is a small
//! file and a huge object costs one entry.

use super::{BLOCK, CAPACITY, Class, OWNER_HEADER, Read, Write, damaged};

pub(super) const ENTRY: u64 = 16;
pub(super) const ZONE: u64 = BLOCK / ENTRY * BLOCK;
const DIRECTORY: u64 = OWNER_HEADER.end;
pub(super) const DIRECTORY_END: u64 = DIRECTORY + CAPACITY / ZONE * 4;

const SLAB: u8 = 1;
const LARGE: u8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Entry {
    /// A free block, a table, or a later block of a large object.
    Empty,
    Slab(Class),
    Large {
        size: u64,
        tag: u16,
    },
}

impl Entry {
    #[inline]
    pub fn decode<E: From<super::Fault>>(bytes: [u8; ENTRY as usize], at: u64) -> Result<Self, E> {
        let [kind, class, tag @ .., _, _, _, _] = (u128::from_le_bytes(bytes) as u64).to_le_bytes();
        let size = (u128::from_le_bytes(bytes) >> 64) as u64;
        match (kind, Class::new(class)) {
            (0, _) => Ok(Self::Empty),
            (SLAB, Some(class)) => Ok(Self::Slab(class)),
            (LARGE, _) if size < CAPACITY => Ok(Self::Large { size, tag: u16::from_le_bytes(tag) }),
            _ => Err(damaged(at, "an entry of the block table is of no known kind")),
        }
    }

    pub fn encode(self) -> [u8; ENTRY as usize] {
        let bits = match self {
            Self::Empty => 0,
            Self::Slab(class) => u128::from(SLAB) | (class.index() as u128) << 8,
            Self::Large { size, tag } => {
                u128::from(LARGE) | u128::from(tag) << 16 | u128::from(size) << 64
            }
        };
        bits.to_le_bytes()
    }
}

/// Where the directory has the table of the zone that holds `offset`.
#[inline]
pub(super) fn place_in_directory(offset: u64) -> u64 {
    DIRECTORY + offset / ZONE * 4
}

/// Where the entry of the block that holds `offset` lies, if its zone has a table.
#[inline]
pub(super) fn place<M: Read>(memory: &M, offset: u64) -> Result<Option<u64>, M::Error> {
    if offset >= CAPACITY {
        return Ok(None);
    }
    let at = place_in_directory(offset);
    match u64::from(u32::from_le_bytes(memory.array(at)?)) * BLOCK {
        0 => Ok(None),
        CAPACITY.. => Err(damaged(at, "a block table lies outside the heap")),
        table => Ok(Some(table + offset % ZONE / BLOCK * ENTRY)),
    }
}

/// The entry of the block that holds `offset`.
#[inline]
pub(super) fn entry<M: Read>(memory: &M, offset: u64) -> Result<Entry, M::Error> {
    place(memory, offset)?.map_or(Ok(Entry::Empty), |at| Entry::decode(memory.array(at)?, at))
}

/// Where the entry of a block that was reserved lies.
pub(super) fn place_of_reserved<M: Read>(memory: &M, offset: u64) -> Result<u64, M::Error> {
    place(memory, offset)?.ok_or_else(|| damaged(offset, "a block in use has no table"))
}

/// Makes the free block at `table` the table of the zone that holds `offset`.
pub(super) fn create<M: Write>(memory: &mut M, offset: u64, table: u64) -> Result<(), M::Error> {
    memory.discard(table..table + BLOCK)?;
    memory.write_structure(place_in_directory(offset), &((table / BLOCK) as u32).to_le_bytes())
}

/// Every table, as an empty entry, and every entry that is not empty, each with its block's offset.
pub(super) fn load<M: Read>(memory: &M) -> Result<Vec<(u64, Entry)>, M::Error> {
    let (mut found, mut bytes) = (Vec::new(), vec![0; BLOCK as usize]);
    let mut tables = std::collections::BTreeSet::new();
    for zone in (0..CAPACITY).step_by(ZONE as usize) {
        let Some(table) = place(memory, zone)? else { continue };
        if !tables.insert(table) {
            return Err(damaged(table, "two zones share a block table"));
        }
        found.push((table, Entry::Empty));
        memory.read(table, &mut bytes)?;
        for (index, &entry) in (0..).zip(bytes.as_chunks().0) {
            match Entry::decode::<M::Error>(entry, table + index * ENTRY)? {
                Entry::Empty => {}
                entry => found.push((zone + index * BLOCK, entry)),
            }
        }
    }
    found.sort_by_key(|&(offset, _)| offset);
    Ok(found)
}
