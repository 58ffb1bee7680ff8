//! Sleeping and waking across processes, in terms that loom can stand in for.
//!
//! The token and commit protocols take their atomics from here and sleep only through [`Park`].

#[cfg(not(loom))]
mod fences;
#[cfg(not(loom))]
pub mod futex;
#[cfg(loom)]
mod model;
mod notifier;
#[cfg(not(loom))]
pub mod spin;
mod words;

#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(not(loom))]
pub use fences::{heavy_fence, light_fence, prepare_fences};
#[cfg(not(loom))]
pub use futex::{add_and_wake, sleep, wake};
#[cfg(loom)]
pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
#[cfg(loom)]
pub use model::{add_and_wake, heavy_fence, light_fence, sleep, wake};
pub use notifier::Notifier;
pub use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
pub use words::{store_words, take_words};

/// As many sleepers as there are.
pub const ALL: u32 = i32::MAX as u32;

/// Why a wait ended without what it waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GaveUp {
    /// The caller would not wait at all.
    Busy,
    TimedOut,
    /// A signal handler ran.
    Interrupted,
}

/// A way to sleep.
pub trait Park {
    /// Sleeps while `word` holds `expected`. It may return early for no reason.
    fn park(&self, word: &AtomicU32, expected: u32) -> Result<(), GaveUp>;

    /// Whether this never sleeps, so that a protocol need not announce a sleeper.
    fn is_impatient(&self) -> bool {
        false
    }
}

/// Sleeps for as long as it takes.
pub struct Forever;

impl Park for Forever {
    fn park(&self, word: &AtomicU32, expected: u32) -> Result<(), GaveUp> {
        sleep(word, expected);
        Ok(())
    }
}
