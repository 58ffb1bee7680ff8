//! Counting semaphores.

use crate::wait::{Acquire, AtomicU32, GaveUp, Notifier, Park, Relaxed, Release};

const MOST: u32 = i32::MAX as u32;

#[derive(Default)]
pub struct Semaphore {
    value: AtomicU32,
    posted: Notifier,
}

impl Semaphore {
    pub fn reset(&self, value: u32) {
        self.value.store(value, Relaxed);
    }

    pub fn value(&self) -> u32 {
        self.value.load(Relaxed)
    }

    /// Fails if the value is at its limit.
    pub fn post(&self) -> bool {
        let added = self.value.fetch_update(Release, Relaxed, |n| (n < MOST).then_some(n + 1));
        self.pass_on();
        added.is_ok()
    }

    pub fn wait(&self, park: &impl Park) -> Result<(), GaveUp> {
        let take = || self.value.fetch_update(Acquire, Relaxed, |n| n.checked_sub(1)).is_ok();
        self.posted.until(park, take)
    }

    /// Wakes a waiter, in place of one that may have been woken and then cancelled.
    pub fn pass_on(&self) {
        self.posted.notify_one();
    }
}
