//! A pool's identity, kept in its store's header, where it can be read without the key.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::heap::BLOCK;
use crate::pool::{MAX_SIZE, MIN_LIMIT, SPACE_LIMIT};
use crate::storage::Access;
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
    originals: [u32; 9],
    /// For a snapshot, when it was taken, in nanoseconds since 1970; else 0.
    taken: u64,
}

impl Label {
    pub fn new(id: u32, name: &str, limit: u64) -> Self {
        Self { limit, name_hash: checksum::of(name.as_bytes()), id, originals: [0; _], taken: 0 }
    }

    /// The label that makes a copy of this pool a pool of its own.
    pub fn for_copy(mut self, id: u32, name: &str) -> Self {
        self.originals.rotate_right(1);
        self.originals[0] = self.id;
        Self { originals: self.originals, ..Self::new(id, name, self.limit) }
    }

    /// The label of a snapshot of this pool. That of a snapshot is another of the same moment.
    pub fn for_snapshot(self, id: u32, name: &str) -> Self {
        if self.taken != 0 {
            return Self { id, name_hash: checksum::of(name.as_bytes()), ..self };
        }
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self { taken: now.max(1), ..self.for_copy(id, name) }
    }

    /// The label of the pool that this is a snapshot of.
    pub fn for_original(self, name: &str) -> Self {
        let [id, earlier @ ..] = self.originals;
        let mut label = Self::new(id, name, self.limit);
        label.originals[..earlier.len()].copy_from_slice(&earlier);
        label
    }

    pub fn snapshot_of(&self) -> Option<u32> {
        (self.taken != 0).then_some(self.originals[0])
    }

    pub fn taken(&self) -> Option<SystemTime> {
        (self.taken != 0).then(|| UNIX_EPOCH + Duration::from_nanos(self.taken))
    }

    /// Refuses to write a snapshot.
    pub fn permit(&self, name: &str, access: Access) -> Result<()> {
        if access == Access::Write && self.taken != 0 {
            let message = format!(
                "pool {name:?} is a snapshot, which is for reading only; \
                 `nvthreads pool adopt` makes a copy of it writable"
            );
            return Err(Error::refused(libc::EACCES, message));
        }
        Ok(())
    }

    /// A space holds addresses, which can be neither told from data nor patched.
    pub fn refuse_space(&self, name: &str) -> Result<()> {
        if self.is_space() {
            return Err(Error::refused(libc::EINVAL, format!("{name:?} is a space, not a pool")));
        }
        Ok(())
    }

    /// The pool ids that it [answers to](Self::answers_to).
    pub fn ids(self) -> impl Iterator<Item = u32> {
        self.originals.into_iter().filter(|&id| id != 0).chain([self.id])
    }

    pub fn parse(bytes: &store::Label, path: &Path) -> Result<Self> {
        let label: Self = zerocopy::transmute!(*bytes);
        let sound =
            (MIN_LIMIT..=MAX_SIZE).contains(&label.limit) && label.limit.is_multiple_of(BLOCK);
        ((sound || label.is_space()) && label.id != 0)
            .then_some(label)
            .ok_or_else(|| Error::damaged(path, "its label is invalid"))
    }

    pub fn is_space(&self) -> bool {
        self.limit == SPACE_LIMIT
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
    #[inline]
    pub fn answers_to(&self, id: u32) -> bool {
        id == self.id || (id != 0 && self.originals.contains(&id))
    }
}
