//! The commit protocol: how what threads publish becomes regions that may be kept.
//!
//! A thread writes each publication to the [`Ring`] before it lets go of the token, so the ring's
//! order agrees with the order in which threads saw each other. Its [`Region`] names the regions
//! that it saw, which tokens pass on as a [`Trail`]. The keeper reads the ring, and
//! [`Dependence`] holds a region back until it and all that it transitively saw are finished.
//! Only kept regions reach the log, so recovery knows nothing of threads. A thread with a [`Debt`] has
//! put its publication off, so that several of its regions become one.

mod debt;
mod dependence;
#[cfg(all(test, loom))]
mod loom_tests;
mod region;
mod ring;

pub use debt::{Debt, NO_NOTE, Note, Pledge, debtor_of};
pub use dependence::{Dependence, Kept};
pub use region::{Region, Trail};
pub use ring::{Cursors, Entry, Kind, Ring};

/// Names a region: one more than the position of its first entry in the ring.
pub type Key = u64;

/// No region: nothing that was seen can still be lost.
pub const NONE: Key = 0;
