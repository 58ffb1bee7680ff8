//! A pool that this process has attached, which all its handles and threads share.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use domains::Rights;

use super::guard::Guards;
use super::home::{Hold, Label};
use super::memory::{Pin, Table, View};
use super::process::{Process, lock};
use super::writer::{Locked, Writer};
use super::{Home, heap_error};
use crate::heap::{BLOCK, Fault};
use crate::store::Key;
use crate::{Error, Result};

pub(crate) struct Attachment {
    pub(super) home: Home,
    pub(super) name: String,
    pub(super) directory: PathBuf,
    pub(super) label: Label,
    pub(super) view: View,
    /// For attaching the pool again, and for reading its files.
    pub(super) key: Option<Key>,
    pub(super) guards: Guards,
    /// Set while the pool is attached for writing.
    pub(super) writer: OnceLock<Mutex<Writer>>,
    /// Someone asked for reading alone, as opposed to following an ObjectID here.
    pub(super) read_only: AtomicBool,
    /// Keeps typed readers and transactions apart.
    pub(super) isolation: RwLock<()>,
    pub(super) process: &'static Process,
    /// `None` once the pool is closed.
    pub(super) holds: Mutex<Option<(Hold, Arc<Pin>)>>,
}

impl Attachment {
    pub fn id(&self) -> u32 {
        self.label.id
    }

    pub fn oid(&self, offset: u64) -> u64 {
        u64::from(self.id()) << 32 | offset
    }

    /// The offset that `oid` names, if objects can lie there.
    pub fn offset(&self, oid: u64) -> Result<u64> {
        let (offset, size) = (oid & u64::from(u32::MAX), self.view.size());
        if (BLOCK..size).contains(&offset) {
            return Ok(offset);
        }
        Err(self.refuse(
            libc::EINVAL,
            format!(
                "ObjectID {oid:#x} is out of range: objects lie at offsets {BLOCK:#x} to {size:#x}"
            ),
        ))
    }

    pub fn refuse(&self, errno: i32, why: impl std::fmt::Display) -> Error {
        Error::refused(errno, format!("pool {:?}: {why}", self.name))
    }

    pub fn fault(&self, fault: Fault) -> Error {
        match fault {
            Fault::Full(bytes) => {
                let limit = self.label.limit;
                self.refuse(
                    libc::ENOMEM,
                    format!("no room for {bytes} more bytes within its limit of {limit}"),
                )
            }
            Fault::NotLive(_) => self.refuse(libc::EINVAL, fault),
            _ => heap_error(&self.directory, fault),
        }
    }

    /// In a forked child, the parent's checkpoints change the image under the view.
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
        self.refuse_after_fork()?;
        match self.writer.get() {
            Some(writer) => {
                let writer = lock(writer);
                Ok(Locked { pool: self, writer, _open: self.view.reach(Rights::Write)? })
            }
            None => Err(self.refuse(libc::EACCES, "it is attached for reading only")),
        }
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
        // A space was never listed, and a pool from another home may have its id.
        let listed = !self.label.is_space();
        if listed {
            Table::withdraw(self.id());
        }
        let writer = self.writer.take().and_then(|writer| writer.into_inner().ok());
        let closed = writer.map_or(Ok(()), |writer| writer.close(&self.home));
        hold.release();
        if listed {
            self.process.remove(self.id(), self.view.address());
        }
        closed
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // A failure leaves the pool as after a crash, with every commit.
        let _ = self.close();
    }
}
