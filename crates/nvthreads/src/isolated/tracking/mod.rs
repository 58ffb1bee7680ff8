//! Tracking a thread's changes to persistent memory.
//!
//! A thread's *working memory* maps *published memory* copy-on-write and read-only, so a page that it
//! has not written shows at once what others publish. The first write faults: the thread then *owns*
//! a private copy, and a *twin* of it. A release publishes where the two differ. An acquire brings
//! others' changes into both. How long a page stays owned is up to [`pace`]. [`published`], [`direct`]
//! and [`loan`] spare pages with one writer most of the copying, [`patch`] spares the owning, and
//! [`latch`] the comparing.
//!
//! All of this runs in signal handlers: it allocates nothing and calls nothing that is interposed.

mod direct;
mod exchange;
mod frames;
mod latch;
mod loan;
mod outbox;
mod own;
mod pace;
mod page;
mod patch;
mod published;
mod stored;
mod structure;

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU32};

pub use frames::free_frames;
pub use loan::collect_loan;
pub use own::resolve;
pub use page::{copy_for_child, map_working};
use pmo::PAGE;
use pmo::diff::Path;
pub use published::fill_page;
pub use stored::{CHUNK_PAGES, Fill, fill_all, stored};
pub use structure::Memory;

use super::state::Local;
use crate::layout::{self, PAGES, WORKING, table};

table! {
    /// By page, one of the states below.
    fn ownership() -> [AtomicU8; PAGES] = layout::OWNERSHIP
}
table! {
    /// By owned page, the version that its twin matches. For one that was given up, when it last changed.
    fn twin_versions() -> [Cell<u32>; PAGES] = layout::TWIN_VERSIONS
}
table!(fn hot_pages() -> [Cell<Hot>; PAGES] = layout::HOT_PAGES);

/// The states of a page in the table of ownership.
const UNOWNED: u8 = 0;
const WRITABLE: u8 = 1;
/// Owned, but protected again to keep the number of mappings down.
const PARKED: u8 = 2;
/// Owned, without a change, and protected.
const LATCHED: u8 = 3;

/// An owned page.
#[derive(Clone, Copy)]
struct Hot {
    page: u32,
    /// Releases since it last had a change, and after how many it is given up.
    idle: u8,
    life: u8,
    /// Whether another thread has changed it while this one owned it.
    contested: bool,
}

impl Hot {
    #[inline]
    fn new(page: usize, life: u8) -> Self {
        Self { page: page as u32, idle: 0, life, contested: false }
    }

    #[inline]
    fn contest(self) -> Self {
        Self { contested: true, ..self }
    }

    fn has_changes(self) -> bool {
        let page = self.page as usize;
        own::state(page) != LATCHED && page::changed_lines(Path::best(), page) != 0
    }
}

#[derive(Default)]
pub struct Tracker {
    /// The length of the list of owned pages.
    owned: Cell<usize>,
    /// About how many separate runs of writable pages there are. Each costs two mappings.
    islands: AtomicU32,
    pace: pace::Pace,
    /// How often pages were compared that have outlived their use.
    wasted: Cell<usize>,
    direct: direct::Direct,
    patches: patch::Patches,
    latches: latch::Latches,
    /// Whether stored chunks are unreadable in this process until they are opened.
    has_closed_chunks: Cell<bool>,
}

impl Local {
    table!(pub fn tracker(&self) -> Tracker = layout::TRACKER);
}

impl Tracker {
    #[inline(always)]
    fn owned_pages(&self) -> impl Iterator<Item = usize> {
        hot_pages()[..self.owned.get()].iter().map(|hot| hot.get().page as usize)
    }

    pub fn has_direct_pages(&self) -> bool {
        !self.direct.is_empty()
    }

    pub fn owned(&self) -> usize {
        self.owned.get()
    }
}

/// The pages of persistent memory that hold a byte of `length` at `address`.
#[inline]
pub fn pages_of(address: usize, length: usize) -> Range<usize> {
    match address.checked_sub(WORKING.start) {
        Some(offset) if offset < WORKING.len() && length > 0 => {
            offset / PAGE..offset.saturating_add(length).div_ceil(PAGE).min(PAGES)
        }
        _ => 0..0,
    }
}

/// The parts of a range of persistent memory that may be other than zero.
#[cfg(feature = "runtime")]
pub fn used_parts(local: &Local, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (pages, Range { start, end }) = (pages_of(range.start, range.len()), range.clone());
    local.critical(|| local.tracker().open(&pages));
    let used = direct::in_use(pages).map(|run| page::within(WORKING, &run));
    used.map(move |part| part.start.max(start)..part.end.min(end))
}

/// The runs of consecutive pages in `pages` that are `wanted`.
fn runs(pages: Range<usize>, wanted: impl Fn(usize) -> bool) -> impl Iterator<Item = Range<usize>> {
    let Range { mut start, end } = pages;
    std::iter::from_fn(move || {
        let first = (start..end).find(|&page| wanted(page))?;
        start = (first..end).find(|&page| !wanted(page)).unwrap_or(end);
        Some(first..start)
    })
}
