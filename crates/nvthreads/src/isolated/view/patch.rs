//! Patches: a few bytes that go straight to the shared view, while their diff waits for the release.
//!
//! A thread that frees what others allocated writes one record in each of many pages, and one that
//! updates a large table writes one word. Owning such a page costs many times as much as the store,
//! even where that takes a fault. No other thread may read those bytes before this one's next release.

use std::cell::Cell;

use pmo::PAGE;
use pmo::diff::Conflict;

use super::direct::is_direct;
use super::exchange::race;
use super::own::state;
use super::shared::SharedPage;
use super::store::Store;
use super::{Tracker, UNOWNED, stored};
use crate::isolated::layout::{VIEW, twin_versions};
use crate::isolated::local::Local;
use crate::isolated::{settings, smv};

const WORD: usize = size_of::<u64>();

/// A store of the program is patched only while publishing first is cheaper than taking its page.
const FEW_PAGES: usize = 32;

/// A page that is written again within this many releases is worth owning.
const SOON: u32 = 8;

/// An instruction whose page had to be taken after all takes it at once for this many faults.
const DISTRUST: u8 = 32;

/// Bytes within one aligned word of the heap.
#[derive(Clone, Copy, Default)]
pub(super) struct Patch {
    pub offset: usize,
    word: [u8; WORD],
    size: usize,
}

impl Patch {
    #[inline]
    pub fn new(offset: usize, bytes: &[u8]) -> Option<Self> {
        let (mut word, size) = ([0; WORD], bytes.len());
        word[offset % WORD..].get_mut(..size)?.copy_from_slice(bytes);
        Some(Self { offset, word, size })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.word[self.offset % WORD..][..self.size]
    }

    #[inline]
    fn page(&self) -> usize {
        self.offset / PAGE
    }

    /// Stops the program if another thread has stored to the same bytes.
    #[inline]
    pub fn check(&self) {
        let (shared, at) = (SharedPage::lock(self.page()), self.offset % PAGE);
        if let Some(byte) = self.bytes().iter().zip(&shared.bytes()[at..]).position(|(a, b)| a != b)
        {
            race(self.page(), Conflict { offset: at + byte });
        }
    }
}

/// The patches since the last release. A thread that makes more does better to own the page.
#[derive(Default)]
pub(super) struct Patches {
    list: [Cell<Patch>; 4],
    count: Cell<usize>,
    /// By a hash of an instruction's address, for how many more faults it is not patched.
    distrust: [Cell<u8>; 32],
    /// The page of the program's last store that was patched, and the hash of its instruction.
    last: Cell<(usize, usize)>,
}

impl Patches {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.get() == 0
    }

    /// Their diffs must go before those of owned pages, which may have later values.
    #[inline]
    pub fn take(&self) -> impl Iterator<Item = Patch> {
        self.list[..self.count.take()].iter().map(Cell::get)
    }
}

impl Tracker {
    /// Stores to a page that is not owned, unless that is not worth it.
    #[inline(never)]
    pub(super) fn try_patch(&self, patch: Patch) -> bool {
        let (page, at) = (patch.page(), patch.offset % PAGE);
        if state(page) != UNOWNED || is_direct(page) {
            return false;
        }
        let Patches { list, count, .. } = &self.patches;
        let same = list[..count.get()].iter().position(|old| old.get().offset == patch.offset);
        let index = same.unwrap_or(count.get());
        let Some(place) = list.get(index) else { return false };
        stored::fill(&(page..page + 1));
        SharedPage::lock(page).change(1 << (at / 64))[at..][..patch.size]
            .copy_from_slice(patch.bytes());
        place.set(patch);
        count.set(count.get().max(index + 1));
        true
    }

    /// Whether the store at `address`, by the instruction at `code`, is likely to be the only one to
    /// its page for a while.
    fn is_lone_store(&self, address: usize, code: usize) -> bool {
        let (page, Patches { distrust, last, .. }) = ((address - VIEW.start) / PAGE, &self.patches);
        let site = (code ^ code >> 5 ^ code >> 10) % distrust.len();
        let (time, last_page) = (twin_versions()[page].get(), last.get().0);
        let gap = self.pace.time(0).wrapping_sub(time);
        if page == last_page && gap == 0 {
            distrust[last.get().1].set(DISTRUST);
        }
        let is_trusted = distrust[site].replace(distrust[site].get().saturating_sub(1)) == 0;
        let is_lone = is_trusted && (time == 0 || gap >= SOON) && !self.pace.continues(page);
        if is_lone {
            last.set((page, site));
        }
        is_lone
    }
}

/// Carries out the program's store to `address`, at which `machine` has faulted, as a patch.
///
/// The thread's earlier stores are published first, since the processor would not show this one
/// before them either. Double-checked locking counts on that.
pub(super) fn try_store(local: &Local, address: usize, machine: &mut libc::mcontext_t) -> bool {
    const TRAP_FLAG: i64 = 1 << 8;
    let (tracker, code) = (&local.tracker, machine.gregs[libc::REG_RIP as usize] as usize);
    // A store that starts in the page before faults at the first byte of this one.
    let is_possible = !address.is_multiple_of(PAGE)
        && machine.gregs[libc::REG_EFL as usize] & TRAP_FLAG == 0
        && !settings().explicit
        && settings().files.is_empty()
        && local.slot.get().is_some()
        && local.holds_locks()
        && !smv::is_on();
    let is_cheap =
        tracker.owned() <= FEW_PAGES && tracker.direct.is_empty() && !tracker.wants_batch();
    if !is_possible || !is_cheap || !tracker.is_lone_store(address, code) {
        return false;
    }
    let Some(Store { value, size, length }) = Store::faulting(local.pid.get(), machine) else {
        return false;
    };
    let Some(patch) = Patch::new(address - VIEW.start, &value.to_le_bytes()[..size]) else {
        return false;
    };
    local.publish_unseen();
    let is_done = tracker.try_patch(patch);
    if is_done {
        twin_versions()[patch.page()].set(tracker.pace.time(0));
        machine.gregs[libc::REG_RIP as usize] += length as i64;
    }
    is_done
}
