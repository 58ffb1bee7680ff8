//! A pool's identity, kept in its store's header, where it can be read without the key.

use std::path::Path;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::heap::BLOCK;
use crate::pool::{MAX_SIZE, MIN_LIMIT};
use crate::{Error, Result, checksum, store};

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(in crate::pool) struct Label {
    /// The size that the pool can grow to.
    pub limit: u64,
    /// Tells the original from its copies when the registry cannot.
    name_hash: u64,
    pub id: u32,
    /// The ids of the pools that this one is a copy of, the latest first; then zeros.
    originals: [u32; 11],
}

impl Label {
    pub fn new(id: u32, name: &str, limit: u64) -> Self {
        Self { limit, name_hash: checksum::of(name.as_bytes()), id, originals: [0; _] }
    }

    /// The label that makes a copy of this pool a pool of its own.
    pub fn for_copy(mut self, id: u32, name: &str) -> Self {
        self.originals.rotate_right(1);
        self.originals[0] = self.id;
        Self { originals: self.originals, ..Self::new(id, name, self.limit) }
    }

    pub fn parse(bytes: &store::Label, path: &Path) -> Result<Self> {
        let label: Self = zerocopy::transmute!(*bytes);
        let sound =
            (MIN_LIMIT..=MAX_SIZE).contains(&label.limit) && label.limit.is_multiple_of(BLOCK);
        (sound && label.id != 0)
            .then_some(label)
            .ok_or_else(|| Error::damaged(path, "its label is invalid"))
    }

    pub fn bytes(self) -> store::Label {
        zerocopy::transmute!(self)
    }

    pub fn was_made_as(&self, name: &str) -> bool {
        self.name_hash == checksum::of(name.as_bytes())
    }

    /// Whether one ObjectID could name an object in either pool.
    pub fn is_related_to(&self, other: &Self) -> bool {
        other.originals.iter().chain([&other.id]).any(|&id| self.answers_to(id))
    }

    /// Whether the pool's own objects may be named with this pool id.
    pub fn answers_to(&self, id: u32) -> bool {
        id == self.id || (id != 0 && self.originals.contains(&id))
    }
}
