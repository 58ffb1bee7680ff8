//! Lets the owner of a store talk to its run, through files in the store's `control/`.
//!
//! Files reach every node that sees the store, and whoever may write to the store is its owner.
//! Nothing here is synced, and each run begins by emptying the directory.
//!
//! | File | Written by | Means |
//! |---|---|---|
//! | `commit.TOKEN`, `stop.TOKEN` | [`client`] | A request |
//! | `answer.TOKEN` | [`listener`] | Done, if it is empty; or else why not |
//! | `run` | [`listener`] | The [`presence`] of the run |
//! | `mirror` | The mirror's sender | Its [`lag`] |

pub mod client;
pub mod lag;
pub mod listener;
pub mod presence;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const ANSWER: &str = "answer";

/// What the owner can ask for.
#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    Commit,
    Stop,
}

impl Request {
    fn word(self) -> &'static str {
        match self {
            Self::Commit => "commit",
            Self::Stop => "stop",
        }
    }
}

pub fn directory(store: &Path) -> PathBuf {
    store.join("control")
}

/// Replaces a file so that no reader sees a part of it.
pub fn post(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_file_name(format!(".{}", path.file_name().unwrap_or_default().display()));
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?.write_all(bytes)?;
    fs::rename(draft, path)
}
