//! Which pages the log changes, and roughly where, so that rebuilding some pages reads little of it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::frame::{Frame, damaged, each_item};
use super::{Item, Mark};
use crate::Result;
use crate::storage::File;
use crate::store::SEGMENT_PAGES;
use crate::store::seal::Sealer;

/// Frames are gathered into spans of at least this many bytes, each read with one call.
const SPAN: u64 = 256 << 10;

/// A sparse bitmap of pages.
#[derive(Clone, Default)]
pub(in crate::store) struct PageSet {
    words: BTreeMap<u64, u64>,
    pub len: u64,
}

impl PageSet {
    fn insert(&mut self, page: u64) {
        let word = self.words.entry(page / 64).or_default();
        self.len += !*word >> (page % 64) & 1;
        *word |= 1 << (page % 64);
    }

    pub fn contains(&self, page: u64) -> bool {
        self.words.get(&(page / 64)).is_some_and(|word| word >> (page % 64) & 1 != 0)
    }

    /// The pages from `first` on, in order.
    pub fn from(&self, first: u64) -> impl Iterator<Item = u64> {
        self.words.range(first / 64..).flat_map(move |(index, word)| {
            (index * 64..index * 64 + 64)
                .filter(move |&page| page >= first && word >> (page % 64) & 1 != 0)
        })
    }
}

/// A set of pages that errs on the large side: their bounds, and their 4 MiB groups modulo 128.
#[derive(Clone, Copy)]
struct Summary {
    first: u64,
    last: u64,
    groups: u128,
}

impl Summary {
    const EMPTY: Self = Self { first: u64::MAX, last: 0, groups: 0 };

    fn add(&mut self, pages: Range<u64>) {
        self.first = self.first.min(pages.start);
        self.last = self.last.max(pages.end - 1);
        let groups = pages.start >> 10..=(pages.end - 1) >> 10;
        groups.take(128).for_each(|group| self.groups |= 1 << (group % 128));
    }

    fn meets(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last && self.groups & other.groups != 0
    }
}

/// The index of a log. Its page sets may also hold pages of abandoned commits.
#[derive(Default)]
pub(in crate::store) struct Index {
    spans: Vec<(Mark, Summary)>,
    /// The pages with a diff or a whole copy.
    pub written: PageSet,
    /// The pages with a diff.
    pub patched: PageSet,
    /// Each discard, with the offset of its frame.
    discards: Vec<(u64, Range<u64>)>,
    /// No page of the first segment from here on is written.
    pub extent: u64,
}

impl Index {
    /// Notes an item of the frame at `frame`.
    pub fn add(&mut self, frame: Mark, item: &Item<'_>) {
        if self.spans.last().is_none_or(|(start, _)| frame.offset - start.offset >= SPAN) {
            self.spans.push((frame, Summary::EMPTY));
        }
        let (pages, last) = (item.pages(), self.spans.len() - 1);
        self.spans[last].1.add(pages.clone());
        match item {
            Item::Discard(_) => return self.discards.push((frame.offset, pages)),
            Item::Diff(page, _) => self.patched.insert(*page),
            Item::Whole(..) => {}
        }
        self.written.insert(pages.start);
        if pages.start < SEGMENT_PAGES {
            self.extent = self.extent.max(pages.end);
        }
    }

    /// Forgets the frames from `offset` on.
    pub fn truncate(&mut self, offset: u64) {
        self.spans.truncate(self.spans.partition_point(|(start, _)| start.offset < offset));
        self.discards.truncate(self.discards.partition_point(|(frame, _)| *frame < offset));
    }

    /// The discarded pages, as sorted and disjoint ranges.
    pub fn discarded(&self) -> Vec<Range<u64>> {
        crate::ranges::joined(self.discards.iter().map(|(_, pages)| pages.clone()).collect())
    }

    /// Calls `visit`, in order, for the items before `end` that change `pages`, and for some others.
    pub fn replay(
        &self,
        (log, sealer): (&dyn File, &Sealer),
        end: u64,
        pages: &[u64],
        mut visit: impl FnMut(Item<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut wanted = Summary::EMPTY;
        pages.iter().for_each(|&page| wanted.add(page..page + 1));
        let mut buffer = Vec::new();
        for (span, (start, summary)) in self.spans.iter().enumerate() {
            let next = self.spans.get(span + 1).map_or(end, |(next, _)| next.offset.min(end));
            if start.offset >= next || !summary.meets(&wanted) {
                continue;
            }
            buffer.resize((next - start.offset) as usize, 0);
            log.read_at(start.offset, &mut buffer)?;
            let mut at = *start;
            while at.offset < next {
                let bytes = &mut buffer[(at.offset - start.offset) as usize..];
                let opened = Frame::open(bytes, at, sealer);
                let (frame, items) = opened.ok_or_else(|| damaged(log, at.offset))?;
                each_item(items, log, at.offset, &mut visit)?;
                at = frame.end();
            }
        }
        Ok(())
    }
}
