//! What a transaction's ranges held before it.

use std::borrow::Cow;
use std::ops::Range;

use crate::heap::Fault;
use crate::pool::memory::Mapping;

const WORTH_KEEPING: usize = 1024;

#[derive(Default)]
pub(super) struct Undo {
    /// The ranges in the order of saving. Their old bytes follow each other in `bytes`.
    ranges: Vec<Range<u64>>,
    bytes: Vec<u8>,
}

impl Undo {
    pub fn save(&mut self, mapping: &Mapping, range: Range<u64>) -> Result<(), Fault> {
        // A loop that changes the same few places saves each once.
        if range.is_empty() || self.has_lately_saved(&range) {
            return Ok(());
        }
        let (at, len) = (self.bytes.len(), (range.end - range.start) as usize);
        // Doubling may ask for more than there is, while a little more would do.
        let room =
            self.bytes.try_reserve(len).or_else(|_| self.bytes.try_reserve_exact(len + at / 64));
        room.and_then(|()| self.ranges.try_reserve(1)).map_err(|_| Fault::NoMemory)?;
        self.bytes.resize(at + len, 0);
        mapping.get(range.start, &mut self.bytes[at..]);
        self.ranges.push(range);
        Ok(())
    }

    /// Whether one of the last few ranges holds all of `range`.
    pub fn has_lately_saved(&self, range: &Range<u64>) -> bool {
        let covers = |saved: &Range<u64>| saved.start <= range.start && range.end <= saved.end;
        self.ranges.iter().rev().take(8).any(covers)
    }

    pub fn append(&mut self, later: Self) {
        self.ranges.extend(later.ranges);
        self.bytes.extend(later.bytes);
    }

    /// How many bytes it has saved.
    pub fn weight(&self) -> usize {
        self.bytes.len()
    }

    /// Each offset with its old bytes, in the order in which to put them back.
    pub fn entries(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = &self.bytes[..];
        self.ranges.iter().rev().map(move |range| {
            let old;
            (rest, old) = rest.split_at(rest.len() - (range.end - range.start) as usize);
            (range.start, old)
        })
    }

    /// The saved ranges, sorted and joined.
    pub fn ranges(&self) -> Cow<'_, [Range<u64>]> {
        match &self.ranges[..] {
            few @ ([] | [_]) => few.into(),
            several => crate::ranges::joined(several.into()).into(),
        }
    }

    /// An empty one, with the same buffers if they are small.
    pub fn recycled(mut self) -> Self {
        self.ranges.clear();
        self.bytes.clear();
        if self.bytes.capacity() <= WORTH_KEEPING { self } else { Self::default() }
    }
}

/// Puts the bytes that `old` has for `offset` and on over `out`, which holds those from `start` on.
pub(super) fn overlay((offset, old): (u64, &[u8]), start: u64, out: &mut [u8]) {
    let (from, to) = (offset.max(start), (offset + old.len() as u64).min(start + out.len() as u64));
    if from < to {
        out[(from - start) as usize..(to - start) as usize]
            .copy_from_slice(&old[(from - offset) as usize..(to - offset) as usize]);
    }
}
