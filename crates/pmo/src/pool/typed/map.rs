//! A hash map in a pool, with linear probing.
//!
//! The head holds the length, the hash's seed and the ObjectID of the table. A slot of the table
//! holds a key's hash and the ObjectID of its entry, or zeros. An entry is the value, then the key.

use std::borrow::Cow;
use std::marker::PhantomData;

use super::form::{Form, Stored};
use super::migrate::{Kind, Target, Visit};
use super::oid::{Link, handle};
use super::reader::Object;
use super::{Owned, Persistent, Reader, Transaction};
use crate::derive::layout;
use crate::pool::Fields;
use crate::{Result, checksum};

const SLOT: u64 = 16;
const FEWEST_SLOTS: u64 = 8;
const TABLE: u64 = layout("PMap table", &[]);

fn table_fields(table: &mut Fields) {
    table.repeat(0, usize::MAX, SLOT as usize, |slot| slot.oid(8));
}

/// What a [`PMap`] can be keyed by: `str`, `[u8]`, or a `Persistent` type. Keys are equal when
/// their stored forms are.
pub trait MapKey {
    /// A key read back from a pool.
    type Owned;
    /// As [`Persistent::LAYOUT`].
    const KEY_LAYOUT: u64;
    /// The stored form.
    fn to_bytes(&self) -> Cow<'_, [u8]>;
    /// `None` if `bytes` are the stored form of no key.
    fn from_bytes(bytes: Vec<u8>) -> Option<Self::Owned>;
}

impl MapKey for str {
    type Owned = String;
    const KEY_LAYOUT: u64 = layout("str", &[]);

    fn to_bytes(&self) -> Cow<'_, [u8]> {
        self.as_bytes().into()
    }

    fn from_bytes(bytes: Vec<u8>) -> Option<String> {
        String::from_utf8(bytes).ok()
    }
}

impl MapKey for [u8] {
    type Owned = Vec<u8>;
    const KEY_LAYOUT: u64 = layout("[u8]", &[]);

    fn to_bytes(&self) -> Cow<'_, [u8]> {
        self.into()
    }

    fn from_bytes(bytes: Vec<u8>) -> Option<Vec<u8>> {
        Some(bytes)
    }
}

impl<T: Persistent> MapKey for T {
    type Owned = T;
    const KEY_LAYOUT: u64 = T::LAYOUT;

    fn to_bytes(&self) -> Cow<'_, [u8]> {
        let mut bytes = vec![0; T::SIZE];
        self.store(&mut bytes);
        bytes.into()
    }

    fn from_bytes(bytes: Vec<u8>) -> Option<T> {
        (bytes.len() == T::SIZE).then(|| T::load(&bytes))?
    }
}

/// Owns a hash map in a pool, such as a `PMap<str, PString>`. The handle stays the same as the map
/// changes. For keys of text use `str`: a `PString` would be compared by its ObjectID.
pub struct PMap<K: ?Sized, V>(Link, PhantomData<fn(&K) -> V>);
handle!(PMap, [K: MapKey + ?Sized, V: Persistent], [K, V], Some(Self::free), Form::Link(Self::LAYOUT, Some(Self::target)));

struct Parts<'a> {
    head: Object<'a>,
    len: u64,
    seed: u64,
    table: Object<'a>,
    /// The number of slots, a power of two, less one.
    mask: u64,
}

impl Parts<'_> {
    fn slot(&self, index: u64) -> Result<(u64, u64)> {
        self.table.get((index & self.mask) * SLOT)
    }

    fn set_slot(&self, tx: &mut Transaction<'_>, index: u64, slot: (u64, u64)) -> Result<()> {
        tx.put(&self.table, (index & self.mask) * SLOT, &slot)
    }

    /// The hash and entry in each slot that is in use.
    fn used(&self) -> impl Iterator<Item = Result<(u64, u64)>> {
        (0..=self.mask).map(|index| self.slot(index)).filter(|slot| !matches!(slot, Ok((_, 0))))
    }

    /// The first slot from that of `hash` on that is empty or that `matches`.
    fn probe(&self, hash: u64, mut matches: impl FnMut(u64) -> Result<bool>) -> Result<(u64, u64)> {
        for index in (0..=self.mask).map(|step| hash.wrapping_add(step) & self.mask) {
            let (stored, entry) = self.slot(index)?;
            if entry == 0 || (stored == hash && matches(entry)?) {
                return Ok((index, entry));
            }
        }
        Err(self.table.damaged("is a hash table with no empty slot"))
    }

    /// Moves the entries to a table of `slots`.
    fn rehash(&mut self, tx: &mut Transaction<'_>, slots: u64) -> Result<()> {
        let used = self.used().collect::<Result<Vec<_>>>()?;
        let new = tx.new_object(Some(&self.head), slots * SLOT, TABLE, table_fields)?;
        tx.free_object(&self.table)?;
        (self.table.place, self.mask) = (new.place, slots - 1);
        tx.put(&self.head, 16, &new.oid())?;
        used.into_iter()
            .try_for_each(|slot| self.set_slot(tx, self.probe(slot.0, |_| Ok(false))?.0, slot))
    }
}

impl<K: MapKey + ?Sized, V: Persistent> PMap<K, V> {
    const HEAD: u64 = Self::layouts(V::LAYOUT)[0];
    const ENTRY: u64 = Self::layouts(V::LAYOUT)[1];

    const fn layouts(value: u64) -> [u64; 3] {
        let parts = [K::KEY_LAYOUT, value];
        [layout("PMap head", &parts), layout("PMap entry", &parts), TABLE]
    }

    /// An empty map.
    pub fn new(tx: &mut Transaction<'_>) -> Result<Self> {
        let (head, table) = (
            tx.new_object(None, 24, Self::HEAD, |head| head.oid(16))?,
            tx.new_object(None, FEWEST_SLOTS * SLOT, TABLE, table_fields)?,
        );
        tx.put(&head, 0, &(0u64, crate::random::unique(), table.oid()))?;
        Ok(Self(head.oid().into(), PhantomData))
    }

    /// The number of entries.
    pub fn len(self, reader: &Reader<'_>) -> Result<usize> {
        Ok(self.parts(reader)?.len as usize)
    }

    /// Whether there are no entries.
    pub fn is_empty(self, reader: &Reader<'_>) -> Result<bool> {
        Ok(self.len(reader)? == 0)
    }

    /// A copy of the value for `key`, if there is one.
    pub fn get(self, reader: &Reader<'_>, key: &K) -> Result<Option<V>> {
        let (_, entry) = Self::find(reader, &self.parts(reader)?, &key.to_bytes())?;
        entry.map(|entry| entry.get(0)).transpose()
    }

    /// Copies of the entries, in no particular order.
    pub fn iter<'a>(
        self,
        reader: &'a Reader<'a>,
    ) -> Result<impl Iterator<Item = Result<(K::Owned, V)>> + use<'a, K, V>> {
        let parts = self.parts(reader)?;
        let read = move |index| {
            let (_, entry @ 1..) = parts.slot(index)? else { return Ok(None) };
            let entry = reader.object::<Self>(entry, Self::ENTRY)?;
            let key = K::from_bytes(Self::key_of(&entry)?)
                .ok_or_else(|| entry.damaged("holds no valid key"))?;
            Ok(Some((key, entry.get(0)?)))
        };
        Ok((0..=self.parts(reader)?.mask).map(read).filter_map(Result::transpose))
    }

    /// Sets the value for `key`, and returns the old one, which is the caller's to dispose of.
    pub fn insert(self, tx: &mut Transaction<'_>, key: &K, value: &V) -> Result<Option<V>> {
        let (mut parts, key) = (self.parts(tx)?, key.to_bytes());
        if let (_, Some(entry)) = Self::find(tx, &parts, &key)? {
            let old = entry.get(0)?;
            return tx.put(&entry, 0, value).map(|()| Some(old));
        }
        if 4 * (parts.len + 1) > 3 * (parts.mask + 1) {
            parts.rehash(tx, 2 * (parts.mask + 1))?;
        }
        // An ObjectID in the key is hashed, so it is not declared, and pins its object.
        let size = (V::SIZE + key.len()) as u64;
        let entry =
            tx.new_object(Some(&parts.head), size, Self::ENTRY, |entry| V::fields(0, entry))?;
        tx.put(&entry, 0, value)?;
        tx.write(&entry, V::SIZE as u64, &key)?;
        let hash = checksum::seeded(parts.seed, &key);
        parts.set_slot(tx, parts.probe(hash, |_| Ok(false))?.0, (hash, entry.oid()))?;
        tx.put(&parts.head, 0, &(parts.len + 1)).map(|()| None)
    }

    /// Removes the entry for `key`, and returns its value, which is the caller's to dispose of.
    pub fn remove(self, tx: &mut Transaction<'_>, key: &K) -> Result<Option<V>> {
        let parts = self.parts(tx)?;
        let (removed, Some(entry)) = Self::find(tx, &parts, &key.to_bytes())? else {
            return Ok(None);
        };
        let value = entry.get(0)?;
        tx.free_object(&entry)?;
        // Later entries of the run move up, unless that would put them before their own slot.
        let mut gap = removed;
        for index in removed + 1..=removed + parts.mask {
            let slot @ (hash, 1..) = parts.slot(index)? else { break };
            if index.wrapping_sub(hash) & parts.mask >= index - gap {
                parts.set_slot(tx, std::mem::replace(&mut gap, index), slot)?;
            }
        }
        parts.set_slot(tx, gap, (0, 0))?;
        tx.put(&parts.head, 0, &parts.len.saturating_sub(1)).map(|()| Some(value))
    }

    fn find<'a>(
        reader: &Reader<'a>,
        parts: &Parts<'_>,
        key: &[u8],
    ) -> Result<(u64, Option<Object<'a>>)> {
        let mut found = None;
        let (index, _) = parts.probe(checksum::seeded(parts.seed, key), |entry| {
            let entry = reader.object::<Self>(entry, Self::ENTRY)?;
            found = (Self::key_of(&entry)? == key).then_some(entry);
            Ok(found.is_some())
        })?;
        Ok((index, found))
    }

    fn key_of(entry: &Object<'_>) -> Result<Vec<u8>> {
        entry.bytes(V::SIZE as u64, entry.place.size.saturating_sub(V::SIZE as u64))
    }

    fn parts<'a>(self, reader: &Reader<'a>) -> Result<Parts<'a>> {
        Self::open(reader, reader.linked::<Self>(self.0, Self::HEAD)?)
    }

    fn target() -> Target {
        let each = |reader: &Reader<'_>, oid, old: Stored, visit: Visit<'_>| {
            let layout = Self::layouts(old.layout)[1];
            let value =
                |(_, entry)| reader.object::<Self>(entry, layout)?.bytes(0, old.size as u64);
            Self::open(reader, reader.any_object(oid)?.0)?
                .used()
                .try_for_each(|slot| visit(&value(slot?)?))
        };
        let replace = |tx: &mut Transaction<'_>, oid, old: Stored, mut new: &[u8]| {
            let parts = Self::open(tx, tx.any_object(oid)?.0)?;
            let (layout, start) = (Self::layouts(old.layout)[1], old.size as u64);
            for index in 0..=parts.mask {
                let (hash, entry @ 1..) = parts.slot(index)? else { continue };
                let entry = tx.object::<Self>(entry, layout)?;
                let key = entry.bytes(start, entry.place.size.saturating_sub(start))?;
                let value =
                    new.split_off(..V::SIZE).ok_or_else(|| entry.damaged("is in two maps"))?;
                let bytes = [value, &key].concat();
                let entry =
                    tx.retype(&entry, bytes.len() as u64, Self::ENTRY, |it| V::fields(0, it))?;
                tx.write(&tx.object::<Self>(entry, Self::ENTRY)?, 0, &bytes)?;
                parts.set_slot(tx, index, (hash, entry))?;
            }
            tx.retype(&parts.head, parts.head.place.size, Self::HEAD, |head| head.oid(16)).map(drop)
        };
        let (name, kind) = (std::any::type_name::<Self>(), Kind::Many { each, replace });
        Target { name, values: V::form(), layouts: |value| Self::layouts(value).into(), kind }
    }

    fn open<'a>(reader: &Reader<'a>, head: Object<'a>) -> Result<Parts<'a>> {
        let (len, seed, table): (u64, u64, u64) = head.get(0)?;
        let table = reader.object::<Self>(table, TABLE)?;
        let slots = table.place.size / SLOT;
        if !slots.is_power_of_two()
            || len >= slots
            || table.source.pool.id() != head.source.pool.id()
        {
            return Err(head.damaged("does not fit its hash table"));
        }
        Ok(Parts { head, len, seed, table, mask: slots - 1 })
    }

    fn free(tx: &mut Transaction<'_>, oid: Link, owned: &mut Owned) -> Result<()> {
        let parts = Self(oid, PhantomData).parts(tx)?;
        for slot in parts.used() {
            let entry = tx.object::<Self>(slot?.1, Self::ENTRY)?;
            entry.get::<V>(0)?.owned(owned);
            tx.free_object(&entry)?;
        }
        tx.free_object(&parts.table).and_then(|()| tx.free_object(&parts.head))
    }
}
