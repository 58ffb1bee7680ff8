//! Condition variables.

use crate::wait::{ALL, AtomicU32, GaveUp, Park, Relaxed, add_and_wake};

/// The mutex orders a waiter's [`Condvar::enter`] before any signal that must reach it.
#[derive(Default)]
pub struct Condvar {
    signals: AtomicU32,
    waiters: AtomicU32,
}

/// A thread that has entered and not yet left.
pub struct Waiter<'a> {
    condvar: &'a Condvar,
    signals: u32,
}

impl Condvar {
    /// Call with the mutex held; then release it and wait.
    pub fn enter(&self) -> Waiter<'_> {
        self.waiters.fetch_add(1, Relaxed);
        Waiter { condvar: self, signals: self.signals.load(Relaxed) }
    }

    pub fn signal(&self) {
        self.notify(1);
    }

    pub fn broadcast(&self) {
        self.notify(ALL);
    }

    fn notify(&self, count: u32) {
        if self.waiters.load(Relaxed) > 0 {
            add_and_wake(&self.signals, count);
        }
    }
}

impl Waiter<'_> {
    pub fn wait(self, park: &impl Park) -> Result<(), GaveUp> {
        while self.condvar.signals.load(Relaxed) == self.signals {
            park.park(&self.condvar.signals, self.signals)?;
        }
        Ok(())
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.condvar.waiters.fetch_sub(1, Relaxed);
    }
}
