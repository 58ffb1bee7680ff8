//! Sets of addresses, as ascending lists of ranges that do not overlap.

use std::ops::Range;

pub type Ranges = Vec<Range<u64>>;

pub fn union(first: &[Range<u64>], second: &[Range<u64>]) -> Ranges {
    storage::ranges::joined([first, second].concat())
}

pub fn intersection(first: &[Range<u64>], second: &[Range<u64>]) -> Ranges {
    difference(first, &difference(first, second))
}

pub fn difference(whole: &[Range<u64>], holes: &[Range<u64>]) -> Ranges {
    let mut left = Vec::new();
    for range in whole {
        let mut start = range.start;
        let reached = &holes[holes.partition_point(|hole| hole.end <= range.start)..];
        for hole in reached.iter().take_while(|hole| hole.start < range.end) {
            left.push(start..hole.start);
            start = hole.end;
        }
        left.push(start..range.end);
    }
    left.retain(|range| !range.is_empty());
    left
}

/// How many addresses there are in all.
pub fn total(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_bits(bits: u64) -> Ranges {
        let mut ranges = Vec::new();
        (0..64)
            .filter(|bit| bits >> bit & 1 == 1)
            .for_each(|bit| storage::ranges::push(&mut ranges, bit));
        ranges
    }

    #[test]
    fn they_agree_with_sets_of_bits() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (a, b) = (random.u64(..) | random.u64(..), random.u64(..));
            assert_eq!(union(&of_bits(a), &of_bits(b)), of_bits(a | b));
            assert_eq!(intersection(&of_bits(a), &of_bits(b)), of_bits(a & b));
            assert_eq!(difference(&of_bits(a), &of_bits(b)), of_bits(a & !b));
        }
    }
}
