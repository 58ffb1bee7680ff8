//! Stored pages, which the keeper reads and verifies when a thread first touches them.

use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::{Tracker, page, runs};
use crate::isolated::control::Fill;
use crate::isolated::layout::{CHUNK_PAGES, control, filled, opened};

fn chunks_of(pages: &Range<usize>, below: usize) -> Range<usize> {
    pages.start / CHUNK_PAGES..pages.end.div_ceil(CHUNK_PAGES).min(below)
}

fn ask(chunks: Range<usize>, skip: bool) {
    for run in runs(chunks, |chunk| filled()[chunk].load(Acquire) == 0) {
        control().fills.ask(Fill { first: run.start, end: run.end, skip }, || {});
    }
}

/// Makes the shared view true for `pages`.
pub(super) fn fill(pages: &Range<usize>) {
    ask(chunks_of(pages, control().stored_chunks.load(Relaxed)), false);
}

/// Like [`fill`], but only for what shares a chunk with `pages`, which are about to be zeroed.
pub(super) fn fill_around(pages: &Range<usize>) {
    let whole = pages.start.div_ceil(CHUNK_PAGES)..pages.end / CHUNK_PAGES;
    ask(whole.start..whole.end.min(control().stored_chunks.load(Relaxed)), true);
    fill(pages);
}

/// Makes all of the shared view true.
pub fn fill_all() {
    ask(0..control().stored_chunks.load(Relaxed), false);
}

impl Tracker {
    /// Makes `pages` readable. A chunk is opened before a page of it becomes writable.
    pub fn open(&self, pages: &Range<usize>) {
        let is_open =
            |chunk| opened().get(chunk).is_some_and(|open: &AtomicU8| open.load(Relaxed) != 0);
        for run in runs(chunks_of(pages, self.closed_chunks.get()), |chunk| !is_open(chunk)) {
            ask(run.clone(), false);
            page::check(page::protect(
                &(run.start * CHUNK_PAGES..run.end * CHUNK_PAGES),
                libc::PROT_READ,
            ));
            self.count_island(is_open, &run, true);
            run.for_each(|chunk| opened()[chunk].store(1, Relaxed));
        }
    }

    /// Makes what may be unfilled unreadable again.
    pub(super) fn close_all(&self) {
        let unfilled = control().unfilled_chunks.load(Acquire) > 0;
        let closed = if unfilled { control().stored_chunks.load(Relaxed) } else { 0 };
        if self.closed_chunks.replace(closed) > 0 {
            page::clear(opened());
        }
        page::check(page::protect(&(0..closed * CHUNK_PAGES), libc::PROT_NONE));
    }
}
