//! The parity of a commit's pages, in eight classes by key. One bad page of each class is rebuilt.
//!
//! The file has two places, so that the last commit's parity stays while the next is written. Each
//! begins with a checksum that is seeded with that of the commit's table.

use std::sync::Arc;

use storage::spare::xor;
use storage::{File, PAGE, Result, checksum};

use super::table::Extent;

const CLASSES: u64 = 8;
const BYTES: usize = CLASSES as usize * PAGE;
/// The bytes of one place.
pub const STORED: u64 = (8 + BYTES).next_multiple_of(PAGE) as u64;

pub struct Parity(Vec<u8>);

impl Default for Parity {
    fn default() -> Self {
        Self(vec![0; BYTES])
    }
}

impl Parity {
    pub fn are_alike(key: u64, other: u64) -> bool {
        key % CLASSES == other % CLASSES
    }

    /// The parity of the class of `key`.
    pub fn class(&mut self, key: u64) -> &mut [u8] {
        &mut self.0[(key % CLASSES) as usize * PAGE..][..PAGE]
    }

    /// Adds the pages in `data`, or takes them out.
    pub fn toggle(&mut self, keys: &[u64], data: &[u8]) {
        keys.iter().zip(data.chunks(PAGE)).for_each(|(&key, page)| xor(self.class(key), page));
    }

    pub fn merge(&mut self, other: &Self) {
        xor(&mut self.0, &other.0);
    }

    /// That of the commit with `table`, and its place.
    pub fn find(file: &Arc<dyn File>, table: Extent) -> Option<(Self, u64)> {
        (0..2).find_map(|place| {
            let mut stored = vec![0; 8 + BYTES];
            file.read_at(place * STORED, &mut stored).ok()?;
            let bytes = stored.split_off(8);
            let is_theirs = stored == checksum::seeded(table.checksum, &bytes).to_le_bytes();
            is_theirs.then_some((Self(bytes), place))
        })
    }

    /// Stores it durably, as that of the commit with `table`.
    pub fn save(&self, file: &dyn File, place: u64, table: Extent) -> Result<()> {
        let mut stored =
            [&checksum::seeded(table.checksum, &self.0).to_le_bytes(), &self.0[..]].concat();
        stored.resize(STORED as usize, 0);
        file.write_at(place * STORED, &stored).and_then(|()| file.sync())
    }
}
