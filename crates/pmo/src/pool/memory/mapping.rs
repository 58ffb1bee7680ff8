//! A pool's addresses: private memory, so that no store reaches a file before it is committed.
//!
//! The mapping lends only bytes that never change. All others are copied in and out, so what they
//! are never matters to soundness. Callers keep their own threads from racing on the same bytes.
#![allow(unsafe_code)]

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::{io, ptr};

use domains::Domain;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use super::history::History;
use crate::PAGE;
use crate::heap::{Fault, Read};

pub(super) const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);
pub(super) const OPEN: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
/// How often zeroing may split a mapping of the image. A process has only so many mappings.
const SPLITS: usize = 512;

pub(in crate::pool) struct Mapping {
    pub(super) base: usize,
    /// How much of it can be accessed.
    pub(super) len: AtomicU64,
    /// How much of it is mapped.
    pub(super) reserved: u64,
    /// That of a guarded pool.
    pub(super) domain: Option<Domain>,
    /// No part from here on maps the image.
    pub(super) file_end: u64,
    splits: AtomicUsize,
    /// The size that the pool has grown to.
    pub size: AtomicU64,
    pub history: History,
}

impl Mapping {
    /// `len` bytes of zeros, which take memory only once they are written.
    pub fn reserve(len: u64) -> io::Result<Self> {
        // With one more page, pools lie at staggered addresses, and clash less in caches and TLBs.
        Self::aligned(len + PAGE as u64, PAGE as u64)
    }

    /// The same at a multiple of `align`.
    pub fn aligned(len: u64, align: u64) -> io::Result<Self> {
        Ok(Self {
            base: map_aligned(len as usize, align as usize)?,
            len: len.into(),
            reserved: len,
            domain: None,
            file_end: 0,
            splits: 0.into(),
            size: 0.into(),
            history: History::default(),
        })
    }

    pub fn address(&self) -> usize {
        self.base
    }

    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.len.load(Ordering::Acquire)
    }

    pub fn file_end(&self) -> u64 {
        self.file_end
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.size.load(Ordering::Acquire)
    }

    /// Shows `range` of the image, which starts at `origin` of `file`, in the same range of the mapping.
    pub fn map(&mut self, (file, origin): (&File, u64), range: Range<u64>) -> io::Result<()> {
        let (start, len) = self.span(&range);
        self.file_end = self.file_end.max(range.end);
        // SAFETY: the range is within our mapping, which nobody else uses yet.
        unsafe {
            mm::mmap(start.cast(), len, OPEN, PRIVATE | MapFlags::FIXED, file, origin + range.start)
        }?;
        Ok(())
    }

    /// The bytes of a range, while the mapping is not shared.
    pub fn bytes(&mut self, range: Range<u64>) -> &mut [u8] {
        let (start, len) = self.span(&range);
        // SAFETY: the range is within our mapping and writable, and `&mut self` excludes all others.
        unsafe { std::slice::from_raw_parts_mut(start, len) }
    }

    /// Says whether the mapping is worth huge pages. It is only a hint, and kernels may lack them.
    pub fn advise_huge_pages(&self, huge: bool) {
        let (start, len) = self.whole();
        let advice = if huge { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
        // SAFETY: the range is within our mapping, and its contents stay.
        let _ = unsafe { mm::madvise(start.cast(), len, advice) };
    }

    pub fn keep_out_of_core_dumps(&self) -> io::Result<()> {
        let (start, len) = self.whole();
        // SAFETY: this is our mapping, and its contents stay.
        Ok(unsafe { mm::madvise(start.cast(), len, Advice::LinuxDontDump) }?)
    }

    pub fn set_writable(&self, writable: bool) -> io::Result<()> {
        let (start, len) = self.whole();
        let flags =
            if writable { MprotectFlags::READ | MprotectFlags::WRITE } else { MprotectFlags::READ };
        // SAFETY: this is our mapping, and only the pool's writer stores into it.
        Ok(unsafe { mm::mprotect(start.cast(), len, flags) }?)
    }

    /// Copies out of a range that is known to be within the mapping.
    #[inline]
    pub fn get(&self, offset: u64, out: &mut [u8]) {
        let (start, len) = self.span(&(offset..offset + out.len() as u64));
        // SAFETY: the range is within our mapping, into which no Rust reference points.
        unsafe { ptr::copy_nonoverlapping(start, out.as_mut_ptr(), len) };
    }

    /// Copies out of the pool as it was in `version`, which the caller has entered.
    #[inline]
    pub fn read_version(&self, version: u64, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        // As with a sequence lock, the copy may race with the writer, and is then replaced.
        self.read(offset, out).map(|()| self.history.mend(version, offset, out))
    }

    /// Lends a range that is known to be within the mapping.
    ///
    /// # Safety
    ///
    /// Nothing may change, drop or close it meanwhile.
    pub unsafe fn lend<'a>(&self, range: Range<u64>) -> &'a [u8] {
        let (start, len) = self.span(&range);
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(start, len) }
    }

    /// Keeps what `range` holds for the readers of earlier versions. Every change does so by itself,
    /// but cannot fail for lack of memory once this has succeeded.
    #[inline]
    pub fn keep(&self, range: Range<u64>) -> Result<(), Fault> {
        if self.history.writing() != 0 {
            for page in range.start / PAGE as u64..range.end.div_ceil(PAGE as u64) {
                let kept = self.history.keep(page, |copy| self.get(page * PAGE as u64, copy));
                kept.ok_or(Fault::NoMemory)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn span_to_change(&self, range: Range<u64>) -> (*mut u8, usize) {
        let span = self.span(&range);
        self.keep(range).expect("memory for a copy of a page");
        span
    }

    /// Starts fetching `range` into the cache. The CPU's own prefetcher stops at every page.
    #[inline]
    pub fn prefetch(&self, range: Range<u64>) {
        for offset in range.step_by(64) {
            let line = ptr::with_exposed_provenance(self.base + offset as usize);
            // SAFETY: a prefetch never faults, and every x86-64 CPU has it.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(line) };
        }
    }

    /// Copies into a range that is known to be within the mapping.
    #[inline]
    pub fn put(&self, offset: u64, bytes: &[u8]) {
        let (start, len) = self.span_to_change(offset..offset + bytes.len() as u64);
        // SAFETY: as in `get`; a pool with a writer is mapped writable.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), start, len) };
    }

    /// Copies between two ranges that are known to be within the mapping.
    pub fn copy(&self, from: u64, to: u64, len: u64) {
        let ((source, len), (target, _)) =
            (self.span(&(from..from + len)), self.span_to_change(to..to + len));
        // SAFETY: as in `put`.
        unsafe { ptr::copy(source, target, len) };
    }

    /// Stores zeros.
    pub fn fill_zero(&self, range: Range<u64>) {
        let (start, len) = self.span_to_change(range);
        // SAFETY: as in `put`.
        unsafe { start.write_bytes(0, len) };
    }

    /// Zeroes whole pages and frees their memory. They no longer show the image.
    pub fn drop_pages(&self, range: Range<u64>) {
        let range = self.zero_ends(range);
        let (start, len) = self.span(&range);
        let dropped = if range.start >= self.file_end {
            // SAFETY: the range is within our mapping, and anonymous, so it becomes zero.
            unsafe { mm::madvise(start.cast(), len, Advice::LinuxDontNeed) }.is_ok()
        } else {
            (len >= 16 << 20 || self.splits.fetch_add(1, Ordering::Relaxed) < SPLITS)
                // SAFETY: the range is within our mapping, into which no Rust reference points.
                && unsafe { mm::mmap_anonymous(start.cast(), len, OPEN, PRIVATE | MapFlags::FIXED) }.is_ok()
        };
        if !dropped {
            self.fill_zero(range);
        }
    }

    /// Fails for a range that the pool's own bytes named, if it leaves the mapping.
    #[inline]
    pub fn check(&self, offset: u64, len: u64) -> Result<(), Fault> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len() => Ok(()),
            _ => Err(Fault::Damaged { offset, what: "a record points outside the pool" }),
        }
    }

    fn whole(&self) -> (*mut u8, usize) {
        (ptr::with_exposed_provenance_mut(self.base), self.reserved as usize)
    }

    #[inline]
    pub(super) fn span(&self, range: &Range<u64>) -> (*mut u8, usize) {
        assert!(range.start <= range.end && range.end <= self.len(), "{range:?} leaves the pool");
        (
            ptr::with_exposed_provenance_mut(self.base + range.start as usize),
            (range.end - range.start) as usize,
        )
    }
}

/// Maps `len` bytes of zeros at some multiple of `align`.
pub(super) fn map_aligned(len: usize, align: usize) -> io::Result<usize> {
    let padded = len + align - PAGE;
    // SAFETY: a new mapping at an address of the kernel's choice.
    let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), padded, OPEN, PRIVATE) }?;
    let before = start.align_offset(align);
    for (offset, spare) in [(0, before), (before + len, padded - before - len)] {
        if spare > 0 {
            // SAFETY: this is a part of the new mapping.
            unsafe { mm::munmap(start.byte_add(offset), spare) }?;
        }
    }
    Ok(start.expose_provenance() + before)
}

impl Read for Mapping {
    type Error = Fault;

    #[inline]
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        self.check(offset, out.len() as u64).map(|()| self.get(offset, out))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.domain = None;
        let (start, len) = self.whole();
        // SAFETY: this is our mapping, into which no Rust reference points.
        let _ = unsafe { mm::munmap(start.cast(), len) };
    }
}
