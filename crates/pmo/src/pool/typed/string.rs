//! Text in a pool.

use std::marker::PhantomData;

use super::oid::handle;
use super::{Owned, Reader, Transaction};
use crate::Result;
use crate::derive::layout;

const TEXT: u64 = layout("str", &[]);

/// Owns a text in a pool. It does not change: store a new one and dispose of the old.
pub struct PString(u64, PhantomData<()>);
handle!(PString, [], [], Some(Self::free));

impl PString {
    /// Stores `text` in a new object.
    pub fn new(tx: &mut Transaction<'_>, text: &str) -> Result<Self> {
        let object = tx.new_object(None, text.len() as u64, TEXT, |_| {})?;
        tx.write(&object, 0, text.as_bytes()).map(|()| Self(object.oid(), PhantomData))
    }

    /// A copy of the text.
    pub fn get(self, reader: &Reader<'_>) -> Result<String> {
        let object = reader.object::<Self>(self.0, TEXT)?;
        String::from_utf8(object.bytes(0, object.place.size)?)
            .map_err(|_| object.damaged("is not UTF-8"))
    }

    fn free(tx: &mut Transaction<'_>, oid: u64, _: &mut Owned) -> Result<()> {
        tx.free_object(&tx.object::<Self>(oid, TEXT)?)
    }
}
