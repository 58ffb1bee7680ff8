//! What the registry knows of one user's program: its spaces, and how its last run ended.
//!
//! The file is a list of 64-bit words, each a number with its checksum. Each change is to one word,
//! so none can be torn.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::{Program, SpaceId};
use crate::pool::Home;
use crate::storage::{File, notice, open_regular, spare};
use crate::{Error, Result, checksum};

const VERSION: i32 = 1;

// The words. The first space is the main one, and 0 is one that was killed.
const FORMAT: usize = 0;
const RUNNING: usize = 1;
const CURRENT: usize = 2;
/// The file has at least this many words.
const LENGTH: usize = 3;
const SPACES: usize = 4;

pub struct Record {
    file: Arc<dyn File>,
    words: Vec<i32>,
    synced: bool,
    _lock: fs::File,
}

/// Never 0, which is a word that was not written.
fn encode(index: usize, number: i32) -> u64 {
    let sum = checksum::of([index as i32, number].as_bytes()) | 1;
    sum << 32 | u64::from(number as u32)
}

impl Record {
    /// Opens it for the one run of the program that there may be. A new one gets what `search` finds.
    pub fn hold(
        home: &Home,
        program: Program,
        search: impl FnOnce() -> Result<Vec<SpaceId>>,
    ) -> Result<Self> {
        let user = rustix::process::geteuid().as_raw();
        let name = home.program_record(user, u128::from_be_bytes(program.0))?;
        let path = home.path().join(&name);
        let _lock =
            open_regular(&path, fs::File::options().write(true).create(true), libc::O_NOFOLLOW)?;
        let metadata = _lock.metadata().map_err(Error::io(&path, "inspect"))?;
        if metadata.uid() != user || metadata.nlink() != 1 {
            return Err(Error::Foreign { path, cause: "another user has put it there".into() });
        }
        // A forked child does not inherit this kind of lock. Closing any descriptor of the file ends it.
        match fcntl_lock(&_lock, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => {
                let message = "another run of this program is using its spaces";
                return Err(Error::refused(libc::EBUSY, message));
            }
            locked => locked.map_err(|errno| Error::io(&path, "lock")(errno.into()))?,
        }
        let mut record =
            Self { file: home.open_own(&name)?, words: Vec::new(), synced: true, _lock };
        if !record.load()? {
            record.begin(&search()?).and_then(|()| home.sync())?;
        }
        Ok(record)
    }

    /// False if it is new, its making was cut short, or it is damaged. The spaces themselves say
    /// whose they are, so they are its spare.
    fn load(&mut self) -> Result<bool> {
        let (path, mut bytes) = (self.file.path(), vec![0; self.file.size()? as usize]);
        if !spare::readable(self.file.read_at(0, &mut bytes))? {
            notice::mended(path);
            return Ok(false);
        }
        let mut stored: Vec<_> =
            bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)).collect();
        match stored.first().map(|&word| (word, word as i32)) {
            None | Some((0, _)) => return Ok(false),
            Some((word, found)) if found > VERSION && word == encode(FORMAT, found) => {
                let (found, supported) = (found as u32, VERSION as u32);
                return Err(Error::Newer { path: path.into(), found, supported });
            }
            _ => stored.truncate(stored.iter().rposition(|&word| word != 0).unwrap_or(0) + 1),
        }
        self.words = stored.iter().map(|&word| word as i32).collect();
        let is_sound = |(index, &word): (usize, &u64)| word == encode(index, word as i32);
        let is_whole = self.words.get(LENGTH).is_some_and(|&least| least as usize <= stored.len());
        let is_sound = is_whole && stored.iter().enumerate().all(is_sound);
        if !is_sound {
            notice::mended(path);
        }
        Ok(is_sound)
    }

    /// If the program has spaces, nothing tells how its last run ended, so that counts as a crash.
    fn begin(&mut self, spaces: &[SpaceId]) -> Result<()> {
        let (main, length) = (spaces.first().copied().unwrap_or(0), (SPACES + spaces.len()) as i32);
        self.words = [&[0, (main != 0).into(), main, length], spaces].concat();
        let mut stored: Vec<_> = (0..).zip(&self.words).map(|(at, &it)| encode(at, it)).collect();
        stored[FORMAT] = 0;
        self.file.set_len(0)?;
        self.file.write_at(0, stored.as_bytes())?;
        self.file.sync()?;
        self.commit(FORMAT, VERSION)
    }

    pub fn is_running(&self) -> bool {
        self.words[RUNNING] != 0
    }

    pub fn set_running(&mut self, running: bool) -> Result<()> {
        self.commit(RUNNING, running.into())
    }

    pub fn current(&self) -> SpaceId {
        self.words[CURRENT]
    }

    /// This survives the process at once, and a power cut after the next `sync`.
    pub fn note_current(&mut self, space: SpaceId) -> Result<()> {
        if self.current() == space { Ok(()) } else { self.write(CURRENT, space) }
    }

    /// In the order of their making. A crash may have kept one from being made, or wholly killed.
    pub fn spaces(&self) -> impl Iterator<Item = SpaceId> {
        self.words[SPACES..].iter().copied().filter(|&space| space != 0)
    }

    pub fn add(&mut self, space: SpaceId) -> Result<()> {
        let (known, last) =
            (self.words.len(), self.words[SPACES..].iter().rposition(|&it| it != 0));
        let added = self.commit(last.map_or(SPACES, |last| SPACES + last + 1), space);
        // The word may be lost, so no other may come after it.
        added.inspect_err(|_| self.words.truncate(known))?;
        self.write(LENGTH, self.words.len() as i32)
    }

    /// A failure only leaves the number of a space that does not exist.
    pub fn remove(&mut self, space: SpaceId) {
        let place = self.words[SPACES..].iter().position(|&other| other == space);
        let _ = place.map(|place| self.write(SPACES + place, 0));
    }

    pub fn sync(&mut self) -> Result<()> {
        if !self.synced {
            self.file.sync()?;
            self.synced = true;
        }
        Ok(())
    }

    fn commit(&mut self, index: usize, number: i32) -> Result<()> {
        self.write(index, number).and_then(|()| self.sync())
    }

    fn write(&mut self, index: usize, number: i32) -> Result<()> {
        self.file.write_at(8 * index as u64, &encode(index, number).to_le_bytes())?;
        self.words.resize(self.words.len().max(index + 1), 0);
        (self.words[index], self.synced) = (number, false);
        Ok(())
    }
}
