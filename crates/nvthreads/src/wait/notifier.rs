//! Waiting for a condition that lives elsewhere.

use super::{
    ALL, Acquire, AtomicU32, Forever, GaveUp, Park, Relaxed, Release, SeqCst, fence, wake,
};

/// Whoever makes a condition true notifies; that costs no system call while nobody sleeps.
#[derive(Default)]
pub struct Notifier {
    count: AtomicU32,
    sleepers: AtomicU32,
}

impl Notifier {
    /// Returns once `ready` has returned true.
    pub fn until(&self, park: &impl Park, mut ready: impl FnMut() -> bool) -> Result<(), GaveUp> {
        while !ready() {
            if park.is_impatient() {
                return Err(GaveUp::Busy);
            }
            self.sleepers.fetch_add(1, Relaxed);
            // Pairs with the fence in `wake`: it sees this sleeper, or this sees its condition.
            fence(SeqCst);
            let count = self.count.load(Acquire);
            let parked = (!ready()).then(|| park.park(&self.count, count));
            self.sleepers.fetch_sub(1, Relaxed);
            match parked {
                Some(result) => result?,
                None => break,
            }
        }
        Ok(())
    }

    /// Like [`Notifier::until`], for as long as it takes.
    pub fn wait(&self, ready: impl FnMut() -> bool) {
        let _ = self.until(&Forever, ready);
    }

    pub fn notify(&self) {
        self.wake(ALL);
    }

    /// For a condition that only one sleeper can make use of.
    pub fn notify_one(&self) {
        self.wake(1);
    }

    fn wake(&self, sleepers: u32) {
        fence(SeqCst);
        if self.sleepers.load(Relaxed) > 0 {
            self.count.fetch_add(1, Release);
            wake(&self.count, sleepers);
        }
    }
}
