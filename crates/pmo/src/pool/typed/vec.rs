//! A growable array in a pool: a head with the length and the ObjectID of the elements.

use std::marker::PhantomData;

use super::form::{Form, Stored};
use super::migrate::{Kind, Target, Visit};
use super::oid::{Link, handle};
use super::reader::Object;
use super::{Owned, Persistent, Reader, Transaction};
use crate::derive::layout;
use crate::pool::Fields;
use crate::{Error, Result};

/// Owns a growable array in a pool. The handle stays the same as the array changes.
pub struct PVec<T>(Link, PhantomData<fn() -> T>);
handle!(PVec, [T: Persistent], [T], Some(Self::free), Form::Link(Self::LAYOUT, Some(Self::target)));

struct Parts<'a> {
    head: Object<'a>,
    len: u64,
    elements: Object<'a>,
}

impl<'a> Parts<'a> {
    fn open(reader: &Reader<'a>, head: Object<'a>, layout: u64, size: usize) -> Result<Self> {
        let (len, elements): (u64, u64) = head.get(0)?;
        let elements = reader.object::<Self>(elements, layout)?;
        elements.locate(0, len.saturating_mul(size.max(1) as u64))?;
        Ok(Parts { head, len, elements })
    }
}

const fn layouts(element: u64) -> [u64; 2] {
    [layout("PVec head", &[element]), layout("PVec elements", &[element])]
}

/// `index`, if it is below `end`, in a collection of `len` elements.
pub(super) fn within(index: usize, end: u64, len: u64) -> Result<u64> {
    let beyond = || format!("index {index} is beyond a vector of length {len}");
    Some(index as u64)
        .filter(|&index| index < end)
        .ok_or_else(|| Error::refused(libc::ERANGE, beyond()))
}

impl<T: Persistent> PVec<T> {
    const HEAD: u64 = layouts(T::LAYOUT)[0];
    const ELEMENTS: u64 = layouts(T::LAYOUT)[1];
    /// Even empty elements take a byte, so that the pool's size bounds the length.
    const STRIDE: u64 = if T::SIZE == 0 { 1 } else { T::SIZE as u64 };

    /// An empty array.
    pub fn new(tx: &mut Transaction<'_>) -> Result<Self> {
        let head = tx.new_object(None, 16, Self::HEAD, |head| head.oid(8))?;
        let elements = tx.new_object(None, 0, Self::ELEMENTS, Self::element_fields)?;
        tx.put(&head, 0, &(0u64, elements.oid())).map(|()| Self(head.oid().into(), PhantomData))
    }

    /// The number of elements.
    pub fn len(self, reader: &Reader<'_>) -> Result<usize> {
        Ok(self.parts(reader)?.len as usize)
    }

    /// Whether there are no elements.
    pub fn is_empty(self, reader: &Reader<'_>) -> Result<bool> {
        Ok(self.len(reader)? == 0)
    }

    /// A copy of the element at `index`, if there is one.
    pub fn get(self, reader: &Reader<'_>, index: usize) -> Result<Option<T>> {
        let Parts { len, elements, .. } = self.parts(reader)?;
        ((index as u64) < len).then(|| elements.get(index as u64 * Self::STRIDE)).transpose()
    }

    /// Copies of the elements, in order.
    pub fn iter<'a>(
        self,
        reader: &'a Reader<'_>,
    ) -> Result<impl DoubleEndedIterator<Item = Result<T>> + use<'a, T>> {
        let Parts { len, elements, .. }: Parts<'a> = self.parts(reader)?;
        Ok((0..len).map(move |index| elements.get(index * Self::STRIDE)))
    }

    /// A copy of all elements.
    pub fn to_vec(self, reader: &Reader<'_>) -> Result<Vec<T>> {
        self.iter(reader)?.collect()
    }

    /// Replaces the element at `index`, and returns the old one.
    pub fn set(self, tx: &mut Transaction<'_>, index: usize, value: &T) -> Result<T> {
        let Parts { len, elements, .. } = self.parts(tx)?;
        let at = within(index, len, len)? * Self::STRIDE;
        let old = elements.get(at)?;
        tx.put(&elements, at, value).map(|()| old)
    }

    /// Appends an element.
    pub fn push(self, tx: &mut Transaction<'_>, value: &T) -> Result<()> {
        self.extend(tx, std::slice::from_ref(value))
    }

    /// Appends elements.
    pub fn extend(self, tx: &mut Transaction<'_>, values: &[T]) -> Result<()> {
        self.splice(tx, None, values)
    }

    /// Puts an element at `index`, and moves those from there on up.
    pub fn insert(self, tx: &mut Transaction<'_>, index: usize, value: &T) -> Result<()> {
        self.splice(tx, Some(index), std::slice::from_ref(value))
    }

    fn splice(self, tx: &mut Transaction<'_>, index: Option<usize>, values: &[T]) -> Result<()> {
        let Parts { head, len, mut elements } = self.parts(tx)?;
        let index = index.map_or(Ok(len), |index| within(index, len + 1, len))?;
        let new_len = len.saturating_add(values.len() as u64);
        let needed = new_len.saturating_mul(Self::STRIDE);
        if needed > elements.place.size {
            let ample = needed.max(2 * elements.place.size).max(64);
            let moved = tx.resize(&elements, ample).or_else(|_| tx.resize(&elements, needed))?;
            elements = tx.object::<Self>(moved, Self::ELEMENTS)?;
        }
        let mut bytes = head.source.pool.buffer(values.len() as u64 * Self::STRIDE)?;
        let places = bytes.chunks_mut(Self::STRIDE as usize);
        values.iter().zip(places).for_each(|(value, bytes)| value.store(&mut bytes[..T::SIZE]));
        let (added, moved) = (bytes.len() as u64, (len - index) * Self::STRIDE);
        tx.edit(&elements, index * Self::STRIDE, added + moved, |mapping, start| {
            mapping.copy(start, start + added, moved);
            mapping.put(start, &bytes);
        })?;
        tx.put(&head, 0, &(new_len, elements.oid()))
    }

    /// Removes the last element and returns it.
    pub fn pop(self, tx: &mut Transaction<'_>) -> Result<Option<T>> {
        self.len(tx)?.checked_sub(1).map(|last| self.remove(tx, last)).transpose()
    }

    /// Removes the element at `index` and returns it. Those after it move down.
    pub fn remove(self, tx: &mut Transaction<'_>, index: usize) -> Result<T> {
        let Parts { head, len, elements } = self.parts(tx)?;
        let at = within(index, len, len)? * Self::STRIDE;
        let (value, moved) = (elements.get(at)?, (len - 1) * Self::STRIDE - at);
        tx.edit(&elements, at, moved + Self::STRIDE, |mapping, start| {
            mapping.copy(start + Self::STRIDE, start, moved);
            // An ObjectID left here would keep its object from being collected.
            mapping.fill_zero(start + moved..start + moved + Self::STRIDE);
        })?;
        tx.put(&head, 0, &(len - 1)).map(|()| value)
    }

    fn element_fields(all: &mut Fields) {
        all.repeat(0, usize::MAX, T::SIZE, |element| T::fields(0, element));
    }

    fn parts<'a>(self, reader: &Reader<'a>) -> Result<Parts<'a>> {
        Parts::open(reader, reader.linked::<Self>(self.0, Self::HEAD)?, Self::ELEMENTS, T::SIZE)
    }

    fn target() -> Target {
        fn open<'a>(reader: &Reader<'a>, oid: u64, old: Stored) -> Result<Parts<'a>> {
            Parts::open(reader, reader.any_object(oid)?.0, layouts(old.layout)[1], old.size)
        }
        let each = |reader: &Reader<'_>, oid, old: Stored, visit: Visit<'_>| {
            let (Parts { len, elements, .. }, stride) = (open(reader, oid, old)?, old.size.max(1));
            let bytes = elements.bytes(0, len * stride as u64)?;
            bytes.chunks(stride).try_for_each(|value| visit(&value[..old.size]))
        };
        let replace = |tx: &mut Transaction<'_>, oid, old, new: &[u8]| {
            let Parts { head, len, elements } = open(tx, oid, old)?;
            let room = tx.new_object(
                Some(&head),
                len * Self::STRIDE,
                Self::ELEMENTS,
                Self::element_fields,
            )?;
            tx.write(&room, 0, new).and_then(|()| tx.free_object(&elements))?;
            tx.put(&head, 8, &room.oid())?;
            tx.retype(&head, head.place.size, Self::HEAD, |head| head.oid(8)).map(drop)
        };
        let (name, kind) = (std::any::type_name::<Self>(), Kind::Many { each, replace });
        Target { name, values: T::form(), layouts: |element| layouts(element).into(), kind }
    }

    fn free(tx: &mut Transaction<'_>, oid: Link, owned: &mut Owned) -> Result<()> {
        let this = Self(oid, PhantomData);
        this.iter(tx)?.try_for_each(|value| value.map(|value| value.owned(owned)))?;
        let Parts { head, elements, .. } = this.parts(tx)?;
        tx.free_object(&elements).and_then(|()| tx.free_object(&head))
    }
}
