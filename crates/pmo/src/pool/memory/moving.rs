//! Moving the mapping of a space, and putting its pages aside.
//!
//! `mremap` hands page tables over whole where source and target are aligned alike: a gibibyte by
//! moving one entry. So a space always lies at a multiple of that.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::{io, ptr};

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags};

use super::mapping::{OPEN, PRIVATE, map_aligned};
use super::{Mapping, private_pages};
use crate::PAGE;
use crate::heap::BLOCK;

/// The unit of a space's addresses.
pub(in crate::pool) const GRANULE: u64 = 1 << 30;

fn pointer(address: usize) -> *mut std::ffi::c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// Addresses that nothing uses yet, mapped as zeros.
pub(in crate::pool) struct Site(Range<usize>);

impl Site {
    pub fn anywhere(len: u64) -> io::Result<Self> {
        map_aligned(len as usize, GRANULE as usize).map(|start| Self(start..start + len as usize))
    }

    /// `EEXIST` if anything is mapped there.
    pub fn at(start: usize, len: u64) -> io::Result<Self> {
        let flags = PRIVATE | MapFlags::FIXED_NOREPLACE;
        // SAFETY: nothing is replaced.
        unsafe { mm::mmap_anonymous(pointer(start), len as usize, OPEN, flags) }?;
        Ok(Self(start..start + len as usize))
    }

    pub fn range(&self) -> &Range<usize> {
        &self.0
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing points into it.
        let _ = unsafe { mm::munmap(pointer(self.0.start), self.0.len()) };
    }
}

/// Whether the kernel has `range` in a single mapping, as `mremap` needs it. Asked to grow a range
/// beyond all addresses, it complains first of that, and changes nothing either way.
fn is_one_mapping(range: Range<usize>) -> bool {
    let impossible = (1 << 47) - 2 * PAGE;
    // SAFETY: the call cannot succeed.
    let grown =
        unsafe { mm::mremap(pointer(range.start), range.len(), impossible, MremapFlags::empty()) };
    grown != Err(Errno::FAULT)
}

/// Cuts `range` where its mappings end, as they do around freed blocks and the program's advice.
fn mappings(Range { mut start, end }: Range<usize>) -> Vec<Range<usize>> {
    let mut pieces = Vec::new();
    while start < end {
        let (mut good, mut bad) = (start + PAGE, end);
        if is_one_mapping(start..end) {
            good = end;
        }
        while good + PAGE < bad {
            let middle = good.midpoint(bad) & !(PAGE - 1);
            *if is_one_mapping(start..middle) { &mut good } else { &mut bad } = middle;
        }
        pieces.push(start..good);
        start = good;
    }
    pieces
}

/// # Safety
///
/// `from` must be one mapping that nothing points into, and as much at `to` must be the caller's.
unsafe fn remap(from: &Range<usize>, to: usize) -> io::Result<()> {
    let (len, flags) = (from.len(), MremapFlags::MAYMOVE);
    // SAFETY: the caller's promise.
    unsafe { mm::mremap_fixed(pointer(from.start), len, len, flags, pointer(to)) }?;
    Ok(())
}

impl Mapping {
    pub fn range(&self) -> Range<usize> {
        self.address()..self.address() + self.reserved as usize
    }

    /// Moves to `site` with all pages, and takes its length. A failure leaves the mapping as it was.
    pub fn move_to(&mut self, site: Site) -> io::Result<()> {
        let old = self.range();
        let kept = old.start..old.start + old.len().min(site.0.len());
        let target = |piece: &Range<usize>| site.0.start + (piece.start - old.start);
        // Searching for the ends of the image would take many questions.
        let image = [BLOCK.min(self.file_end), self.file_end];
        let [start, end] = image.map(|offset| kept.end.min(kept.start + offset as usize));
        let parts = [kept.start..start, start..end, end..kept.end];
        let pieces: Vec<_> = parts.into_iter().flat_map(mappings).collect();
        for (moved, piece) in pieces.iter().enumerate() {
            // SAFETY: `&mut self` excludes all users of the mapping, and the site is ours.
            if let Err(cause) = unsafe { remap(piece, target(piece)) } {
                for piece in &pieces[..moved] {
                    let there = target(piece)..target(piece) + piece.len();
                    let home = Site::at(piece.start, piece.len() as u64).map(std::mem::forget);
                    // SAFETY: as above, in the other direction.
                    home.and_then(|()| unsafe { remap(&there, piece.start) })
                        .expect("a space is in two places, and can reach neither");
                }
                return Err(cause);
            }
        }
        if kept.end < old.end {
            drop(Site(kept.end..old.end));
        }
        self.settle_at(site);
        Ok(())
    }

    /// Moves to `site`, and leaves all contents behind.
    pub fn start_anew_at(&mut self, site: Site) {
        drop(Site(self.range()));
        self.file_end = 0;
        self.settle_at(site);
    }

    /// Grows to `len` bytes where it is.
    pub fn lengthen(&mut self, len: u64) -> io::Result<()> {
        std::mem::forget(Site::at(self.range().end, len - self.reserved)?);
        (self.reserved, self.len) = (len, len.into());
        Ok(())
    }

    fn settle_at(&mut self, site: Site) {
        let len = site.0.len() as u64;
        (self.base, self.reserved, self.len) = (site.0.start, len, len.into());
        std::mem::forget(site);
    }

    pub fn make_read_only(&self, range: Range<u64>) -> io::Result<()> {
        let (start, len) = self.span(&range);
        // SAFETY: the range is within our mapping, and a mapping without a writer is not stored to.
        Ok(unsafe { mm::mprotect(start.cast(), len, MprotectFlags::READ) }?)
    }

    /// The runs of pages that exist only in memory, if the kernel tells.
    pub fn own_pages(&self) -> Option<Vec<Range<u64>>> {
        self.touched().or_else(|| private_pages(self, false))
    }

    /// The runs of pages that were touched, if the pager keeps count.
    pub fn touched(&self) -> Option<Vec<Range<u64>>> {
        let touched = (super::Pager::current().touched)(
            self.address()..self.address() + self.size() as usize,
        )?;
        let page = |address: usize| ((address - self.address()) / PAGE) as u64;
        Some(touched.into_iter().map(|run| page(run.start)..page(run.end)).collect())
    }

    /// Writes a range of bytes to `file` at `offset`.
    pub fn save(&self, range: &Range<u64>, file: &File, offset: u64) -> io::Result<()> {
        let (start, len) = self.span(range);
        // SAFETY: the range is within our mapping, and only the kernel reads it.
        file.write_all_at(unsafe { std::slice::from_raw_parts(start, len) }, offset)
    }

    /// Frees the memory of all pages. Those that mapped the image show it again.
    pub fn forget_pages(&mut self) {
        // SAFETY: this is our mapping, and `&mut self` excludes all users of it.
        let _ = unsafe {
            mm::madvise(pointer(self.address()), self.reserved as usize, Advice::LinuxDontNeed)
        };
    }
}
