//! The ways in which one page's changes reach published memory and the keeper.

use pmo::diff::{self, Changed, MAX_RECORD, Path};

use super::direct::Direct;
use super::exchange::race;
use super::loan::ZERO;
use super::patch::Patch;
use super::published::{ALL_LINES, PublishedPage, twin_of};
use super::stored::started_as_zero;
use super::{page, twin_versions};

/// Lending pays from this many pages on.
pub(super) const LENDS_FROM: usize = 256;

/// Diffs on their way to `send`.
pub(super) struct Outbox<'a, F> {
    pub path: Path,
    staging: &'a mut [u8],
    used: usize,
    pub has_lent: bool,
    send: F,
}

impl<'a, R, F: FnMut(&[u8], bool) -> R> Outbox<'a, F> {
    #[inline(always)]
    pub fn new(staging: &'a mut [u8], send: F) -> Self {
        Self { path: Path::best(), staging, used: 0, has_lent: false, send }
    }

    #[inline(always)]
    pub fn finish(&mut self) -> R {
        (self.send)(&self.staging[..self.used], true)
    }

    /// Sends what is staged.
    #[inline]
    fn flush(&mut self) {
        if self.used > 0 {
            (self.send)(&self.staging[..std::mem::take(&mut self.used)], false);
        }
    }

    /// Room for one more diff, made by sending what is staged if need be.
    #[inline(always)]
    fn room(&mut self) -> &mut [u8; MAX_RECORD] {
        if self.staging.len() - self.used < MAX_RECORD {
            self.flush();
        }
        self.staging[self.used..].first_chunk_mut().expect("room was made")
    }

    /// Merges the changed `lines` of a page and stages their diff. Says whether others had changed it too.
    #[inline(always)]
    pub fn merge(&mut self, page: usize, lines: u64, lock: fn(usize) -> PublishedPage) -> bool {
        let (path, room) = (self.path, self.room());
        let mut shared = lock(page);
        let was_current = shared.version == twin_versions()[page].get();
        let merged = page::with_copies(
            page,
            #[inline(always)]
            |mine, twin| {
                let target = match twin {
                    Some(_) => shared.change(lines),
                    None => shared.change_as_twin(lines),
                };
                path.merge(Changed { page: page as u64, bytes: mine, lines }, twin, target, room)
            },
        );
        self.used += merged.unwrap_or_else(|at| race(page, at));
        if was_current {
            twin_versions()[page].set(shared.version);
        }
        !was_current
    }

    /// Merges pages, each with its changed lines, so that no thread sees some without the others.
    #[inline]
    pub fn merge_together(&mut self, pages: &mut [(u32, u64)]) {
        pages.sort_unstable();
        pages.iter().for_each(|&(page, _)| PublishedPage::lock(page as usize).hold());
        for &(page, lines) in &*pages {
            self.merge(page as usize, lines, PublishedPage::held);
        }
    }

    /// Publishes a page by lending it, if nobody has published it before and it looks finished.
    #[inline]
    pub fn try_lend(&mut self, page: usize) -> bool {
        twin_versions()[page].get() == 0
            && started_as_zero(&(page..page + 1))
            && page::with_copies(page, |mine, _| {
                if [mine.first_chunk(), mine.last_chunk()].contains(&Some(&[0; 64])) {
                    return false;
                }
                let mut shared = PublishedPage::lock(page);
                let is_first = shared.version == 0 && twin_of(page).is_none();
                if is_first {
                    *shared.change_as_twin(ALL_LINES) = *mine;
                    twin_versions()[page].set(shared.version);
                    self.send_whole(page, &shared, true);
                }
                is_first
            })
    }

    /// Publishes what was written directly.
    #[inline(never)]
    pub fn send_direct(&mut self, direct: &Direct) {
        for run in direct.touched() {
            let lends = run.len() >= LENDS_FROM;
            for page in run {
                let mut shared = PublishedPage::lock(page);
                shared.change(ALL_LINES);
                self.send_whole(page, &shared, lends);
            }
        }
        direct.end();
    }

    #[inline]
    pub fn send_patch(&mut self, (offset, record): Patch) {
        self.used += diff::encode_in_word(offset, &record, self.room()).bytes().len();
    }

    /// Stages the diff of a published page that was zero.
    fn send_whole(&mut self, page: usize, shared: &PublishedPage, lends: bool) {
        let (path, is_lent) = (self.path, lends && shared.try_lend());
        let record = match is_lent {
            true => Some(diff::encode_empty(page as u64, self.room())),
            false => path.encode(page as u64, &ZERO, shared.bytes(), self.room()),
        };
        let length = record.map_or(0, |record| record.bytes().len());
        self.used += length;
        self.has_lent |= is_lent;
    }
}
