//! Whether lazy releases pay for a thread. The unit is the cost of comparing a page.
//!
//! A thread starts eager, and turns lazy only once it has spent some milliseconds on releases that
//! nobody needed. So the regions of a thread that locks rarely are committed exactly as they end.

use std::cell::Cell;

/// At this much credit a thread turns lazy, and at none eager.
const ENOUGH: i64 = 1 << 15;

/// What it costs to interrupt a thread and to wait for it.
const DEMAND: i64 = 128;

/// What eager releases may cost in each epoch for nothing: about a hundredth of it.
const TOLERATED: i64 = 2048;

/// Capped, so that a few releases never make a thread lazy.
#[inline]
fn release(owned: usize) -> i64 {
    (owned as i64 + 16).min(ENOUGH / 32)
}

#[derive(Default)]
pub(super) struct Credit {
    balance: Cell<i64>,
    is_lazy: Cell<bool>,
    /// What laziness has saved since the thread last turned lazy.
    saved: Cell<i64>,
    /// How often in a row that was too little. Each time, the next try takes twice as long to earn.
    failures: Cell<u32>,
    epoch: Cell<u64>,
    /// Whether there was a release since the last system call.
    has_released: Cell<bool>,
}

impl Credit {
    #[inline]
    fn add(&self, amount: i64) {
        let enough = if self.is_lazy.get() { ENOUGH } else { ENOUGH << self.failures.get() };
        let balance = self.balance.get().saturating_add(amount).clamp(0, enough);
        self.balance.set(balance);
        if balance == enough {
            self.balance.set(ENOUGH);
            self.is_lazy.set(true);
        } else if balance == 0 && self.is_lazy.take() {
            let has_paid = self.saved.take() >= ENOUGH;
            self.failures.update(|failures| if has_paid { 0 } else { (failures + 1).min(5) });
        }
    }

    /// Counts a release, and says whether it should be lazy.
    #[inline]
    pub fn earn(&self, owned: usize, epoch: u64) -> bool {
        let epochs = (epoch - self.epoch.replace(epoch)).min(ENOUGH as u64) as i64;
        self.add(release(owned) - epochs * TOLERATED);
        self.has_released.set(true);
        self.is_lazy.get()
    }

    /// One publication has stood for this many releases.
    pub fn save(&self, releases: u64, owned: usize) {
        let saved = releases.saturating_sub(1).min(ENOUGH as u64) as i64 * release(owned);
        self.saved.update(|before| before.saturating_add(saved));
        self.add(saved);
    }

    /// A lock has come from another thread, which a lazy one might have had to interrupt.
    #[inline]
    pub fn hand_over(&self, owned: usize) {
        if !self.is_lazy.get() {
            self.add(-16 - release(owned) / 2);
        }
    }

    /// A system call would have ended a debt.
    #[inline]
    pub fn call(&self, owned: usize) {
        if self.has_released.take() {
            self.add(-DEMAND - release(owned));
        }
    }

    /// Another thread had to wait for a payment, and the region has to be published again at its end.
    pub fn call_in(&self, owned: usize) {
        self.add(-DEMAND - 2 * release(owned));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many releases a thread turns lazy, if `between` follows each.
    fn turns_lazy(owned: usize, per_epoch: u64, between: fn(&Credit, usize)) -> Option<u64> {
        let credit = Credit::default();
        (0..100_000).find(|release| {
            let is_lazy = credit.earn(owned, release / per_epoch);
            between(&credit, owned);
            is_lazy
        })
    }

    #[test]
    fn only_many_costly_releases_that_nobody_needs_make_a_thread_lazy() {
        assert_eq!(turns_lazy(1, u64::MAX, |_, _| {}), Some(1927));
        assert_eq!(turns_lazy(1 << 20, u64::MAX, |_, _| {}), Some(31));
        assert_eq!(turns_lazy(1, 100, |_, _| {}), None);
        assert_eq!(turns_lazy(10, u64::MAX, Credit::hand_over), None);
        assert_eq!(turns_lazy(1 << 20, u64::MAX, Credit::call), None);
    }
}
