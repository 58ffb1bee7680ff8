//! Operations on a page, written once over [`Lanes`] and inlined into each instruction set.

use super::lanes::{Lanes, Line, Racing};
use super::record::{has_all_words, packed_length, set_bits};
use super::{Changed, Changes, Conflict, HEADER, LINE, LINES, MAX_RECORD, Page, Record, WORD};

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
fn compare(lanes: impl Lanes, a: &Page, line_of_b: impl Fn(usize) -> Line) -> u64 {
    let mut summaries = [0; LINE];
    for (index, (summary, a)) in summaries.iter_mut().zip(lines(a)).enumerate() {
        *summary = lanes.summary(a, &line_of_b(index));
    }
    lanes.differing(&summaries, &[0; LINE])
}

#[inline(always)]
pub(super) fn changed_lines(lanes: impl Lanes, a: &Page, b: &Page) -> u64 {
    compare(lanes, a, |index| lines(b)[index])
}

#[inline(always)]
pub(super) fn changed_lines_of_racing(lanes: impl Lanes, a: &Page, b: Racing) -> u64 {
    compare(lanes, a, |index| b.line(lanes, index))
}

#[inline(always)]
pub(super) fn copy_racing(lanes: impl Lanes, from: Racing, to: &mut Page) {
    (0..LINES).for_each(|index| lines_mut(to)[index] = from.line(lanes, index));
}

#[inline(always)]
fn unpack(lanes: impl Lanes, words: &[u8], mask: u64) -> Line {
    if let Ok(&whole) = words.try_into() { whole } else { lanes.unpack(words, mask) }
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
        let (head, words) = self.out[self.length..][..WORD + LINE].split_at_mut(WORD);
        head.copy_from_slice(&mask.to_le_bytes());
        let words = &mut words.as_chunks_mut().0[0];
        if has_all_words(mask) {
            *words = lanes.select(line, mask);
            self.length += WORD + LINE;
        } else {
            lanes.pack(line, mask, words);
            self.length += WORD + packed_length(mask);
        }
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
    // A page that has changed at both ends has probably changed throughout, and takes one pass.
    let is_dense = lanes.summary(&lines(old)[0], &lines(new)[0]) != 0
        && lanes.summary(&lines(old)[LINES - 1], &lines(new)[LINES - 1]) != 0;
    for line in set_bits(if is_dense { u64::MAX } else { changed_lines(lanes, old, new) }) {
        let (old, new) = (&lines(old)[line], &lines(new)[line]);
        match lanes.differing(old, new) {
            0 => {}
            mask => encoder.line(lanes, line, new, mask),
        }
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
        lanes.blend(&mut lines_mut(page)[line], &unpack(lanes, words, mask), mask);
    }
}

#[inline(always)]
pub(super) fn gather(lanes: impl Lanes, record: &Record<'_>, changes: &mut Changes) {
    for (line, mask, words) in record.lines() {
        lanes.blend(&mut lines_mut(&mut changes.bytes)[line], &unpack(lanes, words, mask), mask);
        changes.masks[line] |= mask;
        changes.lines |= u64::from(mask != 0) << line;
    }
}

#[inline(always)]
pub(super) fn merge(
    lanes: impl Lanes,
    changed: Changed<'_>,
    mut twin: Option<&mut Page>,
    shared: &mut Page,
    out: &mut [u8; MAX_RECORD],
) -> Result<usize, Conflict> {
    let mut encoder = Encoder::new(out);
    for line in set_bits(changed.lines) {
        let (mine, shared) = (&lines(changed.bytes)[line], &mut lines_mut(shared)[line]);
        let mask = match &mut twin {
            Some(twin) => {
                let twin = &mut lines_mut(twin)[line];
                let mask = lanes.differing(twin, mine);
                disjoint(line, mask, lanes.differing(twin, shared))?;
                *twin = *mine;
                mask
            }
            None => lanes.differing(shared, mine),
        };
        lanes.blend(shared, mine, mask);
        encoder.line(lanes, line, mine, mask);
    }
    Ok(encoder.finish(changed.page))
}

#[inline(always)]
pub(super) fn copy_lines(_: impl Lanes, changed: Changed<'_>, to: &mut Page) {
    for line in set_bits(changed.lines) {
        lines_mut(to)[line] = lines(changed.bytes)[line];
    }
}

#[inline(always)]
pub(super) fn refresh(
    lanes: impl Lanes,
    mine: &mut Page,
    twin: &mut Page,
    shared: &Page,
    suspects: u64,
) -> Result<(), Conflict> {
    let is_narrow = suspects.count_ones() < 24;
    for line in set_bits(if is_narrow { suspects } else { changed_lines(lanes, twin, shared) }) {
        let (mine, twin) = (&mut lines_mut(mine)[line], &mut lines_mut(twin)[line]);
        let shared = &lines(shared)[line];
        let theirs = lanes.differing(twin, shared);
        disjoint(line, lanes.differing(twin, mine), theirs)?;
        lanes.blend(mine, shared, theirs);
        *twin = *shared;
    }
    Ok(())
}
