//! Sets of bytes or pages, as lists of ranges.

use std::ops::Range;

/// The same set as sorted ranges that neither overlap nor touch.
pub fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    ranges
}

/// Appends a number, extending the last range if it can.
pub fn push(ranges: &mut Vec<Range<u64>>, number: u64) {
    match ranges.last_mut() {
        Some(last) if last.end == number => last.end += 1,
        _ => ranges.push(number..number + 1),
    }
}

/// Cuts `range` at the multiples of `unit`.
#[inline]
pub fn pieces(range: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    (range.start / unit..if range.is_empty() { 0 } else { range.end.div_ceil(unit) })
        .map(move |index| range.start.max(index * unit)..range.end.min((index + 1) * unit))
}

/// Whether sorted, disjoint `ranges` hold `number`.
pub fn contains(ranges: &[Range<u64>], number: u64) -> bool {
    meets(ranges, &(number..number + 1))
}

/// Whether sorted, disjoint `ranges` hold any number of `other`.
pub fn meets(ranges: &[Range<u64>], other: &Range<u64>) -> bool {
    ranges
        .get(ranges.partition_point(|range| range.end <= other.start))
        .is_some_and(|range| range.start < other.end)
}
