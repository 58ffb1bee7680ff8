//! Starts a traced process, selects the calls at which it stops, and runs calls in it.

pub mod filter;
pub mod launch;
pub mod remote;
