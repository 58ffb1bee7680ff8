//! A pool that is read beside its writer: a private copy that catches up from the pool's files.

use std::sync::atomic::Ordering;

use super::attachment::Attachment;
use super::fork::lock;
use super::header::Header;
use super::memory::Table;
use super::resident::Resident;
use crate::diff::Page;
use crate::heap::{Fault, Read};
use crate::store::Pages;
use crate::{Error, PAGE, Result};

impl Attachment {
    /// Makes a following pool show its last commit. Readers that have begun keep theirs.
    pub(super) fn refresh(&self) -> Result<()> {
        self.refuse_after_fork()?;
        let Some(follower) = &self.follower else { return Ok(()) };
        let (mut follower, mapping) = (lock(follower), &self.mapping);
        self.home
            .with_options(self.key.as_ref(), |options| follower.catch_up(options, &mut &**self))?;
        let size = Header::size(mapping, self.label.limit).map_err(|fault| self.fault(fault))?;
        // An older reader may need what lies beyond the size that a rollback has left.
        let size = size.max(mapping.size.fetch_max(size, Ordering::Release));
        if self.listed.load(Ordering::Relaxed) {
            Table::publish(self.id(), mapping.address(), size);
        }
        mapping.history.publish(mapping.history.end());
        Ok(())
    }

    /// The same for C, to which the pool is read-only memory.
    pub(super) fn refresh_protected(&self) -> Result<()> {
        let protect = |writable| {
            self.mapping.set_writable(writable).map_err(Error::io(&self.directory, "protect it"))
        };
        let _alone = lock(&self.isolation);
        protect(true).and_then(|()| self.refresh()).and(protect(false))
    }
}

impl Pages for &Resident {
    fn edit(&mut self, number: u64, edit: &mut dyn FnMut(&mut Page) -> Result<()>) -> Result<()> {
        let (mapping, offset) = (&self.mapping, number * PAGE as u64);
        if offset >= self.label.limit {
            return Err(Error::damaged(&self.directory, "it has pages beyond its limit"));
        }
        let old: Page = mapping.array(offset).map_err(|fault| self.fault(fault))?;
        let mut new = old;
        edit(&mut new)?;
        if new != old {
            mapping.history.begin(self.label.limit).ok_or_else(|| self.fault(Fault::NoMemory))?;
            mapping.keep(offset..offset + PAGE as u64).map_err(|fault| self.fault(fault))?;
            mapping.put(offset, &new);
        }
        Ok(())
    }
}
