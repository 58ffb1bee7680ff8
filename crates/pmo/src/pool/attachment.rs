//! A pool that this process has attached, which all its handles and threads share.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use domains::Rights;

use super::fork::lock;
use super::home::Hold;
use super::memory::{Pin, Table};
use super::process::Process;
use super::references::Neighbour;
use super::resident::Resident;
use super::writer::{Locked, Writer};
use crate::Result;
use crate::store::Follower;

pub(crate) struct Attachment {
    pub(super) resident: Resident,
    /// Set while the pool is attached for writing.
    pub(super) writer: OnceLock<Mutex<Writer>>,
    /// Someone asked for reading alone, as opposed to following an ObjectID here.
    pub(super) read_only: AtomicBool,
    /// Set if the pool is a copy that follows the files.
    pub(super) follower: Option<Mutex<Follower>>,
    /// Whether ObjectIDs and handles of C find it.
    pub(super) listed: AtomicBool,
    /// Keeps typed transactions apart.
    pub(super) isolation: Mutex<()>,
    pub(super) process: &'static Process,
    /// `None` once the pool is closed.
    pub(super) holds: Mutex<Option<(Hold, Arc<Pin>)>>,
}

impl Attachment {
    /// In a forked child, the parent's checkpoints change the image under the mapping.
    pub(super) fn refuse_after_fork(&self) -> Result<()> {
        if !self.process.is_current() {
            return Err(self.refuse(
                libc::EBADF,
                "it was attached before a fork; the child must attach it itself",
            ));
        }
        Ok(())
    }

    /// The exclusive right to allocate and commit.
    pub(super) fn lock(&self) -> Result<Locked<'_>> {
        let writer = lock(self.writable()?);
        Ok(Locked { pool: self, writer, _open: self.mapping.reach(Rights::Write)? })
    }

    pub(super) fn writable(&self) -> Result<&Mutex<Writer>> {
        self.refuse_after_fork()?;
        self.writer
            .get()
            .ok_or_else(|| self.refuse(libc::EACCES, "it is attached for reading only"))
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.writer.get().is_none() && self.read_only.load(Ordering::Relaxed)
    }

    /// Drops what is not committed, and ends the hold.
    pub(super) fn close(&mut self) -> Result<()> {
        if !self.process.is_current() {
            // The mappings that pin files did not come through the fork.
            std::mem::forget(std::mem::take(&mut self.holds));
            return Ok(());
        }
        let Some((mut hold, _marker)) = lock(&self.holds).take() else { return Ok(()) };
        let listed = *self.listed.get_mut();
        // What the last readers held back.
        let _ = self.lock().map(|mut locked| locked.reclaim());
        if listed {
            Table::withdraw(self.id());
        }
        let start = self.mapping.address();
        super::locks::forget(start..start + self.label.limit as usize);
        let writer = self.writer.take().and_then(|writer| writer.into_inner().ok());
        let closed = writer.map_or(Ok(()), |writer| writer.close(&self.home));
        hold.release();
        if listed {
            self.process.remove(self.id(), self.mapping.address());
        }
        closed
    }
}

impl Deref for Attachment {
    type Target = Resident;

    #[inline]
    fn deref(&self) -> &Resident {
        &self.resident
    }
}

impl Neighbour for Attachment {
    fn commits(&self) -> Option<Option<u64>> {
        Some(self.writer.get()?.try_lock().ok().map(|writer| writer.commits()))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // A failure leaves the pool as after a crash, with every commit.
        let _ = self.close();
    }
}
