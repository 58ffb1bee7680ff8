//! Taking and giving up pages.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use domains::fault::{Access, Fault};

use super::{Hot, PARKED, Stream, Tracker, UNOWNED, WRITABLE, page, pages_of, runs};
use crate::isolated::layout::{PAGES, hot_pages, local, ownership, twin_versions, versions};
use crate::isolated::mapping::READ_WRITE;

/// The most pages that one fault takes.
const WIDEST: usize = 128;

/// Leaves the program most of the default `vm.max_map_count` of 65,530.
const MOST_ISLANDS: u32 = 12_000;

#[inline(always)]
pub(super) fn state(page: usize) -> u8 {
    ownership().get(page).map_or(UNOWNED, |state| state.load(Relaxed))
}

/// Handles a fault in the view.
pub fn resolve(fault: Fault) -> bool {
    let (local, pages) = (local(), pages_of(fault.address, 1));
    let tracker = &local.tracker;
    local.critical(|| {
        tracker.make_room();
        match (fault.access, state(pages.start)) {
            (Access::Read, _) => tracker.open(&pages),
            (Access::Write, UNOWNED) => tracker.own(&tracker.window(pages.start)),
            // This may interrupt a walk over the owned pages, so it must add none.
            (Access::Write, PARKED) => tracker.own(&parked_around(pages.start)),
            (Access::Write | Access::Execute, _) => return false,
        }
        true
    })
}

fn parked_around(page: usize) -> Range<usize> {
    let near = page.saturating_sub(WIDEST)..page + WIDEST;
    runs(near, |page| state(page) == PARKED)
        .find(|run| run.contains(&page))
        .unwrap_or(page..page + 1)
}

impl Tracker {
    /// The pages to take for a write to `page`: twice as many as last time if it continues a run.
    fn window(&self, page: usize) -> Range<usize> {
        let continued = self.streams.iter().find_map(|stream| {
            let Stream { start, end } = stream.get();
            let width = (2 * (end - start)).clamp(1, WIDEST);
            let forwards = (page == end).then(|| page..(page + width).min(PAGES));
            let backwards = (page + 1 == start).then(|| start.saturating_sub(width)..start);
            Some((stream, forwards.or(backwards)?))
        });
        let (stream, window) = continued.unwrap_or_else(|| {
            let oldest =
                self.next_stream.replace((self.next_stream.get() + 1) % self.streams.len());
            (&self.streams[oldest], page..page + 1)
        });
        stream.set(Stream { start: window.start, end: window.end });
        window
    }

    /// Makes `pages` writable.
    pub fn own(&self, pages: &Range<usize>) {
        self.open(pages);
        for run in runs(pages.clone(), |page| state(page) != WRITABLE) {
            page::check(page::protect(&run, READ_WRITE));
            self.count_island(|page| state(page) == WRITABLE, &run, true);
            for new in runs(run.clone(), |page| state(page) == UNOWNED) {
                for page in new.clone() {
                    // Read before the copy, so a change that overlaps the copy shows as a later one.
                    twin_versions()[page].set(versions()[page].load(Acquire) & !1);
                    hot_pages()[self.owned.replace(self.owned.get() + 1)].set(Hot::new(page));
                }
                page::copy(&new);
            }
            run.for_each(|page| ownership()[page].store(WRITABLE, Relaxed));
        }
    }

    /// Gives up the owned pages for which `keep` returns false. It may update their entries.
    #[inline(always)]
    pub(super) fn retain(&self, mut keep: impl FnMut(&mut Hot) -> bool) {
        let (mut kept, mut dropped) = (0, 0..0);
        let entries = &hot_pages()[..self.owned.get()];
        for (index, entry) in entries.iter().enumerate() {
            entries.get(index + 1).inspect(|next| page::prefetch(next.get().page as usize));
            let mut hot = entry.get();
            let page = hot.page as usize;
            if keep(&mut hot) {
                hot_pages()[kept].set(hot);
                kept += 1;
            } else if page == dropped.end {
                dropped.end += 1;
            } else {
                self.disown(std::mem::replace(&mut dropped, page..page + 1));
            }
        }
        if !dropped.is_empty() {
            self.disown(dropped);
        }
        self.owned.set(kept);
    }

    fn disown(&self, pages: Range<usize>) {
        self.make_room();
        for run in runs(pages.clone(), |page| state(page) == WRITABLE) {
            page::check(page::protect(&run, libc::PROT_READ));
            self.count_island(|page| state(page) == WRITABLE, &run, false);
        }
        page::uncopy(&pages);
        pages.for_each(|page| ownership()[page].store(UNOWNED, Relaxed));
    }

    /// Gives up the pages that have no unpublished change.
    pub fn shed(&self) {
        self.retain(|hot| hot.has_changes());
    }

    /// Whether anything is unpublished.
    pub fn has_changes(&self) -> bool {
        hot_pages()[..self.owned.get()].iter().any(|hot| hot.get().has_changes())
    }

    /// Undoes the unpublished changes to `pages`, which hold no object any more.
    pub fn revert(&self, pages: Range<usize>) {
        let revert = |page| page::with_copies(page, |mine, twin| *mine = *twin);
        let owned = &hot_pages()[..self.owned.get()];
        if pages.len() <= owned.len() {
            pages.filter(|&page| state(page) != UNOWNED).for_each(revert);
        } else {
            owned
                .iter()
                .map(|hot| hot.get().page as usize)
                .filter(|page| pages.contains(page))
                .for_each(revert);
        }
    }

    /// Gives up `pages`, which hold no object any more, changes and all.
    pub fn forget(&self, pages: &Range<usize>) {
        self.retain(|hot| !pages.contains(&(hot.page as usize)));
    }

    /// Accounts for `run` having joined or left the set of which `member` tells.
    pub(super) fn count_island(
        &self,
        member: impl Fn(usize) -> bool,
        run: &Range<usize>,
        joined: bool,
    ) {
        let alone = 1 - i32::from(member(run.start.wrapping_sub(1))) - i32::from(member(run.end));
        let islands =
            self.islands.load(Relaxed).saturating_add_signed(if joined { alone } else { -alone });
        self.islands.store(islands, Relaxed);
    }

    /// Call before taking pages. If the view is split into too many mappings, makes it one again.
    pub fn make_room(&self) {
        if self.islands.load(Relaxed) > MOST_ISLANDS {
            self.protect_all();
        }
    }

    /// Owned pages keep their copies; the next write to one only makes it writable again.
    pub(super) fn protect_all(&self) {
        for hot in &hot_pages()[..self.owned.get()] {
            let _ = ownership()[hot.get().page as usize]
                .compare_exchange(WRITABLE, PARKED, Relaxed, Relaxed);
        }
        page::check(page::protect(&(0..PAGES), libc::PROT_READ));
        self.close_all();
        self.islands.store(0, Relaxed);
    }
}
