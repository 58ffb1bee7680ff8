//! Keeps write tracking from costing a process its huge pages.
//!
//! The first write to a tracked huge page splits it. So one is tracked only while it is mostly at
//! rest, and is otherwise copied at each commit. One that was split is joined again once it is
//! wholly at rest, or so busy that tracking it saves little.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use storage::pagemap::Tracker;
use storage::{PAGE, checksum};

use crate::ranges::total;
use crate::sys::memory::Memory;
use crate::trace::handle::Handle;

pub const SIZE: u64 = 2 << 20;
/// Every so-manyth small page tells whether an untracked huge one is at rest.
const SAMPLED: usize = 64;

/// What a scan has found, each as ascending ranges.
pub struct Found<'a> {
    pub own: &'a [Range<u64>],
    pub changed: &'a [Range<u64>],
    pub huge: &'a [Range<u64>],
}

/// The pages that are huge or have been, by address. Untracked ones have the checksum of a sample.
#[derive(Default)]
pub struct HugePages(HashMap<u64, Option<u64>>);

impl HugePages {
    /// After a scan: decides which are tracked until the next. Joining would copy pages that the
    /// process `may_share` with a relative.
    pub fn tend(
        &mut self,
        (handle, tracker): (&Handle, &Tracker),
        found: &Found,
        may_share: bool,
    ) -> io::Result<()> {
        let mut before = std::mem::take(&mut self.0);
        for start in found.huge.iter().flat_map(|run| run.clone().step_by(SIZE as usize)) {
            let (old, mut new) = (before.remove(&start).flatten(), None);
            if bytes_within(found.changed, start) > 0 {
                new = Some(sample(handle, start, may_share)?).filter(|&new| old != Some(new));
                if new.is_none() {
                    tracker.rearm(&(start..start + SIZE))?;
                }
            }
            self.0.insert(start, new);
        }
        for start in before.into_keys().filter(|&start| bytes_within(found.own, start) == SIZE) {
            let (written, page) = (bytes_within(found.changed, start), start..start + SIZE);
            if may_share || (1..SIZE / 8).contains(&written) {
                self.0.insert(start, None);
                continue;
            }
            // It may lie in several mappings by now. If it is joined, the next scan finds it.
            if tracker.disarm(&page).is_ok() {
                let advice = [start, SIZE, libc::MADV_COLLAPSE as u64];
                let is_joined = handle.remote()?.call(libc::SYS_madvise, &advice).is_ok();
                if written == 0 || !is_joined {
                    tracker.rearm(&page)?;
                }
                self.0.extend(is_joined.then_some((start, None)));
            }
        }
        Ok(())
    }
}

/// How many bytes of the huge page at `start` lie in `ranges`.
fn bytes_within(ranges: &[Range<u64>], start: u64) -> u64 {
    let rest = ranges[ranges.partition_point(|range| range.end <= start)..].iter();
    let parts = rest.take_while(|range| range.start < start + SIZE);
    total(&Vec::from_iter(parts.map(|part| part.start.max(start)..part.end.min(start + SIZE))))
}

fn sample(handle: &Handle, start: u64, may_share: bool) -> io::Result<u64> {
    let pages = (start..start + SIZE).step_by(SAMPLED * PAGE);
    let pages: Vec<_> = pages.map(|page| page..page + PAGE as u64).collect();
    let mut bytes = vec![0; pages.len() * PAGE];
    Memory(handle.task).gather(&pages, &mut bytes, may_share)?;
    Ok(checksum::of(&bytes))
}
