//! Semaphores. A post is a commit point, and a wait depends on every post before it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Wait, foreign, table};
use crate::commit::Trail;
use crate::isolated::state::current;
use crate::token::{self, Lock};
use crate::wait::{GaveUp, Park};

pub struct Semaphore {
    token: token::Semaphore,
    trail: Trail,
    setting: Lock,
    has_value: AtomicBool,
}

/// The semaphore at `address`. One that this run has not initialized starts at `stored()`.
pub fn at(address: usize, stored: impl FnOnce() -> u32) -> &'static Semaphore {
    let semaphore = table::token::<Semaphore>(address);
    if !semaphore.has_value.load(Acquire) {
        semaphore.setting.with(|| {
            if !semaphore.has_value.load(Acquire) {
                reset(address, stored());
            }
        });
    }
    semaphore
}

pub fn reset(address: usize, value: u32) {
    let semaphore = table::token::<Semaphore>(address);
    semaphore.token.reset(value);
    semaphore.has_value.store(true, Release);
}

/// Passes a wake-up on when a cancellation unwinds the wait.
struct PassOn<'a>(&'a token::Semaphore);

impl Drop for PassOn<'_> {
    fn drop(&mut self) {
        self.0.pass_on();
    }
}

impl Semaphore {
    pub fn value(&self) -> u32 {
        self.token.value()
    }

    /// Fails if the value is at its limit.
    pub fn post(&self) -> bool {
        current().inspect(|local| local.release_to(&self.trail));
        let posted = self.token.post();
        current().inspect(|local| local.settle());
        posted
    }

    pub fn wait(&self, wait: &Wait) -> Result<(), GaveUp> {
        if !wait.is_impatient() {
            foreign::before_wait();
        }
        let pass_on = PassOn(&self.token);
        let waited = self.token.wait(wait);
        std::mem::forget(pass_on);
        waited?;
        current().inspect(|local| local.acquire(self.trail.get()));
        Ok(())
    }
}
