//! Named objects.
//!
//! A name is made or removed as part of its thread's region. Any thread that asks for that name
//! sees the change at once, so the change is released, and the asker depends on the region.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use pmo::heap::{self, Class, Fault, Name, Object, Shape};

use super::{NAMED, Thread, allocate, cache, central, heap_table, release};
use crate::commit::{Key, NONE};

#[derive(Default)]
pub(super) struct Names {
    /// What each name stands for, if anything now, and the region that last changed that.
    by_name: BTreeMap<Vec<u8>, (Option<Name>, Key)>,
    by_offset: BTreeMap<u64, Vec<u8>>,
}

impl Names {
    fn look_up(&self, thread: impl Thread, name: &[u8]) -> Option<Name> {
        let (found, key) = self.by_name.get(name)?;
        thread.acquire(*key);
        found.clone()
    }

    fn insert(&mut self, name: Name, key: Key) {
        self.by_offset.insert(name.object.offset, name.name.clone());
        self.by_name.insert(name.name.clone(), (Some(name), key));
    }

    fn take(&mut self, thread: impl Thread, object: &Object) -> Option<Name> {
        let name = self.by_offset.remove(&object.offset)?;
        self.look_up(thread, &name)
    }
}

fn with<R>(
    thread: impl Thread,
    work: impl FnOnce(&mut Names) -> Result<R, Fault>,
) -> Result<R, Fault> {
    thread.critical(|| {
        heap_table().names.with(|names| {
            let names = match names {
                Some(names) => names,
                None => {
                    let stored = central::with(thread, |central, _| Ok(central.stored.take()))?;
                    let names = names.insert(Box::default());
                    stored.into_iter().flatten().for_each(|name| names.insert(name, NONE));
                    names
                }
            };
            let result = work(names);
            heap_table().has_names.store(!names.by_offset.is_empty(), Relaxed);
            result
        })
    })
}

pub fn find(thread: impl Thread, name: &[u8]) -> Result<Option<Name>, Fault> {
    with(thread, |names| Ok(names.look_up(thread, name)))
}

/// The object of that name, whatever its size, or else a new zeroed one.
pub fn named(
    thread: impl Thread,
    name: &[u8],
    size: usize,
    align: usize,
    layout: u64,
) -> Result<Name, Fault> {
    with(thread, |names| {
        if let Some(found) = names.look_up(thread, name) {
            return Ok(found);
        }
        let memory = &mut thread.memory();
        let object = Object { tag: NAMED, ..allocate(thread, size, align, true)? };
        let slot =
            cache::with(thread, |cache| cache.reserve(thread, Shape::Slot(Class::NAME), 1, false));
        let (slot, _) = slot.or_else(|full| release(thread, &object).and(Err(full)))?;
        heap::mark(memory, &object)?;
        let name = heap::write_name(memory, slot, name, object, layout)?;
        names.insert(name.clone(), thread.release());
        Ok(name)
    })
}

pub(super) fn remove(thread: impl Thread, object: &Object) -> Result<(), Fault> {
    with(thread, |names| {
        if let Some(name) = names.take(thread, object) {
            release(thread, &name.record)?;
            names.by_name.insert(name.name, (None, thread.release()));
        }
        Ok(())
    })
}

/// Makes the name of `old` stand for `new`.
pub(super) fn follow(thread: impl Thread, old: &Object, new: Object) -> Result<(), Fault> {
    with(thread, |names| {
        if let Some(Name { name, layout, record, .. }) = names.take(thread, old) {
            let name = heap::write_name(&mut thread.memory(), record.offset, &name, new, layout)?;
            names.insert(name, thread.release());
        }
        Ok(())
    })
}
