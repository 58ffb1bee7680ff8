//! A process's hold on a pool, which takes no descriptor.
//!
//! The lock belongs to an open file description, and a mapping keeps that alive as well as a
//! descriptor does. It ends with the process, and children do not inherit it.

use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use crate::directory::Lock;
use crate::pool::memory::Pin;
use crate::storage::Access;
use crate::{Error, Result};

#[derive(Default)]
pub(in crate::pool) struct Hold(Option<Pin>);

impl Hold {
    pub fn acquire(directory: &Path, access: Access) -> Result<Self> {
        Self::keep(directory, &Lock::acquire(directory, access, Duration::ZERO)?)
    }

    /// Turns a reader's hold into a writer's, or keeps it, with no gap for another writer.
    pub fn upgrade(&mut self, directory: &Path) -> Result<()> {
        let lock = Lock::begin_upgrade(directory)?;
        *self = Self::keep(directory, &lock)?;
        lock.finish_upgrade(directory)
    }

    pub fn release(&mut self) {
        self.0 = None;
    }

    fn keep(directory: &Path, lock: &Lock) -> Result<Self> {
        Ok(Self(Some(Pin::new(lock.as_fd()).map_err(Error::io(directory, "map its lock"))?)))
    }
}
