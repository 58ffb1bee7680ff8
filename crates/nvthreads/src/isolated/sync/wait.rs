//! How a thread of the program sleeps on a token.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::isolated::state::current;
use crate::wait::futex::{Deadline, sleep_until};
use crate::wait::{GaveUp, Park};

/// A thread that owns more pages than this gives them up when it sleeps for long.
const FEW_PAGES: usize = 64;
/// "Long" is this, and so much a page that faulting them in again is small beside it.
const LONG: Duration = Duration::from_millis(100);
const LONG_PER_PAGE: Duration = Duration::from_micros(50);

unsafe extern "C-unwind" {
    fn pthread_setcanceltype(new: i32, old: *mut i32) -> i32;
}

#[derive(Clone, Copy, Default)]
pub struct Wait {
    deadline: Option<Deadline>,
    impatient: bool,
    cancellable: bool,
    /// The thread's count of interruptions when the wait began, if one ends it.
    interruptions: Option<u32>,
}

impl Wait {
    pub const FOREVER: Self =
        Self { deadline: None, impatient: false, cancellable: false, interruptions: None };
    pub const NEVER: Self = Self { impatient: true, ..Self::FOREVER };

    pub fn until(deadline: Deadline) -> Self {
        Self { deadline: Some(deadline), ..Self::FOREVER }
    }

    pub fn is_endless(&self) -> bool {
        self.deadline.is_none() && !self.impatient
    }

    /// `pthread_cancel` may unwind the thread out of the wait.
    pub fn cancellable(self) -> Self {
        Self { cancellable: true, ..self }
    }

    /// A signal handler ends the wait where it would end a futex's.
    pub fn interruptible(self) -> Self {
        Self { interruptions: self.count_interruptions(), ..self }
    }

    fn count_interruptions(&self) -> Option<u32> {
        current().map(|local| local.signals().interruptions(self.deadline.is_none()))
    }

    fn sleep(
        &self,
        word: &AtomicU32,
        expected: u32,
        deadline: Option<&Deadline>,
    ) -> Result<(), GaveUp> {
        let sleep = if self.cancellable { sleep_cancellably } else { sleep_until };
        sleep(word, expected, deadline)
    }
}

/// Cancellation can strike at any instruction here, so nothing in it may need dropping.
#[inline(never)]
fn sleep_cancellably(
    word: &AtomicU32,
    expected: u32,
    deadline: Option<&Deadline>,
) -> Result<(), GaveUp> {
    const ASYNCHRONOUS: i32 = 1;
    let mut old = 0;
    // SAFETY: the callers' frames may be unwound.
    unsafe { pthread_setcanceltype(ASYNCHRONOUS, &mut old) };
    let result = sleep_until(word, expected, deadline);
    // SAFETY: as above.
    unsafe { pthread_setcanceltype(old, &mut old) };
    result
}

impl Park for Wait {
    fn park(&self, word: &AtomicU32, expected: u32) -> Result<(), GaveUp> {
        let rest = || self.rest(word, expected);
        let Some(local) = current() else { return rest() };
        local.note_waiting(true);
        let rested = local.holdings().for_tokens.wait(|| word.load(Relaxed) != expected, rest);
        local.note_waiting(false);
        rested.unwrap_or(Ok(()))
    }

    fn is_impatient(&self) -> bool {
        self.impatient
    }
}

impl Wait {
    fn rest(&self, word: &AtomicU32, expected: u32) -> Result<(), GaveUp> {
        if self.interruptions.is_some() && self.interruptions != self.count_interruptions() {
            return Err(GaveUp::Interrupted);
        }
        if let Some(local) = current().filter(|local| local.tracker().owned() > FEW_PAGES) {
            let long = LONG + LONG_PER_PAGE * local.tracker().owned() as u32;
            if self.deadline.is_none_or(|deadline| deadline.remaining() > long) {
                if self.sleep(word, expected, Some(&Deadline::after(long))).is_ok() {
                    return Ok(());
                }
                local.critical(|| local.tracker().shed());
            }
        }
        self.sleep(word, expected, self.deadline.as_ref())
    }
}

impl GaveUp {
    pub fn errno(self) -> i32 {
        match self {
            Self::Busy => libc::EBUSY,
            Self::TimedOut => libc::ETIMEDOUT,
            Self::Interrupted => libc::EINTR,
        }
    }
}
