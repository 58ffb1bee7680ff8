//! Spinning before a sleep, where the last wait was short.
//!
//! Publishing makes threads arrive less evenly than they would, a commit to memory takes
//! microseconds, and waking a process on an idle processor takes longer than either.

use std::cell::Cell;
use std::time::Duration;

use super::futex::Deadline;
use crate::os::sys;

const SHORT: Duration = Duration::from_micros(200);

/// Remembers whether the last wait of one kind was short.
#[derive(Default)]
pub struct Spinner(Cell<bool>);

impl Spinner {
    /// Returns `None` if `ready` comes true while other processes are given the processor, and
    /// otherwise the result of `sleep`.
    pub fn wait<R>(&self, ready: impl Fn() -> bool, sleep: impl FnOnce() -> R) -> Option<R> {
        let short = Deadline::after(SHORT);
        while self.0.get() && !short.remaining().is_zero() {
            for _ in 0..16 {
                if ready() {
                    return None;
                }
                std::hint::spin_loop();
            }
            sys::yield_now();
        }
        let result = sleep();
        self.0.set(!short.remaining().is_zero());
        Some(result)
    }
}
