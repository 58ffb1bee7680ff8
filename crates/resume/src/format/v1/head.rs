//! The files `state` and `state.command`.

use std::time::{Duration, SystemTime};

use serde::Deserialize;

use super::{Path, streams};

#[derive(Deserialize)]
pub struct Head {
    pub sequence: u64,
    pub phase: Phase,
    pub command: u64,
    pub commit: Option<Commit>,
    /// The file, the offset and the seed.
    pub journal: (usize, u64, u64),
    pub still_to_undo: Option<usize>,
    /// The commit that it came after, and its cause.
    pub gap: Option<(u64, String)>,
    pub last_failure: Option<i32>,
    pub commits: u64,
    pub logged_bytes: u64,
    /// The last, the longest and the sum.
    pub pauses: [Duration; 3],
}

#[derive(Deserialize)]
pub enum Phase {
    Unused,
    Unfinished,
    /// Each output has its descriptor, its length and the checksum of its copy.
    Finished {
        status: i32,
        outputs: Vec<(i32, u64, Option<u64>)>,
    },
}

#[derive(Deserialize)]
pub struct Commit {
    /// The file, its length and its checksum.
    pub table: (usize, u64, u64),
    pub time: SystemTime,
    pub size: u64,
}

#[derive(Deserialize)]
pub struct Command {
    pub directory: Path,
    pub program: Path,
    pub words: Vec<Path>,
    pub streams: Vec<(i32, streams::Saved)>,
}
