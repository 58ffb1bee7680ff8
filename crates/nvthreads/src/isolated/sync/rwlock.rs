//! Readers-writer locks. Results are those of the pthread functions.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Wait, table};
use crate::commit::{Pledge, Trail};
use crate::isolated::state::current;
use crate::os::sys;
use crate::token;
use crate::wait::Park;

/// Readers have a trail of their own, since they do not see each other.
pub struct RwLock {
    lock: token::RwLock,
    /// The writer's thread pointer, or 0.
    writer: AtomicUsize,
    written: Trail,
    read: Trail,
    writers_pledge: Pledge,
    readers_pledge: Pledge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Want {
    Read,
    /// To read, after the writers that are waiting.
    ReadYielding,
    Write,
}

pub fn lock(address: usize, want: Want, wait: &Wait) -> i32 {
    let (token, me) = (table::token::<RwLock>(address), sys::thread_pointer());
    if token.writer.load(Relaxed) == me && !wait.is_impatient() {
        return libc::EDEADLK;
    }
    let taken = match want {
        Want::Write => token.lock.write(wait).map(|()| token.writer.store(me, Relaxed)),
        reading => token.lock.read(wait, reading == Want::ReadYielding),
    };
    if let Err(why) = taken {
        return why.errno();
    }
    if let Some(local) = current() {
        local.redeem(&token.writers_pledge, &token.written);
        local.locked(token.written.get());
        if want == Want::Write {
            local.redeem(&token.readers_pledge, &token.read);
            local.acquire(token.read.get());
        }
    }
    0
}

/// Says whether the token was held. The caller settles.
pub fn unlock(address: usize) -> bool {
    let token = table::token::<RwLock>(address);
    let Some(written) = token.lock.is_written() else { return false };
    let pledge = if written { &token.writers_pledge } else { &token.readers_pledge };
    match current().filter(|local| !local.unlocks_lazily(pledge)) {
        Some(local) if written => token.written.set(local.release()),
        Some(local) => local.release_to(&token.read),
        None => {}
    }
    if written {
        token.writer.store(0, Relaxed);
    }
    token.lock.release(written);
    true
}

/// Makes the token that of a new lock.
pub fn reset(address: usize) {
    while unlock(address) {}
    table::token::<RwLock>(address).lock.forget_waiters();
}
