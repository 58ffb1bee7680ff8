//! What checks of ranges have learnt about each block.
//!
//! The inline `pmo_guard` reads an object's record itself. What it must know of the object's block
//! for that is one word, which the first check in the block leaves in a volatile table:
//!
//! | Bits | A slab | A block of a large object |
//! |---|---|---|
//! | 0 to 15 | where the last slot ends | 0 |
//! | 16 to 31 | the same, or 0 if the pool is for reading only | 0 |
//! | 32 to 63 | 2^32 / the size of a slot, rounded up | twice the bytes left from the block on, plus 1 if writable |
//!
//! An offset in the slab times that fraction has the slot's number in its upper half. The lower half
//! is the offset in the slot times the fraction, plus less than one fraction.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::heap::{BLOCK, Fault, Map, Object, Read};

#[derive(Default)]
pub(in crate::pool) struct Bounds {
    /// A word for each block from block 1 on, or 0.
    pub blocks: OnceLock<Box<[AtomicU64]>>,
    /// The layout of a pool that has no writer, and so does not change.
    pub map: OnceLock<Result<Map, Fault>>,
    /// Whether no two blocks in use overlap. The allocator keeps that so.
    disjoint: OnceLock<Result<(), Fault>>,
}

impl Bounds {
    /// Checks, once, that no object overlaps another or the allocator's records.
    pub fn verify(&self, memory: &impl Read<Error = Fault>) -> Result<(), Fault> {
        *self.disjoint.get_or_init(|| Map::load(memory).map(drop))
    }

    /// Call this with the writer's lock when a slab is dissolved, or a large object's size changes.
    pub fn forget(&self, object: &Object) {
        self.note(object, |_| 0);
    }

    /// `word` is given the number of the block within the object.
    pub fn note(&self, object: &Object, word: impl Fn(u64) -> u64) {
        let last = (object.offset + object.shape.size() - 1) / BLOCK;
        let blocks = (object.offset / BLOCK - 1) as usize..last as usize;
        let places = self.blocks.get().and_then(|words| words.get(blocks)).unwrap_or_default();
        (0..).zip(places).for_each(|(number, place)| place.store(word(number), Ordering::Relaxed));
    }
}
