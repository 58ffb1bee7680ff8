//! The frames of the journal, in two files that take turns.
//!
//! While a commit is on its way to the disk, the records since the commit before are still needed.
//! So the records since a commit are those from its position on, and then those of the other file.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use storage::{Access, File, SECTOR, Storage};
use storage::{Error, PAGE, Result, checksum};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::room;

const NAMES: [&str; 2] = ["journal.0", "journal.1"];
/// No file is shorter.
const LEAST: u64 = 64 << 10;
/// Room that is taken in advance while a job runs, so that 4,000 records can follow a full disk.
const RESERVE: u64 = 2 << 20;
/// Shorter frames go through the page cache.
const BULK: usize = 256 << 10;

/// A place in the journal.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub(super) file: usize,
    pub(super) offset: u64,
    /// Tells the frames of this turn from older ones.
    pub(super) seed: u64,
}

impl Position {
    /// The start of a journal that no frame on the disk belongs to.
    pub fn fresh() -> Self {
        Self { file: 0, offset: 0, seed: RandomState::new().hash_one(0) }
    }

    pub fn is_sound(self) -> bool {
        self.file < NAMES.len() && self.offset >> 62 == 0
    }

    fn next_turn(self) -> Self {
        Self { file: 1 - self.file, offset: 0, seed: checksum::seeded(self.seed, b"turn") }
    }

    fn tag(self) -> u64 {
        checksum::seeded(self.seed, self.offset.as_bytes())
    }

    fn after(self, body_len: usize) -> Self {
        let len = (size_of::<Header>() + body_len).next_multiple_of(SECTOR);
        Self { offset: self.offset + len as u64, ..self }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    tag: u64,
    len: u64,
    checksum: u64,
}

pub struct Log {
    files: [Arc<dyn File>; 2],
    /// Where the records since the last durable commit begin.
    start: Position,
    end: Position,
}

impl Log {
    pub fn create(storage: &dyn Storage) -> Result<()> {
        NAMES.iter().try_for_each(|name| {
            let file = storage.create(name)?;
            file.allocate(0..LEAST)?;
            file.sync()
        })
    }

    /// Appending begins at `start`, so whatever is there must have been undone and forgotten.
    pub fn open(storage: &dyn Storage, access: Access, start: Position) -> Result<Self> {
        let files = [storage.require(NAMES[0], access)?, storage.require(NAMES[1], access)?];
        Ok(Self { files, start, end: start })
    }

    /// Takes the reserve, or on a disk that is nearly full a part of it.
    pub fn reserve(&self) {
        for file in &self.files {
            let free = room::free(file.path()).unwrap_or(u64::MAX);
            let _ = file.allocate(0..RESERVE.min(free / 32).max(LEAST));
        }
    }

    /// Appends a frame durably.
    pub fn append(&mut self, body: &[u8]) -> Result<()> {
        let file = &self.files[self.end.file];
        if body.len() > PAGE && self.end.after(body.len()).offset > file.size()? {
            room::require(file.path(), self.end.offset, body.len() as u64, 0)?;
        }
        write_frame(&**file, self.end, body)?;
        file.sync()?;
        self.end = self.end.after(body.len());
        // An empty frame shows that the one before was whole, so that damage to it is not taken
        // for a tear. Nothing is lost without it.
        let _ = write_frame(&**file, self.end, &[]);
        Ok(())
    }

    /// Returns where the records after the commit that is now being made will begin.
    pub fn cut(&mut self) -> Position {
        if self.end.file == self.start.file {
            self.end = self.end.next_turn();
        }
        self.end
    }

    /// Takes note that the commit whose records begin at `start` is durable.
    pub fn committed(&mut self, start: Position) {
        self.start = start;
        let spent = &self.files[1 - start.file];
        if self.end.file == start.file && spent.size().is_ok_and(|size| size > RESERVE) {
            // Only room is at stake.
            let _ = spent.set_len(RESERVE);
        }
    }

    /// Hands over all frames since the commit, oldest first.
    pub fn scan(&self, mut visit: impl FnMut(Position, &[u8]) -> Result<()>) -> Result<()> {
        for mut at in [self.start, self.start.next_turn()] {
            while let Some(body) = self.read(at)?.filter(|body| !body.is_empty()) {
                visit(at, &body)?;
                at = at.after(body.len());
            }
            let file = &self.files[at.file];
            if file.size()? < LEAST {
                return Err(Error::damaged(file.path(), "the file is cut short"));
            }
            for offset in (at.offset..file.size()? - 7).step_by(SECTOR).skip(1) {
                let mut tag = 0u64;
                file.read_at(offset, tag.as_mut_bytes())?;
                if tag == (Position { offset, ..at }).tag() {
                    let cause = format!("the record at byte {} fails its checksum", at.offset);
                    return Err(Error::damaged(file.path(), cause));
                }
            }
        }
        Ok(())
    }

    /// The frame at `at`, if it is whole.
    pub fn read(&self, at: Position) -> Result<Option<Vec<u8>>> {
        let file = &self.files[at.file];
        let body_at = at.offset + size_of::<Header>() as u64;
        let Some(room) = file.size()?.checked_sub(body_at) else { return Ok(None) };
        let mut header = Header { tag: 0, len: 0, checksum: 0 };
        file.read_at(at.offset, header.as_mut_bytes())?;
        if header.tag != at.tag() || header.len > room {
            return Ok(None);
        }
        let mut body = vec![0; header.len as usize];
        file.read_at(body_at, &mut body)?;
        Ok((checksum::seeded(header.tag, &body) == header.checksum).then_some(body))
    }

    /// The file that holds `at`, for messages.
    pub fn path(&self, at: Position) -> &std::path::Path {
        self.files[at.file].path()
    }
}

fn write_frame(file: &dyn File, at: Position, body: &[u8]) -> Result<()> {
    let (tag, len) = (at.tag(), body.len() as u64);
    let header = Header { tag, len, checksum: checksum::seeded(tag, body) };
    if body.len() < BULK {
        return file.write_at(at.offset, &[header.as_bytes(), body].concat());
    }
    // Whole pages bypass the cache, for which they must be aligned in memory as in the file.
    let first = (at.offset.next_multiple_of(PAGE as u64) - at.offset) as usize;
    let mut buffer = Vec::<u8>::with_capacity(PAGE + size_of::<Header>() + body.len());
    let padding = buffer.as_ptr().wrapping_add(first).align_offset(PAGE);
    buffer.resize(padding, 0);
    buffer.extend_from_slice(header.as_bytes());
    buffer.extend_from_slice(body);
    let (start, rest) = buffer[padding..].split_at(first);
    let (pages, end) = rest.split_at(rest.len() / PAGE * PAGE);
    file.write_bulk(at.offset + first as u64, pages)?;
    file.write_at(at.offset, start)?;
    file.write_at(at.offset + (first + pages.len()) as u64, end)
}
