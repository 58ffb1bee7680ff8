//! Commit points that a thread has passed lazily, as the keeper and other threads see them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::commit::{Key, NONE};

/// The thread has been sent the doorbell, and has yet to answer.
const REMINDED: u64 = u64::MAX;

/// Epochs are counted from 1 here, and 0 says that the thread has nothing to commit.
#[derive(Default)]
pub struct Arrears {
    since: AtomicU64,
    /// The epoch from which on it is to be reminded.
    due: AtomicU64,
    /// The region of its own that it waits for in a checkpoint. The keeper clears this.
    awaited: AtomicU64,
}

impl Arrears {
    pub fn begin(&self, epoch: u64, due: u64) {
        self.since.store(epoch + 1, Release);
        self.put_off(due);
    }

    pub fn put_off(&self, due: u64) {
        self.due.store(due + 1, Release);
    }

    pub fn end(&self) {
        self.due.store(0, Relaxed);
        self.since.store(0, Release);
    }

    /// The epoch in which they began.
    pub fn since(&self) -> Option<u64> {
        self.since.load(Acquire).checked_sub(1)
    }

    /// Whether they are due by `epoch`. If so, the caller must send the doorbell.
    pub fn remind(&self, epoch: u64) -> bool {
        let remind = |due| (due != 0 && due != REMINDED && due - 1 <= epoch).then_some(REMINDED);
        self.due.fetch_update(AcqRel, Acquire, remind).is_ok()
    }

    pub fn is_reminded(&self) -> bool {
        self.due.load(Acquire) == REMINDED
    }

    pub fn await_region(&self, key: Key) {
        self.awaited.store(key, Release);
    }

    pub fn awaits_region(&self) -> bool {
        self.awaited.load(Acquire) != NONE
    }

    /// For the keeper: ends the wait if the region `is_kept`.
    pub fn report(&self, is_kept: impl Fn(Key) -> bool) {
        let clear = |key| (key != NONE && is_kept(key)).then_some(NONE);
        let _ = self.awaited.fetch_update(AcqRel, Acquire, clear);
    }
}
