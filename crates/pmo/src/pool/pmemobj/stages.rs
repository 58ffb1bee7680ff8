//! The calling thread's transaction, with its levels, stages and locks.
//!
//! | From | By | To |
//! |---|---|---|
//! | none, or work | `begin` | work, one level deeper |
//! | work | `commit`, `abort` | on commit, on abort. Only at the outermost level does the pool change. |
//! | on commit, on abort | `advance` | finally, and then none |
//! | any but work | `end` | work of the level around it, or none |

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::{Change, ObjectPool};
use crate::pool::locks::{self, Patience};
use crate::pool::writer::{TxId, new_id};
use crate::storage::Access;
use crate::{Error, Result};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub enum Stage {
    #[default]
    None,
    Work,
    OnCommit,
    OnAbort,
    Finally,
}

#[derive(Clone, Copy)]
pub struct Level {
    /// The address of its `jmp_buf`, or 0.
    pub jump: usize,
    /// A step that fails leaves the transaction as it is.
    pub returns_failures: bool,
}

/// The addresses of a function that is told of each stage, and of its argument.
pub type Callback = (usize, usize);

#[derive(Default)]
pub struct Current {
    pub stage: Stage,
    /// Why the last transaction aborted, or 0.
    pub errno: i32,
    pub user_data: usize,
    levels: Vec<Level>,
    /// The address by which the program named the pool, and the pool if it is open.
    pool: (usize, Option<Arc<ObjectPool>>),
    id: TxId,
    locks: BTreeSet<usize>,
    callback: Option<Callback>,
}

thread_local! {
    /// It has no destructor, so that `atexit` handlers can still have transactions.
    static CURRENT: ManuallyDrop<RefCell<Current>> = ManuallyDrop::default();
    static ENDING: Ending = const { Ending };
}

/// A thread that ends in a transaction aborts it.
struct Ending;

impl Drop for Ending {
    fn drop(&mut self) {
        with(|tx| {
            tx.change().into_iter().for_each(Change::abort);
            tx.unlock();
            *tx = Current::default();
        });
    }
}

/// `action` must not call the program.
#[inline]
pub fn with<T>(action: impl FnOnce(&mut Current) -> T) -> T {
    CURRENT.with(|current| action(&mut current.borrow_mut()))
}

impl Current {
    /// Whether a level can begin now.
    pub fn can_begin(&self) -> bool {
        self.stage == Stage::Work || self.levels.is_empty()
    }

    /// After an error, the caller aborts.
    pub fn begin(&mut self, pool: usize, jump: usize) -> Result<()> {
        let outer = self.levels.last().copied();
        if outer.is_some() && pool != self.pool.0 {
            let message = "a transaction inside another must be on the same pool";
            return Err(Error::refused(libc::EINVAL, message));
        }
        let returns_failures = outer.is_some_and(|outer| outer.returns_failures);
        self.levels.push(Level { jump, returns_failures });
        (self.stage, self.errno) = (Stage::Work, 0);
        if outer.is_none() {
            let _ = ENDING.try_with(|_| ());
            (self.pool, self.id, self.user_data) = ((pool, None), new_id(), 0);
            self.pool.1 = Some(ObjectPool::at(pool)?);
        }
        Ok(())
    }

    pub fn level(&mut self) -> Option<&mut Level> {
        self.levels.last_mut()
    }

    pub fn change(&self) -> Option<Change<'_>> {
        self.pool.1.as_deref().map(|pool| Change { pool, id: self.id })
    }

    /// Takes a lock until the outermost level ends, unless the transaction has it.
    pub fn lock(&mut self, address: usize) -> Result<()> {
        if !self.locks.contains(&address) {
            locks::acquire(address, Access::Write, Patience::Forever)?;
            self.locks.insert(address);
        }
        Ok(())
    }

    fn unlock(&mut self) {
        std::mem::take(&mut self.locks).into_iter().for_each(|lock| drop(locks::release(lock)));
    }

    pub fn set_callback(&mut self, callback: Callback) -> Result<()> {
        match *self.callback.get_or_insert(callback) == callback {
            true => Ok(()),
            false => Err(Error::refused(libc::EINVAL, "the transaction has another callback")),
        }
    }

    /// Whom to tell of the present stage, with the pool's address. Inner levels tell nobody.
    pub fn listener(&self) -> Option<(Callback, usize)> {
        self.callback.filter(|_| self.levels.len() == 1).map(|callback| (callback, self.pool.0))
    }

    fn outermost(&self) -> Option<Change<'_>> {
        self.change().filter(|_| self.levels.len() == 1)
    }

    /// After an error, the caller aborts.
    pub fn commit(&mut self) -> Result<()> {
        self.outermost().map_or(Ok(()), Change::commit).map(|()| self.stage = Stage::OnCommit)
    }

    pub fn abort(&mut self, errno: i32) {
        self.outermost().into_iter().for_each(Change::abort);
        (self.stage, self.errno) = (Stage::OnAbort, errno);
    }

    pub fn advance(&mut self) {
        self.stage = match self.stage {
            Stage::OnCommit | Stage::OnAbort => Stage::Finally,
            _ => Stage::None,
        };
    }

    /// If this level has aborted and another is around it, the caller aborts that too.
    pub fn end(&mut self) {
        self.levels.pop();
        self.stage = if self.levels.is_empty() { Stage::None } else { Stage::Work };
        if self.levels.is_empty() {
            self.unlock();
            (self.pool.1, self.callback) = (None, None);
        }
    }
}
