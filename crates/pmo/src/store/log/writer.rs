//! Gathering items into frames, and writing them into space that is already allocated.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::frame::{Frame, HEADER, MAX_FRAME};
use super::{Ending, Item, Mark};
use crate::storage::File;
use crate::storage::spare::Striped;
use crate::store::header::Counters;
use crate::store::room;
use crate::store::seal::Sealer;
use crate::{PAGE, Result};

/// From this size on, a frame bypasses the page cache.
const BULK: usize = 256 << 10;

/// For a larger frame, a system call costs less than mapping its pages.
const MAPPED: usize = 2 * PAGE;

#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(4096))]
struct Block([u8; PAGE]);

pub(in crate::store) struct Writer {
    buffer: Vec<Block>,
    /// The bytes of the frame being gathered, its header included.
    len: usize,
    /// Where that frame will go.
    pub next: Mark,
    /// How much of the file is allocated.
    pub capacity: u64,
    /// Whether a small frame may be stored through a mapping, and whether the last one was.
    pub may_map: bool,
    pub has_mapped: bool,
}

impl Writer {
    pub fn new(next: Mark, capacity: u64) -> Self {
        Self { buffer: Vec::new(), len: HEADER, next, capacity, may_map: false, has_mapped: false }
    }

    /// Drops the gathered items and goes to `mark`.
    pub fn rewind(&mut self, mark: Mark) {
        (self.len, self.next) = (HEADER, mark);
    }

    /// Frees the buffer, if it is empty and larger than `bytes`.
    pub fn rest_if_over(&mut self, bytes: usize) {
        if self.is_empty() && self.buffer.len() * PAGE > bytes {
            self.buffer = Vec::new();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len == HEADER
    }

    pub fn has_room_for(&self, item: &Item<'_>) -> bool {
        self.len + item.encoded_len() <= MAX_FRAME
    }

    pub fn push(&mut self, item: &Item<'_>) -> Result<()> {
        let (start, end) = (self.len, self.len + item.encoded_len());
        item.encode(&mut self.bytes(end)?[start..]);
        self.len = end;
        Ok(())
    }

    /// Writes the gathered items as a frame that ends on a multiple of `block`, without syncing.
    pub fn write(
        &mut self,
        (striped, sealer): (&Striped, &Sealer),
        (committed, block): (u64, usize),
        ending: (Ending, Counters),
    ) -> Result<()> {
        let (at, log) = (self.next, &*striped.file);
        let padded = (at.offset as usize + self.len).next_multiple_of(block) - at.offset as usize;
        // The frame that confirms a prepared transaction must not fail for lack of space.
        let extra = if matches!(ending.0, Ending::Prepare(_)) { block } else { 0 };
        self.reserve(log, (at.offset + (padded + extra) as u64).next_multiple_of(PAGE as u64))?;
        let (len, may_map) = (self.len, self.may_map && padded <= MAPPED);
        let bytes = self.bytes(padded)?;
        bytes[len..].fill(0);
        let end = Frame::seal(&mut bytes[..len], (at, block), committed, ending, sealer);
        let mapped = may_map && log.store_in_memory(at.offset, bytes)?;
        match padded {
            _ if mapped => {}
            BULK.. => log.write_bulk(at.offset, bytes)?,
            _ => log.write_at(at.offset, bytes)?,
        }
        striped.cover(at.generation, at.offset, bytes);
        self.has_mapped = mapped;
        self.rewind(end);
        Ok(())
    }

    fn bytes(&mut self, len: usize) -> Result<&mut [u8]> {
        let blocks = len.div_ceil(PAGE);
        if self.buffer.len() < blocks {
            room::resize(&mut self.buffer, blocks.next_power_of_two())?;
        }
        Ok(&mut self.buffer.as_mut_bytes()[..len])
    }

    /// Grows the file ahead of need. For small frames it writes zeros, because a sync of blocks
    /// that were only allocated must also commit the file system's journal.
    fn reserve(&mut self, log: &dyn File, end: u64) -> Result<()> {
        if end <= self.capacity {
            return Ok(());
        }
        let grow = |to: u64| {
            if self.len >= BULK || self.has_mapped {
                log.allocate(self.capacity..to)?;
            } else {
                // Page by page, so that the kernel does not cache them as large folios, of which
                // each small commit would dirty a whole one.
                (self.capacity..to)
                    .step_by(PAGE)
                    .try_for_each(|at| log.write_at(at, &[0; PAGE]))?;
            }
            Ok(to)
        };
        let most = if self.len >= BULK { 32 << 20 } else { 1 << 20 };
        let ample = end.max(self.capacity + self.capacity.min(most));
        self.capacity = grow(ample).or_else(|error: crate::Error| match error.is_full() {
            true => grow(end),
            false => Err(error),
        })?;
        Ok(())
    }
}
