//! A growable array in a pool: a head with the length and the ObjectID of the elements.

use std::marker::PhantomData;

use super::oid::handle;
use super::reader::Object;
use super::{Owned, Persistent, Reader, Transaction};
use crate::derive::layout;
use crate::{Error, Result};

/// Owns a growable array in a pool. The handle stays the same as the array changes.
pub struct PVec<T>(u64, PhantomData<fn() -> T>);
handle!(PVec, [T: Persistent], [T], Some(Self::free));

struct Parts<'a> {
    head: Object<'a>,
    len: u64,
    elements: Object<'a>,
}

impl<T: Persistent> PVec<T> {
    const HEAD: u64 = layout("PVec head", &[T::LAYOUT]);
    const ELEMENTS: u64 = layout("PVec elements", &[T::LAYOUT]);
    /// Even empty elements take a byte, so that the pool's size bounds the length.
    const STRIDE: u64 = if T::SIZE == 0 { 1 } else { T::SIZE as u64 };

    /// An empty array.
    pub fn new(tx: &mut Transaction<'_>) -> Result<Self> {
        let head = tx.new_object(None, 16, Self::HEAD, |head| head.oid(8))?;
        let elements = tx.new_object(None, 0, Self::ELEMENTS, |all| {
            all.repeat(0, usize::MAX, T::SIZE, |element| T::fields(0, element));
        })?;
        tx.put(&head, 0, &(0u64, elements.oid())).map(|()| Self(head.oid(), PhantomData))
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
        if index as u64 >= len {
            return Err(Error::refused(
                libc::ERANGE,
                format!("index {index} is beyond a vector of length {len}"),
            ));
        }
        let at = index as u64 * Self::STRIDE;
        let old = elements.get(at)?;
        tx.put(&elements, at, value).map(|()| old)
    }

    /// Appends an element.
    pub fn push(self, tx: &mut Transaction<'_>, value: &T) -> Result<()> {
        self.extend(tx, std::slice::from_ref(value))
    }

    /// Appends elements.
    pub fn extend(self, tx: &mut Transaction<'_>, values: &[T]) -> Result<()> {
        let Parts { head, len, mut elements } = self.parts(tx)?;
        let new_len = len.saturating_add(values.len() as u64);
        let needed = new_len.saturating_mul(Self::STRIDE);
        if needed > elements.place.size {
            let ample = needed.max(2 * elements.place.size).max(64);
            let moved = tx.resize(&elements, ample).or_else(|_| tx.resize(&elements, needed))?;
            elements = tx.object::<Self>(moved, Self::ELEMENTS)?;
        }
        let mut bytes = vec![0; values.len() * Self::STRIDE as usize];
        let places = bytes.chunks_mut(Self::STRIDE as usize);
        values.iter().zip(places).for_each(|(value, bytes)| value.store(&mut bytes[..T::SIZE]));
        tx.write(&elements, len * Self::STRIDE, &bytes)?;
        tx.put(&head, 0, &(new_len, elements.oid()))
    }

    /// Removes the last element and returns it.
    pub fn pop(self, tx: &mut Transaction<'_>) -> Result<Option<T>> {
        let Parts { head, len, elements } = self.parts(tx)?;
        let Some(last) = len.checked_sub(1) else { return Ok(None) };
        let value = elements.get(last * Self::STRIDE)?;
        // An ObjectID left here would keep its object from being collected.
        tx.write(&elements, last * Self::STRIDE, &vec![0; T::SIZE])?;
        tx.put(&head, 0, &last).map(|()| Some(value))
    }

    fn parts<'a>(self, reader: &Reader<'a>) -> Result<Parts<'a>> {
        let head = reader.object::<Self>(self.0, Self::HEAD)?;
        let (len, elements): (u64, u64) = head.get(0)?;
        let elements = reader.object::<Self>(elements, Self::ELEMENTS)?;
        elements.locate(0, len.saturating_mul(Self::STRIDE))?;
        Ok(Parts { head, len, elements })
    }

    fn free(tx: &mut Transaction<'_>, oid: u64, owned: &mut Owned) -> Result<()> {
        let this = Self(oid, PhantomData);
        this.iter(tx)?.try_for_each(|value| value.map(|value| value.owned(owned)))?;
        let Parts { head, elements, .. } = this.parts(tx)?;
        tx.free_object(&elements).and_then(|()| tx.free_object(&head))
    }
}
