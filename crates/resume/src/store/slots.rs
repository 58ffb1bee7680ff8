//! The free slots of the page file.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::sys::memory::push_range;

pub struct Slots {
    /// Free, with disk space behind them.
    free: BTreeSet<u64>,
    /// Free, and given back to the file system.
    holes: BTreeSet<u64>,
    /// The file's length in slots.
    pub end: u64,
}

impl Slots {
    /// `None` if a slot is used twice, or lies past the end.
    pub fn new(end: u64, used: impl Iterator<Item = u64>) -> Option<Self> {
        let mut is_free = vec![true; end as usize];
        for slot in used {
            std::mem::take(is_free.get_mut(slot as usize)?).then_some(())?;
        }
        let free = (0..end).filter(|&slot| is_free[slot as usize]).collect();
        Some(Self { free, holes: BTreeSet::new(), end })
    }

    pub fn take(&mut self) -> u64 {
        self.free.pop_first().or_else(|| self.holes.pop_first()).unwrap_or_else(|| {
            self.end += 1;
            self.end - 1
        })
    }

    /// How many have disk space behind them.
    pub fn taken(&self) -> u64 {
        self.end - self.holes.len() as u64
    }

    pub fn release(&mut self, slots: impl IntoIterator<Item = u64>) {
        self.free.extend(slots);
    }

    /// If more slots are free than the next commit can need, gives up the highest. Returns those
    /// that now lie before [`Slots::end`] as holes.
    pub fn shrink(&mut self, spare: bool) -> Vec<Range<u64>> {
        let used = self.end as usize - self.free.len() - self.holes.len();
        let wanted = if spare { used } else { 0 };
        if self.free.len() <= wanted + wanted / 16 {
            return Vec::new();
        }
        let first = *self.free.iter().nth(wanted).expect("more than that many are free");
        let surplus = self.free.split_off(&first);
        self.holes.extend(&surplus);
        while self.end > 0 && self.holes.remove(&(self.end - 1)) {
            self.end -= 1;
        }
        let mut runs = Vec::new();
        surplus.range(..self.end).for_each(|&slot| push_range(&mut runs, slot..slot + 1));
        runs
    }
}
