//! Opening the store and each `--file` for isolated threads.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pmo::store::Store;
use pmo::{Error, PAGE, Result};

use super::filler;
use crate::isolated::files;
use crate::isolated::state::{control, world};
use crate::isolated::tracking::{CHUNK_PAGES, stored};
use crate::journal::Original;
use crate::layout::{ARENA, DOMAINS, TOP};
use crate::opening::close_gaps;
use crate::options::Options;
use crate::settings::settings;

pub fn open(options: &Options) -> Result<(Store, Vec<Original>)> {
    let mut store = crate::opening::open(options, &volatile_ranges())?;
    if store.extent() * PAGE as u64 > settings().heap_limit() {
        let refusal = "with --file, the heap cannot reach beyond 1 TiB";
        return Err(Error::refused(libc::ENOMEM, refusal));
    }
    let originals = files::all().map(|file| file.begin(&mut store)).collect::<Result<Vec<_>>>()?;
    control().crashed.store(store.crashed(), Relaxed);
    let heap_chunks = 0..(store.extent() as usize).div_ceil(CHUNK_PAGES);
    stored().note(std::iter::once(heap_chunks).chain(files::all().map(|it| it.stored_chunks())));
    filler::fill_if_small(&store, &originals)?;
    control().ready.store(true, Release);
    control().opened.notify();
    Ok((store, originals))
}

/// Where the program's volatile memory is.
fn volatile_ranges() -> Vec<Range<u64>> {
    let mut ranges = world().with(|areas| close_gaps(areas.within(&(0..TOP)).map(|it| it.0)));
    ranges.push(DOMAINS.start as u64..DOMAINS.end as u64);
    ranges.push(ARENA.start as u64..ARENA.start as u64 + (1 << 40));
    ranges
}
