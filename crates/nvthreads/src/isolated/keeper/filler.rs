//! Fills the shared view from the store, a chunk at a time.
//!
//! A thread changes a page only after its chunk is filled, so whatever the store has committed for an
//! unfilled chunk is still what it held at the start.

use std::convert::Infallible;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pmo::store::Store;
use pmo::{PAGE, Result};

use super::writer::SharedStore;
use crate::isolated::control::Fill;
use crate::isolated::layout::{CHUNK_PAGES, control, filled};
use crate::isolated::view::fill_page;

/// A store of at most this many chunks is read at the start, which spares the program the faults.
const SMALL: usize = 8;

pub fn fill_if_small(store: &Store) -> Result<()> {
    let end = control().stored_chunks.load(Relaxed);
    if end <= SMALL { fill(store, Fill { first: 0, end, skip: false }) } else { Ok(()) }
}

pub fn serve(store: &SharedStore) -> Result<Infallible> {
    loop {
        control().fills.await_question();
        // The asker must not go on after a failure, so that gets no answer.
        control().fills.serve(|request| {
            store.with(|store| fill(store, request)).unwrap_or_else(|error| super::fail(&error))
        });
    }
}

fn fill(store: &Store, request: Fill) -> Result<()> {
    let (mut bytes, mut next_used) = (vec![0; CHUNK_PAGES * PAGE], 0);
    for chunk in request.chunks().filter(|&chunk| filled()[chunk].load(Relaxed) == 0) {
        let first = chunk * CHUNK_PAGES;
        if !request.skip && next_used <= first {
            next_used = store.next_used(first as u64).map_or(usize::MAX, |page| page as usize);
        }
        if !request.skip && next_used < first + CHUNK_PAGES {
            store.read(first as u64, &mut bytes)?;
            let pages = (first..).zip(bytes.as_chunks().0);
            pages
                .filter(|(_, bytes)| **bytes != [0; PAGE])
                .for_each(|(page, bytes)| fill_page(page, bytes));
        }
        filled()[chunk].store(1, Release);
        control().unfilled_chunks.fetch_sub(1, Release);
    }
    Ok(())
}
