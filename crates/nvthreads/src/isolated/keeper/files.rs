//! Where in the store the diffs of a `--file` go.

use std::collections::HashSet;

use pmo::Result;

use crate::isolated::files::page_of;
use crate::journal::Original;

pub struct Files {
    originals: Vec<Original>,
    /// The pages of working memory whose originals are in the store.
    changed: HashSet<u64>,
}

impl Files {
    pub fn new(originals: Vec<Original>) -> Self {
        Self { originals, changed: HashSet::new() }
    }

    /// The store's number for a page of working memory. Diffs that must precede its own are added to `diffs`.
    #[inline]
    pub fn in_store(&mut self, page: u64, diffs: &mut Vec<u8>) -> Result<u64> {
        let Some((file, within)) = page_of(page) else { return Ok(page) };
        let original = &self.originals[file.index];
        if within == file.length_page() {
            return Ok(original.length_in_store());
        } else if self.changed.insert(page) {
            original.copy_to_store(within, diffs)?;
        }
        Ok(original.in_store(within))
    }
}
