//! Tokens: the stand-ins, in shared memory, for the program's locks. Each lock has its own.
//!
//! These are the bare protocols. They work across processes, and all zeros is their initial state.

mod barrier;
mod condvar;
mod door;
mod lock;
mod locked;
#[cfg(all(test, loom))]
mod loom_tests;
mod rwlock;
mod semaphore;

pub use barrier::Barrier;
pub use condvar::Condvar;
pub use door::{Door, Pass};
pub use lock::Lock;
pub use locked::{Locked, Mailbox};
pub use rwlock::RwLock;
pub use semaphore::Semaphore;
