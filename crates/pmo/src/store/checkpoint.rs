//! Moving the log into the image, so that the log can start again.
//!
//! Until the header moves on, the old log and the old seal tree stay valid, and every page that
//! the checkpoint overwrites is one that the log alone rebuilds. So a checkpoint can be torn
//! anywhere, or abandoned for lack of space, and simply be done again.

use std::ops::Range;

use zerocopy::FromZeros;

use super::contents::{Source, WINDOW};
use super::log::{Ending, Index, Item, Mark};
use super::seal::{Seal, place};
use super::tree::{Edit, FANOUT};
use super::{Progress, SEGMENT_PAGES, Store};
use crate::diff::Page;
use crate::{PAGE, Result, ranges};

/// A log shorter than this is not worth a checkpoint's syncs.
const SHORTEST_LOG: u64 = 4 << 20;
const SMALL_WINDOW: usize = WINDOW / 8;

impl Store {
    /// The length of log at which a checkpoint is due: long enough to outweigh rewriting its pages.
    pub(super) fn log_allowance(&self) -> u64 {
        (16 * self.contents.index.written.len * PAGE as u64).max(SHORTEST_LOG).min(self.log_limit)
    }

    pub(super) fn move_log_to_image(&mut self, progress: &Progress) -> Result<()> {
        if self.log_bytes() == 0 {
            return Ok(());
        }
        self.sync_earlier()?;
        self.tidy = false;
        let (durable, allowance) = (self.contents.header.root, self.log_allowance());
        let mut extent = self.contents.header.extent;

        let discarded = self.contents.index.discarded();
        self.take_out_of_parity(&discarded);
        let holes: Vec<Edit> = discarded.into_iter().map(|pages| (pages, Seal::hole())).collect();

        for (pages, _) in &holes {
            self.contents.image.punch_hole(pages.start * PAGE as u64..pages.end * PAGE as u64)?;
        }
        let mut root = self.contents.tree.update(durable, durable, &holes)?;

        let (total, mut done, mut next) = (self.contents.index.written.len, 0, 0);
        // Fresh memory is dear, but so is a sync for each window whose pages must be logged whole.
        let index = &self.contents.index;
        let window = if index.patched.len <= 16 && index.is_local(SMALL_WINDOW as u64) {
            SMALL_WINDOW
        } else {
            WINDOW
        };
        // Where memory is short, smaller windows only take longer.
        let sizes = std::iter::successors(Some(window), |&size| (size > 1).then_some(size / 2));
        let room = |size: usize| Page::new_vec_zeroed(size.min(total as usize)).ok();
        let mut pages = sizes.filter_map(room).next().unwrap_or_else(|| vec![[0; PAGE]]);
        let window = pages.len();
        while done < total {
            let numbers: Vec<u64> = self.contents.index.written.from(next).take(window).collect();
            let pages = &mut pages[..numbers.len()];
            self.rebuild_and_log(&numbers, pages)?;
            let edits = self.write_image(root, &numbers, pages)?;
            root = self.contents.tree.update(durable, root, &edits)?;
            let last_stored =
                edits.iter().rfind(|(pages, seal)| pages.start < SEGMENT_PAGES && !seal.is_hole());
            extent = extent.max(last_stored.map_or(0, |(pages, _)| pages.end));
            next = numbers[numbers.len() - 1] + 1;
            done += numbers.len() as u64;
            progress.report((total + done) * PAGE as u64, 2 * total * PAGE as u64);
        }
        self.halt_unless(self.contents.image.sync().and_then(|()| self.contents.tree.file.sync()))?;

        let mut header = self.contents.header;
        (header.root, header.extent, header.counters) = (root, extent, self.contents.counters);
        header.start_generation();
        let oversized = self.writer.capacity > 2 * allowance.max(SHORTEST_LOG);
        let keep = if oversized {
            allowance.next_multiple_of(PAGE as u64) + PAGE as u64
        } else {
            u64::MAX
        };
        header.log_len = header.log_len.min(keep);
        self.write_header(header)?;
        self.contents.index = Index::default();
        self.contents.end = Mark::start(header.generation);
        self.writer.rewind(self.contents.end);
        self.shorten_log(keep)
    }

    /// Rebuilds pages, and commits a whole copy of those that rest on the image.
    fn rebuild_and_log(&mut self, numbers: &[u64], pages: &mut [Page]) -> Result<()> {
        let sources = self.contents.rebuild(numbers, pages)?;
        if !sources.contains(&Source::Image) {
            return Ok(());
        }
        for at in (0..numbers.len()).filter(|&at| sources[at] == Source::Image) {
            self.push(&Item::Whole(numbers[at], &pages[at]))?;
        }
        self.finish(Ending::Commit, self.contents.counters)
    }

    /// For the leaves that are about to lose some of their pages, and not all.
    fn take_out_of_parity(&self, discarded: &[Range<u64>]) {
        let (contents, ends) = (&self.contents, discarded.iter().flat_map(|it| [it.start, it.end]));
        let mut leaves =
            Vec::from_iter(ends.filter(|end| end % FANOUT > 0).map(|end| end - end % FANOUT));
        leaves.dedup();
        for first in leaves {
            let leaving = |page| ranges::contains(discarded, page);
            let parity = contents.parity_without(contents.header.root, first, leaving);
            parity.filter(|it| !it.is_empty()).inspect(|it| contents.save_parity(first, it));
        }
    }

    /// Seals pages and writes them in place, as holes where they are zero. `root` is the tree so far.
    pub(super) fn write_image(
        &self,
        root: Seal,
        numbers: &[u64],
        pages: &mut [Page],
    ) -> Result<Vec<Edit>> {
        let mut batch = self.contents.sealer.batch();
        let seal = |(&number, page): (&u64, &mut Page)| match *page == [0; PAGE] {
            true => (number..number + 1, Seal::hole()),
            false => (number..number + 1, batch.seal(&place(0, number), page)),
        };
        let edits: Vec<Edit> = numbers.iter().zip(&mut *pages).map(seal).collect();
        let mut sealed = edits.iter().zip(&*pages);
        for group in numbers.chunk_by(|a, b| a / FANOUT == b / FANOUT) {
            let (first, leaving) =
                (group[0] - group[0] % FANOUT, |page| group.binary_search(&page).is_ok());
            let mut parity = self.contents.parity_without(root, first, leaving);
            for ((_, seal), page) in sealed.by_ref().take(group.len()) {
                parity.iter_mut().for_each(|parity| parity.toggle(page, seal));
            }
            parity.filter(|it| !it.is_empty()).inspect(|it| self.contents.save_parity(first, it));
        }
        let mut rest = &*pages;
        let alike = |a: &Edit, b: &Edit| {
            a.0.end == b.0.start
                && !a.0.end.is_multiple_of(SEGMENT_PAGES)
                && a.1.is_hole() == b.1.is_hole()
        };
        for run in edits.chunk_by(alike) {
            let (offset, bytes) = (run[0].0.start * PAGE as u64, rest[..run.len()].as_flattened());
            rest = &rest[run.len()..];
            match run[0].1.is_hole() {
                true => self.contents.image.punch_hole(offset..offset + bytes.len() as u64)?,
                false => self.contents.image.write_at(offset, bytes)?,
            }
        }
        Ok(edits)
    }
}
