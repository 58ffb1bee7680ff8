//! Brings the program's files back to the last commit: reads the journal, has [`verify`] check that
//! nobody else has changed them, and then has [`undo`] take back what the program did.

mod undo;
mod verify;

use std::collections::{HashMap, HashSet};

use super::record::{Record, Remains};
use crate::error::Result;
use crate::format::v1;
use crate::name::Name;
use crate::store::log::{Log, Position};
use crate::store::{Store, decode_version};

pub struct Rollback<'a> {
    store: &'a Store,
    log: Log,
    /// Oldest first, and without their bytes, which could be many.
    records: Vec<(Position, Record)>,
    /// For each file, where the journal holds old bytes of it, oldest first.
    old_bytes: HashMap<Name, Vec<(Position, std::ops::Range<u64>)>>,
    /// Paths that can be verified only afterwards, mostly because the program has put another file
    /// there, or none.
    displaced: HashSet<Name>,
}

impl<'a> Rollback<'a> {
    /// Reads and verifies the journal. Changes nothing.
    pub fn plan(store: &'a Store) -> Result<Self> {
        let (log, left) = (store.log()?, store.head.get().still_to_undo.unwrap_or(usize::MAX));
        let (mut records, mut old_bytes, mut displaced) =
            (Vec::new(), HashMap::new(), HashSet::new());
        log.scan(|at, body| {
            if records.len() == left {
                return Ok(());
            }
            let mut record: Record = read(store, log.path(at), body)?;
            if !record.is_sound() {
                return Err(storage::Error::damaged(log.path(at), "a record makes no sense"));
            }
            if record.displaces() {
                displaced.extend(record.paths().into_iter().cloned());
            }
            match &mut record {
                Record::Bytes { path, offset, data } => {
                    let bytes = *offset..*offset + std::mem::take(data).len() as u64;
                    old_bytes.entry(path.clone()).or_insert_with(Vec::new).push((at, bytes));
                }
                Record::Removed(_, Remains::Stashed(kept))
                    if !store.path().join(&*kept).exists() =>
                {
                    return Err(storage::Error::damaged(
                        store.path().join(kept),
                        "the file is missing",
                    ));
                }
                _ => {}
            }
            records.push((at, record));
            Ok(())
        })?;
        Ok(Self { store, log, records, old_bytes, displaced })
    }

    fn bytes(&self, at: Position) -> Result<Vec<u8>> {
        match read(self.store, self.log.path(at), &self.log.read(at)?.unwrap_or_default())? {
            Record::Bytes { data, .. } => Ok(data),
            _ => {
                Err(storage::Error::damaged(self.log.path(at), "it changed while it was read")
                    .into())
            }
        }
    }
}

fn read(store: &Store, path: &std::path::Path, body: &[u8]) -> storage::Result<Record> {
    decode_version::<_, v1::files::Record>(store.head.get().journal_version, path, body)
}
