//! The file that says what a directory is: one line, such as `nvthreads store 1 heap`.

use std::fmt;

use crate::{Access, Storage};
use crate::{Error, Result};

pub(super) const NAME: &str = "identity";
/// The identity's name while the store is being made or discarded.
pub(super) const UNFINISHED: &str = "identity.unfinished";
const PREFIX: &str = "nvthreads store ";
const VERSION: u32 = 1;

/// What a store holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A whole process.
    Process,
    /// A program's heap.
    Heap,
    /// A program's named objects.
    Named,
    /// A pool.
    Pool,
}

impl Kind {
    /// The word for it on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Heap => "heap",
            Self::Named => "named",
            Self::Pool => "pool",
        }
    }

    /// The text of the file.
    pub fn identity(self) -> String {
        format!("{PREFIX}{VERSION} {self}\n")
    }

    /// The kind of the store in `storage`, or `None` if it has no identity file.
    pub(super) fn read(storage: &dyn Storage) -> Result<Option<Self>> {
        let file = match storage.open(NAME, Access::Read) {
            Err(error) if error.errno() == libc::ENOENT => return Ok(None),
            file => file?,
        };
        let mut bytes = vec![0; file.size()?.min(256) as usize];
        file.read_at(0, &mut bytes)?;
        let (text, path) = (String::from_utf8_lossy(&bytes), file.path().to_owned());
        let Some(rest) = text.strip_prefix(PREFIX) else {
            let cause = "this file is damaged, or belongs to something else".into();
            return Err(Error::Foreign { path, cause });
        };
        match rest.split(' ').next().and_then(|version| version.parse().ok()) {
            Some(found) if found > VERSION => Err(Error::Newer { path, found, supported: VERSION }),
            _ => [Self::Process, Self::Heap, Self::Named, Self::Pool]
                .into_iter()
                .find(|kind| kind.identity() == text)
                .map(Some)
                .ok_or_else(|| Error::damaged(path, "it names no known version and kind of store")),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
