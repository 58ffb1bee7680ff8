//! Finds the pages that a commit must hold, and those of them that may have changed.
//!
//! Where the kernel cannot track writes, all pages may have, and the writer sorts them out by
//! their checksums.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use procfs_core::process::{MemoryMap, MemoryPageFlags, PageInfo};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use storage::PAGE;
use storage::pagemap::{self, Tracker, page};
use zerocopy::IntoBytes;

use super::mappings::{Mapping, SavedPages};
use crate::commit::feed::Feed;
use crate::store::pages::Space;
use crate::sys::memory::{Memory, push_range};
use crate::sys::proc;
use crate::sys::task::Task;
use crate::trace::remote::Remote;

/// Whether this process could track the writes of a program.
pub fn try_tracking() -> io::Result<()> {
    Tracker::own()?;
    take_descriptor(proc::own(), 0)?;
    pagemap::scan(&File::open("/proc/self/pagemap")?, 0..PAGE as u64, true, false).map(drop)
}

/// A tracker for the present address space of `process`, if the machine allows one.
pub fn tracker(process: Task, remote: &Remote) -> Option<Tracker> {
    try_tracking().ok()?;
    let fd = remote.call(libc::SYS_userfaultfd, &[pagemap::USERFAULTFD_FLAGS]).ok()?;
    let taken = take_descriptor(process, fd as i32);
    remote.close(fd).ok()?;
    Tracker::new(taken.ok()?).ok()
}

fn take_descriptor(process: Task, fd: i32) -> io::Result<std::os::fd::OwnedFd> {
    let pidfd = pidfd_open(Pid::from_raw(process.0).expect("not zero"), PidfdFlags::empty())?;
    Ok(pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty())?)
}

/// Runs of the process's own pages, each with whether it may have changed.
pub type Runs = Vec<(Range<u64>, bool)>;

/// Asks the kernel, and has it track writes from now on.
pub fn tracked(task: Task, tracker: &Tracker, mappings: &[Mapping]) -> io::Result<Runs> {
    let pagemap = File::open(proc::path(task, "pagemap"))?;
    let mut runs = Runs::new();
    for mapping in mappings.iter().filter(|mapping| mapping.saved == SavedPages::Own) {
        let scan = |range, rearm| pagemap::scan(&pagemap, range, mapping.has_file(), rearm);
        let (mut is_tracked, mut written) = (true, None::<Range<u64>>);
        for (run, bits) in scan(mapping.range.clone(), false)? {
            is_tracked &= bits & page::TRACKED != 0;
            // A page of a file that MADV_DONTNEED has reverted looks swapped out and unwritten.
            let may_be_reverted = bits & page::SWAPPED != 0 && mapping.has_file();
            let is_clean =
                bits & (page::TRACKED | page::WRITTEN) == page::TRACKED && !may_be_reverted;
            if !is_clean {
                written.get_or_insert(run.clone()).end = run.end;
            }
            runs.push((run, !is_clean));
        }
        // A mapping that cannot be tracked counts as written at each commit.
        if let Some(written) =
            written.filter(|_| is_tracked || tracker.track(&mapping.range).is_ok())
        {
            scan(written, true)?;
        }
    }
    Ok(runs)
}

/// Reads the page tables. `maps`, which must have its counts, saves reading empty reservations.
pub fn untracked(task: Task, maps: &[MemoryMap], mappings: &[Mapping]) -> io::Result<Runs> {
    let pagemap = File::open(proc::path(task, "pagemap"))?;
    let (mut own, mut buffer) = (Vec::new(), vec![0u64; 1 << 15]);
    for mapping in mappings.iter().filter(|mapping| mapping.saved == SavedPages::Own) {
        let counts =
            &maps[maps.partition_point(|map| map.address.0 < mapping.range.start)].extension.map;
        if ["Anonymous", "Swap"].iter().all(|&kind| counts.get(kind) == Some(&0)) {
            continue;
        }
        for start in mapping.range.clone().step_by(buffer.len() * PAGE) {
            let count = buffer.len().min((mapping.range.end - start) as usize / PAGE);
            pagemap.read_exact_at(buffer[..count].as_mut_bytes(), start / PAGE as u64 * 8)?;
            for (address, &entry) in (start..).step_by(PAGE).zip(&buffer[..count]) {
                let is_own = match PageInfo::parse_info(entry) {
                    PageInfo::MemoryPage(flags) => {
                        flags.contains(MemoryPageFlags::PRESENT)
                            && !flags.contains(MemoryPageFlags::FILE)
                    }
                    PageInfo::SwapPage(_) => true,
                };
                if is_own {
                    push_range(&mut own, address..address + PAGE as u64);
                }
            }
        }
    }
    Ok(own.into_iter().map(|run| (run, true)).collect())
}

/// Feeds the memory to a commit.
pub fn copy(task: Task, runs: Runs, mappings: &[Mapping], feed: &mut Feed) -> io::Result<()> {
    let whole = mappings.iter().filter_map(|mapping| match mapping.saved {
        SavedPages::UpTo(end) => Some((mapping.range.start..end, true)),
        _ => None,
    });
    let (mut live, mut changed) = (Vec::new(), Vec::new());
    for (run, may_have_changed) in runs.into_iter().chain(whole) {
        let keys = Space::MEMORY.keys(run);
        if may_have_changed || feed.everything {
            push_range(&mut changed, keys.clone());
        }
        push_range(&mut live, keys);
    }
    live.into_iter().for_each(|keys| feed.keep(keys));
    feed.copy(&changed, |ranges, buffer| Memory(task).gather(ranges, buffer))
}
