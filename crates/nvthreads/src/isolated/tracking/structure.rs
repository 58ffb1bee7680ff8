//! Working memory as the allocator's memory.

use std::ops::Range;

use pmo::heap::{Fault, Read, Write};
use pmo::{PAGE, diff};

use super::direct::is_direct;
use super::exchange::is_stale;
use super::own::state;
use super::published::{self, PublishedPage};
use super::{UNOWNED, page, stored};
use crate::commit::{Kind, NONE};
use crate::isolated::state::{Local, ring};

/// Each access sees all that has been published.
#[derive(Clone, Copy)]
pub struct Memory(pub &'static Local);

fn pages(offset: u64, length: usize) -> Range<usize> {
    offset as usize / PAGE..(offset as usize + length).div_ceil(PAGE)
}

impl Memory {
    #[inline(always)]
    fn freshen(self, offset: u64, length: usize) {
        let (local, pages) = (self.0, pages(offset, length));
        if pages.len() > 1 || state(pages.start) != UNOWNED && is_stale(pages.start) {
            local.critical(|| local.tracker().refresh_pages(pages));
        }
    }
}

impl Read for Memory {
    type Error = Fault;

    #[inline(always)]
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        self.freshen(offset, out.len());
        page::read(offset as usize, out);
        Ok(())
    }
}

/// The structure goes straight to published memory and the ring, so only in a critical stretch.
impl Write for Memory {
    #[inline(always)]
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        // The page may be taken before the critical stretch begins, so a patch looks again.
        if let Ok(record) = bytes.try_into()
            && offset.is_multiple_of(4)
            && state(offset as usize / PAGE) == UNOWNED
            && !is_direct(offset as usize / PAGE)
            && self.0.critical(|| self.0.tracker().try_patch((offset, record)))
        {
            return Ok(());
        }
        self.freshen(offset, bytes.len());
        page::write(offset as usize, bytes);
        Ok(())
    }

    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        stored::fill(&pages(offset, bytes.len()));
        let mut diffs = Vec::new();
        diff::encode_bytes(offset, bytes, &mut diffs);
        for record in diff::records(&diffs).flatten() {
            record.apply(PublishedPage::lock(record.page() as usize).change(published::ALL_LINES));
        }
        ring().push(Kind::Structure, NONE, &[], &diffs);
        Ok(())
    }

    fn formatted(&mut self, slab: u64) {
        self.0.tracker().offer_slab(slab as usize / PAGE);
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Fault> {
        let pages = pages(range.start, (range.end - range.start) as usize);
        stored::fill_around(&pages);
        published::punch(pages.clone());
        let bounds = [pages.start, pages.end].map(usize::to_le_bytes);
        ring().push(Kind::Discard, NONE, &[], bounds.as_flattened());
        Ok(())
    }
}
