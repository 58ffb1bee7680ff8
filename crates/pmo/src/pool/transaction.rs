//! The calling thread's transaction: nested by flattening, and atomic over all pools that it changes.
//!
//! With one pool, it is one commit. With several, each pool prepares its part, one file in their
//! home decides, and each pool confirms; a pool attached in between asks the home.

use std::cell::RefCell;
use std::sync::Arc;

use super::attachment::Attachment;
use super::writer::{Locked, TxId, new_id};
use crate::{Error, Result};

thread_local! {
    static CURRENT: RefCell<Transaction> = RefCell::default();
}

#[derive(Default)]
struct Transaction {
    /// 0 outside a transaction.
    depth: usize,
    /// `None` once an inner level has aborted.
    id: Option<TxId>,
    /// Sorted by id, the order in which everyone locks them.
    pools: Vec<Arc<Attachment>>,
    /// The depth of the outermost open level that a failed step aborts.
    strict_from: Option<usize>,
    /// Why it must not commit. It is not undone at once, since the program may go on storing.
    doom: Option<String>,
}

fn with<T>(action: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
    // A thread whose locals are gone, as in an `atexit` handler, has no transaction.
    match CURRENT.try_with(|_| ()) {
        Ok(()) => CURRENT.with_borrow_mut(action),
        Err(_) => action(&mut Transaction::default()),
    }
}

pub(crate) fn begin() -> Result<()> {
    CURRENT.try_with(|_| ()).map_err(|_| {
        Error::refused(libc::EPERM, "a thread that is ending cannot begin a transaction")
    })?;
    with(|tx| {
        match tx.depth {
            0 => (tx.id, tx.doom) = (Some(new_id()), None),
            _ => drop(tx.live_id()?),
        }
        tx.depth += 1;
        Ok(())
    })
}

/// Begins a level at which a failed [`step`] dooms the transaction.
pub(super) fn begin_strict() -> Result<()> {
    begin()?;
    with(|tx| {
        tx.strict_from.get_or_insert(tx.depth);
        Ok(())
    })
}

/// Calls `work`, whose failure has changed nothing.
pub(super) fn step<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().inspect_err(|cause| {
        if with(|tx| Ok(tx.strict_from.is_some())).unwrap_or(false) {
            doom(cause);
        }
    })
}

/// Makes the next commit of the thread's transaction abort it.
pub(super) fn doom(cause: &Error) {
    let _ = with(|tx| {
        tx.doom.get_or_insert_with(|| cause.to_string());
        Ok(())
    });
}

/// Locks `pool` for a change that belongs to the thread's transaction, if it has one.
pub(super) fn change<T>(
    pool: &Arc<Attachment>,
    change: impl FnOnce(&mut Locked<'_>, Option<TxId>) -> Result<T>,
) -> Result<T> {
    let mut locked = pool.lock()?;
    let id = with(|tx| {
        if tx.depth == 0 {
            return Ok(None);
        }
        let id = tx.live_id()?;
        if let Err(place) = tx.pools.binary_search_by_key(&pool.id(), |pool| pool.id()) {
            if tx.pools.first().is_some_and(|first| !first.home.is(&pool.home)) {
                return Err(
                    pool.refuse(libc::EXDEV, "one transaction cannot change pools of two homes")
                );
            }
            tx.pools.insert(place, pool.clone());
        }
        Ok(Some(id))
    })?;
    change(&mut locked, id)
}

pub(super) fn required(id: Option<TxId>) -> Result<TxId> {
    id.ok_or_else(|| Error::refused(libc::EINVAL, "this thread has no open transaction"))
}

/// Ends one level. The outermost commits, or if it cannot, aborts.
pub(crate) fn commit() -> Result<()> {
    with(|tx| {
        tx.leave()?;
        if let Some(cause) = tx.doom.take() {
            tx.undo();
            let message = format!("the transaction was aborted, because a step failed: {cause}");
            return Err(Error::refused(libc::ECANCELED, message));
        }
        let id = tx.live_id()?;
        if tx.depth > 0 {
            return Ok(());
        }
        let pools = tx.pools.drain(..);
        match pools.as_slice() {
            [] => Ok(()),
            [only] => commit_one(only, id),
            several => {
                let mut parts =
                    several.iter().map(|pool| pool.lock()).collect::<Result<Vec<_>>>()?;
                commit_several(id, &mut parts)
                    .inspect_err(|_| parts.iter_mut().for_each(|part| part.abort(id)))
            }
        }
    })
}

/// Commits a transaction that has changed only `pool`, or if it cannot, aborts it.
pub(super) fn commit_one(pool: &Attachment, id: TxId) -> Result<()> {
    let mut locked = pool.lock()?;
    let unsynced = locked.commit_unsynced(id).inspect_err(|_| locked.abort(id))?;
    drop(locked);
    let Some((ticket, part)) = unsynced else { return Ok(()) };
    match ticket.wait() {
        Ok(()) if !part.frees() => Ok(()),
        Ok(()) => pool.lock().map(|mut locked| locked.settle_part(part)),
        failed => pool.lock().map(|mut locked| locked.undo(part)).and(failed),
    }
}

/// Undoes the whole transaction at once, and ends one level.
pub(crate) fn abort() -> Result<()> {
    with(|tx| tx.leave().map(|()| tx.undo()))
}

fn commit_several(id: TxId, parts: &mut [Locked<'_>]) -> Result<()> {
    let (home, decision) = (&parts[0].pool.home, crate::random::unique());
    parts.iter_mut().try_for_each(|part| part.prepare(id, decision))?;
    let decided =
        home.decide(decision, &parts.iter().map(|part| part.pool.id()).collect::<Vec<_>>());
    // A call that made the file may fail all the same, and then no pool may overwrite its part.
    if decided.is_err() && matches!(home.is_decided(decision), Ok(false)) {
        return decided;
    }
    let durable = decided.and_then(|()| home.sync());
    durable.inspect_err(|error| parts.iter_mut().for_each(|part| part.halt(error)))?;
    let unconfirmed =
        parts.iter_mut().map(|part| part.confirm(id)).filter(|confirmed| !confirmed).count();
    if unconfirmed == 0 {
        home.forget(decision);
    }
    Ok(())
}

impl Transaction {
    fn leave(&mut self) -> Result<()> {
        required((self.depth > 0).then_some(0))?;
        self.strict_from.take_if(|depth| *depth == self.depth);
        self.depth -= 1;
        Ok(())
    }

    fn live_id(&self) -> Result<TxId> {
        self.id.ok_or_else(|| {
            Error::refused(libc::ECANCELED, "the transaction was aborted at an inner level")
        })
    }

    fn undo(&mut self) {
        let (Some(id), pools) = (self.id.take(), std::mem::take(&mut self.pools)) else { return };
        pools.iter().filter_map(|pool| pool.lock().ok()).for_each(|mut part| part.abort(id));
    }
}

impl Drop for Transaction {
    /// A thread that ends in a transaction aborts it.
    fn drop(&mut self) {
        self.undo();
    }
}
