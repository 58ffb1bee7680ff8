//! What was kept since the last commit. A byte that changes many times in a window is logged once.

use std::ops::Range;

use pmo::Result;
use pmo::diff::{self, Changes};

use super::files::Files;
use super::writer::{Job, Writer};

/// How many pages can be merged at a time, each in the place given by its number. Diffs of a page
/// whose place is taken are logged as they come.
const PLACES: usize = 8192;

/// Diffs go to the writer in pieces of about this size.
const PIECE: usize = 1 << 20;

pub struct Window {
    writer: Writer,
    files: Files,
    pages: Vec<Option<u64>>,
    changes: Vec<Option<Box<Changes>>>,
    taken: Vec<usize>,
    diffs: Vec<u8>,
    /// How many regions there are to commit; `None` if nothing at all has changed.
    regions: Option<u64>,
}

impl Window {
    pub fn new(writer: Writer, files: Files) -> Self {
        let (pages, changes) = (vec![None; PLACES], vec![None; PLACES]);
        Self { writer, files, pages, changes, taken: Vec::new(), diffs: Vec::new(), regions: None }
    }

    /// Adds diffs, and counts `regions` as whole with them.
    #[inline]
    pub fn add(&mut self, diffs: &[u8], regions: u64) -> Result<()> {
        if diffs.is_empty() && regions == 0 {
            return Ok(());
        }
        *self.regions.get_or_insert(0) += regions;
        for record in diff::records(diffs) {
            let record = record.expect("threads encode whole diffs");
            let page = self.files.in_store(record.page(), &mut self.diffs)?;
            let place = (page ^ page >> 17) as usize % PLACES;
            if self.pages[place].is_none() {
                self.pages[place] = Some(page);
                self.taken.push(place);
            }
            if self.pages[place] == Some(page) {
                self.changes[place].get_or_insert_default().add(&record);
            } else {
                record.append_as(page, &mut self.diffs);
            }
        }
        self.send_if_long();
        Ok(())
    }

    pub fn discard(&mut self, pages: Range<u64>) {
        self.regions.get_or_insert(0);
        for &place in &self.taken {
            if let (Some(page), Some(changes)) = (self.pages[place], &mut self.changes[place])
                && pages.contains(&page)
            {
                changes.drain(page, &mut Vec::new());
            }
        }
        self.writer.submit(Job::Append(std::mem::take(&mut self.diffs)));
        self.writer.submit(Job::Discard(pages));
    }

    pub fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }

    pub fn is_empty(&self) -> bool {
        self.regions.is_none()
    }

    /// Starts to commit the window.
    pub fn close(&mut self) {
        self.jobs().into_iter().flatten().for_each(|job| self.writer.submit(job));
    }

    /// Commits the window, and returns when it and all before it are stable.
    pub fn commit(&mut self) -> Result<()> {
        let jobs = self.jobs();
        self.writer.drain();
        jobs.into_iter().flatten().try_for_each(|job| self.writer.run_now(job))
    }

    fn jobs(&mut self) -> Option<[Job; 2]> {
        let regions = self.regions.take()?;
        self.taken.sort_unstable_by_key(|&place| std::cmp::Reverse(self.pages[place]));
        while let Some(place) = self.taken.pop() {
            if let (Some(page), Some(changes)) =
                (self.pages[place].take(), &mut self.changes[place])
            {
                changes.drain(page, &mut self.diffs);
            }
            self.send_if_long();
        }
        Some([Job::Append(std::mem::take(&mut self.diffs)), Job::Commit(regions)])
    }

    #[inline]
    fn send_if_long(&mut self) {
        if self.diffs.len() >= PIECE {
            let next = Vec::with_capacity(PIECE + PIECE / 8);
            self.writer.submit(Job::Append(std::mem::replace(&mut self.diffs, next)));
        }
    }
}
