//! Earlier states of a pool's pages, for the readers that began before they changed.
//!
//! Each transaction makes a *version*. Before it first changes a page, it keeps a copy and stamps
//! the page with its number. A reader copies bytes out of the pool, and then looks at the stamp:
//! if that is newer than its own version, it takes the bytes from the kept copy instead. So the
//! writer changes the pool in place, and neither waits for the other's work.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use parking_lot::Mutex;
use zerocopy::FromZeros;

use crate::PAGE;
use crate::diff::Page;

/// The version of whoever is changing the pool, and sees it as it is.
pub(in crate::pool) const CURRENT: u64 = u64::MAX;
const BYTES: u64 = PAGE as u64;
const SPARE_PAGES: usize = 8;

#[derive(Default)]
pub(in crate::pool) struct History {
    /// For each page, the last version that changed it.
    stamps: OnceLock<Box<[AtomicU64]>>,
    /// The version that is being made, or 0.
    writing: AtomicU64,
    state: Mutex<State>,
}

/// Says that the versions from `since` on, and before `until`, need the copy of `page`.
struct Need {
    page: u64,
    since: u64,
    until: u64,
}

#[derive(Default)]
struct State {
    last: u64,
    /// The version that a new reader gets.
    visible: u64,
    /// By page and `until`. `None` is zeros.
    copies: BTreeMap<(u64, u64), Option<Box<Page>>>,
    /// Those that a reader who is yet to come may have.
    unpublished: VecDeque<Need>,
    /// The versions that are being read, the oldest first.
    readers: Vec<Readers>,
    spare: Vec<Box<Page>>,
}

struct Readers {
    version: u64,
    count: usize,
    /// Those that no later version has.
    needs: Vec<Need>,
}

impl History {
    /// Opens a version, unless one is open, of a pool of at most `limit` bytes. `None` for lack of
    /// memory.
    pub fn begin(&self, limit: u64) -> Option<()> {
        if self.stamps.get().is_none() {
            let stamps = <[AtomicU64]>::new_box_zeroed_with_elems((limit / BYTES) as usize + 1);
            let _ = self.stamps.set(stamps.ok()?);
        }
        if self.writing() == 0 {
            let mut state = self.state.lock();
            state.last += 1;
            self.writing.store(state.last, Relaxed);
        }
        Some(())
    }

    #[inline]
    pub fn writing(&self) -> u64 {
        self.writing.load(Relaxed)
    }

    /// Whether there has ever been a version.
    pub fn is_used(&self) -> bool {
        self.stamps.get().is_some()
    }

    /// Closes the open version, and returns it.
    pub fn end(&self) -> u64 {
        self.writing.swap(0, Relaxed)
    }

    /// Gives new readers `version`, unless they get a later one already.
    pub fn publish(&self, version: u64) {
        let mut state = self.state.lock();
        state.visible = state.visible.max(version);
        while state.unpublished.front().is_some_and(|need| need.until <= version) {
            let need = state.unpublished.pop_front();
            need.into_iter().for_each(|need| state.hand_on(need));
            if state.unpublished.len() % 256 == 255 {
                parking_lot::MutexGuard::bump(&mut state);
            }
        }
    }

    /// Keeps `page`, which `read` copies, if the open version has not changed it yet. `None` for
    /// lack of memory.
    #[inline]
    pub(super) fn keep(&self, page: u64, read: impl FnOnce(&mut Page)) -> Option<()> {
        let (stamp, until) = (&self.stamps.get()?[page as usize], self.writing());
        let since = stamp.load(Relaxed);
        if since < until {
            let mut state = self.state.lock();
            let mut copy = state.spare.pop().or_else(|| Page::new_box_zeroed().ok())?;
            read(&mut copy);
            let is_zero = *copy == [0; PAGE];
            let copy = if is_zero { state.recycle(copy) } else { Some(copy) };
            state.copies.insert((page, until), copy);
            state.unpublished.push_back(Need { page, since, until });
            stamp.store(until, Release);
            fence(Release);
        }
        Some(())
    }

    /// Whether `bytes`, which were just read, are still as they were in `version`.
    #[inline]
    pub fn is_as_of(&self, version: u64, bytes: std::ops::Range<u64>) -> bool {
        fence(Acquire);
        let mut pages = bytes.start / BYTES..bytes.end.div_ceil(BYTES);
        self.stamps
            .get()
            .is_none_or(|stamps| pages.all(|page| stamps[page as usize].load(Acquire) <= version))
    }

    /// Mends `out`, which was just copied from `offset`, to be as of `version`.
    #[inline]
    pub(super) fn mend(&self, version: u64, offset: u64, out: &mut [u8]) {
        fence(Acquire);
        let Some(stamps) = self.stamps.get() else { return };
        let page = offset / BYTES;
        if offset % BYTES + out.len() as u64 > BYTES
            || stamps[page as usize].load(Acquire) > version
        {
            self.mend_pages(stamps, version, offset, out);
        }
    }

    #[inline(never)]
    fn mend_pages(&self, stamps: &[AtomicU64], version: u64, offset: u64, out: &mut [u8]) {
        for piece in crate::ranges::pieces(offset..offset + out.len() as u64, BYTES) {
            let (page, within) = (piece.start / BYTES, (piece.start % BYTES) as usize);
            if stamps[page as usize].load(Acquire) > version {
                let out = &mut out[(piece.start - offset) as usize..(piece.end - offset) as usize];
                let state = self.state.lock();
                let mut later = state.copies.range((page, version + 1)..(page + 1, 0));
                match later.next().expect("a page is kept for its readers").1 {
                    Some(copy) => out.copy_from_slice(&copy[within..][..out.len()]),
                    None => out.fill(0),
                }
            }
        }
    }

    /// The visible version, which stays readable until `leave`.
    pub fn enter(&self) -> u64 {
        let mut state = self.state.lock();
        let version = state.visible;
        match state.readers.last_mut().filter(|readers| readers.version == version) {
            Some(readers) => readers.count += 1,
            None => state.readers.push(Readers { version, count: 1, needs: Vec::new() }),
        }
        version
    }

    pub fn leave(&self, version: u64) {
        let mut state = self.state.lock();
        let at = state.readers.partition_point(|readers| readers.version < version);
        state.readers[at].count -= 1;
        if state.readers[at].count == 0 {
            state.readers.remove(at).needs.into_iter().for_each(|need| state.hand_on(need));
        }
    }

    /// No reader has an earlier version, or will get one.
    pub fn oldest(&self) -> u64 {
        let state = self.state.lock();
        state.readers.first().map_or(state.visible, |readers| readers.version)
    }
}

impl State {
    /// Leaves a copy with the latest readers that need it, or drops it.
    fn hand_on(&mut self, need: Need) {
        let before = self.readers.partition_point(|readers| readers.version < need.until);
        match self.readers[..before].last_mut().filter(|readers| readers.version >= need.since) {
            Some(readers) => readers.needs.push(need),
            None => {
                let copy = self.copies.remove(&(need.page, need.until)).flatten();
                copy.and_then(|copy| self.recycle(copy));
            }
        }
    }

    /// Always `None`.
    fn recycle(&mut self, copy: Box<Page>) -> Option<Box<Page>> {
        if self.spare.len() < SPARE_PAGES {
            self.spare.push(copy);
        }
        None
    }
}

#[test]
fn a_slow_reader_keeps_one_copy_of_a_page() {
    let history = History::default();
    let reader = history.enter();
    for value in 1..100 {
        history.begin(BYTES).unwrap();
        history.keep(0, |page| page.fill(value)).unwrap();
        history.publish(history.end());
    }
    let mut seen = [100];
    history.mend(reader, 9, &mut seen);
    assert_eq!((seen, history.state.lock().copies.len()), ([1], 1));
    history.leave(reader);
    assert_eq!(history.state.lock().copies.len(), 0);
}
