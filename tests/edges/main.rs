//! The edges of what a user can ask for: limits, unusual text, full disks and other users.

#[path = "../harness/mod.rs"]
mod harness;

mod full_disk;
mod limits;
mod text;
