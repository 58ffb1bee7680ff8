//! Barriers.

use super::Lock;
use crate::wait::{ALL, Acquire, AtomicU32, Park, Relaxed, Release, wake};

#[derive(Default)]
pub struct Barrier {
    lock: Lock,
    arrived: AtomicU32,
    round: AtomicU32,
}

/// One thread's arrival.
pub struct Arrival {
    round: u32,
    /// Whether it completed the round.
    pub last: bool,
}

impl Barrier {
    /// Counts the caller as one of `count`. `announce(last)` runs for one arrival at a time, and
    /// before any thread leaves the round.
    pub fn arrive(&self, count: u32, announce: impl FnOnce(bool)) -> Arrival {
        let arrival = self.lock.with(|| {
            let (arrived, round) = (self.arrived.load(Relaxed) + 1, self.round.load(Relaxed));
            let last = arrived >= count;
            announce(last);
            self.arrived.store(if last { 0 } else { arrived }, Relaxed);
            if last {
                self.round.store(round.wrapping_add(1), Release);
            }
            Arrival { round, last }
        });
        if arrival.last {
            wake(&self.round, ALL);
        }
        arrival
    }

    /// Waits for the rest of the round. `park` must not give up.
    pub fn leave(&self, arrival: &Arrival, park: &impl Park) {
        while self.round.load(Acquire) == arrival.round {
            let _ = park.park(&self.round, arrival.round);
        }
    }
}
