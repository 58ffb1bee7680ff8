//! State that a forked child does not inherit, since other threads may have held its locks.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// How many forks lie between the first process and this one.
static DEPTH: AtomicU64 = AtomicU64::new(0);

/// A value for a `static`, made anew in each process.
pub struct PerProcess<T>(AtomicPtr<(u64, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub fn get(&'static self) -> &'static T {
        let found = self.0.load(Acquire);
        // SAFETY: it is null or points to a leaked box.
        match unsafe { found.as_ref() } {
            Some((depth, value)) if *depth == DEPTH.load(Relaxed) => value,
            _ => self.renew(found),
        }
    }

    #[cold]
    fn renew(&'static self, old: *mut (u64, T)) -> &'static T {
        static WATCHING: Once = Once::new();
        extern "C" fn count() {
            DEPTH.fetch_add(1, Relaxed);
        }
        WATCHING.call_once(|| in_each_child(count));
        let new = Box::into_raw(Box::new((DEPTH.load(Relaxed), T::default())));
        if self.0.compare_exchange(old, new, AcqRel, Acquire).is_err() {
            // SAFETY: another thread was first, so nobody has seen this box.
            drop(unsafe { Box::from_raw(new) });
        }
        self.get()
    }
}

/// `handler` may only store to atomics.
pub fn in_each_child(handler: extern "C" fn()) {
    // SAFETY: such a handler may run at any fork.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Takes a lock that is held while the disk works. These are not parking_lot's, whose one table of
/// sleepers would come through a fork with threads in it that the child does not have.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The same for one that threads hand on every few microseconds, which is less than a sleep costs.
pub fn lock_busy<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    const TRIES: usize = 400;
    let attempt = |_| mutex.try_lock().inspect_err(|_| std::hint::spin_loop()).ok();
    (0..TRIES).find_map(attempt).unwrap_or_else(|| lock(mutex))
}
