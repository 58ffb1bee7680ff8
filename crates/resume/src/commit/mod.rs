//! Takes a commit from the stopped program to the disk. The tracer copies pages into a feed and
//! lets the program go; the [`writer`] thread checksums, writes and syncs them.

pub mod outbox;
pub mod pace;
pub mod writer;
