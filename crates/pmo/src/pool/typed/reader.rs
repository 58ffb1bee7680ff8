//! Reading typed objects, as of one commit.
#![allow(unsafe_code)]

use std::any::type_name;
use std::borrow::Cow;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use domains::Guard;

use super::oid::Link;
use super::{Oid, Persistent};
use crate::heap::{self, Fault, Read};
use crate::pool::Pool;
use crate::pool::attach::{Request, pool_id};
use crate::pool::attachment::Attachment;
use crate::pool::header::Header;
use crate::pool::memory::{CURRENT, Mapping, with_buffer};
use crate::pool::permit::rights_for;
use crate::pool::turn::Reading;
use crate::storage::Access;
use crate::{Error, Result};

/// Reads objects: in [`Pool::read`], and in a [`Transaction`](super::Transaction).
///
/// An ObjectID into another pool attaches that pool for reading, if the caller is allowed, for as
/// long as the [`Pool`] lives. It is read as of its last commit before this reader first went there.
pub struct Reader<'a> {
    pub(super) pools: Vec<&'a Pool>,
    version: u64,
    /// The pools that ObjectIDs have led to.
    others: RefCell<Vec<Reading>>,
    /// Keeps those that are guarded open.
    _open: Vec<Guard<'a>>,
    /// Transactions and guards belong to a thread.
    thread: PhantomData<*const ()>,
}

impl Pool {
    /// Calls `read`, which sees the pool's last durable commit however long it takes. Transactions
    /// go on meanwhile, and neither waits for the other.
    pub fn read<T>(&self, read: impl FnOnce(&Reader<'_>) -> Result<T>) -> Result<T> {
        let reading = Reading::begin(&self.attachment)?;
        reading.around(|| read(&Reader::new(&[self], reading.version, Access::Read)?))
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(pools: &[&'a Pool], version: u64, access: Access) -> Result<Self> {
        let open = |pool: &&'a Pool| pool.attachment.mapping.reach(rights_for(access)).transpose();
        let _open = pools.iter().filter_map(open).collect::<Result<_>>()?;
        Ok(Self {
            pools: pools.into(),
            version,
            others: RefCell::default(),
            _open,
            thread: PhantomData,
        })
    }

    /// A copy of `length` bytes of any type, or of none, from the ObjectID `oid` on, which may name
    /// any byte of an object. Like `pmo_guard`, it fails unless they lie within one live object.
    pub fn guard(&self, oid: impl Into<u64>, length: usize) -> Result<Vec<u8>> {
        let oid = oid.into();
        let source = self.source(pool_id(oid)?)?;
        let offset = source.pool.offset(oid)?;
        source.pool.object_around(&source, offset..offset.saturating_add(length as u64))?;
        let mut bytes = source.pool.buffer(length as u64)?;
        source.read(offset, &mut bytes).map(|()| bytes).map_err(|fault| source.pool.fault(fault))
    }

    /// A copy of the value that `oid` names.
    pub fn get<T: Persistent>(&self, oid: Oid<T>) -> Result<T> {
        self.linked::<T>(oid.0, T::LAYOUT)?.get(0)
    }

    /// The live object that `oid` names, and its fingerprint.
    #[inline(always)]
    pub(super) fn any_object(&self, oid: u64) -> Result<(Object<'a>, u64)> {
        let source = self.source(pool_id(oid)?)?;
        let (pool, offset) = (&source.pool, source.pool.offset(oid)?);
        let found = heap::object_at(&source, offset).and_then(|place| {
            Ok((Header::within(place, pool.mapping.size())?, Header::layout(&source, place.tag)?))
        });
        let (place, layout) = found.map_err(|fault| pool.fault(fault))?;
        Ok((Object { source, place }, layout))
    }

    /// Starts fetching `len` bytes at `oid`, so that they come while its record is being checked.
    #[inline(always)]
    pub(super) fn prefetch(&self, oid: u64, len: u64) {
        let offset = oid & u64::from(u32::MAX);
        if let [only] = self.pools[..] {
            only.attachment.mapping.prefetch(offset..offset + len);
        }
    }

    /// The live object that `oid` names, if it has `layout`. `T` is for messages.
    #[inline(always)]
    pub(super) fn object<T: ?Sized>(&self, oid: u64, layout: u64) -> Result<Object<'a>> {
        let (object, stored) = self.any_object(oid)?;
        if stored != layout {
            let name = type_name::<T>();
            let why =
                format!("the object {oid:#x} was not stored with the layout that `{name}` has now");
            return Err(object.source.pool.refuse(libc::EINVAL, why));
        }
        Ok(object)
    }

    /// Like `object`, for a handle that the program may have kept.
    #[inline]
    pub(super) fn linked<T: ?Sized>(&self, link: Link, layout: u64) -> Result<Object<'a>> {
        let object = self.object::<T>(link.oid, layout)?;
        if object.source.pool.reuse.came_after(link.seen, link.oid as u32) {
            let why = format!("the handle {:#x} is stale: its object was freed or moved", link.oid);
            return Err(object.source.pool.refuse(libc::EINVAL, why));
        }
        Ok(object)
    }

    /// The bytes of an object that is never changed, lent if they are sure to stay.
    pub(super) fn lend<'r>(&'r self, object: &Object<'_>) -> Result<Cow<'r, [u8]>> {
        let (Source { pool, version }, place) = (&object.source, object.place);
        // A transaction can drop its own objects at any time, and a follower takes over whatever the
        // writer does. Another pool may be closed again by the thread that opened it.
        if *version == CURRENT || pool.follower.is_some() || matches!(pool, Cow::Owned(_)) {
            return object.bytes(0, place.size).map(Cow::Owned);
        }
        pool.bounds.verify(&object.source).map_err(|fault| pool.fault(fault))?;
        // SAFETY: objects of this layout are written only when they are made, no other object or
        // record overlaps this one, and its space is not reused while this reader has its version.
        Ok(Cow::Borrowed(unsafe { pool.mapping.lend(place.offset..place.offset + place.size) }))
    }

    #[inline(always)]
    pub(super) fn source(&self, id: u32) -> Result<Source<'a>> {
        match self.pools.iter().find(|pool| pool.attachment.label.answers_to(id)) {
            Some(pool) => {
                Ok(Source { pool: Cow::Borrowed(&pool.attachment), version: self.version })
            }
            None => self.other_source(id),
        }
    }

    fn other_source(&self, id: u32) -> Result<Source<'a>> {
        let mut others = self.others.borrow_mut();
        let at = others.iter().position(|other| other.pool.id() == id).unwrap_or(others.len());
        if at == others.len() {
            let (first, mut followed) = (&self.pools[0].attachment, self.pools[0].followed.lock());
            let request =
                Request { follow: first.follower.is_some(), ..Request::implied(Access::Read) };
            let pool = match followed.get(&id) {
                Some(pool) => pool.clone(),
                None => {
                    Attachment::by_oid(|| Ok(first.home.clone()), u64::from(id) << 32, request)?
                }
            };
            pool.permitted(Access::Read)?;
            followed.insert(id, pool.clone());
            drop(followed);
            others.push(Reading::begin(&pool)?);
        }
        let Reading { pool, version, .. } = &others[at];
        pool.permitted(Access::Read)?;
        Ok(Source { pool: Cow::Owned(pool.clone()), version: *version })
    }
}

/// A version of a pool's bytes.
pub(super) struct Source<'a> {
    pub pool: Cow<'a, Arc<Attachment>>,
    version: u64,
}

impl Read for Source<'_> {
    type Error = Fault;

    #[inline(always)]
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        match &self.pool {
            Cow::Borrowed(pool) => pool.mapping.read_version(self.version, offset, out),
            Cow::Owned(_) => self.read_other(offset, out),
        }
    }
}

impl Source<'_> {
    #[inline(never)]
    fn read_other(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        // It may be open only by the grace of another thread, which can close it at any time.
        let _open = self.pool.mapping.reach(domains::Rights::Read);
        self.pool.mapping.read_version(self.version, offset, out)
    }
}

/// An object's bytes, which the writer may be changing.
pub(super) struct Words<'a> {
    mapping: &'a Mapping,
    start: u64,
}

impl Words<'_> {
    #[inline(always)]
    pub fn at(&self, at: u64) -> u64 {
        let mut bytes = [0; 8];
        self.mapping.get(self.start + at, &mut bytes);
        u64::from_le_bytes(bytes)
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
    #[inline]
    pub fn locate(&self, at: u64, len: u64) -> Result<u64> {
        match at.checked_add(len) {
            Some(end) if end <= self.place.size => Ok(self.place.offset + at),
            _ => Err(self.damaged("is too short for what it should hold")),
        }
    }

    #[inline(always)]
    pub fn read(&self, at: u64, out: &mut [u8]) -> Result<()> {
        let offset = self.locate(at, out.len() as u64)?;
        self.source.read(offset, out).map_err(|fault| self.source.pool.fault(fault))
    }

    #[inline(always)]
    pub fn word(&self, at: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(at, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    /// Lets `look` read words among the first `len` bytes, with one check for all afterwards.
    /// `None` if they may not be those of this version.
    #[inline(always)]
    pub fn glance<T>(&self, len: u64, look: impl FnOnce(Words<'_>) -> T) -> Option<T> {
        let (Cow::Borrowed(pool), start) = (&self.source.pool, self.place.offset) else {
            return None;
        };
        let mapping = &pool.mapping;
        (len <= self.place.size && mapping.check(start, len).is_ok())
            .then(|| look(Words { mapping, start }))
            .filter(|_| mapping.history.is_as_of(self.source.version, start..start + len))
    }

    pub fn bytes(&self, at: u64, len: u64) -> Result<Vec<u8>> {
        self.locate(at, len)?;
        let mut bytes = self.source.pool.buffer(len)?;
        self.read(at, &mut bytes).map(|()| bytes)
    }

    #[inline]
    pub fn get<T: Persistent>(&self, at: u64) -> Result<T> {
        with_buffer(T::SIZE, |bytes| self.read(at, bytes).and_then(|()| self.decode(bytes)))
    }

    #[inline]
    pub fn decode<T: Persistent>(&self, bytes: &[u8]) -> Result<T> {
        T::load(bytes)
            .ok_or_else(|| self.damaged(&format!("holds no valid `{}`", type_name::<T>())))
    }

    #[cold]
    pub fn damaged(&self, how: &str) -> Error {
        Error::damaged(&self.source.pool.directory, format!("the object {:#x} {how}", self.oid()))
    }
}
