//! A set of free ranges that merges neighbours and serves the best fit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Free ranges.
#[derive(Debug, Default)]
pub struct Extents {
    /// Start to end.
    by_start: BTreeMap<u64, u64>,
    /// Length and start.
    by_length: BTreeSet<(u64, u64)>,
}

impl Extents {
    /// Adds a range that overlaps none in the set.
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        if let Some(before) = self.at_or_before(start).filter(|before| before.end == start) {
            start = before.start;
            self.remove(before);
        }
        if let Some(&after) = self.by_start.get(&end) {
            self.remove(end..after);
            end = after;
        }
        self.by_start.insert(start, end);
        self.by_length.insert((end - start, start));
    }

    /// Takes `length` bytes at a multiple of `align`, from the smallest range that has them.
    pub fn take(&mut self, length: u64, align: u64) -> Option<u64> {
        let start = self.by_length.range((length, 0)..).find_map(|&(room, start)| {
            start.checked_next_multiple_of(align).filter(|aligned| aligned - start <= room - length)
        })?;
        self.take_exactly(start..start + length).then_some(start)
    }

    /// Takes the lowest `length` bytes that start below `bound`.
    pub(super) fn take_lowest(&mut self, length: u64, bound: u64) -> Option<u64> {
        let (&start, _) =
            self.by_start.range(..bound).find(|&(start, end)| end - start >= length)?;
        self.take_exactly(start..start + length).then_some(start)
    }

    /// Takes `range` if all of it is free.
    pub fn take_exactly(&mut self, range: Range<u64>) -> bool {
        let Some(free) = self.at_or_before(range.start).filter(|free| range.end <= free.end) else {
            return false;
        };
        self.remove(free.clone());
        self.insert(free.start..range.start);
        self.insert(range.end..free.end);
        true
    }

    /// Whether `offset` is free.
    pub fn contains(&self, offset: u64) -> bool {
        self.at_or_before(offset).is_some_and(|free| offset < free.end)
    }

    /// The ranges, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.by_start.iter().map(|(&start, &end)| start..end)
    }

    fn at_or_before(&self, offset: u64) -> Option<Range<u64>> {
        self.by_start.range(..=offset).next_back().map(|(&start, &end)| start..end)
    }

    fn remove(&mut self, range: Range<u64>) {
        self.by_start.remove(&range.start);
        self.by_length.remove(&(range.end - range.start, range.start));
    }
}
