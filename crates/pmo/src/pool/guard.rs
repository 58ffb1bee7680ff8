//! Checking a range against the allocator's records, to the byte.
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

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use domains::Rights;
use zerocopy::FromZeros;

use super::attachment::Attachment;
use super::header::Header;
use super::memory::Table;
use crate::heap::{BLOCK, Fault, Map, Object, Shape};
use crate::{Error, Result};

/// The words know of no more bytes than this. A longer range takes the way through the library.
const MOST_LEFT: u64 = 1 << 30;

/// What the checks of one pool have learnt.
#[derive(Default)]
pub(super) struct Guards {
    /// A word for each block from block 1 on, or 0.
    blocks: OnceLock<Box<[AtomicU64]>>,
    /// The layout of a pool that has no writer, and so does not change.
    map: OnceLock<Result<Map, Fault>>,
}

impl Guards {
    /// Call this with the writer's lock when a slab is dissolved, or a large object's size changes.
    pub fn forget(&self, object: &Object) {
        self.note(object, |_| 0);
    }

    /// `word` is given the number of the block within the object.
    fn note(&self, object: &Object, word: impl Fn(u64) -> u64) {
        let last = (object.offset + object.shape.size() - 1) / BLOCK;
        let blocks = (object.offset / BLOCK - 1) as usize..last as usize;
        let places = self.blocks.get().and_then(|words| words.get(blocks)).unwrap_or_default();
        (0..).zip(places).for_each(|(number, place)| place.store(word(number), Ordering::Relaxed));
    }
}

impl Attachment {
    /// Succeeds if `range` lies within one live object.
    pub(super) fn guard(&self, range: Range<u64>) -> Result<()> {
        if self.writer.get().is_some() {
            let mut locked = self.lock()?;
            let object = self.enclose(locked.containing(range.start)?, range)?;
            self.remember(&object, true);
            return Ok(());
        }
        let _open = self.view.reach(Rights::Read)?;
        let map = self.guards.map.get_or_init(|| Map::load(&self.view));
        let found = map.as_ref().map_err(|&fault| fault).and_then(|map| {
            let found = map.containing(&self.view, range.start)?;
            found.map(|object| Header::within(object, self.view.size())).transpose()
        });
        self.remember(&self.enclose(found.map_err(|fault| self.fault(fault))?, range)?, false);
        Ok(())
    }

    /// The object that was `found` at the start of `range`, if it has all of it.
    pub(super) fn enclose(&self, found: Option<Object>, range: Range<u64>) -> Result<Object> {
        let refusal = |fact: String| -> Error {
            let (len, oid) = (range.end - range.start, self.oid(range.start));
            let why = format!("the {len} bytes at {oid:#x} are not within one live object: {fact}");
            self.refuse(libc::EINVAL, why)
        };
        match found {
            Some(object) if range.end <= object.offset + object.size => Ok(object),
            Some(Object { offset, size, .. }) => {
                Err(refusal(format!("the one at {:#x} has {size} bytes", self.oid(offset))))
            }
            None => Err(refusal("none is there, or it was freed".into())),
        }
    }

    fn remember(&self, object: &Object, writable: bool) {
        // Only the library can tell whether a guarded pool is open to the thread.
        if self.view.is_guarded() {
            return;
        }
        let blocks = self.guards.blocks.get_or_init(|| {
            let count = (self.label.limit / BLOCK) as usize;
            <[AtomicU64]>::new_box_zeroed_with_elems(count).expect("memory for the table")
        });
        Table::publish_blocks(self.id(), blocks);
        let writable = u64::from(writable);
        self.guards.note(object, |block| match object.shape {
            Shape::Slot(class) => {
                let end = class.slots() * class.size();
                (1u64 << 32).div_ceil(class.size()) << 32 | (writable * end) << 16 | end
            }
            Shape::Blocks(_) => (2 * MOST_LEFT.min(object.size - block * BLOCK) + writable) << 32,
        });
    }
}
