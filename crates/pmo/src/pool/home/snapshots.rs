//! Snapshots: read-only pools that hold what another pool once held.

use std::time::Duration;

use super::{Hold, Home, Info, Label};
use crate::directory::Lock;
use crate::storage::Access;
use crate::store::{Key, PoolOptions, Progress, Store};
use crate::{Error, Result};

impl Home {
    /// Makes the read-only pool `snapshot` from the last commit of `name`, which any process may be
    /// writing meanwhile. It has the same key. [`destroy`](Self::destroy) deletes it.
    pub fn snapshot(
        &self,
        name: &str,
        snapshot: &str,
        key: Option<&Key>,
        progress: &Progress,
    ) -> Result<()> {
        let (label, _) = self.peek(name)?;
        self.refuse_copy(name, label.id)?;
        let for_snapshot = || Ok(label.for_snapshot(self.take_id(snapshot)?, snapshot));
        self.copy((name, label), (snapshot, for_snapshot), key, progress)
    }

    /// The names of the snapshots of `name` that the caller may read, the oldest first.
    pub fn snapshots(&self, name: &str) -> Result<Vec<String>> {
        let (label, _) = self.peek(name)?;
        let mut found: Vec<_> = (self.names()?.into_iter())
            .filter_map(|name| Some((self.peek(&name).ok()?.0, name)))
            .filter(|(other, _)| other.snapshot_of() == Some(label.id))
            .collect();
        found.sort_by_key(|(label, _)| label.taken());
        Ok(found.into_iter().map(|(_, name)| name).collect())
    }

    /// Gives the pool `name`, which nobody may have attached, the contents of its `snapshot` in one
    /// commit. If the pool was deleted, it is made again under that name, with its old id.
    pub fn roll_back(
        &self,
        name: &str,
        snapshot: &str,
        key: Option<&Key>,
        progress: &Progress,
    ) -> Result<()> {
        let (saved, _) = self.peek(snapshot)?;
        let _reading = Hold::acquire(&self.directory(snapshot)?, Access::Read)?;
        let unrelated = || {
            Error::refused(libc::EINVAL, format!("{snapshot:?} is no snapshot of pool {name:?}"))
        };
        let id = saved.snapshot_of().ok_or_else(unrelated)?;
        let is_gone = |error: &Error| error.errno() == libc::ENOENT;
        match self.peek(name) {
            Err(error)
                if is_gone(&error) && self.name_of(id).is_err_and(|error| is_gone(&error)) =>
            {
                let revived = || {
                    self.retire_id(id, name);
                    Ok(saved.for_original(name))
                };
                return self.copy((snapshot, saved), (name, revived), key, progress);
            }
            found => self.refuse_copy(name, found?.0.id)?,
        }
        let _writing = Lock::acquire(&self.directory(name)?, Access::Write, Duration::ZERO)?;
        if self.peek(name)?.0.id != id {
            return Err(unrelated());
        }
        let from = self.open_snapshot(snapshot, key)?;
        let (mut store, ()) = self.open_store(name, key, |_| Ok(()))?;
        let (restored, crashed) = (store.restore(&from, progress), store.crashed());
        // A failure to close leaves the pool as after a crash, with every commit.
        if store.close_compact().is_ok() && crashed {
            self.sweep_decisions();
        }
        restored
    }

    fn copy(
        &self,
        (source, label): (&str, Label),
        (name, new_label): (&str, impl FnOnce() -> Result<Label>),
        key: Option<&Key>,
        progress: &Progress,
    ) -> Result<()> {
        let (path, Info { mode, group, .. }) = (self.directory(source)?, self.info(source)?);
        self.make_store(name, |directory| {
            let new_label = Some(new_label()?.bytes());
            self.sync()?;
            let store = self.with_options(key, |pool| {
                Store::copy(&path, directory, &PoolOptions { label: new_label, ..*pool }, progress)
            })?;
            if self.peek(source)?.0 != label {
                return Err(Error::InUse { path: path.clone(), pid: None });
            }
            store.close_compact()?;
            // The same mode with another group would let other people in.
            Ok(((), if self.info(name)?.group == group { mode } else { mode & 0o700 }))
        })
        .map(drop)
    }
}
