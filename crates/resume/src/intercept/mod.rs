//! Changes system calls and their results, so that the job notices neither commits nor resumes.

pub mod clocks;
pub mod ids;
pub mod owners;
mod transfers;
pub mod waits;
