//! The three copies of a page, and the mappings behind them.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

use pmo::PAGE;
use pmo::diff::Page;

use crate::isolated::layout::{
    PAGES, SHARED_VIEW, TWINS, VIEW, VIEW_TABLES, control, hot_pages, staging, versions,
};
use crate::isolated::local::Local;
use crate::isolated::mapping::{self, PRIVATE, READ_WRITE};
use crate::isolated::report::stop;
use crate::isolated::sys::{self, Errno, Outcome};

fn within(space: Range<usize>, pages: &Range<usize>) -> Range<usize> {
    assert!(pages.start <= pages.end && pages.end <= PAGES);
    space.start + pages.start * PAGE..space.start + pages.end * PAGE
}

#[inline(always)]
fn at(space: Range<usize>, page: usize) -> *mut Page {
    assert!(page < PAGES);
    pointer(space.start + page * PAGE)
}

/// Lends this thread's copy of an owned page, and its twin.
#[inline(always)]
pub(super) fn with_copies<R>(page: usize, work: impl FnOnce(&mut Page, &mut Page) -> R) -> R {
    // SAFETY: both are private to this process, whose program stands still in a critical stretch.
    unsafe { work(&mut *at(VIEW, page), &mut *at(TWINS, page)) }
}

/// Starts to fetch an owned page and its twin, whose translations are seldom cached either.
#[inline(always)]
pub(super) fn prefetch(page: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    for copy in [at(VIEW, page), at(TWINS, page)] {
        for line in 0..8 {
            // SAFETY: a prefetch never faults, and every x86-64 has it.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(copy.cast::<i8>().wrapping_add(64 * line)) };
        }
    }
}

/// Lends the room for diffs.
#[inline(always)]
pub(super) fn with_staging<R>(work: impl FnOnce(&mut [u8]) -> R) -> R {
    // SAFETY: only a release borrows it, and releases do not nest.
    work(unsafe { &mut *staging().as_ptr() })
}

/// A page of the shared view, locked against other writers.
pub(super) struct SharedPage {
    page: usize,
    /// The version that it will have when it is let go.
    pub version: u32,
}

impl SharedPage {
    #[inline(always)]
    pub fn lock(page: usize) -> Self {
        let mut version = versions()[page].fetch_or(1, Acquire);
        if version & 1 != 0 {
            version = contend(&versions()[page]);
        }
        Self { page, version }
    }

    #[inline(always)]
    pub fn bytes(&self) -> &Page {
        // SAFETY: the lock keeps writers away.
        unsafe { &*at(SHARED_VIEW, self.page) }
    }

    #[inline(always)]
    pub fn change(&mut self) -> &mut Page {
        self.version = self.version.wrapping_add(2);
        // SAFETY: the lock keeps writers away, and other processes only read bytes that stay as they are.
        unsafe { &mut *at(SHARED_VIEW, self.page) }
    }
}

impl Drop for SharedPage {
    #[inline(always)]
    fn drop(&mut self) {
        versions()[self.page].store(self.version, Release);
    }
}

#[cold]
fn contend(word: &AtomicU32) -> u32 {
    loop {
        for _ in 0..200 {
            if word.load(Relaxed) & 1 == 0 {
                let version = word.fetch_or(1, Acquire);
                if version & 1 == 0 {
                    return version;
                }
            }
            std::hint::spin_loop();
        }
        sys::yield_now();
    }
}

/// Puts a stored page into the shared view, where nobody has looked yet.
pub fn fill_page(page: usize, bytes: &Page) {
    // SAFETY: no process uses a chunk before it is filled.
    unsafe { at(SHARED_VIEW, page).write(*bytes) };
}

/// Zeroes free pages of the shared view and returns their memory.
pub(super) fn punch(pages: Range<usize>) {
    for extent in control().view_file.extents(within(0..0, &pages)) {
        // SAFETY: the pages hold no object.
        unsafe { control().view_file.punch(&extent) };
        for page in extent.start / PAGE..extent.end / PAGE {
            SharedPage::lock(page).change();
        }
    }
}

pub(super) fn protect(pages: &Range<usize>, prot: i32) -> Outcome {
    mapping::protect(&within(VIEW, pages), prot)
}

pub(super) fn check(outcome: Outcome) {
    if let Err(Errno(errno)) = outcome {
        stop(format_args!(
            "cannot change the mapping of persistent memory (errno {errno}): \
             out of memory, or at vm.max_map_count"
        ));
    }
}

/// Gives writable pages their private copies, and takes twins from those.
pub(super) fn copy(pages: &Range<usize>) {
    if pages.len() > 1 {
        for space in [VIEW, TWINS] {
            // SAFETY: no contents change. Where the kernel lacks this, the loop below faults instead.
            let _ = unsafe { mapping::advise(&within(space, pages), libc::MADV_POPULATE_WRITE) };
        }
    }
    for page in pages.clone() {
        touch(at(VIEW, page).addr());
        with_copies(page, |mine, twin| *twin = *mine);
    }
}

/// Writes to a byte without changing it.
fn touch(address: usize) {
    // SAFETY: the byte is in the view. An `or` of zero would be compiled to a load.
    unsafe { std::arch::asm!("lock or byte ptr [{}], 0", in(reg) address, options(nostack)) };
}

/// Drops the private copies and twins of pages, which show the shared view again.
pub(super) fn uncopy(pages: &Range<usize>) {
    for space in [VIEW, TWINS] {
        // SAFETY: the caller has published their changes, or they hold no object.
        check(unsafe { mapping::advise(&within(space, pages), libc::MADV_DONTNEED) });
    }
}

pub(super) fn clear(table: &[AtomicU8]) {
    let Range { start, end } = table.as_ptr_range();
    // SAFETY: the table is private, and zeros are its initial state.
    check(unsafe { mapping::advise(&(start.addr()..end.addr()), libc::MADV_DONTNEED) });
}

#[inline(always)]
pub(super) fn read(offset: usize, out: &mut [u8]) {
    assert!(offset + out.len() <= VIEW.len());
    // SAFETY: the bytes are in the view, and the allocator's records have no other reference.
    unsafe { out.as_mut_ptr().copy_from_nonoverlapping(pointer(VIEW.start + offset), out.len()) };
}

#[inline(always)]
pub(super) fn write(offset: usize, bytes: &[u8]) {
    assert!(offset + bytes.len() <= VIEW.len());
    // SAFETY: as for `read`.
    unsafe { bytes.as_ptr().copy_to_nonoverlapping(pointer(VIEW.start + offset), bytes.len()) };
}

/// Maps a fresh view, in a new thread's process, which owns no page.
pub fn map_view(local: &Local) -> Outcome {
    let flags = libc::MAP_PRIVATE | libc::MAP_NORESERVE;
    // SAFETY: whatever this process inherited here was published by its creator.
    unsafe {
        mapping::replace(&VIEW, READ_WRITE, flags, control().view_file.fd(), 0)?;
        mapping::replace(&TWINS, READ_WRITE, PRIVATE, -1, 0)?;
        mapping::replace(&VIEW_TABLES, READ_WRITE, PRIVATE, -1, 0)?;
        for sparse in [VIEW, TWINS, VIEW_TABLES] {
            mapping::never_dump(&sparse);
            let _ = mapping::advise(&sparse, libc::MADV_NOHUGEPAGE);
        }
    }
    // The kernel merges the pieces of a mapping again only if it was written before it was split.
    touch(VIEW.start);
    uncopy(&(0..1));
    local.tracker.protect_all();
    Ok(0)
}

/// Turns the view into ordinary memory, in a forked child. All of it must have been filled.
pub fn copy_for_child(local: &Local) -> Outcome {
    mapping::protect(&VIEW, libc::PROT_READ)?;
    let owned = hot_pages()[..local.tracker.owned()].iter().map(|hot| hot.get().page as usize);
    let owned = owned.map(|page| page * PAGE..(page + 1) * PAGE);
    // SAFETY: pages that are neither owned nor in the file are zero, and all others are copied.
    unsafe {
        mapping::privatize(&VIEW, READ_WRITE, |copy| {
            for part in control().view_file.extents(0..VIEW.len()).chain(owned) {
                pointer::<u8>(copy + part.start)
                    .copy_from(pointer(VIEW.start + part.start), part.len());
            }
        })?;
        mapping::never_dump(&VIEW);
        sys::call(libc::SYS_munmap, [SHARED_VIEW.start, TWINS.end - SHARED_VIEW.start])
    }
}
