//! Futexes in memory that processes share.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use super::{GaveUp, Park};
use crate::os::{Errno, input, sys};

/// A moment on a clock.
#[derive(Debug, Clone, Copy)]
pub struct Deadline {
    /// `CLOCK_REALTIME` or `CLOCK_MONOTONIC`.
    pub clock: libc::clockid_t,
    pub time: Duration,
}

impl Deadline {
    pub fn after(wait: Duration) -> Self {
        let clock = libc::CLOCK_MONOTONIC;
        Self { clock, time: sys::now(clock).saturating_add(wait) }
    }

    pub fn remaining(&self) -> Duration {
        self.time.saturating_sub(sys::now(self.clock))
    }
}

impl Park for Deadline {
    fn park(&self, word: &AtomicU32, expected: u32) -> Result<(), GaveUp> {
        sleep_until(word, expected, Some(self))
    }
}

/// Sleeps while `word` holds `expected`. A signal ends the sleep early.
#[inline]
pub fn sleep_until(
    word: &AtomicU32,
    expected: u32,
    deadline: Option<&Deadline>,
) -> Result<(), GaveUp> {
    let time = deadline.map(|deadline| sys::timespec(deadline.time));
    let realtime = deadline.is_some_and(|deadline| deadline.clock == libc::CLOCK_REALTIME);
    let operation = libc::FUTEX_WAIT_BITSET | if realtime { libc::FUTEX_CLOCK_REALTIME } else { 0 };
    let (time, anyone) = (time.as_ref().map_or(0, input), u32::MAX as usize);
    let arguments = [input(word), operation as usize, expected as usize, time, 0, anyone];
    // SAFETY: the kernel only reads the word and the time.
    match unsafe { sys::call(libc::SYS_futex, arguments) } {
        Err(Errno(libc::ETIMEDOUT)) => Err(GaveUp::TimedOut),
        _ => Ok(()),
    }
}

pub fn sleep(word: &AtomicU32, expected: u32) {
    let _ = sleep_until(word, expected, None);
}

/// Sleeps for at most `time`, without passing the gate.
pub fn nap(word: &AtomicU32, expected: u32, time: Duration) {
    let _ = sleep_until(word, expected, Some(&Deadline::after(time)));
}

pub fn wake(word: &AtomicU32, count: u32) {
    // SAFETY: the kernel only uses the address as a key.
    let _ = unsafe {
        sys::call(libc::SYS_futex, [input(word), libc::FUTEX_WAKE as usize, count as usize])
    };
}

/// Adds one to `word` and wakes `count` sleepers, as one step. With two steps, a thread that fell
/// asleep in between could take the wake-up from an earlier one of lower priority.
pub fn add_and_wake(word: &AtomicU32, count: u32) {
    let add = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 1, libc::FUTEX_OP_CMP_EQ, -1) as u32 as usize;
    let arguments =
        [input(word), libc::FUTEX_WAKE_OP as usize, count as usize, 0, input(word), add];
    // SAFETY: the kernel changes the word atomically.
    let _ = unsafe { sys::call(libc::SYS_futex, arguments) };
}
