//! Waiting for other threads.

use std::time::Duration;

use super::lock::{Anchor, CHECKED, take};
use super::{MutexGuard, writes};
use crate::isolated::sync::{Wait, barrier, condvar, mutex};
use crate::shared;
use crate::wait::futex::Deadline;

/// A condition variable. A wait commits if its mutex is the only lock that the thread holds.
#[derive(Default)]
#[repr(transparent)]
pub struct Condvar(Anchor);

impl Condvar {
    /// One in volatile memory.
    pub const fn new() -> Self {
        Self(Anchor::new())
    }

    /// Lets go of the mutex until notified. It may also return for no reason.
    pub fn wait<'a, T: ?Sized>(&self, mut guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.sleep(&mut guard, Wait::FOREVER);
        guard
    }

    /// Waits for as long as `condition` holds.
    pub fn wait_while<'a, T: ?Sized>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        while condition(&mut guard) {
            self.sleep(&mut guard, Wait::FOREVER);
        }
        guard
    }

    /// Like [`Condvar::wait`], and says whether the time ran out.
    pub fn wait_timeout<'a, T: ?Sized>(
        &self,
        mut guard: MutexGuard<'a, T>,
        time: Duration,
    ) -> (MutexGuard<'a, T>, bool) {
        let timed_out = self.sleep(&mut guard, Wait::until(Deadline::after(time))) != 0;
        (guard, timed_out)
    }

    /// Wakes a waiter.
    pub fn notify_one(&self) {
        condvar::token(self.0.address()).signal();
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        condvar::token(self.0.address()).broadcast();
    }

    fn sleep<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>, wait: Wait) -> i32 {
        let lock = MutexGuard::before_wait(guard);
        let unlock = || {
            let result = mutex::unlock(lock, CHECKED).unwrap_or(libc::EPERM);
            shared::current().inspect(|thread| thread.leave());
            result
        };
        condvar::wait(self.0.address(), &wait, unlock, || take(lock, Wait::FOREVER))
    }
}

/// A barrier. What all threads did before one round is kept together or not at all.
pub struct Barrier {
    anchor: Anchor,
    count: u32,
}

impl Barrier {
    /// For `count` threads.
    pub const fn new(count: u32) -> Self {
        Self { anchor: Anchor::new(), count }
    }

    /// Waits for the others, and returns true in one of them.
    pub fn wait(&self) -> bool {
        writes::publish_held(false);
        barrier::wait(self.anchor.address(), self.count)
    }
}
