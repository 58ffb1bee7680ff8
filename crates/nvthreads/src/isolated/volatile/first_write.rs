//! Volatile memory that is protected until it is written: private mappings of files, which are copied
//! only then, and watched memory. A write opens the part around it, in every thread.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use domains::fault::{Access, Fault};
use libc::{PROT_READ, PROT_WRITE};

use super::Space;
use crate::isolated::state::{Local, Use, control};
use crate::layout::{self, overlap, table};
use crate::os::{Errno, Outcome, mapping, stop};

/// A smaller mapping is copied at once, which costs less than to interrupt every thread for it.
pub(super) const UNCOPIED_FROM: usize = 256 << 10;

/// How much a write opens: of a file, and of watched memory. Beside an open part it opens as much
/// again, up to `WIDEST`.
const FILE_STEP: usize = 64 << 10;
const WATCH_STEP: usize = 16 << 10;
const WIDEST: usize = 4 << 20;

/// With more areas than this a write opens all of its area, to stay clear of `vm.max_map_count`.
const MANY_AREAS: usize = 8192;

/// It changes under the lock of the world.
struct Table {
    /// All such memory lies between these, which spares most system calls that lock.
    start: AtomicUsize,
    end: AtomicUsize,
    openings: AtomicU64,
}

table!(fn first_writes() -> Table = layout::FIRST_WRITES);

#[inline]
fn may_wait(range: &Range<usize>) -> bool {
    overlap(range, &(first_writes().start.load(Relaxed)..first_writes().end.load(Relaxed)))
}

/// Call before the kernel writes to `range`, since it would fail and not fault.
#[inline]
pub fn before_write(local: &Local, range: &Range<usize>) {
    if may_wait(range) && local.slot.get().is_some() {
        open(local, range);
    }
}

/// Handles a fault, if it is a first write.
pub fn resolve(local: &Local, fault: Fault) -> bool {
    let byte = fault.address..fault.address.saturating_add(1);
    if fault.access != Access::Write || !may_wait(&byte) || local.slot.get().is_none() {
        return false;
    }
    // Another thread may have opened it since the fault, so any opening is worth another try.
    let openings = open(local, &byte);
    local.openings_seen.replace(openings) != openings
}

#[inline(never)]
fn open(local: &Local, range: &Range<usize>) -> u64 {
    let opened = local.critical(|| Space::with(local, |space| space.open(range)));
    if let Err(Errno(errno)) = opened {
        stop(format_args!(
            "cannot make the memory at {:#x} writable (errno {errno}): out of memory, or at \
             vm.max_map_count",
            range.start
        ));
    }
    first_writes().openings.load(Relaxed)
}

impl Space<'_> {
    /// Notes that `range` waits for a write.
    pub(super) fn expect_write(&mut self, range: &Range<usize>) {
        let Table { start, end, .. } = first_writes();
        let lowest = if end.load(Relaxed) == 0 { range.start } else { start.load(Relaxed) };
        start.store(lowest.min(range.start), Relaxed);
        end.fetch_max(range.end, Relaxed);
    }

    /// Opens all of `range` that waits for a write, and a little around it.
    pub(super) fn open(&mut self, range: &Range<usize>) -> Outcome {
        loop {
            let mut waiting = self.areas.within(range);
            let next = waiting.find_map(|(part, usage)| Some((part, usage, usage.on_write()?)));
            drop(waiting);
            let Some((part, usage, prot)) = next.filter(|next| !next.0.is_empty()) else {
                return Ok(0);
            };
            let part =
                self.widen(&part, if usage == Use::Watched { WATCH_STEP } else { FILE_STEP });
            if usage != Use::Watched {
                // No thread may write the copy while another still reads the file.
                self.copy_in_place(&part, prot & !PROT_WRITE)?;
            }
            self.everywhere(libc::SYS_mprotect, [part.start, part.len(), prot as usize])?;
            let usage = if usage == Use::Watched { Use::PLAIN } else { Use::Copied(prot) };
            self.areas.set(&part, Some(usage));
            first_writes().openings.fetch_add(1, Relaxed);
        }
    }

    fn widen(&self, part: &Range<usize>, step: usize) -> Range<usize> {
        let area = self.areas.around(part.start).expect("the part is mapped").0;
        if self.areas.count() > MANY_AREAS {
            return area;
        }
        let (start, end) = (part.start / step * step, part.end.next_multiple_of(step));
        let before = self.areas.around(area.start - 1).filter(|_| start <= area.start);
        let ahead = before.map_or(0, |(open, _)| open.len().min(WIDEST));
        start.max(area.start)..end.max(start + ahead).min(area.end)
    }

    /// Puts the volatile file behind a readable mapping of another file, with what that shows.
    pub(super) fn copy_in_place(&mut self, range: &Range<usize>, prot: i32) -> Outcome {
        let fd = control().volatile_file.fd();
        // SAFETY: the kernel only reads the range.
        match unsafe { mapping::transfer(libc::SYS_pwrite64, fd, range, range.start) } {
            // It stops where the mapped file ends.
            Ok(_) | Err(Errno(libc::EFAULT)) => self.back(range, prot),
            failure => failure,
        }
    }

    /// Protects whole pages of plain memory until they are written.
    #[cfg_attr(not(feature = "runtime"), expect(dead_code))]
    pub fn watch(&mut self, range: &Range<usize>) -> Outcome {
        self.expect_write(range);
        self.areas.set(range, Some(Use::Watched));
        self.everywhere(libc::SYS_mprotect, [range.start, range.len(), PROT_READ as usize])
    }
}
