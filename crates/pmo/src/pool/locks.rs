//! Locks that lie in pools. A lock is only an address, and who holds it is kept here, in the
//! process. So no commit, abort or copy can store a lock as held, and each is free at each attach.
#![allow(missing_docs, reason = "pmo.h documents the calls")]

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use super::fork::{PerProcess, lock};
use crate::storage::Access;
use crate::{Error, Result};

const SHARDS: usize = 32;

static TABLE: PerProcess<[Shard; SHARDS]> = PerProcess::new();

/// How long to wait.
#[derive(Clone, Copy)]
pub enum Patience {
    Never,
    Until(SystemTime),
    Forever,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Only the locks that are held.
    held: BTreeMap<usize, Holders>,
    /// Each condition that is waited for, with the thread, the oldest first.
    waiting: VecDeque<(usize, usize)>,
    sleepers: usize,
}

enum Holders {
    Readers(usize),
    Writer { thread: usize },
}

fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Shard {
    fn of(address: usize) -> Result<&'static Self> {
        let hash = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        match address {
            0 => Err(Error::refused(libc::EINVAL, "the lock is null")),
            _ => Ok(&TABLE.get()[hash % SHARDS]),
        }
    }

    /// Waits for a change. `Err` if there is no time left for that.
    fn sleep<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        patience: Patience,
    ) -> Result<MutexGuard<'a, State>, MutexGuard<'a, State>> {
        let left = match patience {
            Patience::Never => return Err(state),
            Patience::Until(deadline) => match deadline.duration_since(SystemTime::now()) {
                Ok(left) => Some(left),
                Err(_) => return Err(state),
            },
            Patience::Forever => None,
        };
        state.sleepers += 1;
        let mut state = match left {
            Some(left) => {
                self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
        };
        state.sleepers -= 1;
        Ok(state)
    }

    fn wake(&self, state: MutexGuard<'_, State>) {
        let any = state.sleepers > 0;
        drop(state);
        if any {
            self.changed.notify_all();
        }
    }
}

fn impatient(patience: Patience) -> Error {
    match patience {
        Patience::Never => Error::refused(libc::EBUSY, "the lock is held"),
        _ => Error::refused(libc::ETIMEDOUT, "the time to wait has run out"),
    }
}

/// Takes the lock at `address`. A mutex is taken for writing.
pub fn acquire(address: usize, access: Access, patience: Patience) -> Result<()> {
    let (shard, thread) = (Shard::of(address)?, this_thread());
    let mut state = lock(&shard.state);
    loop {
        let holders = match (state.held.get(&address), access) {
            (None, Access::Write) => Holders::Writer { thread },
            (None, Access::Read) => Holders::Readers(1),
            (Some(Holders::Readers(count)), Access::Read) => Holders::Readers(count + 1),
            (Some(Holders::Writer { thread: owner }), _)
                if *owner == thread && !matches!(patience, Patience::Never) =>
            {
                return Err(Error::refused(libc::EDEADLK, "this thread holds the lock already"));
            }
            _ => {
                state = shard.sleep(state, patience).map_err(|_| impatient(patience))?;
                continue;
            }
        };
        state.held.insert(address, holders);
        return Ok(());
    }
}

pub fn release(address: usize) -> Result<()> {
    let shard = Shard::of(address)?;
    let mut state = lock(&shard.state);
    match state.held.remove(&address) {
        None => return Err(Error::refused(libc::EPERM, "the lock is not held")),
        Some(Holders::Readers(count @ 2..)) => {
            state.held.insert(address, Holders::Readers(count - 1));
        }
        Some(_) => shard.wake(state),
    }
    Ok(())
}

/// Releases `mutex`, waits until `condition` is signalled, and takes `mutex` again.
pub fn wait(condition: usize, mutex: usize, patience: Patience) -> Result<()> {
    let (shard, entry) = (Shard::of(condition)?, (condition, this_thread()));
    lock(&shard.state).waiting.push_back(entry);
    let released = release(mutex);
    let (mut state, mut outcome) = (lock(&shard.state), Ok(()));
    while state.waiting.contains(&entry) {
        let patience = if released.is_ok() { patience } else { Patience::Never };
        state = shard.sleep(state, patience).unwrap_or_else(|mut state| {
            state.waiting.retain(|other| *other != entry);
            outcome = Err(impatient(patience));
            state
        });
    }
    drop(state);
    released.and_then(|()| acquire(mutex, Access::Write, Patience::Forever)).and(outcome)
}

/// Wakes the `most` threads that have waited longest for `condition`.
pub fn signal(condition: usize, mut most: usize) -> Result<()> {
    let shard = Shard::of(condition)?;
    let mut state = lock(&shard.state);
    state.waiting.retain(|&(other, _)| {
        let wakes = other == condition && most > 0;
        most -= usize::from(wakes);
        !wakes
    });
    shard.wake(state);
    Ok(())
}

/// Frees the lock at `address`, whoever holds it.
pub fn reset(address: usize) -> Result<()> {
    let shard = Shard::of(address)?;
    let mut state = lock(&shard.state);
    state.held.remove(&address);
    shard.wake(state);
    Ok(())
}

/// Frees the locks of a pool that is being detached.
pub(super) fn forget(addresses: Range<usize>) {
    for shard in TABLE.get() {
        lock(&shard.state).held.retain(|address, _| !addresses.contains(address));
    }
}
