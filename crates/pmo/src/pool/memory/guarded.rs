//! The mapping of a guarded pool, which is a domain.
//!
//! Changing protection costs time for each entry of the page tables: some 250 µs for 8 MiB of small
//! pages, and 2 µs for huge ones. So such a mapping never maps the image, and once it has some size, it
//! lives in huge pages and does not break them up.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering;

use domains::{Domain, Guarantee, Guard, Rights};

use super::Mapping;
use crate::Result;

pub(super) const HUGE_PAGE: u64 = 2 << 20;
/// A smaller pool would mostly waste its huge page.
pub(super) const WORTH_HUGE_PAGES: u64 = HUGE_PAGE / 2;
/// Up to this size, `psync` rather hashes all pages than has the kernel watch single ones.
const WORTH_KEEPING_WHOLE: u64 = 128 << 20;

impl Mapping {
    /// Closes the mapping to all threads.
    pub fn guard(&mut self, name: &str, guarantee: Guarantee) -> Result<()> {
        let range = self.range();
        // SAFETY: the mapping drops its domain before it unmaps, and maps nothing over a guarded range.
        self.domain = Some(unsafe { Domain::over(&format!("pool {name:?}"), range, guarantee) }?);
        self.len.store(0, Ordering::Relaxed);
        self.extend_domain(0, self.size())
    }

    pub fn domain(&self) -> Option<&Domain> {
        self.domain.as_ref()
    }

    pub fn is_guarded(&self) -> bool {
        self.domain.is_some()
    }

    /// Lets the library use the mapping on this thread, whatever the program has opened.
    #[inline]
    pub fn reach(&self, rights: Rights) -> Result<Option<Guard<'_>>> {
        Ok(self.domain().map(|domain| domain.open(rights)).transpose()?)
    }

    /// Prepares a guarded mapping for growing from `old` to `new` bytes.
    pub fn extend_domain(&self, old: u64, new: u64) -> Result<()> {
        const COLLAPSE: i32 = 25;
        let len = new.next_multiple_of(HUGE_PAGE).min(self.reserved);
        let Some(domain) = self.domain() else { return Ok(()) };
        if len > self.len() {
            domain.use_only(len as usize)?;
            self.len.store(len, Ordering::Release);
        }
        if (old..=new).contains(&WORTH_HUGE_PAGES) {
            self.advise_huge_pages(true);
            let (start, len) = self.span(&(0..HUGE_PAGE.min(len)));
            // SAFETY: the range is within our mapping, and its contents stay. It is only a hint.
            unsafe { libc::madvise(start.cast(), len, COLLAPSE) };
        }
        Ok(())
    }

    /// Whether write-protecting single pages would cost more than it saves.
    pub fn keeps_huge_pages(&self) -> bool {
        self.is_guarded() && (WORTH_HUGE_PAGES..=WORTH_KEEPING_WHOLE).contains(&self.size())
    }

    /// Zeroes the parts of huge pages at the ends of `range`, and returns the rest.
    pub(super) fn zero_ends(&self, range: Range<u64>) -> Range<u64> {
        if !self.is_guarded() || self.size() < WORTH_HUGE_PAGES {
            return range;
        }
        let start = range.start.next_multiple_of(HUGE_PAGE).min(range.end);
        let end = (range.end - range.end % HUGE_PAGE).max(start);
        [range.start..start, end..range.end].into_iter().for_each(|part| self.fill_zero(part));
        start..end
    }
}
