//! Many readers or one writer.

use crate::wait::{Acquire, AtomicU32, GaveUp, Notifier, Park, Relaxed, Release};

const WRITER: u32 = u32::MAX;

/// | `holders` | Meaning |
/// |---|---|
/// | 0 | free |
/// | `WRITER` | one writer |
/// | any other | that many readers |
#[derive(Default)]
pub struct RwLock {
    holders: AtomicU32,
    waiting_writers: AtomicU32,
    changed: Notifier,
}

impl RwLock {
    /// With `yielding`, waiting writers go first; a thread must then not read-lock twice.
    pub fn read(&self, park: &impl Park, yielding: bool) -> Result<(), GaveUp> {
        let one_more = |holders| (holders < WRITER - 1).then(|| holders + 1);
        self.changed.until(park, || {
            !(yielding && self.waiting_writers.load(Relaxed) > 0)
                && self.holders.fetch_update(Acquire, Relaxed, one_more).is_ok()
        })
    }

    pub fn write(&self, park: &impl Park) -> Result<(), GaveUp> {
        let take = || self.holders.compare_exchange(0, WRITER, Acquire, Relaxed).is_ok();
        if take() {
            return Ok(());
        }
        self.waiting_writers.fetch_add(1, Relaxed);
        let result = self.changed.until(park, take);
        self.waiting_writers.fetch_sub(1, Relaxed);
        result.inspect_err(|_| self.changed.notify())
    }

    /// Whether it is held for writing; `None` if it is not held.
    pub fn is_written(&self) -> Option<bool> {
        let holders = self.holders.load(Relaxed);
        (holders != 0).then_some(holders == WRITER)
    }

    /// For a forked child, in which the parent's waiting writers would hold readers back for good.
    pub fn forget_waiters(&self) {
        self.waiting_writers.store(0, Relaxed);
    }

    pub fn release(&self, written: bool) {
        let share = if written { WRITER } else { 1 };
        if self.holders.fetch_sub(share, Release) == share {
            self.changed.notify();
        }
    }
}
