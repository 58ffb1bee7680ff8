//! Starts a traced process, selects the calls at which it stops, and runs calls in it.

pub mod courier;
pub mod filter;
pub mod handle;
pub mod launch;
pub mod remote;
