//! Synchronization as the program knows it: a token, and the release or acquire that goes with it.
//!
//! Objects are named by address. In a forked child the tokens go on working, with nothing to commit.

mod arrears;
pub mod barrier;
pub mod condvar;
mod credit;
pub mod foreign;
mod lazy;
pub mod mutex;
pub mod once;
mod points;
pub mod rwlock;
pub mod semaphore;
mod table;
mod wait;

pub use arrears::Audit;
pub use wait::Wait;
