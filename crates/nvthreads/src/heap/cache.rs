//! The free space that one thread holds, so that most calls take no lock.

use std::ops::Range;

use pmo::heap::{BLOCK, Class, Extents, Fault, Shape, Write};

use super::Thread;
use super::central::{self, HUGE};

/// From this size on, zeroing by dropping pages is cheaper than writing them.
const ZERO_BY_DISCARD: u64 = 1 << 20;

pub struct Cache {
    /// By class, a bounded number of slots.
    ready: [Vec<u64>; Class::COUNT],
    /// What else was freed, which goes to the other threads once its region is finished.
    slots: [Vec<u64>; Class::COUNT],
    blocks: Extents,
    /// If there is any of that: how many regions the thread had finished when it was freed.
    freed_after: Option<u64>,
}

#[inline]
pub(super) fn with<R>(thread: impl Thread, work: impl FnOnce(&mut Cache) -> R) -> R {
    let fresh = || {
        let (lists, blocks) = (|| std::array::from_fn(|_| Vec::new()), Extents::default());
        Box::new(Cache { ready: lists(), slots: lists(), blocks, freed_after: None })
    };
    thread.critical(|| work(thread.cache().borrow_mut().get_or_insert_with(fresh)))
}

/// How many slots a thread takes at a time. It keeps up to twice as many.
#[inline]
fn refill_count(class: Class) -> usize {
    (BLOCK as usize / 4 / class.size() as usize).clamp(1, 128)
}

impl Cache {
    /// Space for an object, and whether it is known to be zero.
    #[inline]
    pub(super) fn reserve(
        &mut self,
        thread: impl Thread,
        shape: Shape,
        align: u64,
        zeroed: bool,
    ) -> Result<(u64, bool), Fault> {
        match shape {
            Shape::Slot(class) => match self.ready[class.index()].pop() {
                Some(slot) => Ok((slot, false)),
                None => Ok((self.refill(thread, class)?, false)),
            },
            Shape::Blocks(bytes) => self.reserve_blocks(thread, bytes, align, zeroed),
        }
    }

    fn refill(&mut self, thread: impl Thread, class: Class) -> Result<u64, Fault> {
        if let Some(slot) = self.slots[class.index()].pop() {
            return Ok(slot);
        }
        self.hand_on(thread)?;
        let ready = &mut self.ready[class.index()];
        central::with(thread, |central, memory| {
            let mut take = || {
                let slot = central.allocator.reserve(memory, Shape::Slot(class), 1)?;
                thread.take_space(slot..slot + class.size(), false);
                Ok(slot)
            };
            let first = take()?;
            ready.extend((1..refill_count(class)).map_while(|_| take().ok()));
            ready.reverse();
            Ok(first)
        })
    }

    fn reserve_blocks(
        &mut self,
        thread: impl Thread,
        bytes: u64,
        align: u64,
        zeroed: bool,
    ) -> Result<(u64, bool), Fault> {
        // What this thread freed may be revived by a crash, so it can only be zeroed by writing.
        let own = (!zeroed || bytes < 8 * HUGE).then(|| self.blocks.take(bytes, align)).flatten();
        if own.is_none() {
            self.hand_on(thread)?;
        }
        central::with(thread, |central, memory| {
            if let Some(offset) = own {
                return central.allocator.prepare(memory, offset).map(|()| (offset, false));
            }
            let offset = central.allocator.reserve(memory, Shape::Blocks(bytes), align)?;
            let discard = zeroed && bytes >= ZERO_BY_DISCARD;
            if discard {
                memory.discard(offset..offset + bytes)?;
            }
            thread.take_space(offset..offset + bytes, true);
            Ok((offset, discard))
        })
    }

    /// Takes space that has just been unmarked.
    #[inline]
    pub(super) fn retire(
        &mut self,
        thread: impl Thread,
        shape: Shape,
        offset: u64,
    ) -> Result<(), Fault> {
        if let Shape::Slot(class) = shape
            && self.ready[class.index()].len() < 2 * refill_count(class)
        {
            self.ready[class.index()].push(offset);
            return Ok(());
        }
        self.hand_on(thread)?;
        self.freed_after = Some(thread.finished().0);
        match shape {
            Shape::Slot(class) => self.slots[class.index()].push(offset),
            Shape::Blocks(bytes) => {
                thread.drop_blocks(offset..offset + bytes, bytes >= HUGE);
                self.blocks.insert(offset..offset + bytes);
            }
        }
        Ok(())
    }

    /// The large objects that the thread has freed and still holds.
    pub fn freed_blocks(&self) -> impl Iterator<Item = Range<u64>> {
        self.blocks.iter()
    }

    /// Gives the other threads what was freed in regions that are now finished.
    fn hand_on(&mut self, thread: impl Thread) -> Result<(), Fault> {
        let (finished, key) = thread.finished();
        if self.freed_after.take_if(|&mut before| before != finished).is_none() {
            return Ok(());
        }
        let blocks = std::mem::take(&mut self.blocks);
        let mut spaces: Vec<_> =
            blocks.iter().map(|free| (Shape::Blocks(free.end - free.start), free.start)).collect();
        for (class, slots) in (0..).map_while(Class::new).zip(&mut self.slots) {
            spaces.extend(slots.drain(..).map(|slot| (Shape::Slot(class), slot)));
        }
        central::with(thread, |central, memory| central.take_back(thread, memory, key, spaces))
    }

    pub(super) fn dissolve(mut self, thread: impl Thread) {
        for (slots, ready) in self.slots.iter_mut().zip(&mut self.ready) {
            slots.append(ready);
        }
        self.freed_after = Some(u64::MAX);
        // Only a damaged heap refuses, which the next allocation reports.
        let _ = self.hand_on(thread);
    }
}
