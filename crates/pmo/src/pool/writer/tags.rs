//! An object's tag: its type, and whether it is pinned.

use super::{Locked, TxId};
use crate::Result;
use crate::heap::{self, Object, Write};
use crate::pool::header::Header;
use crate::pool::layout::{Fields, Layouts};

impl Locked<'_> {
    /// The tag for the type with the fingerprint `layout`. If it is new, its `fields` are stored.
    pub fn tag(&mut self, layout: u64, fields: impl FnOnce(&mut Fields)) -> Result<u16> {
        let tag = self.change(None, |_, memory| {
            if let Some(tag) = Header::find_tag(memory, layout)? {
                return Ok(Some(tag));
            }
            let Some(tag) = Header::add_tag(memory, layout)? else { return Ok(None) };
            let mut declared = Fields::default();
            fields(&mut declared);
            // Without room for its layout, the type's objects pin what they refer to.
            Layouts::store(memory, tag, declared).map(|_| Some(tag))
        })?;
        tag.ok_or_else(|| self.pool.refuse(libc::ENOMEM, "it holds too many different types"))
    }

    /// Registers a C type, and returns its fingerprint.
    pub fn register(&mut self, size: usize, offsets: &[usize]) -> Result<u64> {
        let (layout, fields) = Fields::of_c_type(size, offsets)?;
        let tag = self.tag(layout, |_| {})?;
        match self.change(None, |_, memory| Layouts::store(memory, tag, fields))? {
            true => Ok(layout),
            false => {
                Err(self.pool.refuse(libc::ENOMEM, "it has no room for another type's layout"))
            }
        }
    }

    /// The tag of a type that the pool already has.
    pub fn registered(&mut self, layout: u64) -> Result<u16> {
        let tag = self.change(None, |_, memory| Header::find_tag(memory, layout))?;
        tag.ok_or_else(|| {
            self.pool.refuse(libc::EINVAL, format!("no type {layout:#x} is registered in it"))
        })
    }

    pub fn set_schema(&mut self, tx: TxId, fingerprint: u64) -> Result<()> {
        self.change(Some(tx), |_, memory| memory.write(Header::SCHEMA, &fingerprint.to_le_bytes()))
    }

    /// Gives an object, which may be the root, another size and tag, and returns its offset.
    pub fn retype(&mut self, tx: TxId, offset: u64, size: u64, tag: u16) -> Result<u64> {
        let old = self.available(Some(tx), offset)?;
        let is_root = self.change(None, |_, memory| Header::root(memory))? == Some(old);
        let mut new = old;
        if size != old.size {
            is_root.then(|| self.set_root(tx, 0)).transpose()?;
            new = self.realloc(Some(tx), offset, size)?;
            is_root.then(|| self.set_root(tx, new.offset)).transpose()?;
        }
        if new.offset != offset && old.tag & Header::PINNED != 0 {
            let why = format!(
                "the object at offset {offset:#x} is pinned, but must move to take its new type"
            );
            return Err(self.pool.refuse(libc::EBUSY, why));
        }
        self.retag(Some(tx), new.offset, |old| old & Header::PINNED | tag).map(|()| new.offset)
    }

    pub fn pin(&mut self, tx: Option<TxId>, offset: u64, pinned: bool) -> Result<()> {
        self.retag(
            tx,
            offset,
            |tag| if pinned { tag | Header::PINNED } else { tag & !Header::PINNED },
        )
    }

    pub fn retag(
        &mut self,
        tx: Option<TxId>,
        offset: u64,
        tag: impl FnOnce(u16) -> u16,
    ) -> Result<()> {
        let old = self.available(tx, offset)?;
        let new = Object { tag: tag(old.tag), ..old };
        self.change(tx, |_, memory| heap::mark(memory, &new))?;
        match tx {
            Some(tx) => drop(self.writer.parts.entry(tx).or_default().resized.insert(offset)),
            None => drop(self.writer.unsaved.entry(offset).and_modify(|it| it.tag = new.tag)),
        }
        Ok(())
    }
}
