//! A double-ended queue in a pool: a head with the length, the ObjectID of a ring of elements, and
//! the place of the first in it.

use std::marker::PhantomData;

use super::form::{Form, Stored};
use super::migrate::{Kind, Target, Visit};
use super::oid::{Link, handle};
use super::reader::Object;
use super::{Owned, Persistent, Reader, Transaction};
use crate::Result;
use crate::derive::layout;
use crate::pool::Fields;

const FEWEST: u64 = 4;

/// Owns a queue in a pool that grows and shrinks at both ends. The handle stays the same.
pub struct PDeque<T>(Link, PhantomData<fn() -> T>);
handle!(PDeque, [T: Persistent], [T], Some(Self::free), Form::Link(Self::LAYOUT, Some(Self::target)));

const fn layouts(element: u64) -> [u64; 2] {
    [layout("PDeque head", &[element]), layout("PDeque ring", &[element])]
}

struct Ring<'a> {
    head: Object<'a>,
    elements: Object<'a>,
    len: u64,
    first: u64,
    stride: u64,
}

impl<'a> Ring<'a> {
    fn open(reader: &Reader<'a>, head: Object<'a>, layout: u64, size: usize) -> Result<Self> {
        let (len, elements, first): (u64, u64, u64) = head.get(0)?;
        let elements = reader.object::<Self>(elements, layout)?;
        let ring = Self { head, elements, len, first, stride: size.max(1) as u64 };
        match len <= ring.capacity() && first < ring.capacity().max(1) {
            true => Ok(ring),
            false => Err(ring.head.damaged("does not fit its elements")),
        }
    }

    fn capacity(&self) -> u64 {
        self.elements.place.size / self.stride
    }

    /// Where the element with `index` lies. There must be room for one.
    fn at(&self, index: u64) -> u64 {
        (self.first + index) % self.capacity() * self.stride
    }

    /// All elements, in order.
    fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = self.elements.bytes(0, self.capacity() * self.stride)?;
        bytes.rotate_left((self.first * self.stride) as usize);
        bytes.truncate((self.len * self.stride) as usize);
        Ok(bytes)
    }

    fn store(&self, tx: &mut Transaction<'_>) -> Result<()> {
        tx.put(&self.head, 0, &(self.len, self.elements.oid(), self.first))
    }
}

impl<T: Persistent> PDeque<T> {
    const LAYOUTS: [u64; 2] = layouts(T::LAYOUT);
    const STRIDE: u64 = if T::SIZE == 0 { 1 } else { T::SIZE as u64 };

    /// An empty queue.
    pub fn new(tx: &mut Transaction<'_>) -> Result<Self> {
        let head = tx.new_object(None, 24, Self::LAYOUTS[0], |head| head.oid(8))?;
        let elements = tx.new_object(None, 0, Self::LAYOUTS[1], Self::element_fields)?;
        tx.put(&head, 8, &elements.oid()).map(|()| Self(head.oid().into(), PhantomData))
    }

    /// The number of elements.
    pub fn len(self, reader: &Reader<'_>) -> Result<usize> {
        Ok(self.ring(reader)?.len as usize)
    }

    /// Whether there are no elements.
    pub fn is_empty(self, reader: &Reader<'_>) -> Result<bool> {
        Ok(self.len(reader)? == 0)
    }

    /// A copy of the element at `index` from the front, if there is one.
    pub fn get(self, reader: &Reader<'_>, index: usize) -> Result<Option<T>> {
        let ring = self.ring(reader)?;
        ((index as u64) < ring.len).then(|| ring.elements.get(ring.at(index as u64))).transpose()
    }

    /// A copy of the first element.
    pub fn front(self, reader: &Reader<'_>) -> Result<Option<T>> {
        self.get(reader, 0)
    }

    /// A copy of the last element.
    pub fn back(self, reader: &Reader<'_>) -> Result<Option<T>> {
        self.iter(reader)?.next_back().transpose()
    }

    /// Copies of the elements, from the front.
    pub fn iter<'a>(
        self,
        reader: &'a Reader<'_>,
    ) -> Result<impl DoubleEndedIterator<Item = Result<T>> + use<'a, T>> {
        let ring: Ring<'a> = self.ring(reader)?;
        Ok((0..ring.len).map(move |index| ring.elements.get(ring.at(index))))
    }

    /// Replaces the element at `index`, and returns the old one.
    pub fn set(self, tx: &mut Transaction<'_>, index: usize, value: &T) -> Result<T> {
        let ring = self.ring(tx)?;
        let at = ring.at(super::vec::within(index, ring.len, ring.len)?);
        let old = ring.elements.get(at)?;
        tx.put(&ring.elements, at, value).map(|()| old)
    }

    /// Adds an element after the last.
    pub fn push_back(self, tx: &mut Transaction<'_>, value: &T) -> Result<()> {
        let ring = self.with_one_more(tx)?;
        tx.put(&ring.elements, ring.at(ring.len - 1), value).and_then(|()| ring.store(tx))
    }

    /// Adds an element before the first.
    pub fn push_front(self, tx: &mut Transaction<'_>, value: &T) -> Result<()> {
        let mut ring = self.with_one_more(tx)?;
        ring.first = (ring.first + ring.capacity() - 1) % ring.capacity();
        tx.put(&ring.elements, ring.at(0), value).and_then(|()| ring.store(tx))
    }

    /// Removes the first element and returns it.
    pub fn pop_front(self, tx: &mut Transaction<'_>) -> Result<Option<T>> {
        self.pop(tx, true)
    }

    /// Removes the last element and returns it.
    pub fn pop_back(self, tx: &mut Transaction<'_>) -> Result<Option<T>> {
        self.pop(tx, false)
    }

    fn pop(self, tx: &mut Transaction<'_>, front: bool) -> Result<Option<T>> {
        let mut ring = self.ring(tx)?;
        let Some(last) = ring.len.checked_sub(1) else { return Ok(None) };
        let at = ring.at(if front { 0 } else { last });
        let value = ring.elements.get(at)?;
        // An ObjectID left here would keep its object from being collected.
        tx.write(&ring.elements, at, &vec![0; T::SIZE])?;
        (ring.len, ring.first) = (last, (ring.first + u64::from(front)) % ring.capacity());
        ring.store(tx).map(|()| Some(value))
    }

    fn with_one_more<'a>(self, tx: &mut Transaction<'a>) -> Result<Ring<'a>> {
        let mut ring = self.ring(tx)?;
        if ring.len == ring.capacity() {
            let (bytes, capacity) = (ring.bytes()?, FEWEST.max(2 * ring.len));
            Self::renew(tx, &mut ring, capacity, &bytes)?;
        }
        ring.len += 1;
        Ok(ring)
    }

    /// Gives `ring` new room, which begins with `bytes`.
    fn renew<'a>(
        tx: &mut Transaction<'a>,
        ring: &mut Ring<'a>,
        capacity: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let size = capacity.saturating_mul(Self::STRIDE);
        let new = tx.new_object(Some(&ring.head), size, Self::LAYOUTS[1], Self::element_fields)?;
        tx.write(&new, 0, bytes).and_then(|()| tx.free_object(&ring.elements))?;
        (ring.elements, ring.first, ring.stride) = (new, 0, Self::STRIDE);
        Ok(())
    }

    fn element_fields(all: &mut Fields) {
        all.repeat(0, usize::MAX, T::SIZE, |element| T::fields(0, element));
    }

    fn ring<'a>(self, reader: &Reader<'a>) -> Result<Ring<'a>> {
        Ring::open(
            reader,
            reader.linked::<Self>(self.0, Self::LAYOUTS[0])?,
            Self::LAYOUTS[1],
            T::SIZE,
        )
    }

    fn free(tx: &mut Transaction<'_>, link: Link, owned: &mut Owned) -> Result<()> {
        let this = Self(link, PhantomData);
        this.iter(tx)?.try_for_each(|value| value.map(|value| value.owned(owned)))?;
        let Ring { head, elements, .. } = this.ring(tx)?;
        tx.free_object(&elements).and_then(|()| tx.free_object(&head))
    }

    fn target() -> Target {
        fn open<'a>(reader: &Reader<'a>, oid: u64, old: Stored) -> Result<Ring<'a>> {
            Ring::open(reader, reader.any_object(oid)?.0, layouts(old.layout)[1], old.size)
        }
        let each = |reader: &Reader<'_>, oid, old: Stored, visit: Visit<'_>| {
            let bytes = open(reader, oid, old)?.bytes()?;
            bytes.chunks(old.size.max(1)).try_for_each(|value| visit(&value[..old.size]))
        };
        let replace = |tx: &mut Transaction<'_>, oid, old, new: &[u8]| {
            let mut ring = open(tx, oid, old)?;
            let len = ring.len;
            Self::renew(tx, &mut ring, len, new).and_then(|()| ring.store(tx))?;
            tx.retype(&ring.head, ring.head.place.size, Self::LAYOUTS[0], |head| head.oid(8))
                .map(drop)
        };
        let (name, kind) = (std::any::type_name::<Self>(), Kind::Many { each, replace });
        Target { name, values: T::form(), layouts: |element| layouts(element).into(), kind }
    }
}
