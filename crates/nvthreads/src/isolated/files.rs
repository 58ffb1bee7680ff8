//! `--file`: a file that changes only by whole regions.
//!
//! During a run the file on the disk is left alone. Its bytes appear in a *replica* in the upper half
//! of working memory, where they are tracked and committed like the heap's. The gate serves the program's
//! mappings, reads and writes from there, and the `journal` brings the file up to date afterwards.
//! The last page of a replica holds the file's length, so that this commits with the bytes.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use pmo::PAGE;
use pmo::store::Store;
use rustix::fs::Stat;

use super::state::Local;
use super::tracking::{CHUNK_PAGES, pages_of};
use crate::commit::Trail;
use crate::heap;
use crate::journal::{self, Original};
use crate::layout::{self, PAGES, WORKING, table};
use crate::os::{Errno, Outcome, input, output, stop, sys};
use crate::settings::{MOST_FILES, settings};
use crate::token::Lock;

const FIRST_PAGE: usize = PAGES / 2;

/// What threads share about a file.
struct MappedFile {
    /// Its device and inode; 0 while it does not exist.
    identity: [AtomicU64; 2],
    first_length: AtomicUsize,
    length: AtomicUsize,
    /// Held during a read or write, which are atomic as the kernel's are.
    lock: Lock,
    /// The region that last changed the length, or wrote outside a section.
    trail: Trail,
    mapped: AtomicBool,
}

table!(fn file_table() -> [MappedFile; MOST_FILES] = layout::FILES);

#[derive(Clone, Copy)]
pub struct File {
    pub index: usize,
}

pub fn all() -> impl Iterator<Item = File> {
    (0..settings().files.len()).map(|index| File { index })
}

fn replica_pages() -> usize {
    (PAGES - FIRST_PAGE) / settings().files.len().next_power_of_two()
}

/// The file whose replica has this page of working memory, and the page's number within it.
#[inline]
pub fn page_of(page: u64) -> Option<(File, u64)> {
    let page = (page as usize).checked_sub(FIRST_PAGE)?;
    Some((all().nth(page / replica_pages())?, (page % replica_pages()) as u64))
}

/// The file whose replica has this address, and the offset within it.
pub fn at(address: usize) -> Option<(File, usize)> {
    let (file, _) = page_of(pages_of(address, 1).next()? as u64)?;
    Some((file, address - file.replica().start))
}

/// The `--file` that has this device and inode.
pub fn identified(device: u64, inode: u64) -> Option<File> {
    all().find(|file| file.identity() == [device, inode] && inode != 0)
}

/// What `fstatat` says.
pub fn status(directory: i32, path: usize, flags: i32) -> Outcome<Stat> {
    // SAFETY: all zeros is a `Stat`, which the kernel fills. It checks the path's address itself.
    unsafe {
        let mut status: Stat = std::mem::zeroed();
        let arguments = [directory as usize, path, output(&mut status), flags as usize];
        sys::call(libc::SYS_newfstatat, arguments).map(|_| status)
    }
}

impl File {
    fn shared(self) -> &'static MappedFile {
        &file_table()[self.index]
    }

    fn name(self) -> &'static CStr {
        &settings().files[self.index]
    }

    pub fn path(self) -> &'static Path {
        Path::new(OsStr::from_bytes(self.name().to_bytes()))
    }

    fn identity(self) -> [u64; 2] {
        let [device, inode] = &self.shared().identity;
        if inode.load(Acquire) == 0
            && let Ok(status) = status(libc::AT_FDCWD, input(self.name()), 0)
        {
            if status.st_size as usize != self.shared().first_length.load(Relaxed) {
                stop(format_args!(
                    "another file was put in the place of {}, which --file protects: make it \
                     before the run, or write to it under that name",
                    self.path().display()
                ));
            }
            device.store(status.st_dev, Relaxed);
            inode.store(status.st_ino, Release);
        }
        let inode = inode.load(Acquire);
        [device.load(Relaxed), inode]
    }

    /// The addresses that its bytes may take.
    pub fn replica(self) -> Range<usize> {
        let start = WORKING.start + (FIRST_PAGE + self.index * replica_pages()) * PAGE;
        start..start + self.length_page() as usize * PAGE
    }

    pub fn length_page(self) -> u64 {
        replica_pages() as u64 - 1
    }

    pub fn stored_chunks(self) -> Range<usize> {
        let first = (self.replica().start - WORKING.start) / PAGE / CHUNK_PAGES;
        first..first + self.shared().first_length.load(Relaxed).div_ceil(CHUNK_PAGES * PAGE)
    }

    /// Notes in the store how the run finds the file.
    pub fn begin(self, store: &mut Store) -> pmo::Result<Original> {
        let original = journal::begin(store, self.index, self.path(), self.replica().len())?;
        self.shared().first_length.store(original.length as usize, Relaxed);
        self.shared().length.store(original.length as usize, Relaxed);
        Ok(original)
    }

    pub fn was_mapped(self) -> bool {
        self.shared().mapped.load(Relaxed)
    }

    /// The address of `length` bytes at `offset`, for the program to use as a mapping.
    pub fn map(self, offset: usize, length: usize) -> Outcome {
        self.shared().mapped.store(true, Relaxed);
        let fits = offset.checked_add(length).is_some_and(|end| end <= self.replica().len());
        fits.then(|| self.replica().start + offset).ok_or(Errno(libc::ENOMEM))
    }

    /// Lends the file's contents, in a critical stretch.
    pub fn with<R>(self, local: &Local, work: impl FnOnce(&mut Contents<'_>) -> R) -> R {
        let shared = self.shared();
        shared.lock.with(|| {
            local.acquire(shared.trail.get());
            let (replica, length) = (self.replica(), shared.length.load(Relaxed));
            let mut contents = Contents { replica, length, changed: false, local };
            let result = work(&mut contents);
            let resized = shared.length.swap(contents.length, Relaxed) != contents.length;
            if resized {
                // SAFETY: the page after the replica is the engine's. Zero there means "as at the start".
                unsafe { pointer::<usize>(contents.replica.end).write(contents.length + 1) };
            }
            // A write under a lock is released with that lock, and so ties no other section to its own.
            if resized || contents.changed && !local.holds_locks() {
                local.release_in_company().inspect(|&key| shared.trail.set(key));
            }
            result
        })
    }
}

/// A file's bytes as one thread sees them.
pub struct Contents<'a> {
    replica: Range<usize>,
    length: usize,
    changed: bool,
    local: &'a Local,
}

impl Contents<'_> {
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn set_length(&mut self, length: usize) -> Outcome {
        if length > self.replica.len() {
            return Err(Errno(libc::EFBIG));
        }
        // What is cut off must come back as zeros, and so must what was stored past the end.
        let end = self.length.next_multiple_of(PAGE);
        self.zero(length.min(self.length)..end);
        self.length = length;
        Ok(0)
    }

    /// Zeroes what of `range` is in the file's pages.
    pub fn zero(&mut self, range: Range<usize>) {
        self.changed = true;
        let end = range.end.min(self.length.next_multiple_of(PAGE));
        heap::zero(self.replica.start + range.start.min(end), end.saturating_sub(range.start));
    }

    /// Copies up to `count` bytes at `offset` to `buffer`, and returns how many.
    ///
    /// # Safety
    ///
    /// The buffer must be the program's, and that large.
    pub unsafe fn read(&self, offset: usize, buffer: usize, count: usize) -> usize {
        let count = count.min(self.length.saturating_sub(offset));
        // SAFETY: the bytes are in the replica, and the caller vouches for the buffer.
        unsafe {
            pointer::<u8>(buffer)
                .copy_from(pointer(self.replica.start + offset.min(self.length)), count)
        };
        count
    }

    /// # Safety
    ///
    /// As for [`Contents::read`].
    pub unsafe fn write(&mut self, offset: usize, buffer: usize, count: usize) -> Outcome {
        if count == 0 {
            return Ok(0);
        } else if offset.saturating_add(count) > self.length {
            self.set_length(offset.saturating_add(count))?;
        }
        self.changed = true;
        self.local.tracker().make_room();
        self.local.tracker().own(&pages_of(self.replica.start + offset, count));
        // SAFETY: the bytes are in the replica, and the caller vouches for the buffer.
        unsafe { pointer::<u8>(self.replica.start + offset).copy_from(pointer(buffer), count) };
        Ok(count)
    }
}
