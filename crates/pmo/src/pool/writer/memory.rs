//! A pool's mapping as the allocator sees it.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::undo::Undo;
use crate::PAGE;
use crate::heap::{Fault, Read, Write};
use crate::pool::header::Header;
use crate::pool::memory::Table;
use crate::pool::resident::Resident;

/// Changes that go with the next commit, whatever else becomes of their causes.
#[derive(Default)]
pub(super) struct Structure {
    /// Each range with its new bytes; with none, it is whole pages that become zero.
    pub changes: Vec<(Range<u64>, Vec<u8>)>,
    /// Roughly the memory that they take.
    pub weight: usize,
}

impl Structure {
    fn push(&mut self, range: Range<u64>, bytes: &[u8]) {
        self.weight += 64 + bytes.len();
        self.changes.push((range, bytes.into()));
    }
}

pub(super) struct Memory<'a> {
    pub pool: &'a Resident,
    pub structure: &'a mut Structure,
    /// That of the transaction on whose behalf it is written.
    pub undo: Option<&'a mut Undo>,
}

impl Memory<'_> {
    /// Gives the file system the whole pages within a free slot, and keeps their memory for reuse.
    pub fn clear_pages_within(&mut self, slot: Range<u64>) {
        let pages = slot.start.next_multiple_of(PAGE as u64)..slot.end - slot.end % PAGE as u64;
        if !pages.is_empty() {
            self.pool.mapping.fill_zero(pages.clone());
            self.structure.push(pages, &[]);
        }
    }

    /// Stores zeros, as `write` would.
    pub fn write_zeros(&mut self, range: Range<u64>) -> Result<(), Fault> {
        self.undo.iter_mut().try_for_each(|undo| undo.save(&self.pool.mapping, range.clone()))?;
        self.pool.mapping.keep(range.clone())?;
        self.pool.mapping.fill_zero(range);
        Ok(())
    }
}

impl Read for Memory<'_> {
    type Error = Fault;

    #[inline]
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        self.pool.mapping.read(offset, out)
    }
}

impl Write for Memory<'_> {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        let mapping = &self.pool.mapping;
        mapping.check(offset, bytes.len() as u64)?;
        let range = offset..offset + bytes.len() as u64;
        self.undo.iter_mut().try_for_each(|undo| undo.save(mapping, range.clone()))?;
        mapping.keep(range)?;
        mapping.put(offset, bytes);
        Ok(())
    }

    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.pool.mapping.check(offset, bytes.len() as u64)?;
        self.pool.mapping.put(offset, bytes);
        self.structure.push(offset..offset + bytes.len() as u64, bytes);
        Ok(())
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Fault> {
        self.pool.mapping.check(range.start, range.end - range.start)?;
        self.pool.mapping.drop_pages(range.clone());
        self.structure.push(range, &[]);
        Ok(())
    }

    fn grow(&mut self, end: u64) -> Result<(), Fault> {
        let mapping = &self.pool.mapping;
        if end > mapping.size() {
            mapping
                .extend_domain(mapping.size(), end)
                .map_err(|_| Fault::Full(end - mapping.size()))?;
            mapping.check(0, end)?;
            self.write_structure(Header::SIZE, &end.to_le_bytes())?;
            mapping.size.store(end, Ordering::Release);
            if !self.pool.label.is_space() {
                Table::publish(self.pool.id(), mapping.address(), end);
            }
        }
        Ok(())
    }
}

/// Collects what the allocator would write, and changes nothing.
pub(super) struct Recording<'a>(pub &'a Resident, pub &'a mut Structure);

impl Read for Recording<'_> {
    type Error = Fault;

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        self.0.mapping.read(offset, out)
    }
}

impl Write for Recording<'_> {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.1.push(offset..offset + bytes.len() as u64, bytes);
        Ok(())
    }

    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.write(offset, bytes)
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Fault> {
        self.1.push(range, &[]);
        Ok(())
    }
}
