//! The first page of a pool: its size, its root, and the layouts of its typed objects.

use std::path::Path;

use crate::Error;
use crate::heap::{self, BLOCK, Fault, OWNER_HEADER, Object, Read, Write};

/// The offsets of the header's words. All zeros make an empty pool.
pub(crate) struct Header;

impl Header {
    pub const SIZE: u64 = 0;
    pub const ROOT: u64 = 8;
    pub const SCHEMA: u64 = 16;
    /// The bit of an object's tag that pins it.
    pub const PINNED: u16 = 1 << 15;
    /// The word `LAYOUTS + 8 * tag` is the fingerprint of the objects with that tag, from 1 on.
    const LAYOUTS: u64 = 56;
    const TAGS: u16 = ((OWNER_HEADER.end - Self::LAYOUTS) / 8) as u16;

    pub fn size<M: Read>(memory: &M, limit: u64) -> Result<u64, M::Error> {
        match word(memory, Self::SIZE)? {
            size if size <= limit && size.is_multiple_of(BLOCK) => Ok(size.max(BLOCK)),
            _ => {
                Err(Fault::Damaged { offset: Self::SIZE, what: "the pool's size is invalid" }
                    .into())
            }
        }
    }

    pub fn root<M: Read>(memory: &M) -> Result<Option<Object>, M::Error> {
        match word(memory, Self::ROOT)? {
            0 => Ok(None),
            offset => heap::object_at(memory, offset).map(Some),
        }
    }

    /// The fingerprint of all Rust types that the root was last found to lead to, or 0.
    pub fn schema<M: Read>(memory: &M) -> Result<u64, M::Error> {
        word(memory, Self::SCHEMA)
    }

    /// `object`, if it lies where objects can in a pool of `size` bytes.
    #[inline]
    pub fn within(object: Object, size: u64) -> Result<Object, Fault> {
        match object.offset >= BLOCK && object.offset + object.shape.size() <= size {
            true => Ok(object),
            false => {
                Err(Fault::Damaged { offset: object.offset, what: "an object leaves the pool" })
            }
        }
    }

    /// The fingerprint of the objects with `tag`, or 0 for untyped ones.
    #[inline]
    pub fn layout<M: Read>(memory: &M, tag: u16) -> Result<u64, M::Error> {
        let tag = tag & !Self::PINNED;
        if (1..Self::TAGS).contains(&tag) {
            word(memory, Self::LAYOUTS + 8 * u64::from(tag))
        } else {
            Ok(0)
        }
    }

    /// The tag for `layout`, if it has one. That for 0 is 0.
    pub fn find_tag<M: Read>(memory: &M, layout: u64) -> Result<Option<u16>, M::Error> {
        for tag in 0..Self::TAGS {
            match Self::layout(memory, tag)? {
                stored if stored == layout => return Ok(Some(tag)),
                0 if tag > 0 => break,
                _ => {}
            }
        }
        Ok(None)
    }

    /// A new tag for `layout`; `None` if the table is full.
    pub fn add_tag<M: Write>(memory: &mut M, layout: u64) -> Result<Option<u16>, M::Error> {
        for tag in 1..Self::TAGS {
            if Self::layout(memory, tag)? == 0 {
                memory
                    .write_structure(Self::LAYOUTS + 8 * u64::from(tag), &layout.to_le_bytes())?;
                return Ok(Some(tag));
            }
        }
        Ok(None)
    }
}

#[inline]
fn word<M: Read>(memory: &M, offset: u64) -> Result<u64, M::Error> {
    memory.array(offset).map(u64::from_le_bytes)
}

pub(super) fn heap_error(directory: &Path, fault: Fault) -> Error {
    Error::damaged(directory, fault.to_string())
}
