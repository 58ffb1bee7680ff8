//! Transactions as closures.

use std::ops::Deref;
use std::sync::Arc;

use super::reader::Object;
use super::{Oid, Owned, PBox, Persistent, Reader};
use crate::pool::attach::pool_id;
use crate::pool::attachment::Attachment;
use crate::pool::layout::LENT;
use crate::pool::memory::{CURRENT, Mapping, with_buffer};
use crate::pool::turn::Turn;
use crate::pool::writer::{Locked, TxId};
use crate::pool::{Fields, Pool, transaction as thread};
use crate::storage::Access;
use crate::{Error, Result};

/// Changes objects. It dereferences to a [`Reader`] that sees its changes.
pub struct Transaction<'a> {
    reader: Reader<'a>,
    /// Where new objects go.
    target: &'a Pool,
}

/// Runs `change` as one transaction over `pools`, which must be of one home: all of it becomes
/// durable if it returns `Ok`, and none of it if it returns `Err` or panics.
///
/// No other thread changes these pools meanwhile, and readers see them as they were. Threads that
/// commit together share a sync.
///
/// A transaction begun inside another is a
/// part of it, and if the inner one fails, so does the outer.
pub fn transaction<'a, T, E: From<Error>>(
    pools: &[&'a Pool],
    change: impl FnOnce(&mut Transaction<'a>) -> Result<T, E>,
) -> Result<T, E> {
    let &target =
        pools.first().ok_or_else(|| Error::refused(libc::EINVAL, "a transaction needs a pool"))?;
    for pool in pools {
        pool.attachment.writable()?;
        let shares_ids = |other: &&&Pool| {
            other.id() != pool.id() && other.attachment.label.is_related_to(&pool.attachment.label)
        };
        if let Some(other) = pools.iter().find(shares_ids) {
            let why = format!(
                "it and pool {:?} are copies that use the same ObjectIDs, so no transaction can have both",
                other.name()
            );
            return Err(pool.attachment.refuse(libc::EINVAL, why).into());
        }
    }
    let mut turn = Turn::take(pools.iter().map(|pool| &*pool.attachment))?;
    let mut tx = Transaction { reader: Reader::new(pools, CURRENT, Access::Write)?, target };
    thread::begin()?;
    let unfinished = AbortOnDrop;
    let value = change(&mut tx)?;
    std::mem::forget(unfinished);
    thread::commit()?;
    turn.end()?;
    Ok(value)
}

struct AbortOnDrop;

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        // It fails only if there is nothing to abort.
        let _ = thread::abort();
    }
}

impl Pool {
    /// A [`transaction`] over this pool alone, which takes one sync. That function also lets the
    /// closure have an error type of your own.
    pub fn transaction<'a, T>(
        &'a self,
        change: impl FnOnce(&mut Transaction<'a>) -> Result<T>,
    ) -> Result<T> {
        transaction(&[self], change)
    }
}

impl<'a> Transaction<'a> {
    /// Stores `value` in a new object: in the first pool, unless within [`in_pool`](Self::in_pool).
    pub fn alloc<T: Persistent>(&mut self, value: &T) -> Result<Oid<T>> {
        let object = self.new_object(None, T::SIZE as u64, T::LAYOUT, |all| T::fields(0, all))?;
        self.put(&object, 0, value).map(|()| Oid::from_bits(object.oid()))
    }

    /// Overwrites the value that `oid` names. What the old value owned is not freed.
    pub fn set<T: Persistent>(&mut self, oid: Oid<T>, value: &T) -> Result<()> {
        // Whoever implements `Persistent` by hand can choose any fingerprint.
        assert!(!LENT.contains(&T::LAYOUT), "a type has the fingerprint of a string");
        self.put(&self.linked::<T>(oid.0, T::LAYOUT)?, 0, value)
    }

    /// Lets `change` edit a copy of the value that `oid` names, and stores the result.
    pub fn update<T: Persistent, R>(
        &mut self,
        oid: Oid<T>,
        change: impl FnOnce(&mut Self, &mut T) -> Result<R>,
    ) -> Result<R> {
        let mut value = self.get(oid)?;
        let result = change(self, &mut value)?;
        self.set(oid, &value).map(|()| result)
    }

    /// Frees the object that `oid` names, and all that it owns.
    pub fn free<T: Persistent>(&mut self, oid: Oid<T>) -> Result<()> {
        self.dispose(PBox::from(oid))
    }

    /// Frees every box, string, vector and map in `value`, and all that they own.
    pub fn dispose<T: Persistent>(&mut self, value: T) -> Result<()> {
        let mut owned = Owned::default();
        value.owned(&mut owned);
        while let Some((oid, free)) = owned.0.pop() {
            free(self, oid, &mut owned)?;
        }
        Ok(())
    }

    /// Keeps the object that `handle` names where it is, and from being collected, so that the
    /// handle stays good outside the pool. The pin is stored with the object.
    pub fn pin(&mut self, handle: impl Into<u64>) -> Result<()> {
        self.set_pinned(handle.into(), true)
    }

    /// Undoes [`pin`](Self::pin), however often that was called.
    pub fn unpin(&mut self, handle: impl Into<u64>) -> Result<()> {
        self.set_pinned(handle.into(), false)
    }

    fn set_pinned(&mut self, oid: u64, pinned: bool) -> Result<()> {
        let pool = self.source(pool_id(oid)?)?.pool;
        let offset = pool.offset(oid)?;
        self.change(&pool, |pool, id| pool.pin(Some(id), offset, pinned))
    }

    /// Calls `change` with new objects going to `pool`, one of the transaction's.
    pub fn in_pool<R>(
        &mut self,
        pool: &'a Pool,
        change: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let before = std::mem::replace(&mut self.target, pool);
        let result = change(self);
        self.target = before;
        result
    }

    /// A zeroed object in the pool of `near`, or else in the target.
    pub(super) fn new_object(
        &mut self,
        near: Option<&Object<'_>>,
        size: u64,
        layout: u64,
        fields: impl FnOnce(&mut Fields),
    ) -> Result<Object<'a>> {
        let pool = near.map_or(&self.target.attachment, |object| &object.source.pool);
        let place = self.change(pool, |pool, id| {
            let tag = pool.tag(layout, fields)?;
            pool.alloc(Some(id), size, tag)
        })?;
        self.object::<()>(pool.oid(place.offset), layout)
    }

    /// Gives `object` another type and size, and returns its ObjectID, which may be new.
    pub(super) fn retype(
        &mut self,
        object: &Object<'_>,
        size: u64,
        layout: u64,
        fields: fn(&mut Fields),
    ) -> Result<u64> {
        let pool = &object.source.pool;
        self.change(pool, |locked, id| {
            let tag = locked.tag(layout, fields)?;
            locked.retype(id, object.place.offset, size, tag).map(|offset| pool.oid(offset))
        })
    }

    pub(super) fn resize(&mut self, object: &Object<'_>, size: u64) -> Result<u64> {
        let pool = &object.source.pool;
        Ok(pool.oid(
            self.change(pool, |pool, id| pool.realloc(Some(id), object.place.offset, size))?.offset,
        ))
    }

    pub(super) fn free_object(&mut self, object: &Object<'_>) -> Result<()> {
        self.change(&object.source.pool, |pool, id| pool.free(Some(id), object.place.offset))
    }

    pub(super) fn write(&mut self, object: &Object<'_>, at: u64, bytes: &[u8]) -> Result<()> {
        self.edit(object, at, bytes.len() as u64, |mapping, offset| mapping.put(offset, bytes))
    }

    /// Lets `edit`, which is given their offset in the pool, change `len` bytes at `at`.
    pub(super) fn edit(
        &mut self,
        object: &Object<'_>,
        at: u64,
        len: u64,
        edit: impl FnOnce(&Mapping, u64),
    ) -> Result<()> {
        let offset = object.locate(at, len)?;
        self.change(&object.source.pool, |pool, id| {
            pool.add_within(id, &object.place, offset..offset + len)?;
            edit(&pool.pool.mapping, offset);
            Ok(())
        })
    }

    pub(super) fn put<T: Persistent>(
        &mut self,
        object: &Object<'_>,
        at: u64,
        value: &T,
    ) -> Result<()> {
        with_buffer(T::SIZE, |bytes| {
            value.store(bytes);
            self.write(object, at, bytes)
        })
    }

    pub(super) fn change<R>(
        &self,
        pool: &Arc<Attachment>,
        change: impl FnOnce(&mut Locked<'_>, TxId) -> Result<R>,
    ) -> Result<R> {
        if !self.pools.iter().any(|listed| Arc::ptr_eq(&listed.attachment, pool)) {
            return Err(pool.refuse(libc::EACCES, "it is not one of the transaction's pools"));
        }
        thread::change(pool, |pool, id| change(pool, thread::required(id)?))
    }
}

impl<'a> Deref for Transaction<'a> {
    type Target = Reader<'a>;

    fn deref(&self) -> &Reader<'a> {
        &self.reader
    }
}
