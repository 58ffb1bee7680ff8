//! Reading typed objects, and the locks that keep readers and transactions apart.

use std::any::type_name;
use std::borrow::Cow;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::{Arc, PoisonError, RwLockReadGuard, RwLockWriteGuard, TryLockError};

use domains::{Guard, Rights};

use super::{Oid, Persistent};
use crate::heap::{self, Fault, Read};
use crate::pool::Pool;
use crate::pool::attach::{Request, pool_id};
use crate::pool::attachment::Attachment;
use crate::pool::header::Header;
use crate::pool::memory::with_buffer;
use crate::pool::permit::rights_for;
use crate::storage::Access;
use crate::{Error, Result};

thread_local! {
    /// The pools whose isolation locks this thread has.
    static LOCKED: RefCell<Vec<(u32, Access)>> = const { RefCell::new(Vec::new()) };
}

/// Reads objects: in [`Pool::read`], and in a [`Transaction`](super::Transaction).
///
/// An ObjectID into another pool attaches that pool for reading, if the caller is allowed, for as
/// long as the [`Pool`] lives. Each value there is read as of that pool's last transaction.
pub struct Reader<'a> {
    pub(super) pools: Vec<&'a Pool>,
    /// False in a read nested in work on other pools, where waiting for a lock could deadlock.
    isolated: bool,
    /// Keeps those that are guarded open.
    open: Vec<Guard<'a>>,
    shared: Vec<RwLockReadGuard<'a, ()>>,
    exclusive: Vec<RwLockWriteGuard<'a, ()>>,
    /// Transactions and `LOCKED` belong to a thread.
    thread: PhantomData<*const ()>,
}

impl Pool {
    /// Calls `read` while no transaction changes this pool. Any number of threads may read at once.
    pub fn read<T>(&self, read: impl FnOnce(&Reader<'_>) -> Result<T>) -> Result<T> {
        read(&Reader::lock(&[self], Access::Read)?)
    }
}

impl<'a> Reader<'a> {
    pub(super) fn lock(pools: &[&'a Pool], access: Access) -> Result<Self> {
        pools.iter().try_for_each(|pool| pool.attachment.refuse_after_fork())?;
        let (open, shared, exclusive) = (Vec::new(), Vec::new(), Vec::new());
        let mut reader = Self {
            pools: pools.into(),
            isolated: true,
            open,
            shared,
            exclusive,
            thread: PhantomData,
        };
        LOCKED.with_borrow_mut(|locked| {
            if !locked.is_empty() {
                let has = |pool: &&Pool| [access, Access::Write].iter().any(|&as_| locked.contains(&(pool.id(), as_)));
                reader.isolated = pools.iter().all(has);
                if !reader.isolated && access == Access::Write {
                    let message = "a transaction inside a read or another transaction can only change the pools of the outer transaction";
                    return Err(Error::refused(libc::EDEADLK, message));
                }
                return Ok(());
            }
            let mut sorted = pools.to_vec();
            sorted.sort_by_key(|pool| pool.id());
            sorted.dedup_by_key(|pool| pool.id());
            for pool in sorted {
                let isolation = &pool.attachment.isolation;
                match access {
                    Access::Read => reader.shared.push(isolation.read().unwrap_or_else(PoisonError::into_inner)),
                    Access::Write => reader.exclusive.push(isolation.write().unwrap_or_else(PoisonError::into_inner)),
                }
                locked.push((pool.id(), access));
            }
            Ok(())
        })?;
        for pool in pools {
            reader.open.extend(pool.attachment.mapping.reach(rights_for(access))?);
        }
        Ok(reader)
    }

    /// Keeps out all readers and transactions, of which this thread must have none.
    pub(in crate::pool) fn lock_alone(pools: &[&'a Pool]) -> Result<Self> {
        if LOCKED.with_borrow(|locked| !locked.is_empty()) {
            let message = "objects cannot be moved or collected inside a read or a transaction";
            return Err(Error::refused(libc::EDEADLK, message));
        }
        Self::lock(pools, Access::Write)
    }

    /// A copy of `length` bytes of any type, or of none, from the ObjectID `oid` on, which may name
    /// any byte of an object. Like `pmo_guard`, it fails unless they lie within one live object.
    pub fn guard(&self, oid: impl Into<u64>, length: usize) -> Result<Vec<u8>> {
        let oid = oid.into();
        let source = self.source(pool_id(oid)?)?;
        let offset = source.pool.offset(oid)?;
        source.pool.guard(offset..offset.saturating_add(length as u64))?;
        let mut bytes = vec![0; length];
        source.read(offset, &mut bytes).map(|()| bytes).map_err(|fault| source.pool.fault(fault))
    }

    /// A copy of the value that `oid` names.
    pub fn get<T: Persistent>(&self, oid: Oid<T>) -> Result<T> {
        self.object::<T>(oid.to_bits(), T::LAYOUT)?.get(0)
    }

    /// The root of the (first) pool, if it has one.
    pub fn root<T: Persistent>(&self) -> Result<Option<Oid<T>>> {
        self.root_of(self.pools[0])
    }

    pub(super) fn root_of<T: Persistent>(&self, pool: &Pool) -> Result<Option<Oid<T>>> {
        let source = self.source(pool.id())?;
        let Some(root) = Header::root(&source).map_err(|fault| source.pool.fault(fault))? else {
            return Ok(None);
        };
        let oid = source.pool.oid(root.offset);
        self.object::<T>(oid, T::LAYOUT).map(|_| Some(Oid::from_bits(oid)))
    }

    /// The live object that `oid` names, if it has `layout`. `T` is for messages.
    pub(super) fn object<T: ?Sized>(&self, oid: u64, layout: u64) -> Result<Object<'a>> {
        let source = self.source(pool_id(oid)?)?;
        let (pool, offset) = (&source.pool, source.pool.offset(oid)?);
        let found = heap::object_at(&source, offset).and_then(|place| {
            Ok((Header::within(place, pool.mapping.size())?, Header::layout(&source, place.tag)?))
        });
        let (place, stored) = found.map_err(|fault| pool.fault(fault))?;
        if stored != layout {
            let name = type_name::<T>();
            let why =
                format!("the object {oid:#x} was not stored with the layout that `{name}` has now");
            return Err(pool.refuse(libc::EINVAL, why));
        }
        Ok(Object { source, place })
    }

    pub(super) fn source(&self, id: u32) -> Result<Source<'a>> {
        if let Some(pool) = self.pools.iter().find(|pool| pool.attachment.label.answers_to(id)) {
            return Ok(Source { pool: Cow::Borrowed(&pool.attachment), isolated: self.isolated });
        }
        let (first, mut followed) = (&self.pools[0].attachment, self.pools[0].followed.lock());
        let pool = match followed.get(&id) {
            Some(pool) => pool.clone(),
            None => Attachment::by_oid(
                || Ok(first.home.clone()),
                u64::from(id) << 32,
                Request::following(Access::Read),
            )?,
        };
        pool.permitted(Access::Read)?;
        followed.insert(id, pool.clone());
        let isolated = LOCKED.with_borrow(|locked| locked.iter().any(|&(other, _)| other == id));
        Ok(Source { pool: Cow::Owned(pool), isolated })
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        if !self.shared.is_empty() || !self.exclusive.is_empty() {
            LOCKED.with_borrow_mut(Vec::clear);
        }
    }
}

/// A pool's bytes.
pub(super) struct Source<'a> {
    pub pool: Cow<'a, Arc<Attachment>>,
    /// This thread has the pool's isolation lock.
    isolated: bool,
}

impl Read for Source<'_> {
    type Error = Fault;

    #[inline]
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        if self.isolated {
            return self.pool.mapping.read(offset, out);
        }
        // It may be open only by the grace of another thread, which can close it at any time.
        let _open = self.pool.mapping.reach(Rights::Read);
        loop {
            match self.pool.isolation.try_read() {
                Ok(_) | Err(TryLockError::Poisoned(_)) => {
                    return self.pool.mapping.read(offset, out);
                }
                Err(TryLockError::WouldBlock) => {}
            }
            match self.pool.lock() {
                Ok(locked) => return locked.read_settled(offset, out),
                // Only a pool with a writer is ever locked for long.
                Err(_) if self.pool.process.is_current() => std::thread::yield_now(),
                Err(_) => return self.pool.mapping.read(offset, out),
            }
        }
    }
}

/// A live object.
pub(super) struct Object<'a> {
    pub source: Source<'a>,
    pub place: heap::Object,
}

impl Object<'_> {
    pub fn oid(&self) -> u64 {
        self.source.pool.oid(self.place.offset)
    }

    /// The pool's offset for `len` bytes at `at`, if the object has them.
    pub fn locate(&self, at: u64, len: u64) -> Result<u64> {
        match at.checked_add(len) {
            Some(end) if end <= self.place.size => Ok(self.place.offset + at),
            _ => Err(self.damaged("is too short for what it should hold")),
        }
    }

    pub fn read(&self, at: u64, out: &mut [u8]) -> Result<()> {
        let offset = self.locate(at, out.len() as u64)?;
        self.source.read(offset, out).map_err(|fault| self.source.pool.fault(fault))
    }

    pub fn bytes(&self, at: u64, len: u64) -> Result<Vec<u8>> {
        self.locate(at, len)?;
        let mut bytes = vec![0; len as usize];
        self.read(at, &mut bytes).map(|()| bytes)
    }

    pub fn get<T: Persistent>(&self, at: u64) -> Result<T> {
        with_buffer(T::SIZE, |bytes| self.read(at, bytes).and_then(|()| self.decode(bytes)))
    }

    pub fn decode<T: Persistent>(&self, bytes: &[u8]) -> Result<T> {
        T::load(bytes)
            .ok_or_else(|| self.damaged(&format!("holds no valid `{}`", type_name::<T>())))
    }

    pub fn damaged(&self, how: &str) -> Error {
        Error::damaged(&self.source.pool.directory, format!("the object {:#x} {how}", self.oid()))
    }
}
