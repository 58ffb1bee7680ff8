//! Published memory: its pages' locks and versions, and the twins that it stands in for.
//!
//! The first thread to own a page *claims* it and makes no twin, since the published page is one for as
//! long as nobody else changes it. Whoever does so first saves a copy for the claimant.
//!
//! | Claim | The claimant's twin | The page's frame |
//! |---|---|---|
//! | 0 | there is no claimant | none |
//! | its id | the published page | none |
//! | its id and `SAVED` | the frame | the twin |

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use pmo::diff::Page;

use super::direct::{ends_in_use, in_use, is_direct};
use super::frames;
use super::frames::Frame;
use super::loan::Loan;
use super::page::{at, within};
use crate::isolated::state::{control, local};
use crate::layout::{self, PAGES, PUBLISHED, table};
use crate::os::sys;

const SAVED: u32 = 1;
/// The id is the thread's slot plus one, shifted by this much.
const ID_SHIFT: u32 = 1;

pub(super) const ALL_LINES: u64 = u64::MAX;

/// What all threads know about a page. Threads change it under its lock.
pub(super) struct PageState {
    /// Twice the number of changes to the published page, plus one while it is locked.
    /// Once there has been one, it is never 0 again.
    version: AtomicU32,
    claim: AtomicU32,
    frame: AtomicU32,
    /// The lines of the last two changes, each at the place given by its version.
    recent: [AtomicU64; 2],
    pub(super) loan: Loan,
}

table!(pub(super) fn page_states() -> [PageState; PAGES] = layout::PAGE_STATES);
// By owned page that this thread has not claimed, the frame with its twin.
table!(pub(super) fn twin_frames() -> [Cell<Frame>; PAGES] = layout::TWIN_FRAMES);

/// What this thread claims pages with. A child between `vfork` and `exec` claims none.
#[inline(always)]
pub(super) fn id() -> Option<u32> {
    local().slot.get().map(|slot| slot + 1)
}

/// The frame with this thread's twin of an owned page. `None` if the published page stands in, which
/// may end at any time unless that is locked.
#[inline(always)]
pub(super) fn twin_of(page: usize) -> Option<Frame> {
    match claim(page).load(Acquire) {
        claim if Some(claim >> ID_SHIFT) != id() => Some(twin_frames()[page].get()),
        claim => (claim & SAVED != 0).then(|| page_states()[page].frame.load(Relaxed)),
    }
}

#[inline(always)]
fn claim(page: usize) -> &'static AtomicU32 {
    &page_states()[page].claim
}

/// Odd during a change.
#[inline(always)]
pub(super) fn version(page: usize) -> u32 {
    page_states()[page].version.load(Acquire)
}

/// A page of published memory, locked against other writers.
pub(super) struct PublishedPage {
    page: usize,
    /// The version that it will have when it is let go.
    pub version: u32,
}

impl PublishedPage {
    #[inline(always)]
    pub fn lock(page: usize) -> Self {
        let word = &page_states()[page].version;
        let mut version = word.fetch_or(1, Acquire);
        if version & 1 != 0 {
            version = contend(word);
        }
        Self { page, version }
    }

    /// Keeps the page locked until [`PublishedPage::held`] takes it up again. Many guards would not fit
    /// on a small stack.
    pub fn hold(self) {
        page_states()[self.page].version.store(self.version | 1, Relaxed);
        std::mem::forget(self);
    }

    pub fn held(page: usize) -> Self {
        Self { page, version: version(page) & !1 }
    }

    #[inline(always)]
    pub fn bytes(&self) -> &Page {
        // SAFETY: the lock keeps writers away.
        unsafe { &*at(PUBLISHED, self.page) }
    }

    /// Whether the lock keeps all writers away. It does not stop one that maps the page directly.
    #[inline(always)]
    pub fn stands_still(&self) -> bool {
        // SAFETY: the byte is mapped. Reading it gives the page memory, and no direct mapping
        // begins over a page that has memory.
        unsafe { at(PUBLISHED, self.page).cast::<u8>().read_volatile() };
        !is_direct(self.page)
    }

    /// The lines that may have changed since `version`.
    pub fn changed_since(&self, version: u32) -> u64 {
        match self.version.wrapping_sub(version) {
            0 => 0,
            2 => self.recent(self.version).load(Relaxed),
            4 => self.recent(0).load(Relaxed) | self.recent(2).load(Relaxed),
            _ => ALL_LINES,
        }
    }

    /// The page, in which the caller changes at most `lines`.
    #[inline(always)]
    pub fn change(&mut self, lines: u64) -> &mut Page {
        let claim = claim(self.page).load(Relaxed);
        if claim != 0 && claim & SAVED == 0 {
            self.save_twin();
        }
        self.change_as_twin(lines)
    }

    /// For a claimant whose twin is this page, and is to change with it.
    #[inline(always)]
    pub fn change_as_twin(&mut self, lines: u64) -> &mut Page {
        page_states()[self.page].loan.protect(self.bytes());
        self.version = self.version.wrapping_add(2).max(2);
        self.recent(self.version).store(lines, Relaxed);
        // SAFETY: the lock keeps writers away, and other processes only read bytes that stay as they are.
        unsafe { &mut *at(PUBLISHED, self.page) }
    }

    /// Lends the page, as it is now, to the keeper.
    pub fn try_lend(&self) -> bool {
        page_states()[self.page].loan.begin()
    }

    #[inline(never)]
    fn save_twin(&self) {
        page_states()[self.page].frame.store(frames::copy_of(self.bytes()), Relaxed);
        claim(self.page).fetch_or(SAVED, Release);
        // A claimant that has seen a byte of the coming change must also see the claim.
        fence(Release);
    }

    /// Claims the page if nobody has, for thread `id`, whose fresh copy was taken at `version`.
    pub fn try_claim(&self, id: u32, version: u32) -> bool {
        let is_free =
            self.version == version && claim(self.page).load(Relaxed) == 0 && !is_direct(self.page);
        if is_free {
            claim(self.page).store(id << ID_SHIFT, Release);
        }
        is_free
    }

    #[inline(always)]
    fn recent(&self, version: u32) -> &AtomicU64 {
        &page_states()[self.page].recent[version as usize / 2 % 2]
    }
}

impl Drop for PublishedPage {
    #[inline(always)]
    fn drop(&mut self) {
        page_states()[self.page].version.store(self.version, Release);
    }
}

#[cold]
fn contend(word: &AtomicU32) -> u32 {
    loop {
        for _ in 0..200 {
            if word.load(Relaxed) & 1 == 0 {
                let version = word.fetch_or(1, Acquire);
                if version & 1 == 0 {
                    return version;
                }
            }
            std::hint::spin_loop();
        }
        sys::yield_now();
    }
}

/// Lets this thread's twin of a page go, and its claim.
pub(super) fn drop_twin(page: usize) {
    if Some(claim(page).load(Relaxed) >> ID_SHIFT) != id() {
        return frames::free(twin_frames()[page].get());
    }
    let _locked = PublishedPage::lock(page);
    twin_of(page).into_iter().for_each(frames::free);
    claim(page).store(0, Release);
}

/// Puts a stored page into published memory, where nobody has looked yet.
pub fn fill_page(page: usize, bytes: &Page) {
    // SAFETY: no process uses a chunk before it is filled.
    unsafe { at(PUBLISHED, page).write(*bytes) };
}

/// Zeroes free pages of published memory and returns their memory.
#[inline(never)]
pub(super) fn punch(pages: Range<usize>) {
    const AT_ONCE: usize = 256;
    let is_dense = pages.len() <= 32 * AT_ONCE && ends_in_use(&pages);
    let (dense, sparse) = if is_dense { (pages, 0..0) } else { (0..0, pages) };
    for Range { start, end } in in_use(sparse).chain([dense]) {
        for part in (start..end).step_by(AT_ONCE).map(|page| page..end.min(page + AT_ONCE)) {
            for page in part.clone() {
                let mut shared = PublishedPage::lock(page);
                shared.change(ALL_LINES);
                shared.hold();
            }
            // SAFETY: the pages hold no object.
            unsafe { control().published_file.punch(&within(0..0, &part)) };
            // A thread may have copied the old bytes meanwhile, so the version moves once more.
            part.for_each(|page| _ = PublishedPage::held(page).change(ALL_LINES));
        }
    }
}
