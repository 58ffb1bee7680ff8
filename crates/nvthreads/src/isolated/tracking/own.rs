//! Taking and giving up pages.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use domains::fault::{Access, Fault};

use super::direct::is_direct;
use super::pace::{WIDEST, break_even};
use super::published::{PublishedPage, drop_twin};
use super::{
    Hot, LATCHED, PARKED, Tracker, UNOWNED, WRITABLE, hot_pages, ownership, page, pages_of, runs,
    twin_versions,
};
use crate::isolated::state::local;
use crate::layout::PAGES;
use crate::os::READ_WRITE;

/// Leaves the program most of the default `vm.max_map_count` of 65,530.
const MOST_ISLANDS: u32 = 12_000;

/// What a change of the mappings costs, in comparisons of a page that is in the caches.
const CALL_COST: usize = 64;

/// A thread that writes all over a large object takes a whole group of pages once it owns so many of
/// them. The rest would each cost a fault, and only long runs can be latched.
const GROUP: usize = 64;
const DENSE: usize = 6;

#[inline(always)]
pub(super) fn state(page: usize) -> u8 {
    ownership().get(page).map_or(UNOWNED, |state| state.load(Relaxed))
}

/// Handles a fault in working memory.
pub fn resolve(fault: Fault) -> bool {
    let (local, pages) = (local(), pages_of(fault.address, 1));
    let tracker = local.tracker();
    local.critical(|| {
        tracker.make_room();
        match (fault.access, state(pages.start)) {
            (Access::Read, _) => tracker.open(&pages),
            (Access::Write, UNOWNED) => tracker.take(pages.start),
            // This may interrupt a walk over the owned pages, so it must add none.
            (Access::Write, PARKED) => tracker.own(&alike_around(pages.start, WIDEST)),
            (Access::Write, LATCHED) => {
                tracker.own(&alike_around(pages.start, tracker.latches.reach()))
            }
            (Access::Write | Access::Execute, _) => return false,
        }
        true
    })
}

/// The pages near `page` that are in the same state.
fn alike_around(page: usize, reach: usize) -> Range<usize> {
    let is_alike = |other: &usize| state(*other) == state(page);
    let before = (page.saturating_sub(reach)..page).rev().take_while(is_alike).count();
    page - before..page + (page..page + reach).take_while(is_alike).count()
}

impl Tracker {
    /// Takes `page` for a write, and the pages that are likely to be written next.
    fn take(&self, page: usize) {
        let (owned, group) = (self.owned.get(), page / GROUP * GROUP..(page / GROUP + 1) * GROUP);
        let is_dense = || group.clone().filter(|&page| state(page) != UNOWNED).count() >= DENSE;
        if owned >= 16 * GROUP && !self.pace.continues(page) && is_dense() {
            self.own_for(&group, |_, _| break_even(owned));
        } else {
            self.own(&self.pace.pages_for(page));
        }
    }

    /// Makes `pages` writable.
    pub fn own(&self, pages: &Range<usize>) {
        self.own_for(pages, |page, run| {
            self.pace.life(twin_versions()[page].get(), self.owned.get(), run)
        });
    }

    /// `life` is given each page that is new, and the length of its run.
    fn own_for(&self, pages: &Range<usize>, life: impl Fn(usize, usize) -> u8) {
        self.open(pages);
        for run in
            runs(pages.clone(), |page| state(page) != WRITABLE && !self.direct.contains(page))
        {
            page::check(page::protect(&run, READ_WRITE));
            self.count_island(|page| state(page) == WRITABLE, &run, true);
            for new in runs(run.clone(), |page| state(page) == UNOWNED) {
                for page in new.clone() {
                    let owned = self.owned.replace(self.owned.get() + 1);
                    hot_pages()[owned].set(Hot::new(page, life(page, new.len())));
                }
                page::copy(&new);
            }
            run.for_each(|page| ownership()[page].store(WRITABLE, Relaxed));
        }
    }

    /// Takes `page` as a fault would, at less cost.
    #[inline]
    pub fn expect_write(&self, page: usize) {
        if state(page) == UNOWNED && !is_direct(page) {
            self.make_room();
            self.take(page);
        }
    }

    /// Calls `visit` for each owned page. The direction alternates, so that the pages that were
    /// looked at last, which are still in the cache, come first.
    #[inline(always)]
    pub(super) fn each_owned(&self, mut visit: impl FnMut(&mut Hot)) {
        let entries = &hot_pages()[..self.owned.get()];
        let ahead = if entries.len() > 512 { 16 } else { 1 };
        let (mut index, step) = match self.pace.time(0) % 2 {
            0 => (0_usize, 1),
            _ => (entries.len().wrapping_sub(1), -1),
        };
        while let Some(entry) = entries.get(index) {
            index = index.wrapping_add_signed(step);
            let next = entries.get(index).map(|next| next.get().page as usize);
            next.filter(|&page| state(page) != LATCHED)
                .inspect(|&page| page::prefetch(page, ahead));
            let mut hot = entry.get();
            visit(&mut hot);
            entry.set(hot);
        }
    }

    /// Gives up the owned pages for which `keep` returns false.
    fn retain(&self, keep: impl Fn(Hot) -> bool) {
        let (mut kept, mut dropped) = (0, 0..0);
        for hot in hot_pages()[..self.owned.get()].iter().map(Cell::get) {
            let page = hot.page as usize;
            if keep(hot) {
                hot_pages()[kept].set(hot);
                kept += 1;
                continue;
            }
            twin_versions()[page].set(self.pace.time(hot.idle));
            if page == dropped.end {
                dropped.end += 1;
            } else if page + 1 == dropped.start {
                dropped.start -= 1;
            } else {
                self.disown(std::mem::replace(&mut dropped, page..page + 1));
            }
        }
        self.disown(dropped);
        self.owned.set(kept);
    }

    /// Neighbours are given up with one call, so expired pages wait until they have cost as much.
    #[inline]
    pub fn has_expired_pages(&self) -> bool {
        self.wasted.get() >= CALL_COST
    }

    #[inline]
    pub fn drop_expired_if_due(&self) {
        if self.has_expired_pages() {
            self.drop_expired();
        }
    }

    /// Gives up the pages that have been idle for too long. It is slow, so best done with no token.
    #[inline(never)]
    fn drop_expired(&self) {
        self.wasted.set(0);
        self.retain(|hot| hot.idle < hot.life || hot.has_changes());
    }

    fn disown(&self, pages: Range<usize>) {
        if pages.is_empty() {
            return;
        }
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

    /// For a thread that ends. Its copies go with its process.
    pub fn abandon(&self) {
        self.owned_pages().for_each(drop_twin);
        self.owned.set(0);
    }

    /// Whether anything is unpublished.
    pub fn has_changes(&self) -> bool {
        !self.patches.is_empty()
            || self.direct.touched().next().is_some()
            || hot_pages()[..self.owned.get()].iter().any(|hot| hot.get().has_changes())
    }

    /// Undoes the unpublished changes to `pages`, which hold no object any more.
    pub fn revert(&self, pages: Range<usize>) {
        self.direct.revert(&pages);
        let revert = |page| {
            let shared = PublishedPage::lock(page);
            page::with_copies(page, |mine, twin| {
                *mine = *twin.as_deref().unwrap_or(shared.bytes())
            });
        };
        if pages.len() <= self.owned.get() {
            pages.filter(|&page| state(page) != UNOWNED).for_each(revert);
        } else {
            self.owned_pages().filter(|page| pages.contains(page)).for_each(revert);
        }
    }

    /// Gives up `pages`, which hold no object any more, changes and all.
    pub fn forget(&self, pages: &Range<usize>) {
        self.direct.revert(pages);
        self.retain(|hot| !pages.contains(&(hot.page as usize)));
    }

    /// Counts the islands anew, after `run` has joined or left the pages for which `member` is true.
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

    /// Call before taking pages. If working memory is split into too many mappings, makes it one again.
    pub fn make_room(&self) {
        if self.islands.load(Relaxed) > MOST_ISLANDS {
            self.protect_all();
        }
    }

    /// Owned pages keep their copies; the next write to one only makes it writable again.
    pub(super) fn protect_all(&self) {
        for page in self.owned_pages() {
            let _ = ownership()[page].compare_exchange(WRITABLE, PARKED, Relaxed, Relaxed);
        }
        page::check(page::protect(&(0..PAGES), libc::PROT_READ));
        self.direct.make_writable();
        self.close_all();
        self.islands.store(0, Relaxed);
    }
}
