//! A pool in memory: its mapping, and which of its pages were written.

mod bounds;
mod guarded;
mod history;
mod load;
mod mapping;
mod moving;
mod pager;
mod pin;
mod reuse;
mod table;
mod written;

pub(super) use bounds::Bounds;
pub(super) use history::CURRENT;
pub(super) use load::{Placement, load};
pub(super) use mapping::Mapping;
pub(super) use moving::{GRANULE, Site};
pub use pager::Pager;
pub(super) use pin::Pin;
pub(super) use reuse::Reuse;
pub use table::Slot;
pub(super) use table::Table;
pub(super) use written::{Protector, private_pages};

/// Calls `use_it` with `size` zeros, for copying bytes in or out of a mapping.
#[inline]
pub(super) fn with_buffer<R>(size: usize, use_it: impl FnOnce(&mut [u8]) -> R) -> R {
    if size <= 128 { use_it(&mut [0; 128][..size]) } else { use_it(&mut vec![0; size]) }
}
