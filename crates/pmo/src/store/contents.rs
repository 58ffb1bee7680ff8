//! The committed pages of a store: the image, verified, with the log laid over it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::header::{CLEAN, Counters, Header, IMAGE, Label, SEALS, SEALS_SPARE, TIDY, open_log};
use super::log::{self, Index, Item, Mark, Scan};
use super::seal::{Sealer, place};
use super::segments::Segments;
use super::tree::{FANOUT, SEGMENT_BYTES, Tree};
use super::{MAX_PAGES, PoolOptions, Progress, SEGMENT_PAGES};
use crate::diff::Page;
use crate::storage::spare::{self, Striped, is_unreadable};
use crate::storage::{Access, SECTOR, Storage};
use crate::{Error, PAGE, Result};

/// How many pages are rebuilt at once.
pub(super) const WINDOW: usize = if cfg!(test) { 8 } else { 16 << 10 };

/// Where a rebuilt page came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// Nowhere yet.
    Unread,
    /// It rests on the image, which must not be overwritten before the log has the whole page.
    Image,
    /// The log alone rebuilds it.
    Log,
    /// It rests on the image, which is damaged or was torn by a checkpoint.
    Broken,
}

/// A store's pages as of its last commit.
pub struct Contents {
    pub(super) log: Arc<Striped>,
    pub(super) image: Segments,
    pub(super) tree: Tree,
    pub(super) sealer: Sealer,
    pub(super) header: Header,
    /// The stored bytes of the pages of the image that had to be rebuilt.
    pub(super) mended: Mutex<BTreeMap<u64, Box<Page>>>,
    pub(super) index: Index,
    /// The end of the last commit.
    pub(super) end: Mark,
    pub(super) counters: Counters,
}

/// What opening found at the end of the log.
pub(super) struct Tail {
    /// Up to here, the log is known to have been synced.
    pub confirmed: u64,
    /// The last commit is a prepared transaction that only the registry knows as decided.
    pub decided: bool,
    /// Later commits were made, and are lost. Only a repair gets this far.
    pub is_cut: bool,
}

impl Contents {
    pub(super) fn open(
        storage: &Arc<dyn Storage>,
        access: Access,
        pool: &PoolOptions<'_>,
        progress: &Progress,
    ) -> Result<(Self, Tail)> {
        let (log, sealer) = (Arc::new(open_log(&**storage, access)?), Sealer::new(pool.key));
        let (mut header, copies) = Header::read(&log)?;
        header.authenticate(&*log.file, &sealer)?;
        if copies == 0 {
            // The spare may lag, so the log is searched as after a crash.
            header.flags &= !(CLEAN | TIDY);
        }
        // In persistent memory, a power cut can tear one copy.
        if copies < if log.file.atomic_write() < SECTOR { 1 } else { 2 } {
            log.mender.report(log.file.path());
        }
        let names = storage.list()?;
        let image = Segments::open(storage, &names, (IMAGE, SEGMENT_PAGES * PAGE as u64), access)?;
        if header.extent > SEGMENT_PAGES || image.first().size()? < header.extent * PAGE as u64 {
            let cause = format!("the file is cut short: it should have {} pages", header.extent);
            return Err(Error::damaged(image.path(0), cause));
        }
        let seals = Segments::open(storage, &names, (SEALS, SEGMENT_BYTES), access)?;
        let spare = spare::open(&**storage, SEALS, access).and_then(|_| {
            Segments::open(storage, &names, (SEALS_SPARE, SEGMENT_BYTES), access).ok()
        });
        // If the header's copy were stale, a stale spare would "mend" the newer pages.
        let spare = spare.filter(|_| copies > 0 || pool.salvages);
        let mut tree = Tree::new(seals, spare, log.mender.clone(), sealer.clone());
        tree.is_salvaged = pool.salvages;
        if !pool.salvages {
            tree.leaf(header.root, 0)?;
        }
        tree.rest();
        let Scan { mut index, mut end, mut counters, confirmed, prepared, broken } =
            log::scan((&log, &sealer), (&header, copies == 0), pool, progress)?;
        let is_cut = broken.is_some();
        broken.filter(|_| !pool.salvages).map_or(Ok(()), Err)?;
        let mut decided = false;
        if let Some((transaction, prepared_end, prepared_counters)) = prepared {
            decided = pool.is_decided(transaction, storage.path())?;
            if decided {
                (end, counters) = (prepared_end, prepared_counters);
            }
        }
        index.truncate(end.offset);
        let mended = Mutex::default();
        let contents = Self { log, image, tree, sealer, header, mended, index, end, counters };
        Ok((contents, Tail { confirmed, decided, is_cut }))
    }

    /// The number of a page from which on all of the first segment are zero.
    pub fn extent(&self) -> u64 {
        self.header.extent.max(self.index.extent)
    }

    /// The first page from `page` on that may be other than zero.
    pub fn next_used(&self, page: u64) -> Option<u64> {
        // Where the tree is damaged, reading the page will say so.
        let stored = self.tree.next_stored(self.header.root, page).unwrap_or(Some(page));
        stored.into_iter().chain(self.index.written.from(page).next()).min()
    }

    pub(crate) fn label(&self) -> &Label {
        &self.header.label
    }

    pub(crate) fn is_in_persistent_memory(&self) -> bool {
        self.log.file.atomic_write() < SECTOR
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.header.is_encrypted()
    }

    /// The first image file has at least this many pages, and no other page of it is stored.
    pub(crate) fn image_pages(&self) -> u64 {
        self.header.extent
    }

    /// The next run of the first image file that is no hole.
    pub(crate) fn next_image_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.image.first().next_data(offset)
    }

    /// The pages that the log discards, sorted.
    pub(crate) fn discarded(&self) -> Vec<Range<u64>> {
        self.index.discarded()
    }

    /// What the store has done since it was made.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// The bytes of log since the last checkpoint.
    pub fn log_bytes(&self) -> u64 {
        self.end.offset - PAGE as u64
    }

    /// Fills `buffer` with verified, committed bytes from the start of `first_page` on.
    pub fn read(&self, first_page: u64, buffer: &mut [u8]) -> Result<()> {
        if first_page.saturating_add(buffer.len().div_ceil(PAGE) as u64) > MAX_PAGES {
            return Err(super::beyond_the_end(first_page.max(MAX_PAGES)));
        }
        let ((pages, rest), mut first) = (buffer.as_chunks_mut(), first_page);
        for window in pages.chunks_mut(WINDOW) {
            let numbers: Vec<u64> = (first..first + window.len() as u64).collect();
            self.rebuild(&numbers, window)?;
            first += window.len() as u64;
        }
        if !rest.is_empty() {
            let mut last = [[0; PAGE]];
            self.rebuild(&[first], &mut last)?;
            rest.copy_from_slice(&last[0][..rest.len()]);
        }
        Ok(())
    }

    /// Fills `buffer` with verified, committed bytes from byte `offset` on.
    pub fn read_bytes(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let (page, skip) = (offset / PAGE as u64, offset as usize % PAGE);
        let (head, rest) = buffer.split_at_mut(buffer.len().min((PAGE - skip) % PAGE));
        if !head.is_empty() {
            let mut first = [0; PAGE];
            self.read(page, &mut first)?;
            head.copy_from_slice(&first[skip..skip + head.len()]);
        }
        self.read(offset.div_ceil(PAGE as u64), rest)
    }

    /// Fills `pages` with the pages that have the sorted `numbers`.
    pub(super) fn rebuild(&self, numbers: &[u64], pages: &mut [Page]) -> Result<Vec<Source>> {
        self.mending(numbers, || self.rebuild_as_found(numbers, pages))
    }

    /// Like `rebuild`, but a broken page is left with whatever bytes it has.
    pub(super) fn rebuild_as_found(
        &self,
        numbers: &[u64],
        pages: &mut [Page],
    ) -> Result<Vec<Source>> {
        let mut sources = vec![Source::Unread; numbers.len()];
        self.load(numbers, pages, &mut sources, |page| self.index.patched.contains(page))?;
        self.index.replay((&self.log, &self.sealer), self.end.offset, numbers, |item| {
            let range = item.pages();
            let first = numbers.partition_point(|&page| page < range.start);
            for at in (first..numbers.len()).take_while(|&at| numbers[at] < range.end) {
                let applied = item.apply(&mut pages[at]);
                applied.map_err(|cause| Error::damaged(self.log.file.path(), cause.to_string()))?;
                if !matches!(item, Item::Diff(..)) {
                    sources[at] = Source::Log;
                }
            }
            Ok(())
        })?;
        self.load(numbers, pages, &mut sources, |_| true).map(|()| sources)
    }

    /// Like `rebuild`, for pages that the log does not change.
    pub(crate) fn read_image(&self, numbers: &[u64], pages: &mut [Page]) -> Result<()> {
        let read = || {
            let mut sources = vec![Source::Unread; numbers.len()];
            self.load(numbers, pages, &mut sources, |_| true).map(|()| sources)
        };
        self.mending(numbers, read).map(drop)
    }

    /// Calls `read` until no page is broken, or one cannot be mended.
    fn mending(
        &self,
        numbers: &[u64],
        mut read: impl FnMut() -> Result<Vec<Source>>,
    ) -> Result<Vec<Source>> {
        loop {
            let (sources, mut is_whole) = (read()?, true);
            for (&page, _) in numbers.iter().zip(&sources).filter(|it| *it.1 == Source::Broken) {
                is_whole = false;
                self.mend(page)?.then_some(()).ok_or_else(|| self.damaged_page(page))?;
            }
            if is_whole {
                return Ok(sources);
            }
        }
    }

    pub(super) fn damaged_page(&self, page: u64) -> Error {
        Error::damaged(
            self.image.path(page * PAGE as u64),
            format!("page {} is missing or fails its integrity check", page % SEGMENT_PAGES),
        )
    }

    /// Reads from the image those unread pages that are `wanted`.
    fn load(
        &self,
        numbers: &[u64],
        pages: &mut [Page],
        sources: &mut [Source],
        wanted: impl Fn(u64) -> bool,
    ) -> Result<()> {
        let todo: Vec<usize> = (0..numbers.len())
            .filter(|&at| sources[at] == Source::Unread && wanted(numbers[at]))
            .collect();
        let mut opener = self.sealer.opener();
        for group in todo.chunk_by(|&a, &b| numbers[a] / FANOUT == numbers[b] / FANOUT) {
            let leaf = match self.tree.leaf(self.header.root, numbers[group[0]]) {
                // The log may yet replace these pages. If not, mending them fails with this error.
                Err(Error::Damaged { .. }) => None,
                leaf => Some(leaf?),
            };
            let seal = |at: usize| Some(&leaf.as_ref()?[(numbers[at] % FANOUT) as usize]);
            let is_hole = |at: usize| seal(at).is_some_and(|seal| seal.is_hole());
            let alike =
                |&a: &usize, &b: &usize| numbers[a] + 1 == numbers[b] && is_hole(a) == is_hole(b);
            for run in group.chunk_by(alike).map(|run| run[0]..run[0] + run.len()) {
                let bytes = pages[run.clone()].as_flattened_mut();
                if is_hole(run.start) {
                    bytes.fill(0);
                    sources[run].fill(Source::Log);
                    continue;
                }
                let offset = |at: usize| numbers[at] * PAGE as u64;
                // An interrupted checkpoint may have cut off pages that the log discards.
                let whole = match self.image.read_at(offset(run.start), bytes) {
                    Err(error)
                        if matches!(error, Error::Damaged { .. }) || is_unreadable(&error) =>
                    {
                        false
                    }
                    outcome => outcome.map(|()| true)?,
                };
                for at in run {
                    let (number, page) = (numbers[at], &mut pages[at]);
                    let mut open = |page: &mut Page| {
                        seal(at).is_some_and(|seal| opener.open(&place(0, number), page, seal))
                    };
                    let is_read = whole || self.image.read_at(offset(at), page).is_ok();
                    sources[at] = Source::Image;
                    if is_read && open(page) {
                        continue;
                    }
                    let mut mended = self.mended.lock().get(&number).cloned();
                    match mended.take_if(|mended| open(mended)) {
                        Some(mended) => *page = *mended,
                        None if is_read && !self.sealer.encrypts() => sources[at] = Source::Broken,
                        None => (*page, sources[at]) = ([0; PAGE], Source::Broken),
                    }
                }
            }
        }
        Ok(())
    }
}
