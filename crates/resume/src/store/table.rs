//! Which slot holds each page: a snapshot followed by the changes of each commit, so that a commit
//! writes in proportion to what changed. A new snapshot goes to the other of two files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use storage::spare::{self, Striped};
use storage::{Access, Storage};
use storage::{Error, Result, checksum};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const NAMES: [&str; 2] = ["table.0", "table.1"];

/// The slot of a page of zeros, which takes no room.
pub const ZEROS: u64 = u64::MAX - 1;
/// The slot of a page that is gone.
pub const REMOVED: u64 = u64::MAX;

/// One page. Stored as three little-endian words.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Entry {
    pub key: u64,
    pub slot: u64,
    pub checksum: u64,
}

/// The part of a table file that one commit consists of.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Extent {
    pub(super) file: usize,
    pub(super) len: u64,
    /// Of each batch in turn, seeded with that of the one before.
    pub(super) checksum: u64,
}

pub struct Table {
    files: [Striped; 2],
    pub extent: Extent,
    pub entries: BTreeMap<u64, Entry>,
}

/// The batches that `bytes` consist of, if they do.
fn batches(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut batches = Vec::new();
    while !bytes.is_empty() {
        let (len, rest) = u64::read_from_prefix(bytes).ok()?;
        let batch;
        (batch, bytes) = rest.split_at_checked(len as usize)?;
        batches.push(batch);
    }
    Some(batches)
}

impl Table {
    pub fn create(storage: &dyn Storage) -> Result<()> {
        NAMES.iter().try_for_each(|name| {
            spare::create(storage, name).and_then(|()| storage.create(name)?.sync())
        })
    }

    pub fn open(storage: &dyn Storage, access: Access, extent: Extent) -> Result<Self> {
        let open = |name| Striped::open(storage, name, 0, access);
        let files = [open(NAMES[0])?, open(NAMES[1])?];
        let no_table = || Error::damaged(storage.path(), "its head names no table");
        let striped = files.get(extent.file).ok_or_else(no_table)?;
        if striped.file.size()? < extent.len {
            return Err(Error::damaged(striped.file.path(), "the file is cut short"));
        }
        let sum = |batches: Vec<&[u8]>| batches.into_iter().fold(0, checksum::seeded);
        let bytes =
            striped.read_checked(extent.len, |it| batches(it).map(sum) == Some(extent.checksum))?;
        let bytes =
            bytes.ok_or_else(|| Error::damaged(striped.file.path(), "it fails its checksum"))?;
        let stored =
            batches(&bytes).into_iter().flatten().flat_map(|it| it.chunks(size_of::<Entry>()));
        let changes = stored.flat_map(Entry::read_from_bytes).map(|entry| (entry.key, entry));
        let mut entries = BTreeMap::from_iter(changes);
        entries.retain(|_, entry| entry.slot != REMOVED);
        Ok(Self { files, extent, entries })
    }

    /// Stores `changes` durably, leaving the present extent intact. Returns the new one, and how
    /// many bytes that took.
    pub fn prepare(&self, changes: &[Entry]) -> Result<(Extent, u64)> {
        let snapshot_len = (self.entries.len() * size_of::<Entry>()) as u64;
        let mut extent = self.extent;
        let snapshot: Vec<Entry>;
        let batch = if extent.len > 2 * snapshot_len + storage::PAGE as u64 {
            extent = Extent { file: 1 - extent.file, ..Extent::default() };
            self.files[extent.file].file.set_len(0)?;
            let mut all = self.entries.clone();
            all.extend(changes.iter().map(|entry| (entry.key, *entry)));
            snapshot = all.into_values().filter(|entry| entry.slot != REMOVED).collect();
            snapshot.as_bytes()
        } else {
            changes.as_bytes()
        };
        let record = [(batch.len() as u64).as_bytes(), batch].concat();
        let striped = &self.files[extent.file];
        striped.file.write_at(extent.len, &record).and_then(|()| striped.file.sync())?;
        striped.cover(0, extent.len, &record);
        striped.sync_spare();
        extent.len += record.len() as u64;
        extent.checksum = checksum::seeded(extent.checksum, batch);
        Ok((extent, record.len() as u64))
    }

    /// Takes over what was prepared, now that the head names it. Returns the slots that fell free.
    pub fn apply(&mut self, extent: Extent, changes: &[Entry]) -> Vec<u64> {
        if extent.file != self.extent.file {
            // Only room is at stake: the file is emptied again before its next use.
            let _ = self.files[self.extent.file].file.set_len(0);
        }
        self.extent = extent;
        let replaced = changes.iter().filter_map(|entry| match entry.slot {
            REMOVED => self.entries.remove(&entry.key),
            _ => self.entries.insert(entry.key, *entry),
        });
        replaced.map(|old| old.slot).filter(|&slot| slot != ZEROS).collect()
    }
}
