//! The store of a process. `docs/resume-format.md` describes its files and the order of a commit.

pub mod feed;
pub mod head;
pub mod history;
pub mod log;
pub mod pages;
mod parity;
pub mod room;
mod slots;
mod table;
#[cfg(test)]
mod tests;
mod upgrade;

use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use storage::directory::Directory;
use storage::spare::Striped;
use storage::{Access, Storage};
use storage::{Result, checksum};

use self::head::{Head, HeadFile, Phase, VERSION};
use self::log::{Log, Position};
use self::pages::Pages;
use crate::sys::parallel;

/// The directory for files that the program has removed since the last commit.
pub const STASH: &str = "stash";
const COMMAND: &str = "state.command";

/// An open store.
pub struct Store {
    pub head: Arc<HeadFile>,
    storage: Arc<dyn Storage>,
    /// Holds the lock, unless the store is only looked at.
    directory: Option<Directory>,
}

impl Store {
    /// Opens it for a run, making it if it is new.
    pub fn open(mut directory: Directory) -> Result<Self> {
        let storage = Arc::clone(directory.storage());
        if directory.is_new() {
            HeadFile::create(&*storage)?;
            Pages::create(&*storage)?;
            Log::create(&*storage)?;
            directory.publish()?;
        }
        let head = Arc::new(HeadFile::open(&*storage, Access::Write)?);
        Ok(Self { head, storage, directory: Some(directory) })
    }

    /// Opens it only to look.
    pub fn view(storage: Arc<dyn Storage>) -> Result<Self> {
        let head = Arc::new(HeadFile::open(&*storage, Access::Read)?);
        Ok(Self { head, storage, directory: None })
    }

    pub fn path(&self) -> &Path {
        self.storage.path()
    }

    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    pub fn stash(&self) -> PathBuf {
        self.path().join(STASH)
    }

    pub fn access(&self) -> Access {
        if self.directory.is_some() { Access::Write } else { Access::Read }
    }

    /// The pages of the last commit.
    pub fn pages(&self) -> Result<Pages> {
        Pages::open(&*self.storage, self.access(), self.head.get().commit)
    }

    /// The journal since the last commit.
    pub fn log(&self) -> Result<Log> {
        Log::open(&*self.storage, self.access(), self.head.get().journal)
    }

    /// What the last run is a run of. `V1` is the type that version 1 stored.
    pub fn command<T: DeserializeOwned, V1: DeserializeOwned + Into<T>>(&self) -> Result<T> {
        let head = self.head.get();
        let bytes = self.read_whole(COMMAND, |bytes| checksum::of(bytes) == head.command)?;
        decode_version::<T, V1>(head.command_version, &self.path().join(COMMAND), &bytes)
    }

    /// A small file that `is_sound`, or can be made so. A run also brings its spare up to date.
    fn read_whole(&self, name: &str, is_sound: impl Fn(&[u8]) -> bool) -> Result<Vec<u8>> {
        let striped = Striped::open(&*self.storage, name, 0, self.access())?;
        let bytes = striped.read_checked(striped.file.size()?, is_sound)?;
        bytes.ok_or_else(|| storage::Error::damaged(striped.file.path(), "it fails its checksum"))
    }

    /// Begins a run of `command`, in a store that holds no unfinished one.
    pub fn begin(&self, command: &impl Serialize) -> Result<()> {
        let (bytes, file) = (encode(command), self.storage.create(COMMAND)?);
        file.write_at(0, &bytes)?;
        file.sync()?;
        storage::spare::create(&*self.storage, COMMAND)?;
        self.read_whole(COMMAND, |stored| stored == bytes)?;
        // A crash may have come just before the last run emptied it.
        self.empty_stash()?;
        history::History::forget(self)?;
        self.storage.sync()?;
        self.head.update(|head| {
            let Head { sequence, figures, .. } = *head;
            *head = Head { sequence, figures, journal: Position::fresh(), ..Head::default() };
            (head.phase, head.command) = (Phase::Unfinished, checksum::of(&bytes));
            (head.command_version, head.journal_version) = (VERSION, VERSION);
        })
    }

    /// Forgets the journal, once all that it records has been undone.
    pub fn forget_journal(&self) -> Result<()> {
        self.head.update(|head| {
            (head.journal, head.still_to_undo, head.gap) = (Position::fresh(), None, None);
            (head.journal_version, head.waiting) = (VERSION, None);
        })?;
        self.empty_stash()
    }

    /// Ends the run, and drops its image. `result` is the checksum of what it leaves for `--once`.
    pub fn close(&self, phase: Phase, result: Option<u64>) -> Result<()> {
        self.end(phase, result)?;
        self.empty()
    }

    /// The first half of [`Store::close`].
    pub fn end(&self, phase: Phase, result: Option<u64>) -> Result<()> {
        self.head.update(|head| {
            (head.waiting, head.result) = (None, result);
            (head.phase, head.commit, head.gap, head.journal) =
                (phase, None, None, Position::fresh());
        })
    }

    /// The second half, which can take a while.
    pub fn empty(&self) -> Result<()> {
        Pages::create(&*self.storage)?;
        Log::create(&*self.storage)?;
        self.empty_stash()
    }

    fn empty_stash(&self) -> Result<()> {
        // Many files go much faster in the order of their inodes. The last step names any failure.
        let mut files = Vec::from_iter(self.stash().read_dir().into_iter().flatten().flatten());
        files.sort_by_key(DirEntryExt::ino);
        parallel::map(&files, 1000, |file| std::fs::remove_file(file.path()).is_ok());
        match std::fs::remove_dir_all(self.stash()) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(storage::Error::io(&self.stash(), "remove")),
        }
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every stored type can be encoded")
}

/// Decodes bytes from the file at `path`.
pub fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| storage::Error::damaged(path, cause.to_string()))
}

/// Like [`decode`], for a record of `version`. `V1` is the type that version 1 stored.
pub fn decode_version<T: DeserializeOwned, V1: DeserializeOwned + Into<T>>(
    version: u32,
    path: &Path,
    bytes: &[u8],
) -> Result<T> {
    if version == 1 { decode::<V1>(path, bytes).map(Into::into) } else { decode(path, bytes) }
}
