//! Initialization that happens once: `pthread_once`, and the guards of C++'s static locals.

use super::{Wait, table};
use crate::commit::Trail;
use crate::isolated::local::{Local, current};
use crate::isolated::threads::{Order, order};
use crate::token::Lock;

pub struct Once {
    lock: Lock,
    trail: Trail,
}

/// Lets the next thread try, also when the initializer throws or is cancelled.
struct Turn<'a>(&'a Once);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.lock.release();
    }
}

/// Runs `initialize` unless `is_done`, which it must make true.
pub fn call(address: usize, is_done: impl FnOnce() -> bool, initialize: impl FnOnce()) {
    let once = table::token::<Once>(address);
    let _ = once.lock.acquire(&Wait::FOREVER);
    let _turn = Turn(once);
    current().inspect(|local| local.acquire(once.trail.get()));
    if !is_done() {
        initialize();
        current().and_then(Local::release_in_company).inspect(|&key| once.trail.set(key));
    }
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
