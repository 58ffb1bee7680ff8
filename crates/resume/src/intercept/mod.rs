//! Changes system calls and their results, so that the job notices neither commits nor resumes.

pub mod clocks;
pub mod ids;
pub mod ipc;
pub mod leftovers;
pub mod owners;
pub mod paths;
mod route;
mod transfers;
pub mod usage;
pub mod waits;
