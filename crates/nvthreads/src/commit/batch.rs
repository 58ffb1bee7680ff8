//! Batches: regions of one thread that the keeper takes for one.
//!
//! A thread that rewrites the same pages in region after region publishes them each time, but sends
//! their diffs only once, before it closes the batch. Until then the batch is an unfinished region,
//! which holds back all that sees it. Two rules keep that short:
//!
//! - A region joins a batch only while no other unfinished region has been shown to a thread, so no
//!   batch waits for the program.
//! - When the keeper starts a new epoch, each batch closes before it takes another region. So the
//!   batches of one epoch never depend on those of the next.

use super::{Key, Kind, NONE, Ring};
use crate::wait::{Acquire, AtomicU64, Relaxed, Release};

/// One thread's batch. Only that thread changes it.
#[derive(Default)]
pub struct Batch {
    /// `NONE` while it is closed.
    key: AtomicU64,
    epoch: AtomicU64,
    /// How many of its regions changed anything.
    regions: AtomicU64,
}

impl Batch {
    #[inline]
    pub fn key(&self) -> Key {
        self.key.load(Acquire)
    }

    /// Whether it is open, and an epoch has begun since.
    pub fn is_due(&self, ring: &Ring<'_>) -> bool {
        self.key() != NONE && self.epoch.load(Relaxed) != ring.epoch()
    }

    /// Whether a region that is about to finish may join. If so, the batch is open. The region
    /// must have published nothing, and the batch must not be due.
    pub fn admit(&self, ring: &Ring<'_>) -> bool {
        let admits = !ring.has_shown_regions();
        if admits && self.key() == NONE {
            self.epoch.store(ring.epoch(), Relaxed);
            self.key.store(ring.push(Kind::Part, NONE, &[], &[]), Release);
        }
        admits
    }

    /// Counts a region that changed something.
    pub fn count(&self) {
        self.regions.store(self.regions.load(Relaxed) + 1, Relaxed);
    }

    /// Finishes it, if it is open. All of its diffs must have been sent.
    pub fn close(&self, ring: &Ring<'_>) {
        let (key, regions) = (self.key(), self.regions.swap(0, Relaxed));
        if key == NONE {
            return;
        } else if regions > 1 {
            ring.push(Kind::Count, key, &[], &(regions - 1).to_le_bytes());
        }
        ring.push(Kind::Last, key, &[], &[]);
        self.key.store(NONE, Release);
        ring.hurry();
    }
}
