//! Initialization that happens once: `pthread_once`, and the guards of C++'s static locals.
//!
//! Its end is a commit point once there is a second thread. Left unfinished, the initializer's region
//! would hold back every thread that uses the result.

use super::{Wait, table};
use crate::commit::Trail;
use crate::isolated::layout::control;
use crate::isolated::local::{Local, current};
use crate::isolated::threads::Order;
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

/// A lone thread need not publish: it will when it starts another.
fn in_company() -> Option<&'static Local> {
    current().filter(|_| control().threads.live().nth(1).is_some())
}

/// Runs `initialize` unless `is_done`, which it must make true.
pub fn call(address: usize, is_done: impl FnOnce() -> bool, initialize: impl FnOnce()) {
    let once = table::token::<Once>(address);
    let _ = once.lock.acquire(&Wait::FOREVER);
    let _turn = Turn(once);
    current().inspect(|local| local.acquire(once.trail.get()));
    if !is_done() {
        initialize();
        in_company().inspect(|local| once.trail.set(local.release()));
    }
}

/// Makes what this thread stored visible to all others now. A static local's guard is tested inline,
/// so the other threads will call nothing that could acquire.
pub fn release_to_all() {
    let Some(local) = in_company() else { return };
    local.critical(|| {
        if !local.tracker.has_changes() {
            return;
        }
        let key = local.release();
        control().world.with(|world| control().threads.command(world, local, Order::Refresh(key)));
    });
}
