//! What the journal holds. A record is durable before its change is made, so the change may never
//! have happened. A relative path is one in the store's stash.

use serde::{Deserialize, Serialize};

use super::fingerprint::{Sample, Time};
use crate::resume::name::Name;

#[derive(Clone, Serialize, Deserialize)]
pub enum Record {
    /// There was nothing at this path.
    Created(Name),
    Removed(Name, Remains),
    Renamed {
        from: Name,
        to: Name,
    },
    /// The two swapped places. The first had this inode number.
    Exchanged(Name, Name, u64),
    /// A file was opened for writing.
    Length {
        path: Name,
        sample: Sample,
        modified: Time,
    },
    /// These bytes were overwritten or cut off.
    Bytes {
        path: Name,
        offset: u64,
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    },
    Mode(Name, u32),
}

/// What it takes to bring back a directory entry.
#[derive(Clone, Serialize, Deserialize)]
pub enum Remains {
    /// A hard link to the file, or a copy if it is on another file system.
    Stashed(Name),
    Directory {
        mode: u32,
    },
    Link {
        target: Name,
    },
    Fifo {
        mode: u32,
    },
}
