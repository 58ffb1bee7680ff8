//! Text and bytes in a pool.

use std::borrow::Cow;
use std::marker::PhantomData;

use super::form::{Form, Stored};
use super::oid::{Link, handle};
use super::{Owned, Reader, Transaction};
use crate::Result;
use crate::pool::layout::LENT;

const TEXT: u64 = LENT[0];
const BYTES: u64 = LENT[1];

/// Owns a text in a pool. It does not change: store a new one and dispose of the old.
pub struct PString(Link, PhantomData<()>);
handle!(
    PString,
    [],
    [],
    Some(free::<Self, TEXT>),
    Form::Fixed(Stored { layout: Self::LAYOUT, size: 8 })
);

/// Owns a string of bytes in a pool. It does not change: store a new one and dispose of the old.
pub struct PBytes(Link, PhantomData<()>);
handle!(
    PBytes,
    [],
    [],
    Some(free::<Self, BYTES>),
    Form::Fixed(Stored { layout: Self::LAYOUT, size: 8 })
);

impl PString {
    /// Stores `text` in a new object.
    pub fn new(tx: &mut Transaction<'_>, text: &str) -> Result<Self> {
        Ok(Self(store(tx, text.as_bytes(), TEXT)?, PhantomData))
    }

    /// A copy of the text.
    pub fn get(self, reader: &Reader<'_>) -> Result<String> {
        let object = reader.linked::<Self>(self.0, TEXT)?;
        String::from_utf8(object.bytes(0, object.place.size)?)
            .map_err(|_| object.damaged("is not UTF-8"))
    }

    /// The text, borrowed as [`PBytes::as_bytes`] borrows.
    pub fn as_str<'r>(self, reader: &'r Reader<'_>) -> Result<Cow<'r, str>> {
        let object = reader.linked::<Self>(self.0, TEXT)?;
        let text = match reader.lend(&object)? {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        };
        text.ok_or_else(|| object.damaged("is not UTF-8"))
    }
}

impl PBytes {
    /// Stores `bytes` in a new object.
    pub fn new(tx: &mut Transaction<'_>, bytes: &[u8]) -> Result<Self> {
        Ok(Self(store(tx, bytes, BYTES)?, PhantomData))
    }

    /// The number of bytes.
    pub fn len(self, reader: &Reader<'_>) -> Result<usize> {
        Ok(reader.linked::<Self>(self.0, BYTES)?.place.size as usize)
    }

    /// Whether there are no bytes.
    pub fn is_empty(self, reader: &Reader<'_>) -> Result<bool> {
        Ok(self.len(reader)? == 0)
    }

    /// A copy of the bytes.
    pub fn get(self, reader: &Reader<'_>) -> Result<Vec<u8>> {
        let object = reader.linked::<Self>(self.0, BYTES)?;
        object.bytes(0, object.place.size)
    }

    /// The bytes, borrowed from the pool in [`Pool::read`](crate::Pool::read). They are copied where
    /// they could change under the borrow: in a transaction, in a pool that is followed, and in
    /// another pool than the one that is read.
    pub fn as_bytes<'r>(self, reader: &'r Reader<'_>) -> Result<Cow<'r, [u8]>> {
        reader.lend(&reader.linked::<Self>(self.0, BYTES)?)
    }
}

fn store(tx: &mut Transaction<'_>, bytes: &[u8], layout: u64) -> Result<Link> {
    let object = tx.new_object(None, bytes.len() as u64, layout, |_| {})?;
    tx.write(&object, 0, bytes).map(|()| object.oid().into())
}

fn free<T, const LAYOUT: u64>(tx: &mut Transaction<'_>, link: Link, _: &mut Owned) -> Result<()> {
    tx.free_object(&tx.linked::<T>(link, LAYOUT)?)
}
