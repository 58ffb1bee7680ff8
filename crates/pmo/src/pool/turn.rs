//! A thread's access to a pool: its turn to change it, or a version to read.

use std::cell::RefCell;
use std::sync::{Arc, MutexGuard};

use super::attachment::Attachment;
use super::fork::lock_busy;
use super::memory::CURRENT;
use crate::heap::Fault;
use crate::{Error, Result};

thread_local! {
    /// The pools that this thread is reading or changing, each with the version that it sees.
    static ENTERED: RefCell<Vec<(*const Attachment, u64)>> = const { RefCell::new(Vec::new()) };
}

fn entered(pool: &Attachment) -> Option<u64> {
    let is_it = |entry: &&(*const Attachment, u64)| std::ptr::eq(entry.0, pool);
    ENTERED.with_borrow(|entered| entered.iter().find(is_it).map(|entry| entry.1))
}

/// A version of a pool that stays readable while this lives.
pub(super) struct Reading {
    pub pool: Arc<Attachment>,
    pub version: u64,
    /// Else it is that of an outer read or transaction of this thread.
    is_own: bool,
}

impl Reading {
    pub fn begin(pool: &Arc<Attachment>) -> Result<Self> {
        if let Some(version) = entered(pool) {
            return Ok(Self { pool: pool.clone(), version, is_own: false });
        }
        pool.refresh()?;
        Ok(Self { pool: pool.clone(), version: pool.mapping.history.enter(), is_own: true })
    }

    /// Calls `read`, in which further reads of the pool get the same version.
    pub fn around<T>(&self, read: impl FnOnce() -> T) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                ENTERED.with_borrow_mut(Vec::pop);
            }
        }
        ENTERED.with_borrow_mut(|entered| entered.push((Arc::as_ptr(&self.pool), self.version)));
        let _leave = Leave;
        read()
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        if self.is_own && self.pool.process.is_current() {
            self.pool.mapping.history.leave(self.version);
        }
    }
}

/// The exclusive right to make the next version of some pools. One inside another holds nothing.
pub(super) struct Turn<'a>(Vec<(&'a Attachment, MutexGuard<'a, ()>)>);

impl<'a> Turn<'a> {
    pub fn take(pools: impl IntoIterator<Item = &'a Attachment>) -> Result<Self> {
        let mut pools = Vec::from_iter(pools);
        if ENTERED.with_borrow(|entered| !entered.is_empty()) {
            let message = "a transaction inside a read or another transaction can only change the pools of the outer transaction";
            return match pools.iter().all(|pool| entered(pool) == Some(CURRENT)) {
                true => Ok(Self(Vec::new())),
                false => Err(Error::refused(libc::EDEADLK, message)),
            };
        }
        pools.sort_by_key(|pool| pool.id());
        pools.dedup_by_key(|pool| pool.id());
        let mut turn = Self(Vec::with_capacity(pools.len()));
        for pool in pools {
            pool.refuse_after_fork()?;
            turn.0.push((pool, lock_busy(&pool.isolation)));
            ENTERED.with_borrow_mut(|entered| entered.push((pool, CURRENT)));
            let begun = pool.mapping.history.begin(pool.label.limit);
            begun.ok_or_else(|| pool.fault(Fault::NoMemory))?;
        }
        Ok(turn)
    }

    /// Like `take`, for a thread that is neither reading nor in a transaction.
    pub fn take_alone(pools: impl IntoIterator<Item = &'a Attachment>) -> Result<Self> {
        if ENTERED.with_borrow(|entered| !entered.is_empty()) {
            let message = "objects cannot be moved or collected inside a read or a transaction";
            return Err(Error::refused(libc::EDEADLK, message));
        }
        Self::take(pools)
    }

    /// Lets the next thread in, waits until all that this one wrote or saw is durable, and then
    /// shows it to readers.
    pub fn end(&mut self) -> Result<()> {
        if !self.0.is_empty() {
            ENTERED.with_borrow_mut(Vec::clear);
        }
        let close = |(pool, _turn): (&'a Attachment, _)| {
            let (ticket, frees) = pool.lock().map_or((None, false), |locked| locked.outstanding());
            (pool, pool.mapping.history.end(), ticket, frees)
        };
        let mut outcome = Ok(());
        for (pool, version, ticket, frees) in self.0.drain(..).map(close).collect::<Vec<_>>() {
            if let Some(Err(error)) = ticket.map(|ticket| ticket.wait()) {
                outcome = Err(error);
                continue;
            }
            pool.mapping.history.publish(version);
            frees.then(|| pool.lock().map(|mut locked| locked.reclaim()));
        }
        outcome
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // Whoever has not asked has an error or a panic to report already.
        let _ = self.end();
    }
}
