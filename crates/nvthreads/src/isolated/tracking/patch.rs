//! Patches: records of the allocator that go straight to published memory.
//!
//! A thread that frees what others allocated writes one record in each of many pages, and owning
//! such a page costs a hundred times as much. Nobody else reads the record before this thread's next
//! release, so only its diff has to wait for that.

use std::cell::Cell;

use pmo::PAGE;

use super::own::state;
use super::published::PublishedPage;
use super::{Tracker, UNOWNED, stored};

/// The record of a slot, and its offset in the heap.
pub(super) type Patch = (u64, [u8; 4]);

/// The patches since the last release. A thread that makes more does better to own the page.
#[derive(Default)]
pub(super) struct Patches {
    list: [Cell<Patch>; 4],
    count: Cell<usize>,
}

impl Patches {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.get() == 0
    }

    /// Their diffs must go before those of owned pages, which may have later values.
    #[inline]
    pub fn take(&self) -> impl Iterator<Item = Patch> {
        self.list[..self.count.take()].iter().map(Cell::get)
    }
}

impl Tracker {
    /// Stores a record in a page that is not owned, unless that is not worth it.
    #[inline(never)]
    pub(super) fn try_patch(&self, patch @ (offset, record): Patch) -> bool {
        let (page, at) = (offset as usize / PAGE, offset as usize % PAGE);
        let place = self.patches.list.get(self.patches.count.get());
        let Some(place) = place.filter(|_| state(page) == UNOWNED) else {
            return false;
        };
        stored::fill(&(page..page + 1));
        PublishedPage::lock(page).change(1 << (at / 64))[at..][..4].copy_from_slice(&record);
        place.set(patch);
        self.patches.count.update(|count| count + 1);
        true
    }
}
