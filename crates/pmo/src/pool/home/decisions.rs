//! Transactions over several pools. One is committed from the moment that its file exists.

use zerocopy::{FromBytes, IntoBytes};

use super::{Home, RESERVED};
use crate::storage::Access;
use crate::{Error, Result, checksum};

/// More than the ids of all the pools that a process can attach.
const LONGEST: u64 = 1 << 20;

fn file_name(transaction: u64) -> String {
    format!("{RESERVED}tx-{transaction:016x}")
}

impl Home {
    /// Commits `transaction`, which all of `pools` have prepared. It is in doubt until `sync`.
    pub(in crate::pool) fn decide(&self, transaction: u64, pools: &[u32]) -> Result<()> {
        let file = self.storage.create(&file_name(transaction))?;
        // The list only serves `sweep_decisions`: without it, an empty file stays after a crash.
        let _ = file
            .write_at(0, &[checksum::of(pools.as_bytes()).as_bytes(), pools.as_bytes()].concat());
        Ok(())
    }

    pub(in crate::pool) fn sync(&self) -> Result<()> {
        self.storage.sync()
    }

    pub(in crate::pool) fn is_decided(&self, transaction: u64) -> Result<bool> {
        let path = self.path().join(file_name(transaction));
        let decided = path.try_exists().map_err(Error::io(&path, "look for the decision"))?;
        // Its writer may have been killed before the sync.
        if decided {
            self.sync()?;
        }
        Ok(decided)
    }

    /// Forgets a transaction that all its pools have committed. A file left over does no harm.
    pub(in crate::pool) fn forget(&self, transaction: u64) {
        let _ = self.storage.remove(&file_name(transaction));
    }

    /// Forgets the decisions that crashes left, if all their pools have been closed since.
    pub(in crate::pool) fn sweep_decisions(&self) {
        let settled = |id: u32| match self.name_of(id).and_then(|name| self.peek(&name)) {
            Ok((_, summary)) => summary.clean,
            Err(_) => false,
        };
        let prefix = format!("{RESERVED}tx-");
        for name in
            self.entries().unwrap_or_default().iter().filter(|name| name.starts_with(&prefix))
        {
            // In a shared home, anyone can put a pipe or a huge file here.
            let found = self.path().join(name).symlink_metadata();
            if !found.is_ok_and(|file| file.is_file() && file.len() <= LONGEST) {
                continue;
            }
            let bytes = self.storage.open(name, Access::Read).and_then(|file| file.read_all());
            let Ok(Ok((sum, pools))) = bytes.as_deref().map(u64::read_from_prefix) else {
                continue;
            };
            let mut ids = pools.as_chunks().0.iter().map(|&id| u32::from_le_bytes(id));
            if sum == checksum::of(pools) && ids.all(settled) {
                let _ = self.storage.remove(name);
            }
        }
    }
}
