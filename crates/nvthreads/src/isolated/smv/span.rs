//! A span: part of a domain's addresses, cut into blocks of one class, and which of those are taken.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::tables::{Tenant, tables};
use crate::layout::DOMAINS;

/// A span is one of these, or one block of several.
pub const GRANULE: usize = 1 << 16;
pub const GRANULES: usize = (DOMAINS.end - DOMAINS.start) / GRANULE;
pub const SMALLEST: usize = 16;
pub const CLASSES: usize = class_of(DOMAINS.end - DOMAINS.start) + 1;

/// Classes are 16 bytes apart up to 128, and from there four to each doubling.
#[inline]
pub const fn class_of(size: usize) -> usize {
    if size <= 8 * SMALLEST {
        return size.saturating_sub(1) / SMALLEST;
    }
    let step = (size - 1).ilog2() as usize - 2;
    4 * (step - 4) + ((size - 1) >> step)
}

#[inline]
pub const fn size_of_class(class: usize) -> usize {
    if class < 8 { (class + 1) * SMALLEST } else { (class % 4 + 5) << (class / 4 + 3) }
}

/// Times an offset in a granule, and less 32 bits, this gives the index of the block there.
fn inverse_of(size: usize) -> u32 {
    (1_usize << 32).div_ceil(size) as u32
}

/// What starts at a granule. It changes under the lock of its domain's heap, and means nothing once
/// that domain is gone. Neighbours may be busy in different threads, so they share no cache line.
#[repr(C, align(64))]
pub struct Span {
    pub domain: Tenant,
    /// The next span of its class that has room: its granule plus one, or 0.
    pub next: AtomicU32,
    class: AtomicU32,
    inverse: AtomicU32,
    free: AtomicU32,
    /// The words of `taken` before this one are full.
    first_open: AtomicU32,
    taken: [AtomicU64; GRANULE / SMALLEST / 64],
}

#[inline]
pub fn span(granule: usize) -> &'static Span {
    &tables().spans[granule]
}

#[inline]
pub fn address_of(granule: usize) -> usize {
    DOMAINS.start + granule * GRANULE
}

impl Span {
    pub fn begin(&self, domain: u32, class: usize) {
        self.taken.iter().for_each(|word| word.store(0, Relaxed));
        self.first_open.store(0, Relaxed);
        self.class.store(class as u32, Relaxed);
        self.inverse.store(inverse_of(size_of_class(class)), Relaxed);
        self.free.store((GRANULE / size_of_class(class)).max(1) as u32, Relaxed);
        self.domain.set(Some(domain));
    }

    #[inline]
    pub fn class(&self) -> usize {
        self.class.load(Relaxed) as usize
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.free.load(Relaxed) == 0
    }

    /// Takes the first free block, of which there must be one, and returns its index.
    #[inline]
    pub fn take(&self) -> usize {
        let mut at = self.first_open.load(Relaxed) as usize;
        while self.taken[at].load(Relaxed) == u64::MAX {
            at += 1;
        }
        let word = self.taken[at].load(Relaxed);
        self.taken[at].store(word | (word + 1), Relaxed);
        self.first_open.store(at as u32, Relaxed);
        self.free.store(self.free.load(Relaxed) - 1, Relaxed);
        64 * at + word.trailing_ones() as usize
    }

    /// The index of the block that starts at `offset`, if that is taken.
    #[inline]
    pub fn taken_at(&self, offset: usize) -> Option<usize> {
        let index = (offset * self.inverse.load(Relaxed) as usize) >> 32;
        let is_taken = self.taken[index / 64].load(Relaxed) >> (index % 64) & 1 != 0;
        (is_taken && index * size_of_class(self.class()) == offset).then_some(index)
    }

    #[inline]
    pub fn give_back(&self, index: usize) {
        let word = &self.taken[index / 64];
        word.store(word.load(Relaxed) & !(1 << (index % 64)), Relaxed);
        self.first_open.store(self.first_open.load(Relaxed).min(index as u32 / 64), Relaxed);
        self.free.store(self.free.load(Relaxed) + 1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_has_the_smallest_class_that_holds_it() {
        for class in 0..CLASSES {
            let size = size_of_class(class);
            assert_eq!([class_of(size), class_of(size + 1)], [class, class + 1]);
            assert!(size.is_multiple_of(SMALLEST));
        }
    }

    #[test]
    fn an_inverse_divides_every_offset_exactly() {
        for size in (0..CLASSES).map(size_of_class) {
            let inverse = inverse_of(size) as usize;
            assert!((0..GRANULE).all(|offset| (offset * inverse) >> 32 == offset / size), "{size}");
        }
    }
}
