//! Finding the pages that were written since the last commit, and encoding their changes.
//!
//! The kernel notes writes through an asynchronous userfaultfd. Where there is none, as in most
//! containers, every page in use is looked at. [Digests](super::digests) tell which lines have changed.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::Ordering::Relaxed;

use pmo::diff::{Changed, MAX_RECORD, Page, Path, Racing};
use pmo::storage::pagemap::{self, Tracker, page};
use pmo::store::Store;
use pmo::{PAGE, Result};

use super::digests::{Digests, LINE, Lines};
use super::memory::{DISCARDED, EXTENT};
use crate::layout::WORKING;
use crate::os::mapping;
use crate::progress;
use crate::writer::{Job, PIECE, Writer};

pub struct Changes {
    pagemap: File,
    tracker: Option<Tracker>,
    digests: Digests,
}

fn pages_of(addresses: Range<usize>) -> Range<usize> {
    (addresses.start - WORKING.start) / PAGE..(addresses.end - WORKING.start) / PAGE
}

impl Changes {
    pub fn new() -> io::Result<Self> {
        let pagemap = File::open("/proc/self/pagemap")?;
        let all = WORKING.start as u64..WORKING.end as u64;
        let tracker = Tracker::own().ok().filter(|tracker| {
            tracker
                .track(&all)
                .and_then(|()| pagemap::scan(&pagemap, all.clone(), false, false))
                .is_ok()
        });
        Ok(Self { pagemap, tracker, digests: Digests::new()? })
    }

    /// Reads all of the store into persistent memory, before the program uses that.
    pub fn load(&mut self, store: &Store) -> Result<()> {
        const AT_ONCE: u64 = 1024;
        let (extent, show) = (store.extent(), progress::bar("reading the store"));
        let (mut next, mut bytes) = (0, Vec::new());
        EXTENT.fetch_max(extent * PAGE as u64, Relaxed);
        while let Some(first) = store.next_used(next).filter(|&page| page < extent) {
            show(first, extent);
            next = extent.min(first + AT_ONCE);
            bytes.resize((next - first) as usize * PAGE, 0);
            store.read(first, &mut bytes)?;
            let pages = (first as usize..).zip(bytes.as_chunks::<PAGE>().0);
            for (page, bytes) in pages.filter(|(_, bytes)| **bytes != [0; PAGE]) {
                // SAFETY: the page is mapped, and no other thread uses it yet.
                unsafe { pointer::<Page>(WORKING.start + page * PAGE).write(*bytes) };
                self.digests.update(page, bytes);
            }
        }
        show(extent, extent);
        Ok(())
    }

    /// The pages that may have changed. With `forget`, they count as unwritten from now on.
    pub fn written(&self, forget: bool) -> io::Result<Vec<Range<usize>>> {
        let mut runs = Vec::new();
        if self.tracker.is_some() {
            let all = WORKING.start as u64..WORKING.end as u64;
            let found = pagemap::find(
                &self.pagemap,
                all,
                page::WRITTEN,
                page::ZERO,
                page::WRITTEN,
                forget,
            )?;
            runs.extend(
                found.into_iter().map(|(run, _)| pages_of(run.start as usize..run.end as usize)),
            );
        } else {
            let used = (EXTENT.load(Relaxed) as usize).next_multiple_of(PAGE);
            mapping::each_used(&self.pagemap, &(WORKING.start..WORKING.start + used), |run| {
                runs.push(pages_of(run.clone()));
                Ok(0)
            })?;
        }
        Ok(runs)
    }

    /// Gives `writer` all that has changed, and says whether there was any. No thread may be inside.
    pub fn collect(&mut self, writer: &mut Writer) -> io::Result<bool> {
        let mut any = false;
        for bytes in DISCARDED.lock().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default() {
            any |= self.discard(writer, bytes.start as usize / PAGE..bytes.end as usize / PAGE);
        }
        let written = self.written(true)?;
        let (mut diffs, mut copies, mut room) = (writer.buffer(), [[0; PAGE]; 2], [0; MAX_RECORD]);
        for page in written.into_iter().flatten() {
            let length = self.encode(page, &mut copies, &mut room);
            diffs.extend_from_slice(&room[..length]);
            any |= length > 0;
            if diffs.len() >= PIECE {
                let full = std::mem::replace(&mut diffs, writer.buffer());
                writer.submit(Job::Append(full));
            }
        }
        writer.submit(Job::Append(diffs));
        Ok(any)
    }

    /// Says whether the store had anything there.
    fn discard(&mut self, writer: &mut Writer, pages: Range<usize>) -> bool {
        let used = self.digests.clear(pages);
        used.map(|used| writer.submit(Job::Discard(used.start as u64..used.end as u64))).is_some()
    }

    /// Encodes the diff of a page, and returns its length.
    #[inline]
    fn encode(
        &mut self,
        page: usize,
        [now, old]: &mut [Page; 2],
        room: &mut [u8; MAX_RECORD],
    ) -> usize {
        let path = Path::best();
        // SAFETY: the page is mapped.
        path.copy_racing(unsafe { Racing::at(pointer(WORKING.start + page * PAGE)) }, now);
        let Lines { changed: lines, were_zero } = self.digests.update(page, now);
        let pairs = old.as_chunks_mut::<LINE>().0.iter_mut().zip(now.as_chunks::<LINE>().0);
        for (index, (old, now)) in pairs.enumerate().filter(|(index, _)| lines >> index & 1 != 0) {
            // Against its complement, every byte has changed.
            *old = if were_zero >> index & 1 != 0 { [0; LINE] } else { now.map(|byte| !byte) };
        }
        let changed = Changed { page: page as u64, bytes: now, lines };
        if lines == 0 {
            0
        } else {
            path.merge(changed, None, old, room).expect("only a second twin can conflict")
        }
    }
}
