//! Allocation in persistent memory, for threads that see each other's stores only at locks.
//!
//! An object's record is an ordinary store of the allocating or freeing thread, so it commits with
//! that thread's region. A thread may reuse what it freed at once. Others may only when the freeing
//! region is kept, or their bytes could reach the store beneath an object that a crash revives.

mod bytes;
mod cache;
mod central;
mod names;

pub use bytes::{prefetch, zero};
pub use central::heap_table;
pub use names::{find, named};
use pmo::heap::{self, BASE, Fault, Object, Shape};

use super::state::Local;
use super::tracking::Memory;

/// The tag of an object that has a name.
const NAMED: u16 = 1;

/// The alignment of every object.
pub const ALIGN: usize = 16;

pub fn address_of(object: &Object) -> usize {
    (BASE + object.offset) as usize
}

/// The live object that starts at `address`. A forked child passes `None`.
#[inline]
pub fn object_at(local: Option<&'static Local>, address: usize) -> Result<Object, Fault> {
    heap::object_at(&Memory(local), (address as u64).wrapping_sub(BASE))
}

/// A new object at a multiple of `align`.
#[inline]
pub fn allocate(
    local: &'static Local,
    size: usize,
    align: usize,
    zeroed: bool,
) -> Result<Object, Fault> {
    let shape = Shape::of(size as u64, align as u64);
    let (offset, is_zero) =
        cache::with(local, |cache| cache.reserve(local, shape, align as u64, zeroed))?;
    let object = Object { offset, size: size as u64, shape, tag: 0 };
    heap::mark(&mut Memory(Some(local)), &object)?;
    if zeroed && !is_zero {
        bytes::zero(address_of(&object), size);
    } else if let Shape::Slot(_) = shape {
        local.critical(|| local.tracker().expect_write(offset as usize / pmo::PAGE));
    }
    Ok(object)
}

/// Frees an object, and its name.
#[inline]
pub fn free(local: &'static Local, object: &Object) -> Result<(), Fault> {
    release(local, object)?;
    // Last, since it may commit.
    if object.tag == NAMED { names::remove(local, object) } else { Ok(()) }
}

#[inline]
fn release(local: &'static Local, object: &Object) -> Result<(), Fault> {
    central::adopt(local, object)?;
    heap::unmark(&mut Memory(Some(local)), object)?;
    cache::with(local, |cache| cache.retire(local, object.shape, object.offset))
}

/// Gives an object another size, where it is if possible. Its name follows it.
pub fn resize(local: &'static Local, old: &Object, size: usize) -> Result<Object, Fault> {
    let mut new = Object { size: size as u64, shape: Shape::of(size as u64, ALIGN as u64), ..*old };
    central::adopt(local, old)?;
    let (had, needs) = (old.shape.size(), new.shape.size());
    let in_place = match (old.shape, new.shape) {
        (Shape::Slot(_), _) if needs <= had && needs >= had / 2 => {
            new.shape = old.shape;
            true
        }
        (Shape::Blocks(_), Shape::Blocks(_)) if needs <= had => true,
        (Shape::Blocks(_), Shape::Blocks(_)) => {
            central::extend(local, old.offset + had..old.offset.saturating_add(needs))?
        }
        _ => false,
    };
    if !in_place {
        new = Object { tag: old.tag, ..allocate(local, size, ALIGN, false)? };
        bytes::copy(address_of(old), address_of(&new), size.min(old.size as usize));
    }
    heap::mark(&mut Memory(Some(local)), &new)?;
    if !in_place {
        release(local, old)?;
    } else if new.shape.size() < had {
        let tail = Shape::Blocks(had - needs);
        cache::with(local, |cache| cache.retire(local, tail, old.offset + needs))?;
    }
    // Last, since it may commit.
    if old.tag == NAMED {
        names::follow(local, old, new)?;
    }
    Ok(new)
}

/// Hands on what a thread that has finished its last region still holds.
pub fn leave(local: &'static Local) {
    if let Some(cache) = local.cache().take() {
        cache.dissolve(local);
    }
}
