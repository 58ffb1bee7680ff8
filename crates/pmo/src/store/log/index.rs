//! Which pages the log changes, and roughly where, so that rebuilding some pages reads little of it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::frame::{Frame, damaged, each_item};
use super::{Item, Mark};
use crate::storage::spare::{Striped, readable};
use crate::store::seal::Sealer;
use crate::store::{SEGMENT_PAGES, room};
use crate::{Result, ranges};

/// Frames are gathered into spans of at least this many bytes, each read with one call.
const SPAN: u64 = if cfg!(test) { 4 << 10 } else { 256 << 10 };
const MOST_RUNS: usize = 64;
/// Those of the largest pool.
const LOW_PAGES: u64 = 1 << 20;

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

/// Consecutive frames.
struct Span {
    start: Mark,
    /// The offset of the last frame with an item.
    last_frame: u64,
    summary: Summary,
    /// If all its items are whole pages, in a few runs, those runs.
    whole: Option<Vec<Range<u64>>>,
}

/// The index of a log. Its page sets may also hold pages of abandoned commits.
#[derive(Default)]
pub(in crate::store) struct Index {
    spans: Vec<Span>,
    /// The pages with a diff or a whole copy.
    pub written: PageSet,
    /// The pages with a diff.
    pub patched: PageSet,
    /// The first of those again, as a plain bitmap, which a small commit asks faster.
    patched_low: Vec<u64>,
    /// Each discard, with the offset of its frame.
    discards: Vec<(u64, Range<u64>)>,
    /// No page of the first segment from here on is written.
    pub extent: u64,
}

impl Index {
    /// Notes an item of the frame at `frame`.
    pub fn add(&mut self, frame: Mark, item: &Item<'_>) {
        if self.spans.last().is_none_or(|span| frame.offset - span.start.offset >= SPAN) {
            self.spans.push(Span {
                start: frame,
                last_frame: 0,
                summary: Summary::EMPTY,
                whole: Some(Vec::new()),
            });
        }
        let (pages, last) = (item.pages(), self.spans.len() - 1);
        let span = &mut self.spans[last];
        span.last_frame = frame.offset;
        span.summary.add(pages.clone());
        match (&mut span.whole, item) {
            (Some(runs), Item::Whole(page, _)) if runs.len() < MOST_RUNS => {
                ranges::push(runs, *page)
            }
            _ => span.whole = None,
        }
        match item {
            Item::Discard(_) => return self.discards.push((frame.offset, pages)),
            Item::Diff(page, _) if self.was_patched(*page) => return,
            Item::Diff(page, _) => self.patched.insert(*page),
            Item::Whole(..) => {}
        }
        self.written.insert(pages.start);
        if pages.start < SEGMENT_PAGES {
            self.extent = self.extent.max(pages.end);
        }
    }

    /// Whether `page` is known to have a diff already. From now on it is, if it is a low one.
    fn was_patched(&mut self, page: u64) -> bool {
        if page >= LOW_PAGES {
            return false;
        }
        let (index, bit) = (page as usize / 64, 1 << (page % 64));
        if index >= self.patched_low.len() {
            self.patched_low.resize(index + 1, 0);
        }
        let word = &mut self.patched_low[index];
        std::mem::replace(word, *word | bit) & bit != 0
    }

    /// Forgets the frames from `offset` on.
    pub fn truncate(&mut self, offset: u64) {
        self.spans.truncate(self.spans.partition_point(|span| span.start.offset < offset));
        self.spans
            .last_mut()
            .filter(|span| span.last_frame >= offset)
            .into_iter()
            .for_each(|span| span.whole = None);
        self.discards.truncate(self.discards.partition_point(|(frame, _)| *frame < offset));
    }

    /// The discarded pages, as sorted and disjoint ranges.
    pub fn discarded(&self) -> Vec<Range<u64>> {
        ranges::joined(self.discards.iter().map(|(_, pages)| pages.clone()).collect())
    }

    /// Whether few spans change pages that lie `distance` apart, so that rebuilding that many
    /// pages at a time reads most of the log only once.
    pub fn is_local(&self, distance: u64) -> bool {
        let wide = self
            .spans
            .iter()
            .filter(|span| span.summary.last - span.summary.first > distance)
            .count() as u64;
        wide * (self.written.len / distance) <= self.spans.len() as u64
    }

    /// The start and end of the spans that matter to the sorted `pages`, the last first. A span of
    /// whole pages does not, if later ones replace them all.
    fn needed(&self, end: u64, pages: &[u64]) -> Vec<(Mark, u64)> {
        let mut wanted = Summary::EMPTY;
        pages.iter().for_each(|&page| wanted.add(page..page + 1));
        let (mut needed, mut replaced, mut next) = (Vec::new(), vec![false; pages.len()], end);
        for span in self.spans.iter().rev().filter(|span| span.start.offset < end) {
            let matters = span.summary.meets(&wanted)
                && match span.whole.as_ref().filter(|_| span.last_frame < end) {
                    Some(runs) => {
                        let position = |page| pages.partition_point(|&other| other < page);
                        let places =
                            runs.iter().flat_map(|run| position(run.start)..position(run.end));
                        places.filter(|&at| !std::mem::replace(&mut replaced[at], true)).count() > 0
                    }
                    None => true,
                };
            needed.extend(matters.then_some((span.start, next)));
            next = span.start.offset;
        }
        needed
    }

    /// Calls `visit`, in order, for the items before `end` that make `pages` what they are, and for
    /// some others.
    pub fn replay(
        &self,
        (log, sealer): (&Striped, &Sealer),
        end: u64,
        pages: &[u64],
        mut visit: impl FnMut(Item<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        for (start, next) in self.needed(end, pages).into_iter().rev() {
            room::resize(&mut buffer, (next - start.offset) as usize)?;
            if !readable(log.file.read_at(start.offset, &mut buffer))? {
                buffer.fill(0);
            }
            let mut at = start;
            while at.offset < next {
                let (bytes, mended) =
                    (&mut buffer[(at.offset - start.offset) as usize..], &mut Vec::new());
                let (frame, items) = match Frame::open(bytes, at, sealer) {
                    Some(opened) => opened,
                    None => {
                        let found = log
                            .second_try(at.generation, |it| Frame::mend(it, (at, next), sealer))?;
                        let ((frame, items), _) =
                            found.ok_or_else(|| damaged(&*log.file, at.offset))?;
                        *mended = items;
                        (frame, &mended[..])
                    }
                };
                each_item(items, &*log.file, at.offset, &mut visit)?;
                at = frame.end();
            }
        }
        Ok(())
    }
}
