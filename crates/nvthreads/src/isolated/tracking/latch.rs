//! Latches: owned pages that are protected again while they have no change, so that a release need not
//! compare them.
//!
//! Many threads alternate between phases that write a large set of pages and phases that only read it,
//! or take several locks between two pieces of work. Once the set outgrows the caches, protecting a
//! long run of it and opening that again costs a third of comparing it.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::own::state;
use super::pace::WIDEST;
use super::{LATCHED, Tracker, WRITABLE, ownership, page};

/// Fewer pages stay in the caches, where comparing is cheaper.
const LATCHES_FROM: usize = 1024;

/// What the calls and the fault for one run cost, in comparisons of a page.
const RUN_COST: usize = 24;

/// For how many releases no page is latched after latches have not paid.
const PAUSE: u8 = 32;

#[derive(Default)]
pub(super) struct Latches {
    /// The comparisons that latches have spared lately, less what they have cost.
    balance: Cell<isize>,
    pause: Cell<u8>,
    /// How many faults have broken latches since they were last set.
    faults: Cell<u32>,
}

impl Latches {
    /// The release at `time` has left a page out. Returns by how much that ages: it costs little to keep.
    #[inline]
    pub fn spare(&self, time: u32) -> u8 {
        self.balance.update(|balance| balance + 1);
        time.is_multiple_of(16).into()
    }

    /// How far to each side a fault breaks latches. It doubles, so that few faults open a whole run.
    pub fn reach(&self) -> usize {
        self.balance.update(|balance| balance - RUN_COST as isize);
        WIDEST << self.faults.replace(self.faults.get() + 1).min(16)
    }
}

impl Tracker {
    #[inline]
    pub fn may_latch(&self) -> bool {
        self.owned.get() >= LATCHES_FROM
    }

    /// Latches the long runs of writable pages, for as long as that pays. None may have a change.
    #[inline(never)]
    pub fn latch(&self) {
        let (Latches { balance, pause, faults }, owned) = (&self.latches, self.owned.get());
        faults.set(0);
        if pause.get() > 0 {
            return pause.update(|left| left - 1);
        } else if balance.get() < -(owned as isize) {
            balance.set(0);
            return pause.set(PAUSE);
        }
        let mut cost = 0;
        let pages = self.owned_pages();
        let is_writable = |page: usize| state(page) == WRITABLE;
        for start in pages.filter(|&page| is_writable(page) && !is_writable(page.wrapping_sub(1))) {
            let run = start..start + (start..).take_while(|&page| is_writable(page)).count();
            if run.len() >= 2 * RUN_COST {
                page::check(page::protect(&run, libc::PROT_READ));
                self.count_island(is_writable, &run, false);
                cost += run.len() / 3 + RUN_COST;
                run.for_each(|page| ownership()[page].store(LATCHED, Relaxed));
            }
        }
        balance.set(balance.get().min(2 * owned as isize) - cost as isize);
    }
}
