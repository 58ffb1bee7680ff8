//! Checking a range against the allocator's records, to the byte.

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use domains::Rights;
use zerocopy::FromZeros;

use super::attachment::Attachment;
use super::header::Header;
use super::memory::Table;
use crate::Result;
use crate::heap::{self, BLOCK, Fault, Map, Object, Read, Shape};

/// The words know of no more bytes than this. A longer range takes the way through the library.
const MOST_LEFT: u64 = 1 << 30;

impl Attachment {
    /// Succeeds if `range` lies within one live object.
    pub(super) fn guard(&self, range: Range<u64>) -> Result<()> {
        if self.writer.get().is_some() {
            let mut locked = self.lock()?;
            let object = self.enclose(locked.containing(range.start)?, range)?;
            self.remember(&object, true);
            return Ok(());
        }
        let _open = self.mapping.reach(Rights::Read)?;
        if self.follower.is_some() {
            return self.object_around(&self.mapping, range).map(drop);
        }
        let map = self.bounds.map.get_or_init(|| Map::load(&self.mapping));
        let found = map.as_ref().map_err(|&fault| fault).and_then(|map| {
            let found = map.containing(&self.mapping, range.start)?;
            found.map(|object| Header::within(object, self.mapping.size())).transpose()
        });
        self.remember(&self.enclose(found.map_err(|fault| self.fault(fault))?, range)?, false);
        Ok(())
    }

    /// The live object that has all of `range` in `memory`, which is a version of this pool.
    pub(super) fn object_around(
        &self,
        memory: &impl Read<Error = Fault>,
        range: Range<u64>,
    ) -> Result<Object> {
        let found = heap::containing(memory, range.start)
            .and_then(|found| found.map(|it| Header::within(it, self.mapping.size())).transpose());
        self.enclose(found.map_err(|fault| self.fault(fault))?, range)
    }

    fn remember(&self, object: &Object, writable: bool) {
        // Only the library can tell whether a guarded pool is open to the thread.
        if self.mapping.is_guarded() {
            return;
        }
        let blocks = self.bounds.blocks.get_or_init(|| {
            let count = (self.label.limit / BLOCK) as usize;
            <[AtomicU64]>::new_box_zeroed_with_elems(count).expect("memory for the table")
        });
        Table::publish_blocks(self.id(), blocks);
        let writable = u64::from(writable);
        self.bounds.note(object, |block| match object.shape {
            Shape::Slot(class) => {
                let end = class.slots() * class.size();
                (1u64 << 32).div_ceil(class.size()) << 32 | (writable * end) << 16 | end
            }
            Shape::Blocks(_) => (2 * MOST_LEFT.min(object.size - block * BLOCK) + writable) << 32,
        });
    }
}
