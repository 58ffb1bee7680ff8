//! Synchronization that someone else carries out, such as glibc for a lock shared with another
//! process. The engine adds the release before it and the acquire after it.

use super::table;
use crate::commit::{Pledge, Trail};
use crate::isolated::state::current;

/// The trail at `address`. At a thread's pointer, it is what the thread leaves for the one that joins it.
pub fn trail(address: usize) -> &'static Trail {
    table::token(address)
}

/// After the lock at `address` was taken.
pub fn locked(address: usize) {
    if let Some(local) = current() {
        local.redeem(table::token::<Pledge>(address), trail(address));
        local.locked(trail(address).get());
    }
}

/// Before the lock at `address` is released.
pub fn unlocking(address: usize) {
    if let Some(local) = current().filter(|local| !local.unlocks_lazily(table::token(address))) {
        local.release_to(trail(address));
    }
}

/// Before the unlock with which a wait on a condition begins. There is nothing to gain by a debt.
pub fn before_sleep() {
    current().inspect(|local| local.insist());
}

/// Before a post, an arrival or the like at `address`.
pub fn release(address: usize) {
    current().inspect(|local| local.release_to(trail(address)));
}

/// Before a wait, which is a commit point for a thread that holds no lock.
pub fn before_wait() {
    if let Some(local) = current().filter(|local| !local.holds_locks()) {
        local.release();
    }
}

/// After a wait at `address`.
pub fn acquire(address: usize) {
    current().inspect(|local| local.acquire(trail(address).get()));
}

/// After any of them is over: waits for stable storage if a commit has to.
#[inline]
pub fn settle() {
    current().inspect(|local| local.settle());
}
