//! Operations on a page, written once over [`Lanes`] and inlined into each instruction set.

use super::lanes::{Lanes, Line};
use super::record::packed_length;
use super::{Changes, Conflict, HEADER, LINE, MAX_RECORD, Page, Record, WORD};

/// Lines are first compared in groups, since most of a page is usually unchanged.
const GROUP: usize = 8;

#[inline(always)]
fn lines(page: &Page) -> &[Line] {
    page.as_chunks().0
}

#[inline(always)]
fn lines_mut(page: &mut Page) -> &mut [Line] {
    page.as_chunks_mut().0
}

#[inline(always)]
fn group(page: &Page, index: usize) -> &[Line; GROUP] {
    &lines(page).as_chunks().0[index]
}

#[inline(always)]
fn disjoint(line: usize, mine: u64, theirs: u64) -> Result<(), Conflict> {
    match mine & theirs {
        0 => Ok(()),
        both => Err(Conflict { offset: line * LINE + both.trailing_zeros() as usize }),
    }
}

struct Encoder<'a> {
    out: &'a mut [u8; MAX_RECORD],
    length: usize,
    changed: u64,
}

impl<'a> Encoder<'a> {
    #[inline(always)]
    fn new(out: &'a mut [u8; MAX_RECORD]) -> Self {
        Self { out, length: HEADER, changed: 0 }
    }

    #[inline(always)]
    fn line(&mut self, lanes: impl Lanes, index: usize, line: &Line, mask: u64) {
        if mask == 0 {
            return;
        }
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
    for index in 0..lines(old).len() / GROUP {
        let (old, new) = (group(old, index), group(new, index));
        if lanes.any_differs(old, new) {
            for (line, (old, new)) in (index * GROUP..).zip(old.iter().zip(new)) {
                encoder.line(lanes, line, new, lanes.differing(old, new));
            }
        }
    }
    encoder.finish(page)
}

#[inline(always)]
pub(super) fn encode_changes(
    lanes: impl Lanes,
    page: u64,
    changes: &Changes,
    out: &mut [u8; MAX_RECORD],
) -> usize {
    let mut encoder = Encoder::new(out);
    for (index, (line, &mask)) in lines(&changes.bytes).iter().zip(&changes.masks).enumerate() {
        encoder.line(lanes, index, line, mask);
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
    for index in 0..lines(shared).len() / GROUP {
        if !lanes.any_differs(group(twin, index), group(shared, index)) {
            continue;
        }
        for (line, shared) in (index * GROUP..).zip(group(shared, index)) {
            let (mine, twin) = (&mut lines_mut(mine)[line], &mut lines_mut(twin)[line]);
            let theirs = lanes.differing(twin, shared);
            if theirs != 0 {
                disjoint(line, lanes.differing(twin, mine), theirs)?;
                lanes.blend(mine, shared, theirs);
                *twin = *shared;
            }
        }
    }
    Ok(())
}
