//! Asking the kernel which pages of a mapping may differ from the pool's last commit.
//!
//! A page that was ever written is private, and the page map shows that on any kernel. Where
//! asynchronous userfaultfd write-protection is allowed, private pages that no longer change are
//! protected, and drop out of the answer until they are written again.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use storage::pagemap::{self, Tracker, page};
use zerocopy::IntoBytes;

use super::Mapping;
use crate::pool::fork::PerProcess;
use crate::{PAGE, ranges};

const BYTES: u64 = PAGE as u64;

/// The runs of pages that are private and, if some are `protected`, not among those.
///
/// `None` if the page map cannot tell: there is no /proc, or the mapping has been made
/// shared memory. The first page is always private and never protected, and so shows whether it can.
pub(in crate::pool) fn private_pages(
    mapping: &Mapping,
    protected: bool,
) -> Option<Vec<Range<u64>>> {
    // Unlike the process's, the thread's page map also works once the main thread has ended.
    let map = File::open("/proc/thread-self/pagemap").ok()?;
    let runs = scan(&map, mapping, protected).or_else(|_| read(&map, mapping)).ok()?;
    (runs.first()?.start == 0).then_some(runs)
}

/// Linux 6.7 and later skip what is not populated.
fn scan(map: &File, mapping: &Mapping, protected: bool) -> io::Result<Vec<Range<u64>>> {
    let base = mapping.address() as u64;
    let file_end = base + mapping.file_end().clamp(BYTES, mapping.size());
    let (mut runs, with) = (Vec::new(), if protected { page::WRITTEN } else { 0 });
    // Asking whether a page is a file's costs a cache miss, so ask only where it can be.
    for (range, without) in [(base..file_end, page::FILE), (file_end..base + mapping.size(), 0)] {
        let found = pagemap::find(map, range, with, without, 0, false)?;
        runs.extend(
            found.iter().map(|(run, _)| (run.start - base) / BYTES..(run.end - base) / BYTES),
        );
    }
    Ok(runs)
}

fn read(map: &File, mapping: &Mapping) -> io::Result<Vec<Range<u64>>> {
    let (first, pages) = (mapping.address() as u64 / BYTES, mapping.size() / BYTES);
    let (mut written, mut entries) = (Vec::new(), vec![0u64; pages.min(8192) as usize]);
    for start in (0..pages).step_by(entries.len()) {
        entries.truncate((pages - start) as usize);
        map.read_exact_at(entries.as_mut_bytes(), (first + start) * 8)?;
        // Bit 63 is "present", 62 "swapped", and 61 "a file's or shared".
        let private =
            (start..).zip(&entries).filter(|&(_, entry)| entry >> 62 != 0 && entry >> 61 & 1 == 0);
        private.for_each(|(page, _)| ranges::push(&mut written, page));
    }
    Ok(written)
}

/// Write-protects pages in such a way that the kernel lifts the protection by itself.
pub(in crate::pool) struct Protector(Tracker);

impl Protector {
    pub fn shared() -> &'static Option<Self> {
        static SHARED: PerProcess<OnceLock<Option<Protector>>> = PerProcess::new();
        SHARED.get().get_or_init(Self::new)
    }

    /// `None` where the kernel or a container forbids it, or a tracer may be using the same bits.
    fn new() -> Option<Self> {
        (procfs::process::Process::myself().ok()?.status().ok()?.tracerpid == 0).then_some(())?;
        Tracker::own().ok().map(Self)
    }

    /// Protects `pages` of `mapping`. A page that stays unprotected only costs time.
    pub fn protect(&self, mapping: &Mapping, pages: &[Range<u64>]) -> io::Result<()> {
        let base = mapping.address() as u64;
        self.0.track(&(base..base + mapping.size()))?;
        pages
            .iter()
            .try_for_each(|run| self.0.rearm(&(base + run.start * BYTES..base + run.end * BYTES)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;

    use super::*;

    #[test]
    fn both_ways_of_asking_find_the_written_pages() {
        let mut mapping = Mapping::reserve(64 << 20).unwrap();
        let image = tempfile::tempfile().unwrap();
        image.set_len(1 << 20).unwrap();
        mapping.advise_huge_pages(false);
        mapping.map((&image, 0), BYTES..1 << 20).unwrap();
        mapping.size.store(64 << 20, Ordering::Relaxed);
        mapping.get(5 * BYTES, &mut [0]);
        let pages = || [0, 7].into_iter().chain((9000..11000).step_by(2));
        pages().for_each(|page| mapping.put(page * BYTES, &[1]));
        let expected: Vec<_> = pages().map(|page| page..page + 1).collect();
        assert_eq!(read(&File::open("/proc/self/pagemap").unwrap(), &mapping).unwrap(), expected);
        assert_eq!(private_pages(&mapping, false).unwrap(), expected);
    }
}
