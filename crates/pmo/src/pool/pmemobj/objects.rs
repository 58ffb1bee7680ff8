//! Objects. Each follows a header with the size that was asked for and its type number, and is
//! pinned, since collection and compaction cannot tell a `PMEMoid` from other bytes.

use std::ops::Range;

use super::ObjectPool;
use super::place::ROOT;
use crate::Result;
use crate::heap::{self, Object};
use crate::pool::header::Header;
use crate::pool::locks::{self, Patience};
use crate::pool::transaction;
use crate::pool::writer::{TxId, new_id};
use crate::storage::Access;

const HEADER: u64 = 16;

/// Is given the address of a new object, and says whether to keep it.
pub type Constructor<'a> = &'a dyn Fn(usize) -> bool;

/// One open transaction on a pool: the thread's, or that of one atomic call.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub pool: &'a ObjectPool,
    pub(super) id: TxId,
}

/// The start of `struct pobj_action`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    kind: u64,
    target: u64,
    value: u64,
}

impl Action {
    /// A reservation is a transaction of its own, which has only allocated.
    const RESERVE: u64 = 1;
    const FREE: u64 = 2;
    const SET: u64 = 3;

    pub fn free(offset: u64) -> Self {
        Self { kind: Self::FREE, target: offset, value: 0 }
    }

    pub fn set(address: usize, value: u64) -> Self {
        Self { kind: Self::SET, target: address as u64, value }
    }
}

/// Holds the lock at an address.
pub(super) struct Held(usize);

impl Held {
    pub fn take(address: usize) -> Result<Self> {
        locks::acquire(address, Access::Write, Patience::Forever).map(|()| Self(address))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = locks::release(self.0);
    }
}

impl ObjectPool {
    /// Commits all that `work` does, or none of it, apart from the thread's transaction.
    pub fn atomically<T>(&self, work: impl FnOnce(Change<'_>) -> Result<T>) -> Result<T> {
        let change = Change { pool: self, id: new_id() };
        let value = work(change).inspect_err(|_| change.abort())?;
        change.commit().map(|()| value)
    }

    pub fn type_number(&self, offset: u64) -> Result<u64> {
        self.word(offset.wrapping_sub(8))
    }

    /// The size that was asked for; 0 for null.
    pub fn size(&self, offset: u64) -> Result<u64> {
        if offset == 0 { Ok(0) } else { self.word(offset.wrapping_sub(HEADER)) }
    }

    pub fn usable_size(&self, offset: u64) -> Result<u64> {
        self.size(offset).map(|size| size.checked_next_multiple_of(HEADER).unwrap_or(size))
    }

    pub fn root(&self) -> Result<u64> {
        self.word(self.descriptor + ROOT)
    }

    /// The root, made or moved so as to have `size` bytes.
    pub fn grow_root(&self, size: u64, construct: Constructor<'_>) -> Result<u64> {
        let _alone = Held::take(self.address(self.descriptor))?;
        let old = self.root()?;
        if size == 0 && old == 0 {
            return Err(self.refuse(libc::EINVAL, "it has no root yet"));
        } else if size <= self.size(old)? {
            return Ok(old);
        }
        self.atomically(|change| {
            let new = change.copy(old, size, 0)?;
            change.construct(new, construct)?;
            change.write(self.descriptor + ROOT, &new.to_le_bytes())?;
            change.free(old).map(|()| new)
        })
    }

    /// The first object after `offset`, other than the root.
    pub fn next(&self, offset: u64) -> Result<u64> {
        let (locked, root) = (self.pool.lock()?, self.root()?);
        let mut start = offset.min(self.pool.mapping.size());
        while let Some(object) = locked.next_committed(start)? {
            if is_ours(&object) && object.offset + HEADER != root {
                return Ok(object.offset + HEADER);
            }
            start = object.offset;
        }
        Ok(0)
    }

    /// An object that exists once the action is published.
    pub fn reserve(&self, size: u64, type_number: u64) -> Result<(u64, Action)> {
        let change = Change { pool: self, id: new_id() };
        let offset = change.alloc(size, type_number).inspect_err(|_| change.abort())?;
        Ok((offset, Action { kind: Action::RESERVE, target: offset, value: change.id }))
    }

    pub fn cancel(&self, action: Action) {
        if action.kind == Action::RESERVE {
            Change { pool: self, id: action.value }.abort();
        }
    }
}

fn is_ours(object: &Object) -> bool {
    object.tag == Header::PINNED && object.size > HEADER
}

impl Change<'_> {
    pub(super) fn commit(self) -> Result<()> {
        transaction::commit_one(&self.pool.pool, self.id)
    }

    pub(super) fn abort(self) {
        let _ = self.pool.pool.lock().map(|mut locked| locked.abort(self.id));
    }

    pub fn add_range(self, range: Range<u64>) -> Result<()> {
        self.pool.pool.lock()?.add_range(self.id, range)
    }

    fn write(self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.add_range(offset..offset.saturating_add(bytes.len() as u64))?;
        self.pool.pool.mapping.put(offset, bytes);
        Ok(())
    }

    /// Stores the `PMEMoid` of `object` at `offset`.
    pub fn link(self, offset: u64, object: u64) -> Result<()> {
        let id = if object == 0 { 0 } else { self.pool.id() };
        self.write(offset, [id, object].map(u64::to_le_bytes).as_flattened())
    }

    /// A zeroed object.
    pub fn alloc(self, size: u64, type_number: u64) -> Result<u64> {
        if size == 0 {
            return Err(self.pool.refuse(libc::EINVAL, "an object cannot have size 0"));
        }
        let (pool, space) = (&self.pool.pool, size.saturating_add(2 * HEADER - 1) & !(HEADER - 1));
        let offset = pool.lock()?.alloc(Some(self.id), space, Header::PINNED)?.offset;
        pool.mapping.put(offset, [size, type_number].map(u64::to_le_bytes).as_flattened());
        Ok(offset + HEADER)
    }

    pub fn construct(self, offset: u64, construct: Constructor<'_>) -> Result<()> {
        let failed = || self.pool.refuse(libc::ECANCELED, "the object's constructor failed");
        construct(self.pool.address(offset)).then_some(()).ok_or_else(failed)
    }

    fn live(self, offset: u64) -> Result<Object> {
        let mapping = &self.pool.pool.mapping;
        let found = heap::object_at(mapping, offset.wrapping_sub(HEADER));
        found.and_then(|it| Header::within(it, mapping.size())).ok().filter(is_ours).ok_or_else(
            || {
                let why =
                    format!("no object starts at offset {offset:#x}, or it was freed already");
                self.pool.refuse(libc::EINVAL, why)
            },
        )
    }

    /// A new object that begins as `old` does, unless that is null.
    fn copy(self, old: u64, size: u64, type_number: u64) -> Result<u64> {
        let kept = if old == 0 { 0 } else { self.live(old)?.size - HEADER };
        let new = self.alloc(size, type_number)?;
        self.pool.pool.mapping.copy(old, new, kept.min(size));
        Ok(new)
    }

    pub fn realloc(self, old: u64, size: u64, type_number: u64) -> Result<u64> {
        self.refuse_root(old)?;
        let new = if size == 0 { 0 } else { self.copy(old, size, type_number)? };
        self.free(old).map(|()| new)
    }

    pub fn free(self, offset: u64) -> Result<()> {
        if offset == 0 {
            return Ok(());
        }
        self.refuse_root(offset)?;
        let object = self.live(offset)?;
        self.pool.pool.lock()?.free(Some(self.id), object.offset)
    }

    fn refuse_root(self, offset: u64) -> Result<()> {
        match offset != 0 && offset == self.pool.root()? {
            true => Err(self.pool.refuse(libc::EINVAL, "its root cannot be freed or reallocated")),
            false => Ok(()),
        }
    }

    pub fn publish(self, action: Action) -> Result<()> {
        match action.kind {
            Action::RESERVE if self.pool.pool.lock()?.merge(self.id, action.value) => Ok(()),
            Action::FREE => self.free(action.target),
            Action::SET => {
                let range = self.pool.range(action.target as usize, 8)?;
                self.write(range.start, &action.value.to_le_bytes())
            }
            _ => Err(self.pool.refuse(libc::EINVAL, "an action was never made, or is used up")),
        }
    }
}
