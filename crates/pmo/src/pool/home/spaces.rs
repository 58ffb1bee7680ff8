//! What spaces need of their home.

use std::sync::Arc;

use super::{Home, RESERVED};
use crate::storage::{Access, File};
use crate::store::Snapshot;
use crate::{Result, directory};

impl Home {
    /// Makes the home if need be, and returns the name of the record of a user's program.
    pub(in crate::pool) fn program_record(&self, user: u32, program: u128) -> Result<String> {
        directory::create_durably(self.path())?;
        Ok(format!("{RESERVED}program-{user}-{program:032x}"))
    }

    /// Opens one of the registry's files for writing.
    pub(in crate::pool) fn open_own(&self, name: &str) -> Result<Arc<dyn File>> {
        self.storage.open(name, Access::Write)
    }

    /// Reads committed bytes of a pool that anyone may be writing.
    pub(in crate::pool) fn read_unheld(
        &self,
        name: &str,
        offset: u64,
        out: &mut [u8],
    ) -> Result<()> {
        let path = self.directory(name)?;
        self.with_options(None, |pool| {
            Snapshot::retry(&path, pool, |snapshot| snapshot.read_bytes(offset, out))
        })
    }
}
