//! The persistent allocator. Its stored state holds offsets only; `docs/heap-format.md` has the layout.
//!
//! Allocation has two steps, so that it can be part of a region or transaction that may never
//! commit. The [`Allocator`] *reserves* space, which only changes volatile lists and the heap's
//! structure. The caller then [`mark`]s the object live with an ordinary store, which commits with
//! its data. Freeing mirrors this: [`unmark`] at once, and [`Allocator::give_back`] when the
//! unmarking can no longer be lost. No two objects share a byte of metadata.
//!
//! | Module | Its job |
//! |---|---|
//! | `class`, `table` | sizes of slots; what each block is used for |
//! | `object` | the liveness, size and tag of one object |
//! | `allocator`, `extents` | volatile lists of free space |
//! | `map` | all objects of a heap, checked |
//! | `names` | named objects |
//! | `reach`, `volatile` | collection, and pointers that will not survive |
//! | `pages` | a heap read from a store's pages |
//! | `salvage` | a heap that has lost some of them |

mod allocator;
mod class;
mod extents;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod map;
mod names;
mod object;
mod pages;
mod reach;
mod salvage;
mod table;
#[cfg(test)]
mod tests;
mod volatile;

use std::ops::Range;

pub use allocator::Allocator;
pub use class::{Class, Shape};
pub use extents::Extents;
pub use map::Map;
pub(crate) use map::{containing, idle_pages, next_object, objects_in};
pub use names::{MAX_NAME, Name, write_name};
pub use object::{Object, mark, object_at, object_within, unmark};
pub use pages::Pages;
pub use reach::{collect, words};
pub use salvage::{Draft, Losses, salvage};
pub use volatile::{VolatilePointer, record_volatile, volatile_pointers};

/// The unit in which the heap is divided among slabs and large objects.
pub const BLOCK: u64 = 1 << 16;

/// The size of the largest heap.
pub const CAPACITY: u64 = 1 << 41;

/// The address of offset 0 in a program's heap, the same in every run. Pools have none.
pub const BASE: u64 = 0x2000_0000_0000;

/// The heap leaves its first bytes to its owner.
pub const OWNER_HEADER: Range<u64> = 0..4096;

/// What the allocator can find wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The heap is at its limit.
    #[error("the heap has no room for {0} more bytes")]
    Full(u64),
    /// The process is out of memory.
    #[error("this process has no memory left for the change")]
    NoMemory,
    /// No live object starts at the offset.
    #[error("no live object starts at offset {0:#x}: it was never allocated, or is already free")]
    NotLive(u64),
    /// The allocator's own records make no sense.
    #[error("the heap is damaged at offset {offset:#x}: {what}")]
    Damaged {
        /// Where.
        offset: u64,
        /// What is wrong there.
        what: &'static str,
    },
}

/// A heap's bytes. What was never written reads as zero.
pub trait Read {
    /// Why an access or an operation of the allocator failed.
    type Error: From<Fault>;

    /// Fills `out` from `offset`.
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Self::Error>;

    /// The `N` bytes at `offset`.
    #[inline(always)]
    fn array<const N: usize>(&self, offset: u64) -> Result<[u8; N], Self::Error>
    where
        Self: Sized,
    {
        let mut bytes = [0; N];
        self.read(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// The first offset from `offset` on whose byte may be other than zero.
    fn skip_zeros(&self, offset: u64) -> u64 {
        offset
    }
}

/// A heap's bytes, open to change.
pub trait Write: Read {
    /// Stores bytes as part of the caller's region or transaction.
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Self::Error>;

    /// Stores bytes that must commit whatever becomes of the caller's region or transaction:
    /// atomically, in the order of the calls, and no later than anything stored after them.
    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Self::Error>;

    /// Zeroes whole blocks that hold no object, committing as [`Write::write_structure`] does.
    fn discard(&mut self, range: Range<u64>) -> Result<(), Self::Error>;

    /// Announces that the heap is about to use the bytes below `end`.
    fn grow(&mut self, _end: u64) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Announces that the block at `slab` has become a slab, of which no slot is reserved yet.
    fn formatted(&mut self, _slab: u64) {}
}

fn damaged<E: From<Fault>>(offset: u64, what: &'static str) -> E {
    Fault::Damaged { offset, what }.into()
}
