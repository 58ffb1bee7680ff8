//! The exchange of changes between a thread's pages and the shared view.

use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;

use pmo::PAGE;
use pmo::diff::{Conflict, MAX_RECORD, Path};

use super::own::state;
use super::page::{self, SharedPage};
use super::{Hot, Tracker, UNOWNED};
use crate::isolated::layout::{VIEW, hot_pages, twin_versions, versions};
use crate::isolated::report::stop;

/// About as many comparisons of a page as cost the same as faulting it in again.
const IDLE_RELEASES: u16 = 48;

/// How many contested pages are merged as one.
const TOGETHER: usize = 256;

/// Diffs on their way to `send`.
struct Outbox<'a, F> {
    path: Path,
    staging: &'a mut [u8],
    used: usize,
    send: F,
}

impl<R, F: FnMut(&[u8], bool) -> R> Outbox<'_, F> {
    /// Merges a page's changes, if it has any, and says whether others had changed it too.
    /// `locked` is its shared page, if that is held already.
    #[inline(always)]
    fn merge(&mut self, page: usize, locked: Option<&mut SharedPage>) -> Option<bool> {
        if self.staging.len() - self.used < MAX_RECORD {
            (self.send)(&self.staging[..std::mem::take(&mut self.used)], false);
        }
        let (path, room) =
            (self.path, self.staging[self.used..].first_chunk_mut().expect("room was made"));
        let (length, was_current) = page::with_copies(
            page,
            #[inline(always)]
            |mine, twin| {
                let record = path.encode(page as u64, twin, mine, room)?;
                let mut own_lock = None;
                let shared = match locked {
                    Some(shared) => shared,
                    None => own_lock.insert(SharedPage::lock(page)),
                };
                let was_current = shared.version == twin_versions()[page].get();
                path.merge(&record, twin, shared.change()).unwrap_or_else(|at| race(page, at));
                if was_current {
                    twin_versions()[page].set(shared.version);
                }
                Some((record.bytes().len(), was_current))
            },
        )?;
        self.used += length;
        Some(!was_current)
    }

    #[inline(never)]
    fn merge_together(&mut self, pages: &mut [u32]) {
        pages.sort_unstable();
        let mut locks = [const { None }; TOGETHER];
        for (lock, &page) in locks.iter_mut().zip(&*pages) {
            *lock = Some(SharedPage::lock(page as usize));
        }
        for (lock, &page) in locks.iter_mut().zip(&*pages) {
            self.merge(page as usize, lock.as_mut());
        }
    }
}

impl Tracker {
    /// Merges this thread's changes into the shared view. Their diffs go to `send(diffs, last)` in
    /// pieces, and the result of the last call, which may have no diffs, is returned.
    ///
    /// Pages that other threads write too go last, and as one. Some programs, GNU sort among them,
    /// advance a pointer there that another thread reads under a different lock, and count on the
    /// processor to show it no sooner than the data behind it.
    #[inline]
    pub fn publish<R>(&self, send: impl FnMut(&[u8], bool) -> R) -> R {
        page::with_staging(|staging| {
            let (mut outbox, alone) =
                (Outbox { path: Path::best(), staging, used: 0, send }, self.owned.get() == 1);
            let (mut last, mut count) = (None, 0);
            self.retain(|hot| {
                let changed = if alone || !hot.contested || count == TOGETHER {
                    outbox
                        .merge(hot.page as usize, None)
                        .inspect(|others| hot.contested |= others)
                        .is_some()
                } else {
                    let changed = hot.has_changes();
                    last.get_or_insert([0; TOGETHER])[count] = hot.page;
                    count += usize::from(changed);
                    changed
                };
                hot.idle = if changed { 0 } else { hot.idle + 1 };
                hot.idle < IDLE_RELEASES
            });
            match last.as_mut().map_or(&mut [][..], |pages| &mut pages[..count]) {
                [] => {}
                [page] => _ = outbox.merge(*page as usize, None),
                pages => outbox.merge_together(pages),
            }
            (outbox.send)(&outbox.staging[..outbox.used], true)
        })
    }

    /// Brings what others have published into all owned pages.
    ///
    /// A page late in the list may be found newer than those before it, so a pass that found any
    /// change is repeated, for the same programs' sake.
    #[inline]
    pub fn refresh(&self) {
        const MOST_PASSES: usize = 8;
        let pages = &hot_pages()[..self.owned.get()];
        for _ in 0..pages.len().min(MOST_PASSES) {
            let mut any = false;
            for hot in pages.iter().filter(|hot| is_stale(hot.get().page as usize)) {
                refresh(hot.get().page as usize);
                hot.set(Hot { contested: true, ..hot.get() });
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
    versions()[page].load(Acquire) != twin_versions()[page].get()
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
