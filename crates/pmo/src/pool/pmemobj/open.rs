//! The pools that are open through libpmemobj's API. A program names one by its address.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::RwLock;

use super::place;
use crate::heap::Read;
use crate::pool::attachment::Attachment;
use crate::pool::fork::PerProcess;
use crate::pool::writer::new_id;
use crate::pool::{Pool, transaction};
use crate::store::Progress;
use crate::{Error, Result};

static OPEN: PerProcess<RwLock<Vec<Arc<ObjectPool>>>> = PerProcess::new();

pub struct ObjectPool {
    pub(super) pool: Arc<Attachment>,
    pub(super) descriptor: u64,
    /// Differs each time that the pool is opened, and is never 0.
    pub run: u64,
    pub user_data: AtomicUsize,
}

/// PMDK's number for a pool that is held is that of `flock`.
fn attach(path: &Path, read_only: bool) -> Result<Arc<Attachment>> {
    let (home, name) = place::home(path)?;
    let attached = Pool::options().home(&home).read_only(read_only).attach(&name);
    match attached.map(|pool| pool.attachment) {
        Ok(pool) if Arc::strong_count(&pool) > 1 => {
            Err(place::refuse(path, libc::EWOULDBLOCK, "this process has it open already"))
        }
        Ok(pool) => Ok(pool),
        Err(error) if error.errno() == libc::EBUSY => {
            Err(Error::refused(libc::EWOULDBLOCK, error.to_string()))
        }
        Err(error) if error.errno() == libc::EEXIST => {
            Err(place::refuse(path, libc::EEXIST, "this process has a copy of it open"))
        }
        Err(error) => Err(error),
    }
}

impl ObjectPool {
    /// Returns the pool's address.
    pub fn create(path: &Path, layout: Option<&[u8]>, size: u64, mode: u32) -> Result<usize> {
        place::create(path, layout.unwrap_or_default(), size, mode)?;
        Self::open(path, layout)
    }

    /// Returns the pool's address.
    pub fn open(path: &Path, layout: Option<&[u8]>) -> Result<usize> {
        let pool = attach(path, false)?;
        let (descriptor, run) = (place::descriptor(path, &pool, layout)?, crate::random::unique());
        let address = pool.mapping.address();
        OPEN.get().write().push(Arc::new(Self { pool, descriptor, run, user_data: 0.into() }));
        Ok(address)
    }

    /// Verifies a pool that nobody has open.
    pub fn check(path: &Path, layout: Option<&[u8]>) -> Result<()> {
        let pool = attach(path, true)?;
        place::descriptor(path, &pool, layout)?;
        pool.home.check(&pool.name, None, &Progress::default()).map(drop)
    }

    /// Commits all stores, flushed or not, as a file that is mapped shared would keep them.
    pub fn close(address: usize) -> Result<()> {
        let closing = Self::at(address)?;
        OPEN.get().write().retain(|pool| !Arc::ptr_eq(pool, &closing));
        closing.pool.lock()?.psync()?;
        let last = Arc::into_inner(closing).and_then(|it| Arc::into_inner(it.pool));
        last.map_or(Ok(()), |mut pool| pool.close())
    }

    /// The same commit for the pools that are open as the process exits.
    pub fn commit_all() -> Result<()> {
        let open = OPEN.get().read().clone();
        open.iter().map(|it| it.pool.lock()?.psync()).fold(Ok(()), Result::and)
    }

    fn find(wanted: impl Fn(&Self) -> bool) -> Option<Arc<Self>> {
        OPEN.get().read().iter().find(|pool| wanted(pool)).cloned()
    }

    pub fn at(address: usize) -> Result<Arc<Self>> {
        Self::find(|pool| pool.address(0) == address).ok_or_else(not_open)
    }

    pub fn with_id(id: u64) -> Result<Arc<Self>> {
        Self::find(|pool| pool.id() == id).ok_or_else(not_open)
    }

    pub fn around(address: usize) -> Option<Arc<Self>> {
        Self::find(|pool| pool.offset(address).is_some())
    }

    pub fn id(&self) -> u64 {
        self.pool.id().into()
    }

    pub fn address(&self, offset: u64) -> usize {
        self.pool.mapping.address().wrapping_add(offset as usize)
    }

    pub fn offset(&self, address: usize) -> Option<u64> {
        Some(address.wrapping_sub(self.address(0)) as u64).filter(|&it| it < self.pool.label.limit)
    }

    /// The offsets of `len` bytes at `address`.
    pub fn range(&self, address: usize, len: usize) -> Result<Range<u64>> {
        let start = self.offset(address).ok_or_else(|| {
            self.refuse(libc::EINVAL, format!("the address {address:#x} lies outside it"))
        })?;
        Ok(start..start.saturating_add(len as u64))
    }

    /// The offset of an object that is named with the pool `id`.
    pub fn own(&self, id: u64, offset: u64) -> Result<u64> {
        match offset == 0 || id == self.id() {
            true => Ok(offset),
            false => Err(self.refuse(libc::EINVAL, "the object lies in another pool")),
        }
    }

    pub fn refuse(&self, errno: i32, why: impl std::fmt::Display) -> Error {
        place::refuse(self.pool.home.path(), errno, why)
    }

    pub(super) fn word(&self, offset: u64) -> Result<u64> {
        let outside = |_| self.refuse(libc::EINVAL, format!("offset {offset:#x} lies outside it"));
        self.pool.mapping.array(offset).map(u64::from_le_bytes).map_err(outside)
    }

    /// Memory outside the pool has nothing to be made durable.
    pub fn flush(&self, address: usize, len: usize) -> Result<()> {
        let Some(start) = self.offset(address) else { return Ok(()) };
        self.pool.lock().map(|mut locked| locked.flush(start..start.saturating_add(len as u64)))
    }

    pub fn drain(&self) -> Result<()> {
        let locked = self.pool.lock()?;
        // Another thread's commit may have taken what this one flushed.
        let (any, (ticket, _)) = (locked.has_flushed(), locked.outstanding());
        drop(locked);
        match any {
            true => transaction::commit_one(&self.pool, new_id()),
            false => ticket.map_or(Ok(()), |ticket| ticket.wait()),
        }
    }
}

fn not_open() -> Error {
    Error::refused(libc::EINVAL, "the pool is null, was closed, or came through a fork")
}
