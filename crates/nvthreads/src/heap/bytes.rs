//! Filling persistent memory on the program's behalf.

#![allow(unsafe_code)]

use std::ptr::with_exposed_provenance_mut as pointer;

use pmo::PAGE;
use pmo::heap::{BASE, CAPACITY, Fault, Read};

/// Zeroes persistent bytes that are the caller's to change. Reading first spares the pages that are zero from being owned.
#[inline]
pub fn zero(address: usize, size: usize) {
    // SAFETY: the bytes are in working memory, and nothing refers to them.
    let bytes = unsafe { std::slice::from_raw_parts_mut(pointer::<u8>(address), size) };
    for piece in bytes.chunks_mut(PAGE) {
        if *piece != [0; PAGE][..piece.len()] {
            piece.fill(0);
        }
    }
}

pub(super) fn copy(from: usize, to: usize, size: usize) {
    // SAFETY: the source is the caller's object, and the target was just allocated.
    unsafe { pointer::<u8>(to).copy_from_nonoverlapping(pointer(from), size) };
}

/// Starts to fetch an object, so that its cache miss overlaps that of its record.
#[inline]
pub fn prefetch(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(pointer(address)) };
}

/// Persistent memory as ordinary memory, which it is for a forked child and for shared threads.
pub struct Plain;

impl Read for Plain {
    type Error = Fault;

    #[inline(always)]
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        assert!(offset + out.len() as u64 <= CAPACITY);
        let from = pointer((BASE + offset) as usize);
        // SAFETY: the bytes are mapped, and the allocator's records have no other reference.
        unsafe { out.as_mut_ptr().copy_from_nonoverlapping(from, out.len()) };
        Ok(())
    }
}
