//! The free space that all threads draw from.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use pmo::heap::{Allocator, BLOCK, CAPACITY, Fault, Map, Object, Read, Shape, Write};

use super::Thread;
use super::names::Names;
use crate::commit::Key;
use crate::layout::{self, table};
use crate::settings::settings;
use crate::token::Locked;

/// Freed space of this size goes back to the system, as it does from glibc's `malloc`.
pub(super) const HUGE: u64 = 32 << 20;

pub struct Table {
    pub has_names: AtomicBool,
    /// These two are read from the heap on first use, and live in volatile memory.
    central: Locked<Option<Box<Central>>>,
    pub(super) names: Locked<Option<Box<Names>>>,
}

table!(pub fn heap_table() -> Table = layout::HEAP);
// By block, whether the allocator has read what starts there.
table!(fn adopted() -> [AtomicU8; (CAPACITY / BLOCK) as usize] = layout::ADOPTED);

pub(super) struct Central {
    pub allocator: Allocator,
    /// Freed space, and the region that has to be kept before it is reused.
    quarantine: VecDeque<(Key, Vec<(Shape, u64)>)>,
    /// The names that were stored, until they are first asked for.
    pub stored: Option<Vec<pmo::heap::Name>>,
}

/// Lends the free space, with all that has left quarantine.
pub(super) fn with<T: Thread, R>(
    thread: T,
    work: impl FnOnce(&mut Central, &mut T::Memory) -> Result<R, Fault>,
) -> Result<R, Fault> {
    let mut memory = thread.memory();
    thread.critical(|| {
        heap_table().central.with(|central| {
            let central = match central {
                Some(central) => central,
                None => central.insert(Box::new(Central::load(&memory)?)),
            };
            while central.quarantine.front().is_some_and(|&(key, _)| thread.is_kept(key))
                && let Some((_, spaces)) = central.quarantine.pop_front()
            {
                central.give_back(&mut memory, spaces)?;
            }
            work(central, &mut memory)
        })
    })
}

impl Central {
    fn load(memory: &impl Read<Error = Fault>) -> Result<Self, Fault> {
        let map = Map::load(memory)?;
        let (allocator, stored) =
            (Allocator::new(&map, settings().heap_limit()), Some(map.names(memory)?));
        Ok(Self { allocator, quarantine: VecDeque::new(), stored })
    }

    /// Takes space that was freed by region `key` or before it.
    pub fn take_back(
        &mut self,
        thread: impl Thread,
        memory: &mut impl Write<Error = Fault>,
        key: Key,
        spaces: Vec<(Shape, u64)>,
    ) -> Result<(), Fault> {
        if thread.is_kept(key) {
            return self.give_back(memory, spaces);
        }
        self.quarantine.push_back((key, spaces));
        Ok(())
    }

    fn give_back(
        &mut self,
        memory: &mut impl Write<Error = Fault>,
        spaces: Vec<(Shape, u64)>,
    ) -> Result<(), Fault> {
        spaces.into_iter().try_for_each(|(shape, offset)| {
            if shape.size() >= HUGE {
                memory.discard(offset..offset + shape.size())?;
            }
            self.allocator.give_back(memory, shape, offset)
        })
    }
}

/// Makes sure that the allocator has read the record of `object`, before that changes. Read later,
/// its space would pass for free while a thread still holds it.
#[inline]
pub(super) fn adopt(thread: impl Thread, object: &Object) -> Result<(), Fault> {
    let flag = &adopted()[(object.offset / BLOCK) as usize];
    if flag.load(Acquire) == 0 {
        with(thread, |central, memory| match object.shape {
            Shape::Slot(class) => central.allocator.adopt(memory, class, object.offset),
            Shape::Blocks(_) => Ok(()),
        })?;
        flag.store(1, Release);
    }
    Ok(())
}

/// Reserves the blocks that follow a large object, if they are free.
pub(super) fn extend(thread: impl Thread, blocks: Range<u64>) -> Result<bool, Fault> {
    with(thread, |central, memory| {
        let taken = central.allocator.extend(memory, blocks.clone())?;
        if taken {
            thread.take_space(blocks, true);
        }
        Ok(taken)
    })
}
