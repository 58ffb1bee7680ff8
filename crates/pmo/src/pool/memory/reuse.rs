//! When the places of freed objects were given out again, so that a handle which a program has kept
//! in a variable since before is known to be stale.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::RwLock;

/// One clock for all pools, because a handle is made without knowing its pool.
static CLOCK: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub(in crate::pool) struct Reuse {
    latest: AtomicU64,
    by_offset: RwLock<HashMap<u32, u64>>,
}

impl Reuse {
    #[inline]
    pub fn now() -> u64 {
        CLOCK.load(Relaxed)
    }

    /// Notes that other objects may come to lie at `offsets`.
    pub fn note(&self, offsets: impl IntoIterator<Item = u32>) {
        let mut by_offset = self.by_offset.write();
        let now = CLOCK.fetch_add(1, Relaxed) + 1;
        by_offset.extend(offsets.into_iter().map(|offset| (offset, now)));
        self.latest.store(now, Release);
    }

    #[inline]
    pub fn came_after(&self, time: u64, offset: u32) -> bool {
        time < self.latest.load(Acquire)
            && self.by_offset.read().get(&offset).is_some_and(|&reused| time < reused)
    }
}
