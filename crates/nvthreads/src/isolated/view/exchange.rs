//! The exchange of changes between a thread's pages and the shared view.

use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;

use pmo::PAGE;
use pmo::diff::{Conflict, Path};

use super::own::state;
use super::page::{self, SharedPage};
use super::{Tracker, UNOWNED};
use crate::isolated::layout::{VIEW, hot_pages, twin_versions, versions};
use crate::isolated::report::stop;

/// About as many comparisons of a page as cost the same as faulting it in again.
const IDLE_RELEASES: u32 = 48;

impl Tracker {
    /// Merges this thread's changes into the shared view. Their diffs go to `send(diffs, last)` in
    /// pieces, and the result of the last call, which may have no diffs, is returned.
    #[inline]
    pub fn publish<R>(&self, mut send: impl FnMut(&[u8], bool) -> R) -> R {
        let path = Path::best();
        page::with_staging(|staging| {
            let mut used = 0;
            self.retain(|hot| {
                if staging.len() - used < pmo::diff::MAX_RECORD {
                    send(&staging[..std::mem::take(&mut used)], false);
                }
                let page = hot.page as usize;
                let room = staging[used..].first_chunk_mut().expect("room was made");
                let length = page::with_copies(page, |mine, twin| {
                    let Some(record) = path.encode(page as u64, twin, mine, room) else { return 0 };
                    let mut shared = SharedPage::lock(page);
                    let was_current = shared.version == twin_versions()[page].get();
                    path.merge(&record, twin, shared.change()).unwrap_or_else(|at| race(page, at));
                    if was_current {
                        twin_versions()[page].set(shared.version);
                    }
                    record.bytes().len()
                });
                used += length;
                hot.idle = if length == 0 { hot.idle + 1 } else { 0 };
                hot.idle < IDLE_RELEASES
            });
            send(&staging[..used], true)
        })
    }

    /// Brings what others have published into all owned pages.
    #[inline]
    pub fn refresh(&self) {
        for hot in &hot_pages()[..self.owned.get()] {
            refresh_if_stale(hot.get().page as usize);
        }
    }

    /// Like [`Tracker::refresh`], for `pages` at least.
    pub fn refresh_pages(&self, pages: Range<usize>) {
        if pages.len() > self.owned.get() {
            return self.refresh();
        }
        pages.filter(|&page| state(page) != UNOWNED).for_each(refresh_if_stale);
    }
}

#[inline(always)]
pub(super) fn is_stale(page: usize) -> bool {
    versions()[page].load(Acquire) != twin_versions()[page].get()
}

#[inline(always)]
fn refresh_if_stale(page: usize) {
    if is_stale(page) {
        refresh(page);
    }
}

fn refresh(page: usize) {
    page::with_copies(page, |mine, twin| {
        let shared = SharedPage::lock(page);
        Path::best().refresh(mine, twin, shared.bytes()).unwrap_or_else(|at| race(page, at));
        twin_versions()[page].set(shared.version);
    });
}

#[cold]
fn race(page: usize, conflict: Conflict) -> ! {
    let address = VIEW.start + page * PAGE + conflict.offset;
    stop(format_args!(
        "data race: two threads wrote the persistent byte at {address:#x} with no lock between \
         them. Atomics and shared_ptr counts do not work in persistent memory. Protect the byte \
         with a lock, keep it in volatile memory (--persist named), or use --persist process"
    ))
}
