//! The nodes of a B+ tree.
//!
//! A node is a count, of 8 bytes, and sorted entries of one size; the rest is zeros. An entry is a
//! *cell* for its key, and then a value, or in a branch the ObjectID of a child. A short key of
//! fixed width is its own cell. Any other cell has the key's first 23 bytes, its length or 24 if it
//! is longer, and in that case the ObjectID of the whole key.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

use super::reader::Object;
use super::{Reader, Transaction};
use crate::Result;
use crate::derive::layout;
use crate::pool::Fields;

pub(super) const COUNT: u64 = 8;
const NODE: u64 = 2048;
const FEWEST: u64 = 4;
const WIDEST: usize = 32;
const INLINE: usize = 23;
pub(super) const LONG_KEY: u64 = layout("POrderedMap key", &[]);

/// How keys lie in cells.
#[derive(Clone, Copy)]
pub(super) enum Cells {
    Exact(u64),
    Variable,
}

/// One kind of node: the leaves or the branches of a tree.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub layout: u64,
    pub cells: Cells,
    pub stride: u64,
    pub capacity: u64,
    value_fields: fn(usize, &mut Fields),
}

impl Cells {
    pub const fn of(width: Option<usize>) -> Self {
        match width {
            Some(width @ 1..=WIDEST) => Self::Exact(width as u64),
            _ => Self::Variable,
        }
    }

    #[inline]
    pub const fn size(self) -> u64 {
        match self {
            Self::Exact(width) => width,
            Self::Variable => WIDEST as u64,
        }
    }

    /// Appends a new cell for `key`, in the pool of `near`.
    pub fn make(
        self,
        tx: &mut Transaction<'_>,
        near: &Object<'_>,
        key: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if let Self::Exact(width) = self {
            assert_eq!(key.len() as u64, width, "a key's stored form has `WIDTH` bytes");
            out.extend_from_slice(key);
            return Ok(());
        }
        let (mut cell, inline) = ([0; WIDEST], key.len().min(INLINE));
        cell[..inline].copy_from_slice(&key[..inline]);
        cell[INLINE] = key.len().min(INLINE + 1) as u8;
        if key.len() > INLINE {
            let whole = tx.new_object(Some(near), key.len() as u64, LONG_KEY, |_| {})?;
            tx.write(&whole, 0, key)?;
            cell[INLINE + 1..].copy_from_slice(&whole.oid().to_le_bytes());
        }
        out.extend_from_slice(&cell);
        Ok(())
    }

    /// The object that has the key of the cell with which `entry` begins, if it is long.
    #[inline]
    fn long<'a>(self, reader: &Reader<'a>, entry: &[u8]) -> Result<Option<Object<'a>>> {
        if matches!(self, Self::Exact(_)) || usize::from(entry[INLINE]) <= INLINE {
            return Ok(None);
        }
        let oid = u64::from_le_bytes(entry[INLINE + 1..WIDEST].try_into().unwrap_or_default());
        reader.object::<Self>(oid, LONG_KEY).map(Some)
    }

    /// Calls `look` with the key of that cell.
    #[inline]
    pub fn with_key<T>(
        self,
        reader: &Reader<'_>,
        entry: &[u8],
        look: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        Ok(match (self, self.long(reader, entry)?) {
            (Self::Exact(width), _) => look(&entry[..width as usize]),
            (_, None) => look(&entry[..entry[INLINE].into()]),
            (_, Some(whole)) => look(&whole.bytes(0, whole.place.size)?),
        })
    }

    pub fn free(self, tx: &mut Transaction<'_>, entry: &[u8]) -> Result<()> {
        self.long(tx, entry)?.map_or(Ok(()), |whole| tx.free_object(&whole))
    }
}

impl Format {
    pub const fn new(
        layout: u64,
        cells: Cells,
        value: usize,
        value_fields: fn(usize, &mut Fields),
    ) -> Self {
        let stride = cells.size() + value as u64;
        let fit = (NODE - COUNT) / stride;
        Self {
            layout,
            cells,
            stride,
            capacity: if fit < FEWEST { FEWEST } else { fit },
            value_fields,
        }
    }

    /// A node with `entries`, in the pool of `near`.
    pub fn make<'a>(
        &self,
        tx: &mut Transaction<'a>,
        near: &Object<'_>,
        entries: &[u8],
    ) -> Result<Object<'a>> {
        let entry_fields = |entry: &mut Fields| {
            if let Cells::Variable = self.cells {
                entry.oid(INLINE + 1);
            }
            (self.value_fields)(self.cells.size() as usize, entry);
        };
        let fields = |all: &mut Fields| {
            all.repeat(COUNT as usize, usize::MAX, self.stride as usize, entry_fields)
        };
        let object = tx.new_object(Some(near), self.at(self.capacity), self.layout, fields)?;
        let mut node = Node { object, count: 0, format: self };
        node.splice(tx, 0, 0, entries).map(|()| node.object)
    }

    #[inline(always)]
    pub fn open<'a>(&self, reader: &Reader<'a>, oid: u64) -> Result<Node<'a, '_>> {
        reader.prefetch(oid, self.at(self.capacity));
        let object = reader.object::<Node<'_, '_>>(oid, self.layout)?;
        match object.word(0)? {
            count if count <= self.capacity => Ok(Node { object, count, format: self }),
            _ => Err(object.damaged("is a node with too many entries")),
        }
    }

    #[inline]
    fn at(&self, index: u64) -> u64 {
        COUNT + index * self.stride
    }
}

pub(super) struct Node<'a, 'f> {
    pub object: Object<'a>,
    pub count: u64,
    pub format: &'f Format,
}

/// A key that is searched for.
pub(super) struct Probe<'k> {
    key: &'k [u8],
    /// Its first 8 bytes, as a number that sorts as they do.
    start: u64,
}

impl<'k> Probe<'k> {
    #[inline]
    pub fn new(key: &'k [u8]) -> Self {
        let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
        Self { key, start: u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded)) }
    }
}

impl Node<'_, '_> {
    /// The first entry from `first` on whose key is not below `probe`, and whether it is equal.
    #[inline]
    pub fn search(
        &self,
        reader: &Reader<'_>,
        first: u64,
        probe: &Probe<'_>,
    ) -> Result<(u64, bool)> {
        let format = self.format;
        // The word that ends with the cell's first bytes, so that it never leaves the node.
        let width = format.cells.size().min(8);
        let place = |index| format.at(index) + width - 8;
        let start = |word: u64| word.swap_bytes() << (64 - 8 * width);
        let skipped = self.object.glance(format.at(self.count), |words| {
            let (mut low, mut left) = (first, self.count.saturating_sub(first));
            while left > 1 {
                let half = left / 2;
                let is_below = start(words.at(place(low + half - 1))) < probe.start;
                (low, left) = (select_unpredictable(is_below, low + half, low), left - half);
            }
            low
        });
        let (mut low, mut high) = (skipped.unwrap_or(first), self.count);
        // Unless many keys begin alike, that has found the place.
        let mut middle = low;
        while low < high {
            let order = match start(self.object.word(place(middle))?).cmp(&probe.start) {
                Ordering::Equal => self.compare(reader, middle, probe.key)?,
                order => order,
            };
            match order {
                Ordering::Equal => return Ok((middle, true)),
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
            }
            middle = if Some(middle) == skipped { low } else { (low + high) / 2 };
        }
        Ok((low, false))
    }

    fn compare(&self, reader: &Reader<'_>, index: u64, key: &[u8]) -> Result<Ordering> {
        let (mut cell, cells) = ([0; WIDEST], self.format.cells);
        self.object.read(self.format.at(index), &mut cell[..cells.size() as usize])?;
        if matches!(cells, Cells::Variable)
            && usize::from(cell[INLINE]) > INLINE
            && !key.starts_with(&cell[..INLINE])
        {
            return Ok(cell[..INLINE].cmp(key));
        }
        cells.with_key(reader, &cell, |own| own.cmp(key))
    }

    /// Where the value or child of the entry at `index` lies.
    #[inline]
    pub fn value_at(&self, index: u64) -> u64 {
        self.format.at(index) + self.format.cells.size()
    }

    #[inline]
    pub fn child(&self, index: u64) -> Result<u64> {
        self.object.word(self.value_at(index))
    }

    pub fn entries(&self, range: std::ops::Range<u64>) -> Result<Vec<u8>> {
        self.object.bytes(
            self.format.at(range.start),
            range.end.saturating_sub(range.start) * self.format.stride,
        )
    }

    pub fn key(&self, reader: &Reader<'_>, index: u64) -> Result<Vec<u8>> {
        self.format.cells.with_key(reader, &self.entries(index..index + 1)?, <[u8]>::to_vec)
    }

    /// Replaces `removed` entries from `index` on with `added`, for which there must be room.
    pub fn splice(
        &mut self,
        tx: &mut Transaction<'_>,
        index: u64,
        removed: u64,
        added: &[u8],
    ) -> Result<()> {
        let (format, old) = (self.format, self.count);
        self.count = old - removed + added.len() as u64 / format.stride;
        let (kept, len) = (
            (old - index - removed) * format.stride,
            (old.max(self.count) - index) * format.stride,
        );
        tx.edit(&self.object, format.at(index), len, |mapping, start| {
            let after = start + added.len() as u64;
            mapping.copy(start + removed * format.stride, after, kept);
            mapping.put(start, added);
            mapping.fill_zero(after + kept..start + len);
        })?;
        tx.put(&self.object, 0, &self.count)
    }
}
