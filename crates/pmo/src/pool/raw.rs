//! Pools as C sees them: untyped ObjectIDs, addresses and plain stores. `pmo.h` documents each call.
#![allow(unsafe_code, missing_docs, reason = "the methods are those of pmo.h")]

use std::ptr;
use std::sync::Arc;

use domains::{Guarantee, Rights};

use super::attach::{Request, pool_id};
use super::attachment::Attachment;
use super::header::Header;
pub use super::memory::Slot;
use super::memory::Table;
use super::process::Process;
use super::writer::{Locked, TxId};
use super::{Home, Pool, transaction};
use crate::heap::{BLOCK, Object};
use crate::storage::Access;
use crate::store::Key;
use crate::{Error, Result};

/// The right to use pools without types or isolation. Pools are named by their ids.
#[derive(Clone, Copy)]
pub struct Raw(());

impl Raw {
    /// # Safety
    ///
    /// While this changes a pool, no other thread may use that pool through [`Pool`].
    pub const unsafe fn new() -> Self {
        Self(())
    }

    /// Keeps `pool` attached until `detach`.
    pub fn keep(self, pool: Pool) -> u32 {
        hold(pool.attachment, 1).id()
    }

    /// Attaches the pool `name` beside any writer.
    pub fn follow(self, name: &str, key: Option<&Key>) -> Result<u32> {
        let (process, pool) =
            (Process::current(), Pool::options().key(key).follow(true).attach(name)?);
        let _attaching = super::fork::lock(&process.attaching);
        match process.find(pool.id()) {
            Some(known) if known.follower.is_some() && known.home.is(&pool.attachment.home) => {
                Ok(hold(known, 1).id())
            }
            Some(known) => {
                Err(known.refuse(libc::EBUSY, "this process has it attached; detach it first"))
            }
            None => {
                pool.attachment.refresh_protected()?;
                process.insert(&pool.attachment);
                Ok(self.keep(pool))
            }
        }
    }

    pub fn refresh(self, pool: u32) -> Result<()> {
        let pool = attached(pool)?;
        pool.follower.as_ref().map_or(Ok(()), |_| pool.refresh_protected())
    }

    pub fn attach_oid(
        self,
        oid: u64,
        (access, verify, guarded): (Access, bool, Option<Guarantee>),
        key: Option<&Key>,
    ) -> Result<u32> {
        let pool = Attachment::by_oid(
            Home::from_env,
            oid,
            Request { access, key, verify, guarded, explicit: true, follow: false, progress: None },
        )?;
        Ok(hold(pool, 1).id())
    }

    pub fn pool_of(self, oid: u64) -> Result<u32> {
        let id = pool_id(oid)?;
        let absent =
            || Error::refused(libc::ENOENT, format!("the pool with id {id:#x} is not attached"));
        Process::current().find(id).ok_or_else(absent)?.offset(oid).map(|_| id)
    }

    pub fn psync(self, pool: u32) -> Result<()> {
        let pool = attached(pool)?;
        pool.lock()?.psync()
    }

    pub fn detach(self, pool: u32) -> Result<()> {
        let mut handles = Process::current().handles.lock();
        let (attachment, count) = handles.get_mut(&pool).ok_or_else(not_attached)?;
        if *count > 1 {
            *count -= 1;
            return Ok(());
        }
        if attachment.lock().is_ok_and(|locked| locked.writer.has_open_transactions()) {
            return Err(attachment.refuse(libc::EBUSY, "a transaction on it is still open"));
        }
        let last = handles.remove(&pool);
        drop(handles);
        last.and_then(|(pool, _)| Arc::into_inner(pool)).map_or(Ok(()), |mut pool| pool.close())
    }

    pub fn set_rights(self, pool: u32, rights: Rights) -> Result<()> {
        Ok(attached(pool)?.domain_for(rights)?.set(rights)?)
    }

    pub fn root(self, pool: u32, size: u64) -> Result<u64> {
        let pool = attached(pool)?;
        let (locked, _open) = (pool.lock(), pool.mapping.reach(Rights::Read)?);
        let is_rust =
            |root: &Object| Header::layout(&pool.mapping, root.tag).is_ok_and(|it| it & 1 == 1);
        let root = match Header::root(&pool.mapping).map_err(|fault| pool.fault(fault))? {
            Some(root) if root.size >= size => root,
            None if size == 0 => return Err(pool.refuse(libc::ENOENT, "it has no root yet")),
            Some(root) if is_rust(&root) => {
                return Err(pool.refuse(libc::EINVAL, "its root has a Rust type, and cannot grow"));
            }
            old => {
                let old = old.map(|old| Header::within(old, pool.mapping.size())).transpose();
                locked?.grow_root(old.map_err(|fault| pool.fault(fault))?, size)?
            }
        };
        Ok(pool.oid(root.offset))
    }

    pub fn alloc(self, pool: u32, size: u64) -> Result<u64> {
        allocate(pool, |locked, tx| locked.alloc(tx, nonzero(size)?, 0))
    }

    pub fn realloc(self, oid: u64, size: u64) -> Result<u64> {
        change(oid, |locked, tx, offset| {
            Ok(locked.pool.oid(locked.realloc(tx, offset, nonzero(size)?)?.offset))
        })
    }

    pub fn free(self, oid: u64) -> Result<()> {
        change(oid, |locked, tx, offset| locked.free(tx, offset))
    }

    pub fn oid_of(self, address: usize) -> Result<u64> {
        let within = |pool: Arc<Attachment>| {
            let offset = (address - pool.mapping.address()) as u64;
            (BLOCK..pool.mapping.size()).contains(&offset).then(|| pool.oid(offset))
        };
        let outside =
            || Error::refused(libc::EINVAL, format!("address {address:#x} is in no attached pool"));
        Process::current().before(address).and_then(within).ok_or_else(outside)
    }

    #[inline]
    pub fn direct(self, oid: u64, access: Access) -> Result<*mut u8> {
        let address = match Table::translate(oid) {
            Some(address) if access == Access::Read => address,
            _ => follow(oid, access)
                .map(|(pool, offset)| pool.mapping.address() + offset as usize)?,
        };
        Ok(ptr::with_exposed_provenance_mut(address))
    }

    pub fn direct_in(self, pool: u32, oid: u64) -> Result<*mut u8> {
        let pool = attached(pool)?;
        if !pool.label.answers_to(pool_id(oid)?) {
            return Err(pool.refuse(
                libc::EINVAL,
                format!("ObjectID {oid:#x} names neither it nor its original"),
            ));
        }
        Ok(ptr::with_exposed_provenance_mut(pool.mapping.address() + pool.offset(oid)? as usize))
    }

    pub fn check(self, oid: u64, access: Access) -> Result<()> {
        Attachment::test_access(oid, access)
    }

    pub fn tx_begin(self) -> Result<()> {
        transaction::begin()
    }

    pub fn tx_begin_strict(self) -> Result<()> {
        transaction::begin_strict()
    }

    pub fn tx_add(self, oid: u64, length: u64) -> Result<()> {
        change(oid, |locked, tx, offset| {
            locked.add(transaction::required(tx)?, offset..offset.saturating_add(length))
        })
    }

    pub fn tx_commit(self) -> Result<()> {
        transaction::commit()
    }

    pub fn tx_abort(self) -> Result<()> {
        transaction::abort()
    }

    /// The table that the inline `pmo_direct` reads.
    pub fn table(self) -> &'static [Slot] {
        Table::slots()
    }
}

fn hold(pool: Arc<Attachment>, attaches: usize) -> Arc<Attachment> {
    pool.process.handles.lock().entry(pool.id()).or_insert_with(|| (pool.clone(), 0)).1 += attaches;
    pool
}

pub(super) fn attached(pool: u32) -> Result<Arc<Attachment>> {
    Process::current().find(pool).ok_or_else(not_attached)
}

fn not_attached() -> Error {
    Error::refused(libc::EBADF, "the pool handle is null, was detached, or came through a fork")
}

/// The pool that `oid` names, attached for `access` if need be, and the offset in it.
pub(super) fn follow(oid: u64, access: Access) -> Result<(Arc<Attachment>, u64)> {
    let ready = Process::current().find(pool_id(oid)?);
    let pool = match ready.filter(|pool| access == Access::Read || pool.writer.get().is_some()) {
        Some(pool) => pool,
        None => {
            let pool = Attachment::by_oid(Home::from_env, oid, Request::implied(access))?;
            pool.offset(oid)?;
            hold(pool, 0)
        }
    };
    pool.offset(oid).map(|offset| (pool, offset))
}

/// A step that changes the object which `oid` names. `work` is given its offset.
pub(super) fn change<T>(
    oid: u64,
    work: impl FnOnce(&mut Locked<'_>, Option<TxId>, u64) -> Result<T>,
) -> Result<T> {
    transaction::step(|| {
        let (pool, offset) = follow(oid, Access::Write)?;
        pool.permitted(Access::Write)?;
        transaction::change(&pool, |locked, tx| work(locked, tx, offset))
    })
}

/// A step that makes an object, whose ObjectID is returned.
pub(super) fn allocate(
    pool: u32,
    work: impl FnOnce(&mut Locked<'_>, Option<TxId>) -> Result<Object>,
) -> Result<u64> {
    transaction::step(|| {
        let pool = attached(pool)?;
        Ok(pool.oid(transaction::change(&pool, work)?.offset))
    })
}

pub(super) fn nonzero(size: u64) -> Result<u64> {
    if size == 0 {
        Err(Error::refused(libc::EINVAL, "an object cannot have size 0"))
    } else {
        Ok(size)
    }
}
