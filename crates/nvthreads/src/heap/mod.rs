//! Allocation in persistent memory.
//!
//! An object's record is an ordinary store of the allocating or freeing thread, so it commits with
//! that thread's region. A thread may reuse what it freed at once. Others may only when the freeing
//! region is kept, or their bytes could reach the store beneath an object that a crash revives.

mod bytes;
mod cache;
mod central;
mod names;
mod thread;

pub use bytes::{Plain, prefetch, zero};
pub use cache::Cache;
pub use central::heap_table;
pub use names::{find, named};
use pmo::heap::{self, BASE, Fault, Object, Read, Shape};

use crate::os::say;
use crate::settings::settings;
pub use thread::Thread;

/// The tag of an object that has a name.
const NAMED: u16 = 1;

/// The alignment of every object.
pub const ALIGN: usize = 16;

pub fn address_of(object: &Object) -> usize {
    (BASE + object.offset) as usize
}

/// The live object that starts at `address`.
#[inline]
pub fn object_at(memory: &impl Read<Error = Fault>, address: usize) -> Result<Object, Fault> {
    heap::object_at(memory, (address as u64).wrapping_sub(BASE))
}

/// Lends the heap's bytes, for a change to its structure that no other thread makes meanwhile.
pub fn restructure<T: Thread>(
    thread: T,
    change: impl FnOnce(&mut T::Memory) -> Result<(), Fault>,
) -> Result<(), Fault> {
    central::with(thread, |_, memory| change(memory))
}

/// A new object at a multiple of `align`.
#[inline]
pub fn allocate(
    thread: impl Thread,
    size: usize,
    align: usize,
    zeroed: bool,
) -> Result<Object, Fault> {
    let shape = Shape::of(size as u64, align as u64);
    let (offset, is_zero) =
        cache::with(thread, |cache| cache.reserve(thread, shape, align as u64, zeroed))?;
    let object = Object { offset, size: size as u64, shape, tag: 0 };
    heap::mark(&mut thread.memory(), &object)?;
    if zeroed && !is_zero {
        bytes::zero(address_of(&object), size);
    } else if let Shape::Slot(_) = shape {
        thread.expect_write(offset);
    }
    Ok(object)
}

/// Frees an object, and its name.
#[inline]
pub fn free(thread: impl Thread, object: &Object) -> Result<(), Fault> {
    release(thread, object)?;
    // Last, since it may commit.
    if object.tag == NAMED { names::remove(thread, object) } else { Ok(()) }
}

#[inline]
fn release(thread: impl Thread, object: &Object) -> Result<(), Fault> {
    central::adopt(thread, object)?;
    heap::unmark(&mut thread.memory(), object)?;
    cache::with(thread, |cache| cache.retire(thread, object.shape, object.offset))
}

/// Gives an object another size, where it is if possible. Its name follows it.
pub fn resize(thread: impl Thread, old: &Object, size: usize) -> Result<Object, Fault> {
    let mut new = Object { size: size as u64, shape: Shape::of(size as u64, ALIGN as u64), ..*old };
    central::adopt(thread, old)?;
    let (had, needs) = (old.shape.size(), new.shape.size());
    let in_place = match (old.shape, new.shape) {
        (Shape::Slot(_), _) if needs <= had && needs >= had / 2 => {
            new.shape = old.shape;
            true
        }
        (Shape::Blocks(_), Shape::Blocks(_)) if needs <= had => true,
        (Shape::Blocks(_), Shape::Blocks(_)) => {
            central::extend(thread, old.offset + had..old.offset.saturating_add(needs))?
        }
        _ => false,
    };
    if !in_place {
        new = Object { tag: old.tag, ..allocate(thread, size, ALIGN, false)? };
        bytes::copy(address_of(old), address_of(&new), size.min(old.size as usize));
    }
    heap::mark(&mut thread.memory(), &new)?;
    if !in_place {
        release(thread, old)?;
    } else if new.shape.size() < had {
        let tail = Shape::Blocks(had - needs);
        cache::with(thread, |cache| cache.retire(thread, tail, old.offset + needs))?;
    }
    // Last, since it may commit.
    if old.tag == NAMED {
        names::follow(thread, old, new)?;
    }
    Ok(new)
}

/// Hands on what a thread that has finished its last region still holds.
pub fn leave(thread: impl Thread) {
    if let Some(cache) = thread.cache().take() {
        cache.dissolve(thread);
    }
}

/// At the end of a run: in `heap` mode the next start frees all that no name reaches.
pub fn warn_if_nameless() {
    if settings().heap && !heap_table().has_names.load(std::sync::atomic::Ordering::Relaxed) {
        say(format_args!("the heap has no named object, so nothing will be kept"));
    }
}
