//! Finds the pages that a commit must hold, and those of them that may have changed.
//!
//! Where the kernel cannot track writes, all pages may have, and the writer sorts them out by
//! their checksums. A page that a forked process still shares with its parent is stored only for
//! the parent, and comes back by forking that again.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use procfs_core::process::{MemoryMap, MemoryPageFlags, PageInfo};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use serde::{Deserialize, Serialize};
use storage::pagemap::{self, Tracker, page};
use storage::{PAGE, checksum};
use zerocopy::IntoBytes;

use super::huge;
use super::mappings::Mapping;
use crate::ranges::{Ranges, difference, intersection};
use crate::store::pages::Space;
use crate::sys::memory::{Memory, push_range};
use crate::sys::task::Task;
use crate::sys::{parallel, proc};
use crate::trace::handle::Handle;

/// The bytes that are compared at a time.
const PIECE: u64 = 1 << 20;
/// Page tables are scanned in multiples of this many bytes, which no huge page crosses.
const SCANNED: u64 = 128 << 20;

/// Where a commit has a process's pages.
#[derive(Serialize, Deserialize)]
pub struct Pages {
    pub space: Space,
    /// Those that are the parent's at the same addresses.
    pub inherited: Ranges,
    /// The bytes in the space.
    pub stored: u64,
}

/// The pages that a process has its own copy of, or shares only with relatives.
pub struct Scan {
    pub task: Task,
    pub own: Ranges,
    pub changed: Ranges,
    /// Huge pages, whose tracking is as it was.
    pub huge: Ranges,
    /// Of the pages that children have been compared with, by address.
    checksums: HashMap<u64, u64>,
}

/// Whether this process could track the writes of a program.
pub fn try_tracking() -> io::Result<()> {
    Tracker::own()?;
    pidfd_getfd(pidfd_open(getpid(), PidfdFlags::empty())?, 0, PidfdGetfdFlags::empty())?;
    pagemap::scan(&File::open("/proc/self/pagemap")?, 0..PAGE as u64, true, false).map(drop)
}

/// A tracker for the present address space of a process, if the machine allows one.
pub fn tracker(handle: &Handle) -> Option<Tracker> {
    static IS_ALLOWED: LazyLock<bool> = LazyLock::new(|| try_tracking().is_ok());
    let remote = IS_ALLOWED.then(|| handle.remote())?.ok()?;
    let fd = remote.call(libc::SYS_userfaultfd, &[pagemap::USERFAULTFD_FLAGS]).ok()?;
    let taken = handle.take(fd as i32);
    remote.close(fd).ok()?;
    Tracker::new(taken.ok()?.into()).ok()
}

impl Scan {
    fn new(task: Task, own: Ranges, changed: Ranges) -> Self {
        Self { task, own, changed, huge: Vec::new(), checksums: HashMap::new() }
    }

    /// Asks the kernel, and has it track writes from now on, but for those to huge pages.
    pub fn tracked(task: Task, tracker: &Tracker, mappings: &[Mapping]) -> io::Result<Self> {
        let pagemap = File::open(proc::path(task, "pagemap"))?;
        let mut scan = Self::new(task, Vec::new(), Vec::new());
        for mapping in mappings.iter().filter(|mapping| mapping.has_own_pages()) {
            // Telling the pages of a file from copies takes the kernel many times as long as the rest.
            let not_own = page::ZERO | if mapping.has_file() { page::FILE } else { 0 };
            let Some(is_tracked) = pagemap::is_tracked(&pagemap, &mapping.range, not_own)? else {
                continue;
            };
            // A mapping that cannot be tracked counts as written at each commit.
            let rearm = is_tracked || tracker.track(&mapping.range).is_ok();
            let Range { start, end } = mapping.range;
            let step =
                (end - start).div_ceil(4 * *parallel::THREADS as u64).next_multiple_of(SCANNED);
            let pieces: Vec<_> = storage::ranges::pieces(start..end, step).collect();
            let walk = |piece: &Range<u64>| walk(&pagemap, piece, not_own, rearm);
            for runs in parallel::map(&pieces, 2, walk) {
                for (run, bits) in runs? {
                    // A page of a file that MADV_DONTNEED has reverted looks swapped out and unwritten.
                    let may_be_reverted = bits & page::SWAPPED != 0 && mapping.has_file();
                    if !is_tracked || bits & page::WRITTEN != 0 || may_be_reverted {
                        push_range(&mut scan.changed, run.clone());
                    }
                    if rearm && bits & page::HUGE != 0 {
                        push_range(&mut scan.huge, run.clone());
                    }
                    push_range(&mut scan.own, run);
                }
            }
        }
        Ok(scan)
    }

    /// Reads the page tables. `maps`, which must have its counts, saves reading empty reservations.
    pub fn untracked(task: Task, maps: &[MemoryMap], mappings: &[Mapping]) -> io::Result<Self> {
        let is_used = |mapping: &&Mapping| {
            let map = &maps[maps.partition_point(|map| map.address.0 < mapping.range.start)];
            mapping.has_own_pages()
                && ["Anonymous", "Swap"].iter().any(|&kind| map.extension.map.get(kind) != Some(&0))
        };
        let used: Ranges =
            mappings.iter().filter(is_used).map(|mapping| mapping.range.clone()).collect();
        let own = pages_where(task, &used, |page| match page {
            PageInfo::MemoryPage(flags) => {
                flags.contains(MemoryPageFlags::PRESENT) && !flags.contains(MemoryPageFlags::FILE)
            }
            PageInfo::SwapPage(_) => true,
        })?;
        Ok(Self::new(task, own.clone(), own))
    }

    /// The pages within `forked` that equal the parent's. Those in `before` did at the last commit.
    pub fn inherited(
        &self,
        parent: &mut Self,
        forked: &[Range<u64>],
        before: &[Range<u64>],
    ) -> io::Result<Ranges> {
        let common = intersection(&intersection(forked, &self.own), &parent.own);
        let before = intersection(before, &common);
        let mut same = difference(&difference(&before, &self.changed), &parent.changed);
        // A page that is neither changed nor was inherited is in the store already.
        let doubtful = difference(
            &crate::ranges::union(&before, &intersection(&common, &self.changed)),
            &same,
        );
        let shared = pages_where(
            self.task,
            &doubtful,
            |page| !matches!(page, PageInfo::MemoryPage(flags) if flags.contains(MemoryPageFlags::MMAP_EXCLUSIVE)),
        )?;
        for piece in shared.into_iter().flat_map(|run| storage::ranges::pieces(run, PIECE)) {
            let addresses = piece.clone().step_by(PAGE);
            if addresses.clone().any(|address| !parent.checksums.contains_key(&address)) {
                parent.checksums.extend(addresses.clone().zip(checksums(parent.task, &piece)?));
            }
            for (address, checksum) in addresses.zip(checksums(self.task, &piece)?) {
                if parent.checksums[&address] == checksum {
                    push_range(&mut same, address..address + PAGE as u64);
                }
            }
        }
        Ok(storage::ranges::joined(same))
    }
}

/// The runs of pages in `range` that lack the bits `not_own`, in order and each with its bits.
fn walk(
    pagemap: &File,
    range: &Range<u64>,
    not_own: u64,
    rearm: bool,
) -> io::Result<Vec<(Range<u64>, u64)>> {
    let told = page::WRITTEN | page::SWAPPED | page::HUGE;
    let small = pagemap::find(pagemap, range.clone(), 0, not_own | page::HUGE, told, rearm)?;
    let (mut runs, mut from) = (Vec::with_capacity(small.len()), range.start);
    for run in small.into_iter().chain([(range.end..range.end, 0)]) {
        // What was skipped as huge may have been split since.
        if run.0.start - from >= huge::SIZE {
            runs.extend(pagemap::find(pagemap, from..run.0.start, 0, not_own, told, false)?);
        }
        from = run.0.end;
        runs.push(run);
    }
    Ok(runs)
}

fn checksums(task: Task, range: &Range<u64>) -> io::Result<Vec<u64>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    Memory(task).gather(std::slice::from_ref(range), &mut bytes, true)?;
    Ok(bytes.chunks(PAGE).map(checksum::of).collect())
}

/// The pages within `ranges` whose entries in the page tables pass `test`.
fn pages_where(
    task: Task,
    ranges: &[Range<u64>],
    test: impl Fn(PageInfo) -> bool,
) -> io::Result<Ranges> {
    let mut found = Vec::new();
    if ranges.is_empty() {
        return Ok(found);
    }
    let pagemap = File::open(proc::path(task, "pagemap"))?;
    for piece in ranges.iter().flat_map(|range| storage::ranges::pieces(range.clone(), 128 * PIECE))
    {
        let mut entries = vec![0u64; (piece.end - piece.start) as usize / PAGE];
        pagemap.read_exact_at(entries.as_mut_bytes(), piece.start / PAGE as u64 * 8)?;
        for (address, entry) in piece.step_by(PAGE).zip(entries) {
            if test(PageInfo::parse_info(entry)) {
                push_range(&mut found, address..address + PAGE as u64);
            }
        }
    }
    Ok(found)
}

/// The pages within `candidates` that are guards: not even the tracer can read those.
pub fn guards(task: Task, candidates: &[Range<u64>]) -> io::Result<Ranges> {
    let absent = pages_where(task, candidates, |page| matches!(page, PageInfo::SwapPage(_)))?;
    let mut found = Vec::new();
    for address in absent.into_iter().flat_map(|run| run.step_by(PAGE)) {
        if Memory(task).forced()?.read_at(&mut [0], address).is_err() {
            push_range(&mut found, address..address + PAGE as u64);
        }
    }
    Ok(found)
}
