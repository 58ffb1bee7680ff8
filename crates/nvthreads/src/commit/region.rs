//! A thread's side of dependence tracking. Nothing here allocates: it runs in signal handlers.

use super::{Key, Kind, NONE, Ring};
use crate::wait::{AcqRel, Acquire, AtomicU64, Release};

/// How many regions a thread remembers before it has to tell the keeper.
const REMEMBERED: usize = 16;

/// The region that a thread is in. All zeros is a thread that has seen nothing.
#[derive(Default)]
pub struct Region {
    /// `NONE` until the region has an entry.
    key: Key,
    /// Regions seen since the last entry, the thread's previous one among them.
    saw: [Key; REMEMBERED],
    count: usize,
    /// Whether an earlier entry of this region named any.
    dependent: bool,
}

impl Region {
    /// Whether anything of it has been published.
    pub fn is_open(&self) -> bool {
        self.key != NONE
    }

    /// Makes this region depend on `key`.
    #[inline(always)]
    pub fn see(&mut self, ring: &Ring<'_>, key: Key) {
        if !ring.is_kept(key) {
            self.remember(ring, key);
        }
    }

    fn remember(&mut self, ring: &Ring<'_>, key: Key) {
        if key == self.key || self.saw[..self.count].contains(&key) {
            return;
        }
        if self.count == REMEMBERED {
            self.publish(ring, &[]);
        }
        self.saw[self.count] = key;
        self.count += 1;
    }

    /// Publishes diffs of a region that goes on, and returns what a thread that sees them depends on.
    #[inline]
    pub fn publish(&mut self, ring: &Ring<'_>, diffs: &[u8]) -> Key {
        if self.key == NONE || self.count > 0 || !diffs.is_empty() {
            self.push(ring, Kind::Part, diffs);
        }
        self.key
    }

    /// Like [`Region::publish`], but finishes the region. The next one depends on it.
    #[inline]
    pub fn finish(&mut self, ring: &Ring<'_>, diffs: &[u8]) -> Key {
        let seen = if self.key == NONE && diffs.is_empty() && self.count <= 1 {
            // Nothing happened that the keeper must know, so pass on what was seen.
            self.saw[..self.count].first().copied().unwrap_or(NONE)
        } else {
            self.push(ring, Kind::Last, diffs);
            // A region that saw nothing is kept the moment the keeper reads this entry.
            if self.dependent { self.key } else { NONE }
        };
        (self.key, self.count, self.dependent) = (NONE, 0, false);
        self.see(ring, seen);
        seen
    }

    /// Tells the keeper that this region stands for `more` others too.
    pub fn count_for(&mut self, ring: &Ring<'_>, more: u64) {
        let key = self.publish(ring, &[]);
        ring.push(Kind::Count, key, &[], &more.to_le_bytes());
    }

    /// Ties this region to a barrier's round, so that all arrivals are kept together. The round is
    /// a region itself, which depends on each arrival as each depends on it.
    pub fn join_round(&mut self, ring: &Ring<'_>, round: &Trail, last: bool) {
        let mine = self.publish(ring, &[]);
        let kind = if last { Kind::Last } else { Kind::Part };
        let key = ring.push(kind, round.get(), &[mine], &[]);
        round.set(if last { NONE } else { key });
        self.see(ring, key);
    }

    /// Finishes the region of a thread that died, so that it is kept together with this one.
    pub fn inherit(&mut self, ring: &Ring<'_>, orphan: Key) {
        self.see(ring, orphan);
        let mine = self.publish(ring, &[]);
        ring.push(Kind::Last, orphan, &[mine], &[]);
    }

    #[inline]
    fn push(&mut self, ring: &Ring<'_>, kind: Kind, diffs: &[u8]) {
        self.key = ring.push(kind, self.key, &self.saw[..self.count], diffs);
        self.dependent |= self.count > 0;
        self.count = 0;
    }
}

/// What the next thread to take a token depends on.
#[derive(Default)]
pub struct Trail(AtomicU64);

impl Trail {
    #[inline]
    pub fn get(&self) -> Key {
        self.0.load(Acquire)
    }

    /// For a thread that saw the trail and has held the token alone since.
    #[inline]
    pub fn set(&self, key: Key) {
        self.0.store(key, Release);
    }

    /// For one of several threads that release without seeing each other, such as readers. Where
    /// two trails meet, an empty region stands for both, and neither comes to depend on the other.
    pub fn add(&self, ring: &Ring<'_>, key: Key) {
        let _ = self.0.fetch_update(AcqRel, Acquire, |old| match old {
            _ if old == key || ring.is_kept(key) => None,
            _ if ring.is_kept(old) => Some(key),
            _ => Some(ring.push(Kind::Last, NONE, &[old, key], &[])),
        });
    }
}
