//! Synchronization as the program knows it: a token, and the release or acquire that goes with it.
//!
//! Objects are named by address. In a forked child the tokens go on working, with nothing to commit.

pub mod barrier;
pub mod condvar;
pub mod foreign;
pub mod mutex;
pub mod once;
mod points;
pub mod rwlock;
pub mod semaphore;
mod table;
mod wait;

pub use wait::Wait;
