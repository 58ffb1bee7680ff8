//! The file that says what a directory is: one line, such as `nvthreads store 1 heap`.

use std::fmt;

use crate::{Access, File, Storage};
use crate::{Error, Result, notice};

pub(super) const NAME: &str = "identity";
/// The identity's name while the store is being made or discarded.
pub(super) const UNFINISHED: &str = "identity.unfinished";
/// A copy of it.
pub(super) const SPARE: &str = "identity.spare";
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
        match Self::parse(&*file) {
            Err(error) if !matches!(error, Error::Newer { .. }) => {
                let spare = storage.open(SPARE, Access::Read).and_then(|it| Self::parse(&*it));
                spare.map_err(|_| error).inspect(|_| notice::mended(file.path()))
            }
            parsed => parsed,
        }
        .map(Some)
    }

    /// Writes whichever of the file and its spare does not hold this identity.
    pub(super) fn keep_twice(self, storage: &dyn Storage) {
        let is_sound = |name| {
            let found = storage.open(name, Access::Read).and_then(|file| Self::parse(&*file));
            found.is_ok_and(|kind| kind == self)
        };
        // The file is emptied only while its spare is sound.
        let mut unsound = [SPARE, NAME].into_iter().filter(|name| !is_sound(name));
        if let Err(error) =
            unsound.try_for_each(|name| self.write(storage, name).and_then(|()| storage.sync()))
        {
            notice::unprotected(storage.path(), &error);
        }
    }

    pub(super) fn write(self, storage: &dyn Storage, name: &str) -> Result<()> {
        let file = storage.create(name)?;
        file.write_at(0, self.identity().as_bytes()).and_then(|()| file.sync())
    }

    fn parse(file: &dyn File) -> Result<Self> {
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
                .ok_or_else(|| Error::damaged(path, "it names no known version and kind of store")),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
