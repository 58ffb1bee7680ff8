//! Putting `nvthreads run` in front of a command never leaves its user worse off.

#[path = "../harness/mod.rs"]
mod harness;

mod disks;
mod file_systems;
mod identity;
mod inputs;
mod mounts;
mod once;
mod project;
mod property;
mod recovery;
mod strangers;
mod streams;
