//! A pool's files packed into one, for programs that copy, move and unlink a pool as a file.
//!
//! Each part but the log has a region of a fixed size, which is a hole until it is written. The log
//! comes last, and grows and shrinks with the file. The table of contents is stored twice.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{Access, Disk, Error, File, PAGE, Result, SECTOR, Storage, Unsynced};
use crate::{checksum, cut_short, notice, open_regular};

const MAGIC: [u8; 8] = *b"nvt-pack";
/// Where the copies of the table of contents are.
const COPIES: [u64; 2] = [0, PAGE as u64];
/// The parts that follow them, in order.
const PARTS: [&str; 5] = ["log.spare", "seals.spare", "seals", "image", "log"];
/// Far beyond any pool's log, and far from overflowing.
const FARTHEST: u64 = 1 << 60;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Contents {
    magic: [u8; 8],
    /// Where each of the parts starts.
    starts: [u64; PARTS.len()],
    /// Padded with zeros.
    identity: [u8; 32],
    checksum: u64,
}

impl Contents {
    fn expected_checksum(&self) -> u64 {
        checksum::of(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)])
    }

    fn is_sound(&self) -> bool {
        (self.magic, self.checksum) == (MAGIC, self.expected_checksum())
            && [&[2 * PAGE as u64], &self.starts[..], &[FARTHEST]].concat().is_sorted()
            && self.starts.iter().all(|start| start.is_multiple_of(PAGE as u64))
    }

    fn write(&self, file: &dyn File, offset: u64) -> Result<()> {
        let mut page = [0; PAGE];
        page[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        file.write_at(offset, &page)
    }
}

/// One file that stands for a pool's directory.
pub struct Packed {
    path: PathBuf,
    contents: Contents,
    /// Where each copy of those is, the sound ones first, and whether it is sound.
    copies: [(u64, bool); 2],
}

impl Packed {
    /// Where the holder of the lock signs, in a sector of its own.
    pub(crate) const SIGNATURE: u64 = SECTOR as u64;

    /// The packed file at `path`; `None` if anything else lies there, or nothing.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        if !path.is_file() {
            return Ok(None);
        }
        let path = path.canonicalize().map_err(Error::io(path, "resolve the path"))?;
        let file = open_regular(&path, &mut fs::File::options(), 0)?;
        let mut found = COPIES.map(|offset| {
            let mut contents = Contents::new_zeroed();
            (offset, file.read_at(contents.as_mut_bytes(), offset).map(|_| contents))
        });
        let is_sound =
            |copy: &std::io::Result<Contents>| copy.as_ref().is_ok_and(Contents::is_sound);
        found.sort_by_key(|(_, copy)| !is_sound(copy));
        let copies = found.each_ref().map(|(offset, copy)| (*offset, is_sound(copy)));
        let [(_, first), _] = found;
        match first.map_err(Error::io(&path, "read"))? {
            contents if contents.is_sound() => {
                if !copies[1].1 {
                    notice::mended(&path);
                }
                Ok(Some(Self { path, contents, copies }))
            }
            Contents { magic: MAGIC, .. } => {
                Err(Error::damaged(path, "its table of contents is invalid"))
            }
            _ => Ok(None),
        }
    }

    /// Turns the empty file at `path` into one with room for so many bytes of the log's spare, of
    /// seals and of image, and with an empty log. Syncing the log makes it durable.
    pub fn format(path: &Path, identity: &str, [spare, seals, image]: [u64; 3]) -> Result<Self> {
        let (mut contents, mut end) = (Contents { magic: MAGIC, ..Contents::new_zeroed() }, 0);
        contents.starts = [2 * PAGE as u64, spare, seals, seals, image].map(|room| {
            end += room;
            end
        });
        contents.identity[..identity.len()].copy_from_slice(identity.as_bytes());
        contents.checksum = contents.expected_checksum();
        assert!(contents.is_sound(), "the regions are whole pages");
        let path = path.canonicalize().map_err(Error::io(path, "resolve the path"))?;
        let file = Disk::open_path(&path, Access::Write)?;
        COPIES.iter().try_for_each(|&offset| contents.write(&*file, offset))?;
        file.set_len(end).map(|()| Self { path, contents, copies: COPIES.map(|at| (at, true)) })
    }

    /// Where the image starts in the file.
    pub fn image_offset(&self) -> u64 {
        self.contents.starts[PARTS.len() - 2]
    }
}

fn unchangeable(path: &Path) -> Error {
    let message = format!("{}: the parts of a pool in one file are fixed", path.display());
    Error::refused(libc::ENOTSUP, message)
}

impl Storage for Packed {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> Result<Vec<String>> {
        let mut names = Vec::from_iter(PARTS.into_iter().chain(["identity"]).map(String::from));
        names.sort();
        Ok(names)
    }

    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        let Contents { starts, identity, .. } = self.contents;
        let (start, len) = match PARTS.iter().position(|&part| part == name) {
            Some(at) => (starts[at], starts.get(at + 1).map(|next| next - starts[at])),
            None if ["identity", "identity.spare"].contains(&name) => (
                self.copies[0].0 + std::mem::offset_of!(Contents, identity) as u64,
                Some(identity.iter().take_while(|&&byte| byte != 0).count() as u64),
            ),
            None => {
                let message = format!("{}: it has no part {name:?}", self.path.display());
                return Err(Error::refused(libc::ENOENT, message));
            }
        };
        let whole = Unsynced::watch(Disk::open_path(&self.path, access)?)?;
        if let (Access::Write, (offset, false)) = (access, self.copies[1]) {
            self.contents.write(&*whole, offset)?;
        }
        Ok(Arc::new(Region { whole, start, len }))
    }

    fn create(&self, _: &str) -> Result<Arc<dyn File>> {
        Err(unchangeable(&self.path))
    }

    fn rename(&self, _: &str, _: &str) -> Result<()> {
        Err(unchangeable(&self.path))
    }

    fn remove(&self, _: &str) -> Result<()> {
        Err(unchangeable(&self.path))
    }

    /// Makes the file's own name durable, if its directory can be read.
    fn sync(&self) -> Result<()> {
        match Disk::new(self.path.parent().unwrap_or(&self.path))?.sync() {
            Err(error) if matches!(error.errno(), libc::EACCES | libc::EINVAL | libc::EROFS) => {
                Ok(())
            }
            outcome => outcome,
        }
    }
}

/// A part of a packed file. The last one has no fixed length.
struct Region {
    whole: Arc<dyn File>,
    start: u64,
    len: Option<u64>,
}

impl Region {
    fn room(&self) -> u64 {
        self.len.unwrap_or(FARTHEST)
    }

    /// The place in the whole file of `len` bytes at `offset`.
    fn place(&self, offset: u64, len: u64) -> Result<u64> {
        match offset.saturating_add(len) {
            end if end <= self.room() => Ok(self.start + offset),
            end => Err(cut_short(self.path(), end)),
        }
    }

    /// What the region has of `range`, in the whole file.
    fn clipped(&self, range: Range<u64>) -> Range<u64> {
        self.start + range.start.min(self.room())..self.start + range.end.min(self.room())
    }
}

impl File for Region {
    fn path(&self) -> &Path {
        self.whole.path()
    }

    fn size(&self) -> Result<u64> {
        Ok(self.whole.size()?.saturating_sub(self.start).min(self.room()))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.whole.read_at(self.place(offset, buffer.len() as u64)?, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.whole.write_at(self.place(offset, bytes.len() as u64)?, bytes)
    }

    fn write_bulk(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.whole.write_bulk(self.place(offset, bytes.len() as u64)?, bytes)
    }

    fn store_in_memory(&self, offset: u64, bytes: &[u8]) -> Result<bool> {
        self.whole.store_in_memory(self.place(offset, bytes.len() as u64)?, bytes)
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.place(range.end, 0).and_then(|_| self.whole.allocate(self.clipped(range)))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        match self.len {
            None => self.whole.set_len(self.place(len, 0)?),
            Some(_) => Err(unchangeable(self.path())),
        }
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.whole.punch_hole(self.clipped(range))
    }

    fn sync(&self) -> Result<()> {
        self.whole.sync()
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        let within = |at: u64| (at - self.start).min(self.room());
        let data = self.whole.next_data(self.start + offset.min(self.room()))?;
        Ok(data.map(|data| within(data.start)..within(data.end)).filter(|data| !data.is_empty()))
    }

    fn atomic_write(&self) -> usize {
        self.whole.atomic_write()
    }

    fn block_size(&self) -> usize {
        self.whole.block_size()
    }
}

#[test]
fn no_part_reaches_into_another() {
    let (scratch, page) = (tempfile::NamedTempFile::new().unwrap(), PAGE as u64);
    assert!(Packed::at(scratch.path()).unwrap().is_none());
    Packed::format(scratch.path(), "who", [page, page, 2 * page]).unwrap();
    let packed = Packed::at(scratch.path()).unwrap().unwrap();
    let [identity, seals, image, log] =
        ["identity", "seals", "image", "log"].map(|name| packed.open(name, Access::Write).unwrap());
    seals.write_at(0, &[1; PAGE]).and_then(|()| log.write_at(0, &[3; PAGE])).unwrap();
    image.write_at(page, &[2; PAGE]).unwrap();
    assert!(seals.write_at(1, &[0; PAGE]).is_err() && image.set_len(0).is_err());
    assert_eq!(image.next_data(page).unwrap(), Some(page..2 * page));
    assert_eq!(image.next_data(2 * page).unwrap(), None);
    image.punch_hole(0..u64::MAX).and_then(|()| log.set_len(2)).unwrap();
    let found = [identity, seals, image, log].map(|part| part.read_all().unwrap());
    assert_eq!(found, [&b"who"[..], &[1; PAGE], &[0; 2 * PAGE], &[3; 2]]);
    scratch.as_file().write_all_at(&[1], 20).unwrap();
    let identity = Packed::at(scratch.path()).unwrap().unwrap().open("identity", Access::Read);
    assert_eq!(identity.unwrap().read_all().unwrap(), b"who");
    scratch.as_file().write_all_at(&[1], page + 20).unwrap();
    assert!(matches!(Packed::at(scratch.path()), Err(Error::Damaged { .. })));
}
