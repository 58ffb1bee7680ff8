//! What was kept since the last commit. A byte that changes many times in a window is logged once.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pmo::Result;
use pmo::diff::{self, Changes, MAX_RECORD, Path, Record};

use super::files::Files;
use crate::isolated::state::control;
use crate::isolated::tracking::collect_loan;
use crate::settings::settings;
use crate::writer::{Job, PIECE, Writer};

/// How many pages can be merged at a time, each in the place given by its number. Diffs of a page
/// whose place is taken are logged as they come.
const PLACES: usize = 8192;

/// So many buffers are kept although a window has not used them.
const FEW: usize = 64;

pub struct Window {
    writer: Writer,
    files: Files,
    places: Vec<Place>,
    /// The places that hold changes.
    taken: Vec<usize>,
    /// The buffers of the last window's places. Kept by each place, they would add up to 36 MiB
    /// over some minutes, as one page after another happens to be busy.
    #[allow(clippy::vec_box, reason = "they move to and from their places")]
    idle: Vec<Box<Changes>>,
    /// How many windows there were before this one.
    number: u64,
    diffs: Vec<u8>,
    /// How many regions there are to commit; `None` if nothing at all has changed.
    regions: Option<u64>,
    /// The time between commits, and when the first piece of this window went to the writer.
    period: Duration,
    began: Option<Instant>,
}

/// Merging costs as much as logging, so it begins with a page's third diff in a window.
const MERGED_FROM: u64 = 3;

#[derive(Clone, Default)]
struct Place {
    /// The last page that came here while the place was free.
    page: Option<u64>,
    /// The number of the window in which it came last, and how many of its diffs that has had.
    window: u64,
    diffs: u64,
    changes: Option<Box<Changes>>,
}

impl Place {
    fn is_taken(&self) -> bool {
        self.diffs >= MERGED_FROM
    }
}

impl Window {
    pub fn new(writer: Writer, files: Files, period: Duration) -> Self {
        let (places, taken, diffs) = (vec![Place::default(); PLACES], Vec::new(), Vec::new());
        let (idle, number, regions, began) = Default::default();
        Self { writer, files, places, taken, idle, number, diffs, regions, period, began }
    }

    /// Adds diffs, and counts `regions` as whole with them. An empty diff stands for a loan.
    #[inline]
    pub fn add(&mut self, diffs: &[u8], regions: u64) -> Result<()> {
        if diffs.is_empty() && regions == 0 {
            return Ok(());
        }
        *self.regions.get_or_insert(0) += regions;
        for record in diff::records(diffs) {
            let record = record.expect("threads encode whole diffs");
            if record.is_empty() {
                self.add_loan(record.page())?
            } else {
                self.add_record(&record)?
            }
            self.send_if_long();
        }
        Ok(())
    }

    fn add_loan(&mut self, page: u64) -> Result<()> {
        let mut room = [0; MAX_RECORD];
        let length = collect_loan(page as usize, |lent| {
            Path::best().encode(page, &[0; _], lent, &mut room).map(|record| record.bytes().len())
        });
        length.map_or(Ok(()), |length| self.add_record(&Record::encoded(&room[..length])))
    }

    #[inline]
    fn add_record(&mut self, record: &Record<'_>) -> Result<()> {
        let page = self.files.in_store(record.page(), &mut self.diffs)?;
        let index = (page ^ page >> 17) as usize % PLACES;
        let place = &mut self.places[index];
        if !place.is_taken() && (place.page, place.window) != (Some(page), self.number) {
            (place.page, place.window, place.diffs) = (Some(page), self.number, 0);
        }
        place.diffs += u64::from(place.page == Some(page));
        if place.page == Some(page) && place.is_taken() {
            if place.diffs == MERGED_FROM {
                self.taken.push(index);
            }
            place.changes.get_or_insert_with(|| self.idle.pop().unwrap_or_default()).add(record);
        } else {
            record.append_as(page, &mut self.diffs);
        }
        Ok(())
    }

    pub fn discard(&mut self, pages: Range<u64>) {
        self.regions.get_or_insert(0);
        for &index in &self.taken {
            if let Place { page: Some(page), changes: Some(changes), .. } = &mut self.places[index]
                && pages.contains(page)
            {
                changes.drain(*page, &mut Vec::new());
            }
        }
        let append = self.take_diffs();
        self.writer.submit(append);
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
        self.taken.sort_unstable_by_key(|&index| std::cmp::Reverse(self.places[index].page));
        self.idle.truncate(FEW);
        while let Some(index) = self.taken.pop() {
            let place = &mut self.places[index];
            place.diffs = 0;
            if let (Some(page), Some(mut changes)) = (place.page, place.changes.take()) {
                changes.drain(page, &mut self.diffs);
                self.idle.push(changes);
            }
            self.send_if_long();
        }
        (self.number, self.began) = (self.number + 1, None);
        control().overdue.store(false, Relaxed);
        Some([self.take_diffs(), Job::Commit(regions)])
    }

    #[inline]
    fn send_if_long(&mut self) {
        if self.diffs.len() >= PIECE {
            let append = self.take_diffs();
            self.writer.submit(append);
            // One huge region can keep the collector here for long.
            let began = self.began.get_or_insert_with(Instant::now);
            if began.elapsed() > 2 * self.period && !settings().explicit {
                control().overdue.store(true, Relaxed);
            }
        }
    }

    fn take_diffs(&mut self) -> Job {
        Job::Append(std::mem::replace(&mut self.diffs, self.writer.buffer()))
    }
}
