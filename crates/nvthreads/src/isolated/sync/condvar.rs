//! Condition variables. The mutex does all the releasing and acquiring.

use super::{Wait, foreign, table};
pub use crate::token::Condvar;

pub fn token(address: usize) -> &'static Condvar {
    table::token(address)
}

/// Takes the mutex again when a cancellation unwinds the wait.
struct Relock<'a>(&'a Condvar, &'a dyn Fn() -> i32);

impl Drop for Relock<'_> {
    fn drop(&mut self) {
        // A cancelled thread must not swallow a signal that was meant for any waiter.
        self.0.signal();
        self.1();
    }
}

/// Results are those of the pthread functions, also from `unlock` and `lock`.
pub fn wait(
    address: usize,
    wait: &Wait,
    unlock: impl FnOnce() -> i32,
    lock: impl Fn() -> i32,
) -> i32 {
    let condvar = token(address);
    let waiter = condvar.enter();
    foreign::before_sleep();
    match unlock() {
        0 => {}
        refusal => return refusal,
    }
    let relock = Relock(condvar, &lock);
    let waited = waiter.wait(wait);
    std::mem::forget(relock);
    match lock() {
        0 => waited.map_or_else(|why| why.errno(), |()| 0),
        failure => failure,
    }
}
