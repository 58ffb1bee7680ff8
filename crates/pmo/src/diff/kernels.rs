//! Operations on a page, written once over [`Lanes`] and inlined into each instruction set.

use super::lanes::{Lanes, Line};
use super::record::{packed_length, set_bits};
use super::{Changes, Conflict, HEADER, LINE, MAX_RECORD, Page, Record, WORD};

#[inline(always)]
fn lines(page: &Page) -> &[Line] {
    page.as_chunks().0
}

#[inline(always)]
fn lines_mut(page: &mut Page) -> &mut [Line] {
    page.as_chunks_mut().0
}

/// The lines that differ. There is no branch, which scattered changes would mispredict.
#[inline(always)]
fn changed_lines<L: Lanes>(lanes: L, a: &Page, b: &Page) -> impl Iterator<Item = usize> + use<L> {
    let mut summaries = [0; LINE];
    for (summary, (a, b)) in summaries.iter_mut().zip(lines(a).iter().zip(lines(b))) {
        *summary = lanes.summary(a, b);
    }
    set_bits(lanes.differing(&summaries, &[0; LINE]))
}

#[inline(always)]
fn disjoint(line: usize, mine: u64, theirs: u64) -> Result<(), Conflict> {
    match mine & theirs {
        0 => Ok(()),
        both => Err(Conflict { offset: line * LINE + both.trailing_zeros() as usize }),
    }
}

struct Encoder<'a> {
    out: &'a mut [u8],
    length: usize,
    changed: u64,
}

impl<'a> Encoder<'a> {
    #[inline(always)]
    fn new(out: &'a mut [u8]) -> Self {
        Self { out, length: HEADER, changed: 0 }
    }

    #[inline(always)]
    fn line(&mut self, lanes: impl Lanes, index: usize, line: &Line, mask: u64) {
        let (head, words) = self.out[self.length..].split_at_mut(WORD);
        head.copy_from_slice(&mask.to_le_bytes());
        lanes.pack(line, mask, &mut words.as_chunks_mut().0[0]);
        self.length += WORD + packed_length(mask);
        self.changed |= 1 << index;
    }

    #[inline(always)]
    fn finish(self, page: u64) -> usize {
        if self.changed == 0 {
            return 0;
        }
        self.out[..WORD].copy_from_slice(&page.to_le_bytes());
        self.out[WORD..HEADER].copy_from_slice(&self.changed.to_le_bytes());
        self.length
    }
}

#[inline(always)]
pub(super) fn encode(
    lanes: impl Lanes,
    page: u64,
    old: &Page,
    new: &Page,
    out: &mut [u8; MAX_RECORD],
) -> usize {
    let mut encoder = Encoder::new(out);
    for line in changed_lines(lanes, old, new) {
        let (old, new) = (&lines(old)[line], &lines(new)[line]);
        encoder.line(lanes, line, new, lanes.differing(old, new));
    }
    encoder.finish(page)
}

#[inline(always)]
pub(super) fn encode_changes(
    lanes: impl Lanes,
    page: u64,
    changes: &Changes,
    out: &mut [u8],
) -> usize {
    let mut encoder = Encoder::new(out);
    for line in set_bits(changes.lines) {
        encoder.line(lanes, line, &lines(&changes.bytes)[line], changes.masks[line]);
    }
    encoder.finish(page)
}

#[inline(always)]
pub(super) fn apply(lanes: impl Lanes, record: &Record<'_>, page: &mut Page) {
    for (line, mask, words) in record.lines() {
        lanes.blend(&mut lines_mut(page)[line], &lanes.unpack(words, mask), mask);
    }
}

#[inline(always)]
pub(super) fn gather(lanes: impl Lanes, record: &Record<'_>, changes: &mut Changes) {
    for (line, mask, words) in record.lines() {
        lanes.blend(&mut lines_mut(&mut changes.bytes)[line], &lanes.unpack(words, mask), mask);
        changes.masks[line] |= mask;
        changes.lines |= u64::from(mask != 0) << line;
    }
}

#[inline(always)]
pub(super) fn merge(
    lanes: impl Lanes,
    record: &Record<'_>,
    twin: &mut Page,
    shared: &mut Page,
) -> Result<(), Conflict> {
    for (line, mask, words) in record.lines() {
        let (twin, shared) = (&mut lines_mut(twin)[line], &mut lines_mut(shared)[line]);
        disjoint(line, mask, lanes.differing(twin, shared))?;
        let new = lanes.unpack(words, mask);
        lanes.blend(shared, &new, mask);
        lanes.blend(twin, &new, mask);
    }
    Ok(())
}

#[inline(always)]
pub(super) fn refresh(
    lanes: impl Lanes,
    mine: &mut Page,
    twin: &mut Page,
    shared: &Page,
) -> Result<(), Conflict> {
    for line in changed_lines(lanes, twin, shared) {
        let (mine, twin) = (&mut lines_mut(mine)[line], &mut lines_mut(twin)[line]);
        let shared = &lines(shared)[line];
        let theirs = lanes.differing(twin, shared);
        disjoint(line, lanes.differing(twin, mine), theirs)?;
        lanes.blend(mine, shared, theirs);
        *twin = *shared;
    }
    Ok(())
}
