//! Opening the store before the program runs: recovery, collection, and mending pointers to code.

#![allow(unsafe_code)]

mod edit;

use std::fs::File;
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use pmo::directory::Kind;
use pmo::heap::{self, BLOCK, CAPACITY, Map};
use pmo::repair::Failure;
use pmo::store::Store;
use pmo::{Error, PAGE, Result};

use self::edit::edit;
use crate::heap::heap_table;
use crate::journal::{self, FileLock};
use crate::options::Options;
use crate::os::{say, sys};
use crate::settings::settings;
use crate::{code, progress};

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

/// Opens and recovers the store, and notes where this run has its `volatile` memory.
pub fn open(options: &Options, volatile: &[Range<u64>]) -> Result<Store> {
    let path = options.store.as_deref().expect("the store was chosen at the start");
    let kind = if settings().heap { Kind::Heap } else { Kind::Named };
    let store_options = pmo::store::Options {
        trace: options.trace.clone(),
        progress: progress::of_store("recovering the store"),
        ..Default::default()
    };
    let mut store = Store::open(path, kind, &store_options)?;
    let files: Vec<_> = options.files.iter().map(|file| journal::resolved(file)).collect();
    for file in &files {
        FileLock::take(file)?.hold_for_good();
    }
    journal::remove_unused_files(&store, store.directory().path())?;
    for file in journal::write_back(&mut store)?.iter().filter(|file| !files.contains(file)) {
        say(format_args!("the last run's changes went to {}, its --file", file.display()));
    }
    prepare(&mut store, volatile).map_err(|failure| failure.at(path))?;
    Ok(store)
}

/// Joins sorted ranges that lie close together, so that the store has room for them.
pub fn close_gaps(sorted: impl Iterator<Item = Range<usize>>) -> Vec<Range<u64>> {
    const SMALL_GAP: u64 = 1 << 20;
    let mut ranges = Vec::<Range<u64>>::new();
    for Range { start, end } in sorted.map(|range| range.start as u64..range.end as u64) {
        match ranges.last_mut() {
            Some(last) if start - last.end <= SMALL_GAP => last.end = end,
            _ => ranges.push(start..end),
        }
    }
    ranges
}

fn prepare(store: &mut Store, volatile: &[Range<u64>]) -> Result<(), Failure> {
    if store.extent() > 0 {
        tidy(store)?;
    }
    if code::is_mended() {
        mend_code_pointers(store)?;
    }
    let (notes, ()) = edit(store, |heap| heap::record_volatile(heap, volatile))?;
    Ok(store.append(&notes)?)
}

/// The mended words commit together with the record of where the code now is.
fn mend_code_pointers(store: &mut Store) -> Result<(), Failure> {
    let (diffs, stale) = edit(store, |heap| code::mend(&Map::load(heap)?, heap))?;
    if let Some(refusal) = stale.refusal() {
        let path = store.directory().path().display();
        return Err(Error::refused(libc::ESTALE, format!("{path}: {refusal}")).into());
    }
    store.append(&diffs)?;
    // The program reads only what is committed.
    Ok(store.commit(0)?)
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
