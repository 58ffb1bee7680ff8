//! Visiting and verifying all of a store, in time for its data and not for its addresses.

use std::ops::Range;

use super::contents::{Contents, WINDOW};
use super::header::{CLEAN, TIDY};
use super::segments::Segments;
use super::tree::{FANOUT, Position};
use super::{Progress, room};
use crate::diff::Page;
use crate::storage::spare::readable;
use crate::{Error, PAGE, Result};

impl Contents {
    /// Calls `visit` with each page that the log writes, in order.
    pub(crate) fn each_logged_page(
        &self,
        mut visit: impl FnMut(u64, &Page) -> Result<()>,
    ) -> Result<()> {
        let mut pages = room::zeroed(WINDOW.min(self.index.written.len as usize))?;
        let mut written = self.index.written.from(0).peekable();
        while written.peek().is_some() {
            let numbers: Vec<u64> = written.by_ref().take(WINDOW).collect();
            self.rebuild(&numbers, &mut pages[..numbers.len()])?;
            numbers.iter().zip(&pages).try_for_each(|(&number, page)| visit(number, page))?;
        }
        Ok(())
    }

    /// Calls `visit` once with each page that may not be zero, verified, in no particular order.
    pub fn each_page(
        &self,
        progress: &Progress,
        mut visit: impl FnMut(u64, &Page) -> Result<()>,
    ) -> Result<()> {
        self.each_logged_page(&mut visit)?;
        let in_log = self.in_log();
        let mut pages = Vec::new();
        self.tree.walk(self.header.root, &mut |at, _| {
            if at.level == 1 {
                let leaf = self.tree.leaf(self.header.root, at.pages().start)?;
                let stored = at.pages().zip(leaf.iter()).filter(|(_, seal)| !seal.is_hole());
                let numbers: Vec<u64> =
                    stored.map(|(page, _)| page).filter(|&page| !in_log(page)).collect();
                room::resize(&mut pages, numbers.len())?;
                self.read_image(&numbers, &mut pages)?;
                numbers.iter().zip(&pages).try_for_each(|(&number, page)| visit(number, page))?;
                progress.report(at.pages().start.min(self.extent()), self.extent());
            }
            Ok(())
        })
    }

    /// The runs of `pages` that the image holds and the log does not change.
    pub(crate) fn stored_runs(&self, pages: Range<u64>) -> Result<Vec<Range<u64>>> {
        let (in_log, mut runs, mut next) = (self.in_log(), Vec::new(), pages.start);
        while let Some(first) =
            self.tree.next_stored(self.header.root, next)?.filter(|&page| page < pages.end)
        {
            let leaf = self.tree.leaf(self.header.root, first)?;
            next = pages.end.min((first + 1).next_multiple_of(FANOUT));
            let stored = (first..next)
                .filter(|&page| !leaf[(page % FANOUT) as usize].is_hole() && !in_log(page));
            stored.for_each(|page| crate::ranges::push(&mut runs, page));
        }
        Ok(runs)
    }

    /// Checks every checksum, and that what should be a hole is zero.
    pub fn verify(&self, progress: &Progress) -> Result<()> {
        self.each_page(progress, |_, _| Ok(()))?;
        self.verify_the_rest()
    }

    /// What `verify` checks besides the pages.
    pub(crate) fn verify_the_rest(&self) -> Result<()> {
        // The pages below a lost node seem to have no seal, but it is the node that is named.
        self.each_stray_page(|page| {
            self.tree.leaf(self.header.root, page).and(Err(self.damaged_page(page)))
        })?;
        if !self.header.has(CLEAN | TIDY) {
            return Ok(());
        }
        let mut holes = Holes::new(&self.tree.file);
        self.tree.gaps(self.header.root, |gap| match holes.find_stray(gap, |_| false)? {
            Some(block) => Err(Error::damaged(
                self.tree.file.path(block * PAGE as u64),
                "an unused block is not empty",
            )),
            None => Ok(()),
        })
    }

    /// Calls `visit` with each page of the image that has no seal, and is not zero.
    pub(super) fn each_stray_page(&self, mut visit: impl FnMut(u64) -> Result<()>) -> Result<()> {
        let (in_log, mut start) = (self.in_log(), 0);
        let mut holes = Holes::new(&self.image);
        let mut expect_hole = |mut pages: Range<u64>| {
            let bytes = |pages: &Range<u64>| pages.start * PAGE as u64..pages.end * PAGE as u64;
            while let Some(page) = holes.find_stray(bytes(&pages), &in_log)? {
                visit(page)?;
                pages.start = page + 1;
            }
            Ok(())
        };
        self.tree.survey((Position::ROOT, self.header.root), &mut |at, _, node| {
            let Some(node) = node.filter(|_| at.level == 1) else { return Ok(()) };
            for (page, _) in at.pages().zip(node).filter(|(_, seal)| !seal.is_hole()) {
                expect_hole(std::mem::replace(&mut start, page + 1)..page)?;
            }
            Ok(())
        })?;
        expect_hole(start..super::MAX_PAGES)
    }

    /// Whether the log changes a page, whose copy in the image then need not be sound.
    pub(crate) fn in_log(&self) -> impl Fn(u64) -> bool {
        let discarded = self.index.discarded();
        move |page| self.index.written.contains(page) || crate::ranges::contains(&discarded, page)
    }
}

/// Looks through ascending ranges of a file that should be zero, skipping its holes.
struct Holes<'a> {
    file: &'a Segments,
    /// The last run of data found: finding its end is slow.
    data: Range<u64>,
}

impl<'a> Holes<'a> {
    fn new(file: &'a Segments) -> Self {
        Self { file, data: 0..0 }
    }

    /// The first page in the byte `range` that is neither zero nor `excused`.
    fn find_stray(
        &mut self,
        range: Range<u64>,
        excused: impl Fn(u64) -> bool,
    ) -> Result<Option<u64>> {
        let mut offset = range.start;
        while offset < range.end {
            if offset >= self.data.end {
                self.data = self.file.next_data(offset)?.unwrap_or(u64::MAX..u64::MAX);
            }
            offset = offset.max(self.data.start);
            if offset >= range.end {
                break;
            }
            let (page, mut bytes) = (offset / PAGE as u64, [0; PAGE]);
            let end = self.data.end.min((page + 1) * PAGE as u64);
            let is_read =
                readable(self.file.read_at(offset, &mut bytes[..(end - offset) as usize]))?;
            if (!is_read || bytes != [0; PAGE]) && !excused(page) {
                return Ok(Some(page));
            }
            offset = end;
        }
        Ok(None)
    }
}
