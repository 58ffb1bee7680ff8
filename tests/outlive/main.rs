//! A job outlives its machine: it is controlled, moved, mirrored and requeued.
//!
//! The tests on a real Slurm and a real MinIO are `#[ignore]`d, and `.ci/run` runs them.

mod control;
#[path = "../harness/mod.rs"]
mod harness;
mod mirror;
mod moving;
mod s3;
mod site;
mod slurm;
