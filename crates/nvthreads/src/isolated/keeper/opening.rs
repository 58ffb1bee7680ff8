//! Opening the store before the program runs: recovery, and collection in `heap` mode.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pmo::directory::Kind;
use pmo::heap::{self, BLOCK, CAPACITY, Fault, Map, Pages, Read, Write};
use pmo::store::Store;
use pmo::{Error, PAGE, Result, diff};

use super::filler;
use crate::isolated::files;
use crate::isolated::files::journal::{self, Original};
use crate::isolated::heap::heap_table;
use crate::isolated::state::{control, world};
use crate::isolated::tracking::{CHUNK_PAGES, stored};
use crate::layout::{ARENA, DOMAINS, TOP};
use crate::options::Options;
use crate::os::{say, sys};
use crate::progress;
use crate::settings::settings;

/// Gives the calling thread, and those that it starts, a table with only stderr in it.
pub fn take_own_descriptors() -> Result<()> {
    let failed = Error::io(Path::new("/dev/null"), "set up the keeper's descriptors");
    // SAFETY: this thread has used no descriptor yet, and those of the others stay open.
    let closed = unsafe {
        sys::call(libc::SYS_close_range, [3, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize])
            .and_then(|_| sys::call(libc::SYS_close_range, [0, 1]))
    };
    // No file of the store may become descriptor 2, to which warnings go.
    let fill = || {
        while File::options().write(true).open("/dev/null")?.into_raw_fd() < 2 {}
        Ok(())
    };
    closed.map_err(Into::into).and_then(|_| fill()).map_err(failed)
}

pub fn open(options: &Options) -> Result<(Store, Vec<Original>)> {
    let path = options.store.as_deref().expect("the store was chosen at the start");
    let kind = if settings().heap { Kind::Heap } else { Kind::Named };
    let store_options = pmo::store::Options {
        trace: options.trace.clone(),
        progress: progress::of_store("recovering the store"),
        ..Default::default()
    };
    let mut store = Store::open(path, kind, &store_options)?;
    let damaged = |failure| match failure {
        Failure::Store(error) => error,
        Failure::Heap(fault) => Error::damaged(path, fault.to_string()),
    };
    for path in journal::write_back(&mut store)? {
        if files::all().all(|file| journal::resolved(file.path()) != path) {
            say(format_args!("the last run's changes went to {}, its --file", path.display()));
        }
    }
    if store.extent() > 0 {
        tidy(&mut store).map_err(damaged)?;
    }
    let (notes, ()) =
        edit(&store, |heap| heap::record_volatile(heap, &volatile_ranges())).map_err(damaged)?;
    store.append(&notes)?;
    if store.extent() * PAGE as u64 > settings().heap_limit() {
        return Err(Error::refused(
            libc::ENOMEM,
            "with --file, the heap cannot reach beyond 1 TiB",
        ));
    }
    let originals =
        files::all().map(|file| journal::begin(&mut store, file)).collect::<Result<Vec<_>>>()?;

    control().crashed.store(store.crashed(), Relaxed);
    let heap_chunks = 0..(store.extent() as usize).div_ceil(CHUNK_PAGES);
    stored().note(std::iter::once(heap_chunks).chain(files::all().map(|it| it.stored_chunks())));
    filler::fill_if_small(&store, &originals)?;
    control().ready.store(true, Release);
    control().opened.notify();
    Ok((store, originals))
}

/// Collects garbage in `heap` mode, and gives the disk space of free blocks back.
fn tidy(store: &mut Store) -> Result<(), Failure> {
    let (freed, has_names) = edit(store, |heap| {
        let map = Map::load(heap)?;
        if settings().heap {
            heap::collect(&map, heap)?;
        }
        Ok(!map.names(heap)?.is_empty())
    })?;
    heap_table().has_names.store(has_names, Relaxed);
    if !freed.is_empty() {
        store.append(&freed)?;
        store.commit(0)?;
    }
    let (_, map) = edit(store, |heap| Map::load(heap))?;
    let (mut start, mut discarded) = (BLOCK, false);
    for used in map.used().chain(std::iter::once(CAPACITY..CAPACITY)) {
        let free = start / PAGE as u64..used.start / PAGE as u64;
        if !free.is_empty() && store.next_used(free.start).is_some_and(|page| page < free.end) {
            store.discard(free)?;
            discarded = true;
        }
        start = used.end;
    }
    if discarded {
        store.commit(0)?;
    }
    if discarded || !freed.is_empty() {
        store.checkpoint()?;
    }
    Ok(())
}

/// Where the program's volatile memory is, with small gaps closed.
fn volatile_ranges() -> Vec<Range<u64>> {
    const SMALL_GAP: u64 = 1 << 20;
    let mut ranges = Vec::<Range<u64>>::new();
    world().with(|areas| {
        for (area, _) in areas.within(&(0..TOP)) {
            match ranges.last_mut() {
                Some(last) if area.start as u64 - last.end <= SMALL_GAP => {
                    last.end = area.end as u64
                }
                _ => ranges.push(area.start as u64..area.end as u64),
            }
        }
    });
    ranges.push(DOMAINS.start as u64..DOMAINS.end as u64);
    ranges.push(ARENA.start as u64..ARENA.start as u64 + (1 << 40));
    ranges
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Store(#[from] Error),
    #[error(transparent)]
    Heap(#[from] Fault),
}

/// The committed heap. Writes become diffs, and are not read back.
struct Edit<'a> {
    committed: &'a dyn Read<Error = Failure>,
    diffs: Vec<u8>,
}

fn edit<R>(
    store: &Store,
    work: impl FnOnce(&mut Edit<'_>) -> Result<R, Failure>,
) -> Result<(Vec<u8>, R), Failure> {
    let next_used = |page| store.next_used(page);
    let committed =
        Pages::new(|page, out: &mut [u8]| Ok::<_, Failure>(store.read(page, out)?), next_used);
    let mut edit = Edit { committed: &committed, diffs: Vec::new() };
    work(&mut edit).map(|result| (edit.diffs, result))
}

impl Read for Edit<'_> {
    type Error = Failure;

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Failure> {
        self.committed.read(offset, out)
    }

    fn skip_zeros(&self, offset: u64) -> u64 {
        self.committed.skip_zeros(offset)
    }
}

impl Write for Edit<'_> {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        diff::encode_bytes(offset, bytes, &mut self.diffs);
        Ok(())
    }

    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        self.write(offset, bytes)
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Failure> {
        range.step_by(PAGE).try_for_each(|offset| self.write(offset, &[0; PAGE]))
    }
}
