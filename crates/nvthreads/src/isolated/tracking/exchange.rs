//! The exchange of changes between a thread's pages and published memory.

use std::ops::Range;

use pmo::PAGE;
use pmo::diff::{Conflict, Path};

use super::outbox::{LENDS_FROM, Outbox};
use super::own::state;
use super::pace::Pace;
use super::published::{self, ALL_LINES, PublishedPage};
use super::{Hot, LATCHED, Tracker, UNOWNED, hot_pages, page, twin_versions};
use crate::commit::Batch;
use crate::isolated::state::ring;
use crate::layout::WORKING;
use crate::os::stop;
use crate::settings::settings;

/// A release is heavy when it changes this many lines. Batches are not for threads that write little,
/// whose every finished region can be kept even if they are killed.
const HEAVY: u32 = 64;
/// A page is rewritten often when it changes in this many heavy releases of an epoch, and in no other
/// thread.
const OFTEN: u8 = 8;
/// A batch holds back all that sees it, which costs too. So one begins only when such pages alone make
/// releases heavy, and those have changed this many lines in the epoch.
const BULK: usize = 1 << 15;

impl Tracker {
    /// Merges this thread's changes into published memory. Their diffs go to `send(diffs, last)` in
    /// pieces, and the result of the last call, which may have no diffs, is returned. If the region
    /// has joined a `batch`, the diffs of pages that are often rewritten are deferred.
    ///
    /// Pages that other threads write too go last, and as one. Some programs, GNU sort among them,
    /// advance a pointer there that another thread reads under a different lock, and count on the
    /// processor to show it no sooner than the data behind it.
    #[inline]
    pub fn publish<R>(&self, batch: Option<&Batch>, send: impl FnMut(&[u8], bool) -> R) -> R {
        if self.has_expired_pages() {
            self.drop_expired();
        }
        let (owned, epoch) = (self.owned.get(), Some(ring().epoch()));
        let is_new_epoch = self.epoch.replace(epoch) != epoch;
        if is_new_epoch {
            self.rewritten.update(|lines| if lines >= 2 * BULK { BULK } else { 0 });
        }
        let was_heavy = self.was_heavy.get();
        self.pace.tick();
        page::with_scratch(|staging, last| {
            let (mut outbox, mut count, mut rewritten) = (Outbox::new(staging, send), 0, 0);
            let mut weight = u32::from(!self.direct.is_empty() && outbox.send_direct(&self.direct));
            self.patches.take().for_each(|patch| outbox.send_patch(patch));
            if batch.is_some() {
                // Another thread may send a deferred diff at any time, and that must follow these.
                outbox.flush();
            }
            // A latched page costs little to keep.
            let (mut latched, latches_age) = (0, self.pace.time(0).is_multiple_of(16));
            self.each_owned(|hot| {
                let page = hot.page as usize;
                if is_new_epoch {
                    hot.rewrites = if hot.rewrites >= 2 * OFTEN { OFTEN } else { 0 };
                }
                let is_latched = state(page) == LATCHED;
                latched += usize::from(is_latched);
                if !is_latched && owned >= LENDS_FROM && outbox.try_lend(page) {
                    (hot.idle, weight) = (0, weight.max(1));
                    return;
                }
                let lines = if is_latched { 0 } else { page::changed_lines(outbox.path, page) };
                if lines == 0 {
                    hot.idle = hot.idle.saturating_add((!is_latched || latches_age).into());
                    return self.wasted.update(|others| others + usize::from(hot.idle >= hot.life));
                }
                hot.life = Pace::next_life(hot.life, std::mem::take(&mut hot.idle), owned);
                hot.rewrites =
                    hot.rewrites.saturating_add((was_heavy || lines == ALL_LINES).into());
                weight = weight.saturating_add(lines.count_ones());
                rewritten += if hot.rewrites >= OFTEN { lines.count_ones() as usize } else { 0 };
                if hot.rewrites >= OFTEN && batch.is_some() && outbox.try_defer(page, lines) {
                    hot.contested = false;
                } else if hot.contested && owned > 1 && count < last.len() {
                    last[count] = (hot.page, lines);
                    count += 1;
                } else if outbox.merge(page, lines, PublishedPage::lock) {
                    *hot = hot.contest();
                }
            });
            match &mut last[..count] {
                [] => {}
                [(page, lines)] => _ = outbox.merge(*page as usize, *lines, PublishedPage::lock),
                pages => outbox.merge_together(pages),
            }
            self.latches.spared(latched);
            self.was_heavy.set(weight >= HEAVY);
            if rewritten >= HEAVY as usize && settings().has_batches() {
                self.rewritten.update(|before| before + rewritten);
                self.wants_batch.update(|already| already || self.rewritten.get() >= BULK);
            }
            batch.filter(|_| weight > 0).inspect(|batch| batch.count());
            let result = outbox.finish();
            if outbox.has_lent {
                ring().hurry();
            }
            result
        })
    }

    /// Whether pages are rewritten often enough for a batch. True as long as one is open.
    #[inline]
    pub fn wants_batch(&self) -> bool {
        self.wants_batch.get()
    }

    /// Sends all diffs that are deferred.
    pub fn send_all_deferred(&self) {
        let pages = self.owned_pages();
        pages
            .filter(|&page| published::is_deferred(page))
            .for_each(|page| PublishedPage::lock(page).send_deferred());
        self.wants_batch.set(false);
        self.epoch.set(None);
    }

    /// Brings what others have published into all owned pages.
    ///
    /// A page late in the list may be found newer than those before it, so a pass that found any
    /// change is repeated, for the programs that `publish` describes.
    #[inline]
    pub fn refresh(&self) {
        const MOST_PASSES: usize = 8;
        let pages = &hot_pages()[..self.owned.get()];
        for _ in 0..pages.len().min(MOST_PASSES) {
            let mut any = false;
            for hot in pages.iter().filter(|hot| is_stale(hot.get().page as usize)) {
                refresh(hot.get().page as usize);
                hot.update(Hot::contest);
                any = true;
            }
            if !any {
                break;
            }
        }
    }

    /// Like [`Tracker::refresh`], for `pages` at least.
    pub fn refresh_pages(&self, pages: Range<usize>) {
        if pages.len() > self.owned.get() {
            return self.refresh();
        }
        pages.filter(|&page| state(page) != UNOWNED && is_stale(page)).for_each(refresh);
    }
}

#[inline(always)]
pub(super) fn is_stale(page: usize) -> bool {
    published::version(page) != twin_versions()[page].get()
}

fn refresh(page: usize) {
    let shared = PublishedPage::lock(page);
    if !shared.stands_still() {
        // It is part of an object that this thread cannot know of yet.
        return;
    }
    page::with_copies(page, |mine, twin| {
        if let Some(twin) = twin {
            let lines = shared.changed_since(twin_versions()[page].get());
            let refreshed = Path::best().refresh(mine, twin, shared.bytes(), lines);
            refreshed.unwrap_or_else(|at| race(page, at));
        }
    });
    twin_versions()[page].set(shared.version);
}

#[cold]
pub(super) fn race(page: usize, conflict: Conflict) -> ! {
    let address = WORKING.start + page * PAGE + conflict.offset;
    stop(format_args!(
        "data race: two threads wrote the persistent byte at {address:#x} with no lock between \
         them. For atomics and shared_ptr counts in persistent memory, use --threads shared. Or \
         protect the byte with a lock, keep it in volatile memory (--persist named), or use \
         --persist process"
    ))
}
