//! The frames of the journal, in two files that take turns.
//!
//! While a commit is on its way to the disk, the records since the commit before are still needed.
//! So the records since a commit are those from its position on, and then those of the other file.
//!
//! A *loose* frame is not synced. A kill keeps it, and a power cut may take it with all that follow.

use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};
use storage::spare::{self, Striped, is_unreadable, readable};
use storage::{Access, SECTOR, Storage};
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
/// The bit of a frame's length that makes it loose.
const LOOSE: u64 = 1 << 63;

/// A place in the journal.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub(super) file: usize,
    pub(super) offset: u64,
    /// Tells the frames of this turn from older ones.
    pub(super) seed: u64,
    /// Whether the frame before is loose. Only a frame after a synced one proves the others whole.
    #[serde(skip)]
    pub(super) follows_loose: bool,
}

impl Position {
    /// The start of a journal that no frame on the disk belongs to.
    pub fn fresh() -> Self {
        Self { seed: RandomState::new().hash_one(0), ..Self::default() }
    }

    pub fn is_sound(self) -> bool {
        self.file < NAMES.len() && self.offset >> 62 == 0
    }

    fn next_turn(self) -> Self {
        Self { file: 1 - self.file, seed: checksum::seeded(self.seed, b"turn"), ..Self::default() }
    }

    fn tag(self) -> u64 {
        checksum::seeded(self.seed, self.offset.as_bytes()) ^ u64::from(self.follows_loose)
    }

    /// Where the next frame begins. No write may touch a sector that has been synced.
    fn after(self, body_len: usize, is_loose: bool) -> Self {
        let end = self.offset + (size_of::<Header>() + body_len) as u64;
        let offset = end.next_multiple_of(if is_loose { 8 } else { SECTOR as u64 });
        Self { offset, follows_loose: is_loose, ..self }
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
    files: [Striped; 2],
    /// Where the records since the last durable commit begin.
    start: Position,
    end: Position,
}

impl Log {
    pub fn create(storage: &dyn Storage) -> Result<()> {
        NAMES.iter().try_for_each(|name| {
            let file = storage.create(name)?;
            spare::create(storage, name)?;
            file.allocate(0..LEAST)?;
            file.sync()
        })
    }

    /// Appending begins at `start`, so whatever is there must have been undone and forgotten.
    pub fn open(storage: &dyn Storage, access: Access, start: Position) -> Result<Self> {
        let open = |name| Striped::open(storage, name, 0, access);
        Ok(Self { files: [open(NAMES[0])?, open(NAMES[1])?], start, end: start })
    }

    /// Takes the reserve, or on a disk that is nearly full a part of it.
    pub fn reserve(&self) {
        for at in [self.end, self.end.next_turn()].into_iter().filter(|at| at.offset == 0) {
            self.files[at.file].cover_nothing(at.seed);
        }
        for Striped { file, .. } in &self.files {
            let free = room::free(file.path()).unwrap_or(u64::MAX);
            let _ = file.allocate(0..RESERVE.min(free / 32).max(LEAST));
        }
    }

    /// Appends a frame durably.
    pub fn append(&mut self, body: &[u8]) -> Result<()> {
        let striped @ Striped { file, .. } = &self.files[self.end.file];
        if body.len() > PAGE && self.end.after(body.len(), false).offset > file.size()? {
            room::require(file.path(), self.end.offset, body.len() as u64, 0)?;
        }
        write_frame(striped, self.end, body)?;
        file.sync()?;
        self.end = self.end.after(body.len(), false);
        // An empty frame shows that the one before was whole, so that damage to it is not taken
        // for a tear. Nothing is lost without it.
        let _ = write_frame(striped, self.end, &[]);
        Ok(())
    }

    /// Appends small frames, which the next durable one takes to the disk.
    pub fn append_loose(&mut self, bodies: &[impl AsRef<[u8]>]) -> Result<()> {
        let (mut frames, mut end) = (Vec::new(), self.end);
        for body in bodies {
            end = put_frame(&mut frames, end, body.as_ref(), LOOSE);
        }
        let striped = &self.files[end.file];
        striped.file.write_at(self.end.offset, &frames)?;
        striped.cover(end.seed, self.end.offset, &frames);
        self.end = end;
        Ok(())
    }

    /// Tells the turn that is being appended to from all others.
    pub fn turn(&self) -> u64 {
        self.end.seed
    }

    /// The turns that hold the records since the commit.
    pub fn turns(&self) -> [u64; 2] {
        [self.start.seed, self.start.next_turn().seed]
    }

    /// Returns where the records after the commit that is now being made will begin.
    pub fn cut(&mut self) -> Position {
        if self.end.file == self.start.file {
            self.end = self.end.next_turn();
        } else if self.end.follows_loose {
            self.end = self.end.after(0, false);
        }
        self.end
    }

    /// Takes note that the commit whose records begin at `start` is durable.
    pub fn committed(&mut self, start: Position) {
        self.start = start;
        let spent = &self.files[1 - start.file];
        if self.end.file == start.file {
            spent.cover_nothing(start.next_turn().seed);
            if spent.file.size().is_ok_and(|size| size > RESERVE) {
                // Only room is at stake.
                let _ = spent.file.set_len(RESERVE);
            }
        }
    }

    /// Hands over all frames since the commit, oldest first.
    pub fn scan(&self, mut visit: impl FnMut(Position, &[u8]) -> Result<()>) -> Result<()> {
        for mut at in [self.start, self.start.next_turn()] {
            let (Striped { file, mender, .. }, mut has_mended) = (&self.files[at.file], false);
            while let Some(((body, next), is_mended)) = self.frame(at)? {
                // Only a frame that follows a synced one shows that a mended one was not just torn.
                if has_mended && !at.follows_loose {
                    mender.report(file.path());
                }
                if body.is_empty() {
                    break;
                }
                visit(at, &body)?;
                (at, has_mended) = (next, is_mended || has_mended && at.follows_loose);
            }
            if file.size()? < LEAST {
                return Err(Error::damaged(file.path(), "the file is cut short"));
            }
            let later = (at.offset + 1).next_multiple_of(SECTOR as u64);
            for offset in (later..file.size()? - 7).step_by(SECTOR) {
                let mut tag = 0u64;
                readable(file.read_at(offset, tag.as_mut_bytes()))?;
                if tag == (Position { offset, follows_loose: false, ..at }).tag() {
                    let cause = format!("the record at byte {} fails its checksum", at.offset);
                    return Err(Error::damaged(file.path(), cause));
                }
            }
        }
        Ok(())
    }

    /// The frame at `at`, if it is whole.
    pub fn read(&self, at: Position) -> Result<Option<Vec<u8>>> {
        Ok(self.frame(at)?.map(|((body, _), _)| body))
    }

    /// Also says whether it had to be mended.
    fn frame(&self, at: Position) -> Result<Option<(Frame, bool)>> {
        let striped @ Striped { file, .. } = &self.files[at.file];
        let size = file.size()?;
        match read_frame(at, size, |offset, bytes| file.read_at(offset, bytes)) {
            Ok(Some(frame)) => return Ok(Some((frame, false))),
            Err(error) if !is_unreadable(&error) => return Err(error),
            _ => {}
        }
        striped.second_try(at.seed, |it| {
            let frame = read_frame(at, size, |offset, bytes| it.read_at(offset, bytes));
            it.has_guessed.then(|| storage::notice::guessed(file.path()));
            frame
        })
    }

    /// The offset of the frame at `at`, if that is loose.
    #[cfg(test)]
    pub fn is_loose(&self, at: Position) -> Option<u64> {
        self.frame(at).unwrap()?.0.1.follows_loose.then_some(at.offset)
    }

    /// The file that holds `at`, for messages.
    pub fn path(&self, at: Position) -> &std::path::Path {
        self.files[at.file].file.path()
    }
}

/// A body, and where the next frame begins.
type Frame = (Vec<u8>, Position);

/// The frame at `at` in a file of `size` bytes, if it is whole.
fn read_frame(
    at: Position,
    size: u64,
    mut read: impl FnMut(u64, &mut [u8]) -> Result<()>,
) -> Result<Option<Frame>> {
    let body_at = at.offset + size_of::<Header>() as u64;
    let Some(room) = size.checked_sub(body_at) else { return Ok(None) };
    let mut header = Header { tag: 0, len: 0, checksum: 0 };
    read(at.offset, header.as_mut_bytes())?;
    let (len, loose) = (header.len & !LOOSE, header.len & LOOSE);
    if header.tag != at.tag() || len > room {
        return Ok(None);
    }
    let mut body = vec![0; len as usize];
    read(body_at, &mut body)?;
    let is_whole = checksum::seeded(header.tag ^ loose, &body) == header.checksum;
    Ok(is_whole.then(|| (body, at.after(len as usize, loose != 0))))
}

/// Adds the frame for `at` to `buffer`, and returns where the next begins.
fn put_frame(buffer: &mut Vec<u8>, at: Position, body: &[u8], loose: u64) -> Position {
    let (tag, len, next) = (at.tag(), body.len() as u64 | loose, at.after(body.len(), loose != 0));
    let end = buffer.len() + (next.offset - at.offset) as usize;
    let header = Header { tag, len, checksum: checksum::seeded(tag ^ loose, body) };
    buffer.extend_from_slice(header.as_bytes());
    buffer.extend_from_slice(body);
    buffer.resize(end, 0);
    next
}

fn write_frame(striped: &Striped, at: Position, body: &[u8]) -> Result<()> {
    let (file, size) = (&striped.file, (at.after(body.len(), false).offset - at.offset) as usize);
    // Whole pages bypass the cache, for which they must be aligned in memory as in the file.
    let first = (at.offset.next_multiple_of(PAGE as u64) - at.offset) as usize;
    let is_bulk = body.len() >= BULK;
    let mut buffer = Vec::<u8>::with_capacity(size + if is_bulk { PAGE } else { 0 });
    let padding = if is_bulk { buffer.as_ptr().wrapping_add(first).align_offset(PAGE) } else { 0 };
    buffer.resize(padding, 0);
    put_frame(&mut buffer, at, body, 0);
    let frame = &buffer[padding..];
    if is_bulk {
        let (start, rest) = frame.split_at(first);
        let (pages, end) = rest.split_at(rest.len() / PAGE * PAGE);
        file.write_bulk(at.offset + first as u64, pages)?;
        file.write_at(at.offset, start)?;
        file.write_at(at.offset + (first + pages.len()) as u64, end)?;
    } else {
        file.write_at(at.offset, frame)?;
    }
    // The next frame takes the place of an empty one.
    if !body.is_empty() {
        striped.cover(at.seed, at.offset, frame);
    }
    Ok(())
}
