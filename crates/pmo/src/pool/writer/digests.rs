//! A 128-bit digest of each written page as it was last committed. It tells `psync` whether the
//! page has changed, as a copy would, for 1/256 of the memory.

use std::ops::Range;

use crate::PAGE;
use crate::diff::Page;

const UNKNOWN: u128 = 0;

pub(in crate::pool) struct Digests {
    /// Random, so that stored data cannot be chosen to collide.
    seed: u64,
    by_page: Vec<u128>,
}

impl Digests {
    pub fn new() -> Self {
        Self { seed: crate::random::unique(), by_page: Vec::new() }
    }

    pub fn of(&self, page: &Page) -> u128 {
        crate::checksum::wide(self.seed, page).max(UNKNOWN + 1)
    }

    pub fn matches(&self, number: u64, digest: u128) -> bool {
        self.by_page.get(number as usize) == Some(&digest)
    }

    pub fn set(&mut self, number: u64, digest: u128) {
        self.by_page.resize(self.by_page.len().max(number as usize + 1), UNKNOWN);
        self.by_page[number as usize] = digest;
    }

    /// Call this for any `bytes` that are logged other than by `psync`.
    pub fn forget(&mut self, bytes: &Range<u64>) {
        let end = self.by_page.len().min((bytes.end as usize).div_ceil(PAGE));
        self.by_page[end.min(bytes.start as usize / PAGE)..end].fill(UNKNOWN);
    }
}
