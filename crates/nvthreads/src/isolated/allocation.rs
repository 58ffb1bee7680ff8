//! Allocation by a thread that sees the others' stores only at locks.

use std::cell::RefCell;
use std::ops::Range;

use pmo::PAGE;

use super::state::{Local, ring};
use super::tracking::Memory;
use crate::commit::{Key, NONE};
use crate::heap::{Cache, Thread};
use crate::layout::{self, table};

table!(pub fn cache() -> RefCell<Option<Box<Cache>>> = layout::CACHE);

fn pages(space: Range<u64>) -> Range<usize> {
    space.start as usize / PAGE..(space.end as usize).div_ceil(PAGE)
}

/// Undoes what was stored in large objects that are free again, so that it is never logged.
fn drop_dead_stores(local: &Local) {
    for free in cache().borrow().iter().flat_map(|cache| cache.freed_blocks()) {
        local.tracker().revert(pages(free));
    }
}

impl Thread for &'static Local {
    type Memory = Memory;

    #[inline(always)]
    fn memory(self) -> Memory {
        Memory(self)
    }

    #[inline(always)]
    fn cache(self) -> &'static RefCell<Option<Box<Cache>>> {
        cache()
    }

    #[inline(always)]
    fn critical<R>(self, work: impl FnOnce() -> R) -> R {
        Local::critical(self, work)
    }

    fn finished(self) -> (u64, Key) {
        self.holdings().finished.get()
    }

    fn is_kept(self, region: Key) -> bool {
        ring().is_kept(region)
    }

    fn acquire(self, region: Key) {
        Local::acquire(self, region);
    }

    fn release(self) -> Key {
        self.release_in_company().unwrap_or(NONE)
    }

    /// Taking space is an acquire: against a stale twin, a store of the twin's value would be lost.
    fn take_space(self, space: Range<u64>, is_large: bool) {
        if is_large {
            self.tracker().offer(pages(space.clone()));
        }
        self.tracker().refresh_pages(pages(space));
    }

    #[inline]
    fn expect_write(self, offset: u64) {
        Local::critical(self, || self.tracker().expect_write(offset as usize / PAGE));
    }

    fn drop_blocks(self, blocks: Range<u64>, is_huge: bool) {
        if is_huge {
            self.tracker().forget(&pages(blocks));
        }
        self.holdings().before_release.set(Some(drop_dead_stores));
    }
}
