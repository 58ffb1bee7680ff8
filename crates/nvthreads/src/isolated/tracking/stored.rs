//! Stored pages, which the keeper reads and verifies when a thread first touches them.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use super::{Tracker, page, runs};
use crate::layout::{self, PAGES, table};
use crate::settings::{MOST_FILES, settings};
use crate::token::Mailbox;

/// Stored pages are read and verified this many at a time.
pub const CHUNK_PAGES: usize = 64;

/// A request to the keeper about the chunks `first..end`.
#[derive(Clone, Copy)]
pub struct Fill {
    pub first: usize,
    pub end: usize,
    /// Count them as filled without reading them: they are about to be zeroed.
    pub skip: bool,
}

pub struct Stored {
    /// The first and the end chunk of the heap, and then of each file.
    bounds: [[AtomicUsize; 2]; 1 + MOST_FILES],
    /// How many of those chunks have not been filled.
    pub unfilled: AtomicUsize,
    pub fills: Mailbox<Fill, ()>,
    /// By chunk, whether published memory has been filled from the store.
    pub filled: [AtomicU8; PAGES / CHUNK_PAGES],
}

table!(pub fn stored() -> Stored = layout::STORED);
// By chunk, whether this process may read it.
table!(fn opened() -> [AtomicU8; PAGES / CHUNK_PAGES] = layout::OPENED);

impl Stored {
    /// Notes the chunks that have to be filled before they are used: the heap's, then each file's.
    pub fn note(&self, all: impl Iterator<Item = Range<usize>>) {
        for ([first, end], chunks) in self.bounds.iter().zip(all) {
            first.store(chunks.start, Relaxed);
            end.store(chunks.end, Relaxed);
            self.unfilled.fetch_add(chunks.len(), Relaxed);
        }
    }

    pub fn chunks(&self) -> impl Iterator<Item = Range<usize>> {
        let bounds = self.bounds[..=settings().files.len()].iter();
        bounds.map(|[first, end]| first.load(Relaxed)..end.load(Relaxed))
    }
}

/// The chunks that were in the store or in a `--file` at the start, among those that hold `pages`.
fn stored_chunks(pages: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (first, end) = (pages.start / CHUNK_PAGES, pages.end.div_ceil(CHUNK_PAGES));
    stored().chunks().map(move |stored| stored.start.max(first)..stored.end.min(end))
}

/// Whether `pages` were all zero at the start.
pub(super) fn started_as_zero(pages: &Range<usize>) -> bool {
    stored_chunks(pages).all(|chunks| chunks.is_empty())
}

fn ask(chunks: Range<usize>, skip: bool) {
    for run in runs(chunks, |chunk| stored().filled[chunk].load(Acquire) == 0) {
        stored().fills.ask(Fill { first: run.start, end: run.end, skip }, || {});
    }
}

/// Makes published memory true for `pages`.
pub(super) fn fill(pages: &Range<usize>) {
    stored_chunks(pages).for_each(|chunks| ask(chunks, false));
}

/// Like [`fill`], but only for what shares a chunk with `pages`, which are about to be zeroed.
pub(super) fn fill_around(pages: &Range<usize>) {
    let whole = pages.start.next_multiple_of(CHUNK_PAGES)..pages.end / CHUNK_PAGES * CHUNK_PAGES;
    stored_chunks(&whole).for_each(|chunks| ask(chunks, true));
    fill(pages);
}

/// Makes all of published memory true.
pub fn fill_all() {
    fill(&(0..PAGES));
}

fn protect(chunks: &Range<usize>, prot: i32) {
    page::check(page::protect(&(chunks.start * CHUNK_PAGES..chunks.end * CHUNK_PAGES), prot));
}

impl Tracker {
    /// Makes `pages` readable. A chunk is opened before a page of it becomes writable.
    pub fn open(&self, pages: &Range<usize>) {
        if !self.has_closed_chunks.get() {
            return;
        }
        let is_open =
            |chunk| opened().get(chunk).is_some_and(|open: &AtomicU8| open.load(Relaxed) != 0);
        for run in stored_chunks(pages).flat_map(|chunks| runs(chunks, |chunk| !is_open(chunk))) {
            ask(run.clone(), false);
            protect(&run, libc::PROT_READ);
            self.count_island(is_open, &run, true);
            run.for_each(|chunk| opened()[chunk].store(1, Relaxed));
        }
    }

    /// Makes what may be unfilled unreadable again.
    pub(super) fn close_all(&self) {
        if self.has_closed_chunks.replace(stored().unfilled.load(Acquire) > 0) {
            page::clear(opened());
        }
        if self.has_closed_chunks.get() {
            stored().chunks().for_each(|chunks| protect(&chunks, libc::PROT_NONE));
        }
    }
}
