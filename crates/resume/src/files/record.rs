//! What the journal holds. A record is written before its change is made, so the change may never
//! have happened. A relative path is one in the store's stash.

use serde::{Deserialize, Serialize};

use super::fingerprint::{Sample, Time};
use crate::name::Name;
use crate::store::STASH;

#[derive(Clone, Serialize, Deserialize)]
pub enum Record {
    /// There was nothing at this path.
    Created(Name),
    Removed(Name, Remains),
    /// The file had this inode number and time of modification. Version 1 did not note them.
    Renamed {
        from: Name,
        to: Name,
        inode: u64,
        modified: Option<Time>,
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
    /// These bytes, which were a hole, were overwritten or cut off.
    Hole {
        path: Name,
        bytes: std::ops::Range<u64>,
    },
    Mode(Name, u32),
    /// A file was opened for appending, which is how several programs share one.
    Appends(Name),
    /// From here on, records of files that come or go in a directory may be lost in a power cut.
    Burst(Burst),
    /// The bursts before it are over, and have lost nothing.
    Settled,
    /// A file was removed by renaming it into the stash, if it is there and not a directory.
    Shelved(Name, Name),
}

/// What it takes to work out the lost records of a directory.
#[derive(Clone, Serialize, Deserialize)]
pub struct Burst {
    pub directory: Name,
    pub mode: u32,
    /// Files from before the commit were born before this time, and those of the burst were not. It is
    /// the latest possible if files only go.
    pub since: i64,
    /// While this boot lasts, no record is lost.
    pub boot: u64,
    /// The names of its files in the stash have this number.
    pub number: u64,
}

impl Record {
    /// The directory entries and files that undoing it changes.
    pub fn paths(&self) -> Vec<&Name> {
        match self {
            Self::Renamed { from, to, .. } | Self::Exchanged(from, to, _) => vec![from, to],
            Self::Created(path)
            | Self::Removed(path, _)
            | Self::Shelved(path, _)
            | Self::Mode(path, _)
            | Self::Burst(Burst { directory: path, .. })
            | Self::Appends(path) => vec![path],
            Self::Settled => Vec::new(),
            Self::Length { path, .. } | Self::Bytes { path, .. } | Self::Hole { path, .. } => {
                vec![path]
            }
        }
    }

    /// Replaces each of its [`Record::paths`].
    pub fn rename(&mut self, new: impl Fn(&Name) -> Name) {
        match self {
            Self::Renamed { from, to, .. } | Self::Exchanged(from, to, _) => {
                (*from, *to) = (new(from), new(to))
            }
            Self::Created(path)
            | Self::Removed(path, _)
            | Self::Mode(path, _)
            | Self::Appends(path)
            | Self::Shelved(path, _)
            | Self::Burst(Burst { directory: path, .. })
            | Self::Length { path, .. }
            | Self::Bytes { path, .. }
            | Self::Hole { path, .. } => *path = new(path),
            Self::Settled => {}
        }
    }

    /// Whether it puts another file, or none, at its paths.
    pub fn displaces(&self) -> bool {
        matches!(
            self,
            Self::Created(_) | Self::Removed(..) | Self::Renamed { .. } | Self::Exchanged(..)
        )
    }

    pub fn is_sound(&self) -> bool {
        let is_stashed =
            |path: &Name| path.parent() == Some(STASH.as_ref()) && path.file_name().is_some();
        let is_placed = |path: &Name| path.is_absolute() || !self.displaces() && is_stashed(path);
        self.paths().into_iter().all(is_placed)
            && match self {
                Self::Removed(_, Remains::Stashed(kept)) => is_stashed(kept),
                Self::Shelved(path, kept) => path.is_absolute() && is_stashed(kept),
                Self::Burst(burst) => burst.directory.is_absolute(),
                Self::Bytes { offset, .. } => i64::try_from(*offset).is_ok(),
                Self::Hole { bytes, .. } => bytes.start <= bytes.end && bytes.end >> 63 == 0,
                _ => true,
            }
    }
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
