//! Initialization that happens once: `pthread_once`, and the guards of C++'s static locals.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32};

use super::{Wait, table};
use crate::commit::Trail;
use crate::isolated::state::{Local, Order, current, order};
use crate::os::sys;
use crate::settings::{Stage, settings, stage};
use crate::token::Lock;

pub struct Once {
    lock: Lock,
    /// The id of the program whose thread holds the lock, or 0.
    holder: AtomicI32,
    /// Whether the trail stands for an initialization that has ended.
    is_released: AtomicBool,
    trail: Trail,
}

/// Lets the next thread try, also when the initializer throws or is cancelled.
struct Turn<'a>(&'a Once);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.holder.store(0, Relaxed);
        self.0.lock.release();
    }
}

/// Runs `initialize` unless `is_done`, which it must make true. Once it is done no lock is taken,
/// since unwinders call this from signal handlers.
pub fn call(address: usize, is_done: impl Fn() -> bool, initialize: impl FnOnce()) {
    let once = table::token::<Once>(address);
    let acquire = || _ = current().inspect(|local| local.acquire(once.trail.get()));
    if is_done() && once.is_released.load(SeqCst) {
        return acquire();
    }
    let me = if stage() == Stage::Running { settings().pid } else { sys::pid() };
    // In a forked child, a thread of the parent may seem to hold it.
    let is_foreign = |holder| (holder != 0 && holder != me).then_some(0);
    if once.holder.fetch_update(Relaxed, Relaxed, is_foreign).is_ok() {
        once.lock.release();
    }
    let _ = once.lock.acquire(&Wait::FOREVER);
    let _turn = Turn(once);
    once.holder.store(me, Relaxed);
    acquire();
    if !is_done() {
        once.is_released.store(false, SeqCst);
        initialize();
        current().and_then(Local::release_in_company).inspect(|&key| once.trail.set(key));
    }
    once.is_released.store(true, SeqCst);
}

/// Makes what this thread stored visible to all others now. A static local's guard is tested inline,
/// so the other threads will call nothing that could acquire.
pub fn release_to_all() {
    let Some(local) = current() else { return };
    local.critical(|| {
        if let Some(key) = local.release_in_company() {
            order(local, Order::Refresh(key));
        }
    });
}
