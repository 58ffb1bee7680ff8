//! What is mapped where. The table has a fixed size, since `malloc` itself calls `mmap`.

use std::ops::Range;

use crate::layout::{self, table};
use crate::os::READ_WRITE;
use crate::token::Locked;

/// Twice the default `vm.max_map_count`.
const MOST_AREAS: usize = 1 << 17;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Use {
    /// Anonymous memory, with its protection.
    Anonymous(i32),
    /// A private mapping of a file, copied so that threads can share their stores to it.
    Copied(i32),
    /// The same before its first write, for which it is protected.
    Uncopied(i32),
    /// Anonymous memory that is protected until its next write, so that this is noticed.
    Watched,
    /// The bottom of a stack that ends at this address. Only the stack's thread protects it.
    Guard(usize),
    /// A private mapping of a file that has never been writable.
    File,
    /// A mapping that the program made shared.
    Shared,
}

impl Use {
    /// How the arena is mapped where nothing else is.
    pub const PLAIN: Self = Self::Anonymous(READ_WRITE);

    /// The protection, if the volatile file is behind it.
    pub fn backed(self) -> Option<i32> {
        match self {
            Self::Anonymous(prot) | Self::Copied(prot) => Some(prot),
            Self::Guard(_) => Some(READ_WRITE),
            Self::Watched => Some(libc::PROT_READ),
            Self::File | Self::Uncopied(_) | Self::Shared => None,
        }
    }

    /// The protection that it gets when it is written, if it is waiting for that.
    pub fn on_write(self) -> Option<i32> {
        match self {
            Self::Uncopied(prot) => Some(prot),
            Self::Watched => Some(READ_WRITE),
            _ => None,
        }
    }

    /// Whether the kernel's mapping is as where nothing is mapped in the arena.
    pub fn is_plain(self) -> bool {
        self.backed() == Some(READ_WRITE)
    }
}

#[derive(Clone, Copy)]
struct Area<U> {
    start: usize,
    end: usize,
    usage: U,
}

/// Sorted, without overlaps, and with equal neighbours merged.
pub struct Areas<U = Use> {
    areas: [Area<U>; MOST_AREAS],
    count: usize,
    /// The program's break, and the end of what is mapped for it; 0 until it first moves.
    pub heap_end: (usize, usize),
}

table! {
    /// Locked to change the address space or the set of threads, and to give all threads an order.
    pub fn world() -> Locked<Areas> = layout::WORLD
}

impl Areas {
    /// The guard of the stack that holds `address`.
    pub fn guard_below(&self, address: usize) -> Option<Range<usize>> {
        let below = self.areas[..self.first_after(address - 1)].last()?;
        matches!(below.usage, Use::Guard(top) if address <= top).then_some(below.start..below.end)
    }
}

impl<U: Copy + PartialEq> Areas<U> {
    /// Whether a few more changes fit.
    pub fn has_room(&self) -> bool {
        self.count + 8 <= MOST_AREAS
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The mapped parts of `range`.
    pub fn within(&self, range: &Range<usize>) -> impl Iterator<Item = (Range<usize>, U)> {
        let Range { start, end } = *range;
        let areas = self.areas[self.first_after(start)..self.count].iter();
        areas
            .take_while(move |area| area.start < end)
            .map(move |area| (area.start.max(start)..area.end.min(end), area.usage))
    }

    pub fn is_free(&self, range: &Range<usize>) -> bool {
        self.within(range).next().is_none()
    }

    pub fn is_mapped(&self, range: &Range<usize>) -> bool {
        self.within(range).map(|(part, _)| part.len()).sum::<usize>() == range.len()
    }

    /// The lowest free range of `space` that has `length` bytes.
    pub fn vacancy(&self, space: &Range<usize>, length: usize) -> Option<Range<usize>> {
        let mut start = space.start;
        for (used, _) in self.within(space) {
            if used.start - start >= length {
                break;
            }
            start = used.end;
        }
        (space.end - start >= length).then(|| start..start + length)
    }

    /// All of the area that has `address` in it.
    pub fn around(&self, address: usize) -> Option<(Range<usize>, U)> {
        let area = self.areas[..self.count].get(self.first_after(address))?;
        (area.start <= address).then_some((area.start..area.end, area.usage))
    }

    /// Notes what `range` is used for now, if anything.
    pub fn set(&mut self, range: &Range<usize>, usage: Option<U>) {
        // Those that touch the range count too, so that they can merge with it.
        let first = self.areas[..self.count].partition_point(|area| area.end < range.start);
        let end = self.areas[..self.count].partition_point(|area| area.start <= range.end);
        let touched = &self.areas[first..end];
        let pieces = [
            touched.first().map(|&area| Area { end: area.end.min(range.start), ..area }),
            usage.map(|usage| Area { start: range.start, end: range.end, usage }),
            touched.last().map(|&area| Area { start: area.start.max(range.end), ..area }),
        ];
        let Some(any) = pieces.into_iter().flatten().next() else { return };
        let (mut merged, mut count) = ([any; 3], 0);
        for piece in pieces.into_iter().flatten().filter(|piece| piece.start < piece.end) {
            match merged[..count].last_mut() {
                Some(last) if last.end == piece.start && last.usage == piece.usage => {
                    last.end = piece.end
                }
                _ => {
                    merged[count] = piece;
                    count += 1;
                }
            }
        }
        self.areas.copy_within(end..self.count, first + count);
        self.areas[first..first + count].copy_from_slice(&merged[..count]);
        self.count = self.count - (end - first) + count;
    }

    /// The index of the first area that ends after `address`.
    fn first_after(&self, address: usize) -> usize {
        self.areas[..self.count].partition_point(|area| area.end <= address)
    }
}
