//! A 128-bit digest of each written page as it was last committed. It tells `psync` whether the
//! page has changed, as a copy would, for 1/256 of the memory.

use std::ops::Range;

use crate::PAGE;
use crate::diff::Page;

const UNKNOWN: u128 = 0;
/// Digests are kept in groups of this many, so that a sparse space needs few.
const GROUP: u64 = 4096;

pub(in crate::pool) struct Digests {
    /// Random, so that stored data cannot be chosen to collide.
    seed: u64,
    groups: Vec<Vec<u128>>,
}

impl Digests {
    pub fn new() -> Self {
        Self { seed: crate::random::unique(), groups: Vec::new() }
    }

    pub fn of(&self, page: &Page) -> u128 {
        crate::checksum::wide(self.seed, page).max(UNKNOWN + 1)
    }

    pub fn matches(&self, number: u64, digest: u128) -> bool {
        let group = self.groups.get((number / GROUP) as usize);
        group.and_then(|group| group.get((number % GROUP) as usize)) == Some(&digest)
    }

    pub fn set(&mut self, number: u64, digest: u128) {
        let (group, within) = ((number / GROUP) as usize, (number % GROUP) as usize);
        self.groups.resize_with(self.groups.len().max(group + 1), Vec::new);
        let group = &mut self.groups[group];
        group.resize(group.len().max(within + 1), UNKNOWN);
        group[within] = digest;
    }

    /// Call this for any `bytes` that are logged other than by `psync`.
    pub fn forget(&mut self, bytes: &Range<u64>) {
        let end = bytes.end.div_ceil(PAGE as u64).min(self.groups.len() as u64 * GROUP);
        for pages in crate::ranges::pieces(bytes.start / PAGE as u64..end, GROUP) {
            let group = self.groups[(pages.start / GROUP) as usize].iter_mut();
            let within = group.skip((pages.start % GROUP) as usize);
            within.take((pages.end - pages.start) as usize).for_each(|digest| *digest = UNKNOWN);
        }
    }
}
