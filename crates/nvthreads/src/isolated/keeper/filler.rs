//! Fills published memory from the store and from each `--file`, a chunk at a time.
//!
//! A thread changes a page only after its chunk is filled, so whatever the store has committed for an
//! unfilled chunk is still what it held at the start.

use std::convert::Infallible;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pmo::store::Store;
use pmo::{PAGE, Result};

use crate::isolated::files;
use crate::isolated::tracking::{CHUNK_PAGES, Fill, fill_page, stored};
use crate::journal::Original;
use crate::wait::Forever;
use crate::writer::SharedStore;

/// A store of at most this many chunks is read at the start, which spares the program the faults.
const SMALL: usize = 8;

pub fn fill_if_small(store: &Store, files: &[Original]) -> Result<()> {
    let small = stored().unfilled.load(Relaxed) <= SMALL;
    let mut all = stored().chunks().filter(|_| small);
    all.try_for_each(|chunks| {
        fill(store, files, Fill { first: chunks.start, end: chunks.end, skip: false })
    })
}

pub fn serve(store: &SharedStore, files: &[Original]) -> Result<Infallible> {
    loop {
        stored().fills.await_question(&Forever);
        // The asker must not go on after a failure, so that gets no answer.
        stored().fills.serve(|request| {
            store
                .with(|store| fill(store, files, request))
                .unwrap_or_else(|error| super::fail(&error));
        });
    }
}

fn fill(store: &Store, files: &[Original], request: Fill) -> Result<()> {
    let (mut bytes, mut next_used) = (vec![0; CHUNK_PAGES * PAGE], 0);
    for chunk in
        (request.first..request.end).filter(|&chunk| stored().filled[chunk].load(Relaxed) == 0)
    {
        let first = chunk * CHUNK_PAGES;
        let was_read = if let Some((file, page)) = files::page_of(first as u64) {
            files[file.index].read(page, &mut bytes).map(|()| true)?
        } else if request.skip {
            false
        } else {
            if next_used <= first {
                next_used = store.next_used(first as u64).map_or(usize::MAX, |page| page as usize);
            }
            next_used < first + CHUNK_PAGES
                && store.read(first as u64, &mut bytes).map(|()| true)?
        };
        let pages = (first..)
            .zip(bytes.as_chunks().0)
            .filter(|(_, bytes)| was_read && **bytes != [0; PAGE]);
        pages.for_each(|(page, bytes)| fill_page(page, bytes));
        stored().filled[chunk].store(1, Release);
        stored().unfilled.fetch_sub(1, Release);
    }
    Ok(())
}
