//! Controlling the program's threads without their noticing.

pub mod clocks;
pub mod filter;
pub mod ids;
pub mod launch;
pub mod owners;
pub mod remote;
mod transfers;
pub mod waits;
