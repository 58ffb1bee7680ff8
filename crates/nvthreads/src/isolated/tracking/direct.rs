//! Large new objects and slabs, which their maker writes straight into published memory.
//!
//! Until its next release no other thread can know of such an object, and if the space was zero no
//! twin is needed either. So filling it costs what filling ordinary memory does.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, fence};

use pmo::PAGE;
use pmo::heap::BLOCK;

use super::loan::ZERO;
use super::own::state;
use super::published::{self, ALL_LINES, PublishedPage};
use super::stored::started_as_zero;
use super::{CHUNK_PAGES, Tracker, UNOWNED, page, stored};
use crate::isolated::state::{control, threads};
use crate::layout::{self, PAGES, table};
use crate::os::READ_WRITE;

const BLOCK_PAGES: usize = BLOCK as usize / PAGE;

// By block, whether a thread writes it directly.
table!(fn direct_blocks() -> [AtomicU8; PAGES / BLOCK_PAGES] = layout::DIRECT_BLOCKS);

/// A smaller object does not repay the mapping, and a larger one is seldom filled.
const SIZES: Range<usize> = 64..1 << 24;

/// The kernel may never merge the mappings around one again, so a thread gets at most this many.
const MOST_EVER: usize = 4096;

/// From this many new slabs in one region on, more are likely to follow.
const MANY_SLABS: usize = 48;

/// The ranges of pages that this thread maps shared.
#[derive(Default)]
pub(super) struct Direct {
    ranges: [Cell<(usize, usize)>; 32],
    count: Cell<usize>,
    ever: Cell<usize>,
    /// The release after which the last slab was formatted, and how many were.
    slabs: Cell<(u32, usize)>,
}

impl Direct {
    #[inline]
    fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.ranges[..self.count.get()].iter().map(|range| range.get().0..range.get().1)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.get() == 0
    }

    pub fn contains(&self, page: usize) -> bool {
        self.ranges().any(|range| range.contains(&page))
    }

    /// The pages that were used since they were mapped.
    pub fn touched(&self) -> impl Iterator<Item = Range<usize>> {
        self.ranges().flat_map(in_use)
    }

    /// Undoes the stores to those of `pages` that are mapped shared.
    pub fn revert(&self, pages: &Range<usize>) {
        let parts =
            self.ranges().map(|range| range.start.max(pages.start)..range.end.min(pages.end));
        parts.filter(|part| !part.is_empty()).for_each(published::punch);
    }

    pub fn make_writable(&self) {
        self.ranges().for_each(|range| page::check(page::protect(&range, READ_WRITE)));
    }

    /// Makes all of working memory private again, once what was touched is published.
    pub fn end(&self) {
        for range in self.ranges() {
            page::check(page::map_private(&range));
            mark(&range, 0);
        }
        self.count.set(0);
    }

    fn has_room(&self) -> bool {
        self.count.get() < self.ranges.len() && self.ever.get() < MOST_EVER
    }

    fn add(&self, Range { start, end }: Range<usize>) {
        match self.ranges[..self.count.get()].iter().find(|range| range.get().1 == start) {
            Some(before) => before.set((before.get().0, end)),
            None => {
                self.ranges[self.count.replace(self.count.get() + 1)].set((start, end));
                self.ever.set(self.ever.get() + 1);
            }
        }
    }
}

impl Tracker {
    /// Offers whole blocks that were just taken from the free space of all threads.
    pub fn offer(&self, mut pages: Range<usize>) {
        pages.start = pages.start.max(stored().chunks().next().unwrap_or(0..0).end * CHUNK_PAGES);
        if !SIZES.contains(&pages.len()) || !self.direct.has_room() || ends_in_use(&pages) {
            return;
        }
        // A write to the object before may have taken some of its first pages too.
        if let Some(used) = in_use(pages.clone()).next() {
            pages.start = used.end.next_multiple_of(BLOCK_PAGES);
        }
        if !SIZES.contains(&pages.len()) {
            return;
        }
        mark(&pages, 1);
        // A thread that claims a page has it in use before it looks for the mark.
        fence(SeqCst);
        if in_use(pages.clone()).next().is_some() {
            return mark(&pages, 0);
        }
        self.map_directly(pages);
    }

    /// Offers a slab that was just formatted. Other threads would take slots from it, so this is
    /// only before any has started, and it pays only in a region that fills many slabs.
    pub fn offer_slab(&self, first: usize) {
        let (direct, pages) = (&self.direct, first..first + BLOCK_PAGES);
        let (now, (then, before)) = (self.pace.time(0), direct.slabs.get());
        let count = if now == then { before + 1 } else { 1 };
        direct.slabs.set((now, count));
        // Half of the ranges are left for large objects.
        let has_room = direct.ranges().any(|range| range.end == first)
            || direct.has_room() && direct.count.get() < direct.ranges.len() / 2;
        if count >= MANY_SLABS
            && has_room
            && !threads().has_had_company()
            && started_as_zero(&pages)
            && pages.clone().all(try_as_new)
        {
            mark(&pages, 1);
            self.map_directly(pages.clone());
            page::populate(&pages);
        }
    }

    fn map_directly(&self, pages: Range<usize>) {
        if pages.len() > self.owned() || pages.clone().any(|page| state(page) != UNOWNED) {
            self.forget(&pages);
        }
        page::check(page::map_shared(&pages));
        self.direct.add(pages);
    }
}

/// Whether a published page is zero. If so, its claimant and its loan have been given copies.
fn try_as_new(page: usize) -> bool {
    let mut shared = PublishedPage::lock(page);
    shared.version == 0 || *shared.change(ALL_LINES) == ZERO
}

/// Whether some thread may be changing the published page without its lock.
pub(super) fn is_direct(page: usize) -> bool {
    direct_blocks()[page / BLOCK_PAGES].load(SeqCst) != 0
}

fn mark(pages: &Range<usize>, value: u8) {
    let blocks = &direct_blocks()[pages.start / BLOCK_PAGES..pages.end / BLOCK_PAGES];
    blocks.iter().for_each(|block| block.store(value, Release));
}

/// Whether the last of `pages` is in use. If so, [`in_use`] takes time for all used pages that follow.
pub(super) fn ends_in_use(pages: &Range<usize>) -> bool {
    !pages.is_empty() && control().published_file.has_data((pages.end - 1) * PAGE)
}

/// The runs among `pages` that have memory in published memory. All others are zero.
pub(super) fn in_use(pages: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let extents = control().published_file.extents(page::within(0..0, &pages));
    extents.map(|bytes| bytes.start / PAGE..bytes.end / PAGE)
}
