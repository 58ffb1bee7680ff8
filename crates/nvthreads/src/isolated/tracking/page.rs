//! A thread's copies of pages and their twins, and the mappings behind them.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU8, fence};

use pmo::PAGE;
use pmo::diff::{Page, Path, Racing};

use super::frames::Frame;
use super::published::{self, PublishedPage, twin_frames, twin_of};
use super::{frames, twin_versions};
use crate::isolated::state::{Local, control};
use crate::layout::{self, FRAMES, PAGES, PUBLISHED, WORKING, table};
use crate::os::{Errno, Outcome, PRIVATE, READ_WRITE, mapping, stop, sys};

pub(super) fn within(space: Range<usize>, pages: &Range<usize>) -> Range<usize> {
    assert!(pages.start <= pages.end && pages.end <= PAGES);
    space.start + pages.start * PAGE..space.start + pages.end * PAGE
}

#[inline(always)]
pub(super) fn at(space: Range<usize>, page: usize) -> *mut Page {
    assert!(page < PAGES);
    pointer(space.start + page * PAGE)
}

#[inline(always)]
fn twin_at(twin: Option<Frame>, page: usize) -> *mut Page {
    twin.map_or_else(|| at(PUBLISHED, page), frames::pointer)
}

/// The lines in which this thread's copy of an owned page differs from its twin.
#[inline(always)]
pub(super) fn changed_lines(path: Path, page: usize) -> u64 {
    loop {
        let twin = twin_of(page);
        // SAFETY: both pages are mapped, and the program stands still in a critical stretch.
        let (mine, old) = unsafe { (&*at(WORKING, page), Racing::at(twin_at(twin, page))) };
        // Another thread that changes the published page saves a twin first, which shows below.
        let lines = path.changed_lines_of_racing(mine, old);
        fence(Acquire);
        if twin.is_some() || twin_of(page).is_none() {
            return lines;
        }
    }
}

/// Lends this thread's copy of an owned page, and its twin unless the published page is that.
#[inline(always)]
pub(super) fn with_copies<R>(
    page: usize,
    work: impl FnOnce(&mut Page, Option<&mut Page>) -> R,
) -> R {
    // SAFETY: both are this process's alone, and its program stands still in a critical stretch.
    unsafe { work(&mut *at(WORKING, page), twin_of(page).map(|twin| &mut *frames::pointer(twin))) }
}

/// Starts to fetch the first `lines` of an owned page and of its twin. The processor's own
/// prefetching takes a while to start on each page.
#[inline(always)]
pub(super) fn prefetch(page: usize, lines: usize) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    let copies = [at(WORKING, page), twin_at(twin_of(page), page)];
    for at in
        (0..lines).flat_map(|line| copies.map(|copy| copy.cast::<i8>().wrapping_add(64 * line)))
    {
        // SAFETY: a prefetch never faults, and every x86-64 has it.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(at) };
    }
}

/// What a release needs, and the program's stack may be too small for.
struct Scratch {
    /// Diffs on their way to the ring.
    staging: [u8; 1 << 18],
    /// Pages that are merged as one, with their changed lines.
    together: [(u32, u64); 256],
}

table!(fn scratch() -> Cell<Scratch> = layout::SCRATCH);

#[inline(always)]
pub(super) fn with_scratch<R>(work: impl FnOnce(&mut [u8], &mut [(u32, u64)]) -> R) -> R {
    let scratch = scratch().as_ptr();
    // SAFETY: only a release borrows these, and releases do not nest.
    unsafe { work(&mut (*scratch).staging, &mut (*scratch).together) }
}

pub(super) fn protect(pages: &Range<usize>, prot: i32) -> Outcome {
    mapping::protect(&within(WORKING, pages), prot)
}

pub(super) fn check(outcome: Outcome) {
    if let Err(Errno(errno)) = outcome {
        stop(format_args!(
            "cannot change the mapping of persistent memory (errno {errno}): \
             out of memory, or at vm.max_map_count"
        ));
    }
}

/// Gives writable pages their private copies, and twins to those that this thread cannot claim.
pub(super) fn copy(pages: &Range<usize>) {
    // Read before the copy, so a change that overlaps the copy shows as a later one.
    pages.clone().for_each(|page| twin_versions()[page].set(published::version(page) & !1));
    populate(pages);
    for page in pages.clone() {
        touch(at(WORKING, page).addr());
        if published::id()
            .is_some_and(|id| !PublishedPage::lock(page).try_claim(id, twin_versions()[page].get()))
        {
            // SAFETY: the copy is private, and the program stands still.
            twin_frames()[page].set(frames::copy_of(unsafe { &*at(WORKING, page) }));
        }
    }
}

/// Spares writable pages their faults, if the kernel can.
pub(super) fn populate(pages: &Range<usize>) {
    // SAFETY: no contents change.
    let _ = unsafe { mapping::advise(&within(WORKING, pages), libc::MADV_POPULATE_WRITE) };
}

/// Writes to a byte without changing it.
fn touch(address: usize) {
    // SAFETY: the byte is in working memory. An `or` of zero would be compiled to a load.
    unsafe { std::arch::asm!("lock or byte ptr [{}], 0", in(reg) address, options(nostack)) };
}

/// Drops the private copies and twins of pages, which show published memory again.
pub(super) fn uncopy(pages: &Range<usize>) {
    pages.clone().for_each(published::drop_twin);
    // SAFETY: the caller has published their changes, or they hold no object.
    check(unsafe { mapping::advise(&within(WORKING, pages), libc::MADV_DONTNEED) });
}

pub(super) fn clear(table: &[AtomicU8]) {
    let Range { start, end } = table.as_ptr_range();
    // SAFETY: the table is private, and zeros are its initial state.
    check(unsafe { mapping::advise(&(start.addr()..end.addr()), libc::MADV_DONTNEED) });
}

#[inline(always)]
pub(super) fn read(offset: usize, out: &mut [u8]) {
    assert!(offset + out.len() <= WORKING.len());
    // SAFETY: the bytes are in working memory, and the allocator's records have no other reference.
    unsafe {
        out.as_mut_ptr().copy_from_nonoverlapping(pointer(WORKING.start + offset), out.len())
    };
}

#[inline(always)]
pub(super) fn write(offset: usize, bytes: &[u8]) {
    assert!(offset + bytes.len() <= WORKING.len());
    // SAFETY: as for `read`.
    unsafe { bytes.as_ptr().copy_to_nonoverlapping(pointer(WORKING.start + offset), bytes.len()) };
}

fn map(pages: &Range<usize>, flags: i32) -> Outcome {
    let (range, fd) = (within(WORKING, pages), control().published_file.fd());
    // SAFETY: the callers have no private copy there.
    unsafe {
        mapping::replace(&range, READ_WRITE, flags | libc::MAP_NORESERVE, fd, pages.start * PAGE)
    }
    .inspect(|_| keep_sparse(&range))
}

fn keep_sparse(range: &Range<usize>) {
    mapping::never_dump(range);
    // SAFETY: no contents change.
    let _ = unsafe { mapping::advise(range, libc::MADV_NOHUGEPAGE) };
}

/// Lets the program store to published memory at `pages`, none of which is owned.
pub(super) fn map_shared(pages: &Range<usize>) -> Outcome {
    map(pages, libc::MAP_SHARED)
}

/// Maps `pages`, none of which is owned, copy-on-write and read-only.
pub(super) fn map_private(pages: &Range<usize>) -> Outcome {
    map(pages, libc::MAP_PRIVATE)?;
    // The kernel merges the pieces of a mapping again only if it was written before it was split.
    touch(at(WORKING, pages.start).addr());
    // SAFETY: the copy is the same as the published page.
    unsafe {
        mapping::advise(&within(WORKING, &(pages.start..pages.start + 1)), libc::MADV_DONTNEED)
    }?;
    protect(pages, libc::PROT_READ)
}

/// Maps fresh working memory, in a new thread's process, which owns no page.
pub fn map_working(local: &Local) -> Outcome {
    map_private(&(0..PAGES))?;
    let tables = layout::OPENED.start..layout::PRIVATE_TABLES.end;
    // SAFETY: whatever this process inherited here was published by its creator.
    unsafe { mapping::replace(&tables, READ_WRITE, PRIVATE, -1, 0) }?;
    keep_sparse(&tables);
    local.tracker().close_all();
    Ok(0)
}

/// Turns working memory into ordinary memory, in a forked child. All of it must have been filled.
pub fn copy_for_child(local: &Local) -> Outcome {
    mapping::protect(&WORKING, libc::PROT_READ)?;
    let owned = local.tracker().owned_pages().map(|page| page * PAGE..(page + 1) * PAGE);
    // SAFETY: pages that are neither owned nor in the file are zero, and all others are copied.
    unsafe {
        mapping::privatize(&WORKING, READ_WRITE, |copy| {
            for part in control().published_file.extents(0..WORKING.len()).chain(owned) {
                pointer::<u8>(copy + part.start)
                    .copy_from(pointer(WORKING.start + part.start), part.len());
            }
        })?;
        mapping::never_dump(&WORKING);
        sys::call(libc::SYS_munmap, [PUBLISHED.start, FRAMES.end - PUBLISHED.start])
    }
}
