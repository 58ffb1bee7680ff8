//! Finding the pages that were written since the last commit, and encoding their changes.
//!
//! The kernel notes writes through an asynchronous userfaultfd. Where there is none, as in most
//! containers, every page in use is compared with its twin.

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

use super::memory::{DISCARDED, EXTENT};
use crate::layout::{PUBLISHED, WORKING};
use crate::os::mapping;
use crate::progress;
use crate::writer::{Job, PIECE, Writer};

/// Where the committed bytes of a page are known from. Most pages are written once, so a page gets a
/// twin only when it is committed for the second time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Committed {
    Zero,
    /// Only the store has them, so the next change is logged as a whole page.
    Stored,
    Twin,
}

pub struct Changes {
    pagemap: File,
    tracker: Option<Tracker>,
    pages: Vec<Committed>,
}

fn twin(page: usize) -> *mut Page {
    pointer(PUBLISHED.start + page * PAGE)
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
        Ok(Self { pagemap, tracker, pages: Vec::new() })
    }

    /// Reads all of the store into persistent memory, before the program uses that.
    pub fn load(&mut self, store: &Store) -> Result<()> {
        const AT_ONCE: u64 = 1024;
        let (extent, show) = (store.extent(), progress::bar("reading the store"));
        let (mut next, mut bytes) = (0, Vec::new());
        EXTENT.fetch_max(extent * PAGE as u64, Relaxed);
        self.pages.resize(extent as usize, Committed::Zero);
        while let Some(first) = store.next_used(next).filter(|&page| page < extent) {
            show(first, extent);
            next = extent.min(first + AT_ONCE);
            bytes.resize((next - first) as usize * PAGE, 0);
            store.read(first, &mut bytes)?;
            let pages = (first as usize..).zip(bytes.as_chunks::<PAGE>().0);
            for (page, bytes) in pages.filter(|(_, bytes)| **bytes != [0; PAGE]) {
                // SAFETY: the page is mapped, and no other thread uses it yet.
                unsafe { pointer::<Page>(WORKING.start + page * PAGE).write(*bytes) };
                self.pages[page] = Committed::Stored;
                if self.tracker.is_none() {
                    // SAFETY: the twins are this value's alone.
                    unsafe { twin(page).write(*bytes) };
                    self.pages[page] = Committed::Twin;
                }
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
        let end = written.last().map_or(0, |run| run.end);
        self.pages.resize(self.pages.len().max(end), Committed::Zero);
        let (mut diffs, mut copy, mut room) = (writer.buffer(), [0; PAGE], [0; MAX_RECORD]);
        for page in written.into_iter().flatten() {
            let length = self.encode(page, &mut copy, &mut room);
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
        let end = pages.end.min(self.pages.len());
        let known = &mut self.pages[pages.start.min(end)..end];
        let had_data = known.iter().any(|&page| page != Committed::Zero);
        if had_data {
            known.fill(Committed::Zero);
            let twins = twin(pages.start).addr()..twin(end).addr();
            // SAFETY: no page there has a twin any more.
            let _ = unsafe { mapping::advise(&twins, libc::MADV_DONTNEED) };
            writer.submit(Job::Discard(pages.start as u64..end as u64));
        }
        had_data
    }

    /// Encodes the diff of a page, and returns its length.
    #[inline]
    fn encode(&mut self, page: usize, copy: &mut Page, room: &mut [u8; MAX_RECORD]) -> usize {
        // SAFETY: the page is mapped. The twins are this value's alone.
        let (now, twin) =
            unsafe { (Racing::at(pointer(WORKING.start + page * PAGE)), &mut *twin(page)) };
        let (path, committed) = (Path::best(), self.pages[page]);
        let lines = match committed {
            Committed::Twin => path.changed_lines_of_racing(twin, now),
            _ => u64::MAX,
        };
        if lines == 0 {
            return 0;
        }
        path.copy_racing(now, copy);
        match committed {
            Committed::Zero if self.tracker.is_some() || *copy == [0; PAGE] => {
                let length =
                    path.encode(page as u64, &[0; PAGE], copy, room).map(|it| it.bytes().len());
                self.pages[page] = length.map_or(Committed::Zero, |_| Committed::Stored);
                return length.unwrap_or(0);
            }
            Committed::Zero => twin.fill(0),
            // Against its complement, every byte has changed.
            Committed::Stored => twin.iter_mut().zip(&*copy).for_each(|(old, new)| *old = !new),
            Committed::Twin => {}
        }
        self.pages[page] = Committed::Twin;
        let changed = Changed { page: page as u64, bytes: copy, lines };
        path.merge(changed, None, twin, room).expect("only a second twin can conflict")
    }
}
