//! A map in a pool that keeps its keys in order.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use super::form::{Form, Stored};
use super::key::{KeyPrefix, OrderedKey};
use super::migrate::{Kind, Target, Visit};
use super::node::Cells;
use super::oid::{Link, handle};
use super::range::Cursor;
use super::tree::{Formats, Tree};
use super::{Owned, Persistent, Reader, Transaction};
use crate::Result;
use crate::pool::memory::with_buffer;

/// Owns an ordered map in a pool, such as a `POrderedMap<(u64, u32), PString>`. The handle stays the
/// same as the map changes.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let pool = pmo::Pool::options().home(&pmo::Home::at(scratch.path())?).open("scores")?;
/// let root = pool.root(pmo::POrderedMap::<str, u32>::new)?;
/// pool.transaction(|tx| {
///     let scores = tx.get(root)?;
///     for (name, score) in [("bob", 2), ("alan", 3), ("ada", 5)] {
///         scores.insert(tx, name, &score)?;
///     }
///     assert_eq!(scores.prefix(tx, "a")?.next_back().transpose()?, Some(("alan".into(), 3)));
///     assert_eq!(scores.range(tx, "al".."c")?.count(), 2);
///     Ok(())
/// })?;
/// # Ok::<(), pmo::Error>(())
/// ```
pub struct POrderedMap<K: ?Sized, V>(Link, PhantomData<fn(&K) -> V>);
handle!(POrderedMap, [K: OrderedKey + ?Sized, V: Persistent], [K, V], Some(Self::free), Form::Link(Self::LAYOUT, Some(Self::target)));

/// Copies of some entries of a [`POrderedMap`], in order from either end.
pub struct Entries<'a, K: ?Sized, V>(Cursor<'a, 'static>, PhantomData<fn(&K) -> V>);

/// A range of keys of type `K`, or of references to them: `1..=9`, `"a".."b"`, `..`.
pub trait KeyRange<K: ?Sized> {
    /// Its ends.
    fn ends(&self) -> (Bound<&K>, Bound<&K>);
}

macro_rules! key_ranges {
    ($($range:ident)*) => {$(
        impl<K: ?Sized, B: std::borrow::Borrow<K>> KeyRange<K> for std::ops::$range<B> {
            fn ends(&self) -> (Bound<&K>, Bound<&K>) {
                (self.start_bound().map(B::borrow), self.end_bound().map(B::borrow))
            }
        }
    )*};
}

key_ranges!(Range RangeInclusive RangeFrom RangeTo RangeToInclusive);

impl<K: ?Sized, B: std::borrow::Borrow<K>> KeyRange<K> for (Bound<B>, Bound<B>) {
    fn ends(&self) -> (Bound<&K>, Bound<&K>) {
        (self.0.as_ref().map(B::borrow), self.1.as_ref().map(B::borrow))
    }
}

impl<K: ?Sized> KeyRange<K> for std::ops::RangeFull {
    fn ends(&self) -> (Bound<&K>, Bound<&K>) {
        (Bound::Unbounded, Bound::Unbounded)
    }
}

#[inline]
fn encoded<K: OrderedKey + ?Sized>(key: &K) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(K::WIDTH.unwrap_or(32));
    key.encode(true, &mut bytes);
    bytes
}

impl<K: OrderedKey + ?Sized, V: Persistent> POrderedMap<K, V> {
    const CELLS: Cells = Cells::of(K::WIDTH);
    const FORMATS: &'static Formats = &Self::formats(Stored { layout: V::LAYOUT, size: V::SIZE });

    const fn formats(value: Stored) -> Formats {
        Formats::new(K::KEY_LAYOUT, Self::CELLS, value, V::fields)
    }

    /// An empty map.
    pub fn new(tx: &mut Transaction<'_>) -> Result<Self> {
        let head = tx.new_object(None, 24, Self::FORMATS.head, |head| head.oid(8))?;
        Ok(Self(Tree::start(tx, head, Self::FORMATS)?.head.oid().into(), PhantomData))
    }

    /// The number of entries.
    pub fn len(self, reader: &Reader<'_>) -> Result<usize> {
        Ok(self.tree(reader)?.len as usize)
    }

    /// Whether there are no entries.
    pub fn is_empty(self, reader: &Reader<'_>) -> Result<bool> {
        Ok(self.len(reader)? == 0)
    }

    /// A copy of the value for `key`, if there is one.
    pub fn get(self, reader: &Reader<'_>, key: &K) -> Result<Option<V>> {
        let (leaf, index, found) = self.tree(reader)?.find(reader, &encoded(key), |_, _| {})?;
        found.then(|| leaf.object.get(leaf.value_at(index))).transpose()
    }

    /// Whether there is a value for `key`.
    pub fn contains_key(self, reader: &Reader<'_>, key: &K) -> Result<bool> {
        Ok(self.tree(reader)?.find(reader, &encoded(key), |_, _| {})?.2)
    }

    /// A copy of the entry with the lowest key.
    pub fn first(self, reader: &Reader<'_>) -> Result<Option<(K::Owned, V)>> {
        self.iter(reader)?.next().transpose()
    }

    /// A copy of the entry with the highest key.
    pub fn last(self, reader: &Reader<'_>) -> Result<Option<(K::Owned, V)>> {
        self.iter(reader)?.next_back().transpose()
    }

    /// All entries.
    pub fn iter<'a>(self, reader: &'a Reader<'a>) -> Result<Entries<'a, K, V>> {
        self.range(reader, ..)
    }

    /// The entries whose keys lie in `range`; none if that ends before it starts.
    pub fn range<'a>(
        self,
        reader: &'a Reader<'a>,
        range: impl KeyRange<K>,
    ) -> Result<Entries<'a, K, V>> {
        let just_after = |key| [encoded(key), vec![0]].concat();
        let (start, end) = range.ends();
        let low = match start {
            Bound::Included(key) => encoded(key),
            Bound::Excluded(key) => just_after(key),
            Bound::Unbounded => Vec::new(),
        };
        let high = match end {
            Bound::Included(key) => Some(just_after(key)),
            Bound::Excluded(key) => Some(encoded(key)),
            Bound::Unbounded => None,
        };
        Ok(Entries(Cursor::new(reader, self.tree(reader)?, low, high), PhantomData))
    }

    /// The entries whose keys begin with `prefix`: `"ab"` for text, or `&(7,)` for a pair.
    pub fn prefix<'a>(
        self,
        reader: &'a Reader<'a>,
        prefix: &(impl KeyPrefix<K> + ?Sized),
    ) -> Result<Entries<'a, K, V>> {
        let mut low = Vec::new();
        prefix.encode_prefix(&mut low);
        let high = low
            .iter()
            .rposition(|&byte| byte < u8::MAX)
            .map(|at| [&low[..at], &[low[at] + 1]].concat());
        Ok(Entries(Cursor::new(reader, self.tree(reader)?, low, high), PhantomData))
    }

    /// Sets the value for `key`, and returns the old one, which is the caller's to dispose of.
    pub fn insert(self, tx: &mut Transaction<'_>, key: &K, value: &V) -> Result<Option<V>> {
        with_buffer(V::SIZE, |bytes| {
            value.store(bytes);
            let Some((leaf, at)) = self.tree(tx)?.insert(tx, &encoded(key), bytes)? else {
                return Ok(None);
            };
            let old = leaf.get(at)?;
            tx.write(&leaf, at, bytes).map(|()| Some(old))
        })
    }

    /// Removes the entry for `key`, and returns its value, which is the caller's to dispose of.
    pub fn remove(self, tx: &mut Transaction<'_>, key: &K) -> Result<Option<V>> {
        let mut tree = self.tree(tx)?;
        let entry = tree.remove(tx, &encoded(key))?;
        entry.map(|entry| tree.head.decode(&entry[Self::CELLS.size() as usize..])).transpose()
    }

    /// Removes the entry with the lowest key, and returns it.
    pub fn pop_first(self, tx: &mut Transaction<'_>) -> Result<Option<(K::Owned, V)>> {
        self.pop(tx, false)
    }

    /// Removes the entry with the highest key, and returns it.
    pub fn pop_last(self, tx: &mut Transaction<'_>) -> Result<Option<(K::Owned, V)>> {
        self.pop(tx, true)
    }

    fn pop(self, tx: &mut Transaction<'_>, last: bool) -> Result<Option<(K::Owned, V)>> {
        let mut tree = self.tree(tx)?;
        let leaf =
            tree.descend(tx, |branch| Ok(if last { branch.count - 1 } else { 0 }), |_, _| {})?;
        let Some(end) = leaf.count.checked_sub(1) else { return Ok(None) };
        let bytes = leaf.key(tx, if last { end } else { 0 })?;
        match (K::decode(&mut &bytes[..], true), tree.remove(tx, &bytes)?) {
            (Some(key), Some(entry)) => {
                Ok(Some((key, tree.head.decode(&entry[Self::CELLS.size() as usize..])?)))
            }
            _ => Err(leaf.object.damaged("holds a key that is invalid or out of order")),
        }
    }

    #[inline]
    fn tree<'a>(self, reader: &Reader<'a>) -> Result<Tree<'a, 'static>> {
        Tree::open(reader.linked::<Self>(self.0, Self::FORMATS.head)?, Self::FORMATS)
    }

    fn free(tx: &mut Transaction<'_>, link: Link, owned: &mut Owned) -> Result<()> {
        let tree = Self(link, PhantomData).tree(tx)?;
        let value = Self::CELLS.size() as usize;
        tree.clear(tx, |_, leaf, entry| {
            leaf.decode::<V>(&entry[value..]).map(|it| it.owned(owned))
        })?;
        tx.free_object(&tree.head)
    }

    fn target() -> Target {
        let each = |reader: &Reader<'_>, oid, old, visit: Visit<'_>| {
            let formats = Self::formats(old);
            let mut all = Cursor::new(
                reader,
                Tree::open(reader.any_object(oid)?.0, &formats)?,
                Vec::new(),
                None,
            );
            while let Some((_, entry)) = all.next(false)? {
                visit(&entry[Self::CELLS.size() as usize..])?;
            }
            Ok(())
        };
        // A leaf holds fewer values once they have grown, so the tree is built anew.
        let replace = |tx: &mut Transaction<'_>, oid, old, mut new: &[u8]| {
            let (formats, mut keys) = (Self::formats(old), Vec::new());
            let old = Tree::open(tx.any_object(oid)?.0, &formats)?;
            old.clear(tx, |reader, _, entry| {
                Self::CELLS.with_key(reader, entry, |key| keys.push(key.to_vec()))
            })?;
            tx.retype(&old.head, old.head.place.size, Self::FORMATS.head, |head| head.oid(8))?;
            let mut tree = Tree::start(tx, old.head, Self::FORMATS)?;
            for key in keys {
                let value = new
                    .split_off(..V::SIZE)
                    .ok_or_else(|| tree.head.damaged("has keys out of order"))?;
                tree.insert(tx, &key, value)?;
            }
            Ok(())
        };
        let layouts = |layout| Self::formats(Stored { layout, size: 0 }).layouts();
        Target {
            name: std::any::type_name::<Self>(),
            values: V::form(),
            layouts,
            kind: Kind::Many { each, replace },
        }
    }
}

impl<K: OrderedKey + ?Sized, V: Persistent> Entries<'_, K, V> {
    #[inline]
    fn step(&mut self, backwards: bool) -> Result<Option<(K::Owned, V)>> {
        let (reader, cells) = (self.0.reader, POrderedMap::<K, V>::CELLS);
        let Some((leaf, entry)) = self.0.next(backwards)? else { return Ok(None) };
        let key = cells.with_key(reader, entry, |mut bytes| K::decode(&mut bytes, true))?;
        let key = key.ok_or_else(|| leaf.damaged("holds an invalid key"))?;
        Ok(Some((key, leaf.decode(&entry[cells.size() as usize..])?)))
    }
}

impl<K: OrderedKey + ?Sized, V: Persistent> Iterator for Entries<'_, K, V> {
    type Item = Result<(K::Owned, V)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.step(false).transpose()
    }
}

impl<K: OrderedKey + ?Sized, V: Persistent> DoubleEndedIterator for Entries<'_, K, V> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(true).transpose()
    }
}
