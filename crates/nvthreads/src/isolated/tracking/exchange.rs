//! The exchange of changes between a thread's pages and published memory.

use std::ops::Range;

use pmo::PAGE;
use pmo::diff::{Conflict, Path};

use super::outbox::{LENDS_FROM, Outbox};
use super::own::state;
use super::pace::Pace;
use super::published::{self, PublishedPage};
use super::{Hot, LATCHED, Tracker, UNOWNED, hot_pages, page, twin_versions};
use crate::isolated::state::ring;
use crate::layout::WORKING;
use crate::os::stop;

impl Tracker {
    /// Merges this thread's changes into published memory. Their diffs go to `send(diffs, last)` in
    /// pieces, and the result of the last call, which may have no diffs, is returned.
    ///
    /// Pages that other threads write too go last, and as one. Some programs, GNU sort among them,
    /// advance a pointer there that another thread reads under a different lock, and count on the
    /// processor to show it no sooner than the data behind it.
    #[inline]
    pub fn publish<R>(&self, send: impl FnMut(&[u8], bool) -> R) -> R {
        self.pace.tick();
        page::with_scratch(|staging, last| {
            let (mut outbox, mut count, owned) = (Outbox::new(staging, send), 0, self.owned.get());
            if !self.direct.is_empty() {
                outbox.send_direct(&self.direct);
            }
            self.patches.take().for_each(|patch| outbox.send_patch(patch));
            self.each_owned(|hot| {
                let page = hot.page as usize;
                if state(page) == LATCHED {
                    return self.age(hot, self.latches.spare(self.pace.time(0)));
                } else if owned >= LENDS_FROM && outbox.try_lend(page) {
                    return hot.idle = 0;
                }
                let lines = page::changed_lines(outbox.path, page);
                if lines == 0 {
                    return self.age(hot, 1);
                }
                hot.life = Pace::next_life(hot.life, std::mem::take(&mut hot.idle), owned);
                if hot.contested && owned > 1 && count < last.len() {
                    last[count] = (hot.page, lines);
                    count += 1;
                } else if outbox.merge(page, lines, PublishedPage::lock) {
                    *hot = hot.contest();
                }
            });
            outbox.merge_together(&mut last[..count]);
            let result = outbox.finish();
            if outbox.has_lent {
                ring().hurry();
            }
            result
        })
    }

    /// Counts `releases` in which a page had no change.
    #[inline(always)]
    fn age(&self, hot: &mut Hot, releases: u8) {
        hot.idle = hot.idle.saturating_add(releases);
        self.wasted.update(|others| others + usize::from(hot.idle >= hot.life));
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
