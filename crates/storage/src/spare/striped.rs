//! The spare of a file that grows at its end: for each stripe of 128 pages, their parity and their
//! checksums. The spare's first page is left to the file's owner.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{Mender, is_unreadable, readable, xor};
use crate::ranges::pieces;
use crate::{Access, File, PAGE, Result, SECTOR, Storage, checksum};

const PAGES: usize = 128;
const PAGE_BYTES: u64 = PAGE as u64;
const STRIPE: u64 = PAGES as u64 * PAGE_BYTES;

type Page = [u8; PAGE];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    /// Which use of the file it is from.
    turn: u64,
    /// How many bytes of the stripe it covers.
    len: u64,
    /// Of the covered part of each page.
    checksums: [u32; PAGES],
    parity: Page,
}

impl Record {
    fn place(stripe: u64) -> u64 {
        PAGE_BYTES + stripe * size_of::<Self>() as u64
    }
}

/// How long the spare of a file of `len` bytes gets, in whole pages.
pub fn room_for(len: u64) -> u64 {
    Record::place(len.div_ceil(STRIPE)).next_multiple_of(PAGE_BYTES)
}

/// The stripe that is being written.
struct Growing {
    stripe: u64,
    record: Record,
    /// What has been written of its last page.
    last: Page,
}

impl Growing {
    fn add(&mut self, bytes: &[u8]) {
        let (start, record) = (self.record.len, &mut self.record);
        for piece in pieces(start..start + bytes.len() as u64, PAGE_BYTES) {
            let part = &bytes[(piece.start - start) as usize..(piece.end - start) as usize];
            let (page, within) = (piece.start as usize / PAGE, piece.start as usize % PAGE);
            xor(&mut record.parity[within..], part);
            record.checksums[page] = if part.len() == PAGE {
                checksum::of(part)
            } else {
                self.last[within..within + part.len()].copy_from_slice(part);
                checksum::of(&self.last[..within + part.len()])
            } as u32;
        }
        record.len += bytes.len() as u64;
    }
}

/// A file, and its spare.
pub struct Striped {
    /// The file itself. What is written to it is then given to [`cover`](Self::cover).
    pub file: Arc<dyn File>,
    /// Whose first page is the owner's.
    pub spare: Option<Arc<dyn File>>,
    /// What to do about damage.
    pub mender: Mender,
    /// Where the first stripe begins.
    origin: u64,
    is_kept_up: bool,
    growing: Mutex<Option<Box<Growing>>>,
}

impl Striped {
    /// Opens the file `name`, whose stripes begin at `origin`, a multiple of a page.
    pub fn open(storage: &dyn Storage, name: &str, origin: u64, access: Access) -> Result<Self> {
        let file = storage.require(name, access)?;
        // tmpfs has no sectors, and a commit there takes less time than its parity would.
        let is_tmpfs = file.block_size() < PAGE && file.atomic_write() >= SECTOR;
        Ok(Self {
            file,
            spare: super::open(storage, name, access),
            mender: Mender::new(storage, access),
            origin,
            is_kept_up: access == Access::Write && !is_tmpfs,
            growing: Mutex::new(None),
        })
    }

    /// Takes note of `bytes`, which are at `offset` and now end the file. Its owner begins a new
    /// `turn` whenever it starts the file again. Nothing is synced.
    pub fn cover(&self, turn: u64, offset: u64, bytes: &[u8]) {
        let Some(spare) = self.spare.as_ref().filter(|_| self.is_kept_up) else { return };
        let (mut growing, start) = (self.growing.lock(), offset - self.origin);
        let end = start + bytes.len() as u64;
        // An empty record says that the file ends where its stripe begins.
        let next = end.is_multiple_of(STRIPE).then_some(end..end);
        let covered = pieces(start..end, STRIPE).chain(next).try_for_each(|piece| {
            let (stripe, len) = (piece.start / STRIPE, piece.start % STRIPE);
            let goes_on =
                |it: &Growing| (it.stripe, it.record.turn, it.record.len) == (stripe, turn, len);
            let mut it = match growing.take() {
                Some(it) if goes_on(&it) => it,
                _ => self.begin(turn, stripe, len)?,
            };
            it.add(&bytes[(piece.start - start) as usize..(piece.end - start) as usize]);
            spare.write_at(Record::place(stripe), growing.insert(it).record.as_bytes())
        });
        self.mender.note(covered);
    }

    /// Takes note that nothing has been written in `turn` yet.
    pub fn cover_nothing(&self, turn: u64) {
        self.cover(turn, self.origin, &[]);
    }

    /// The first `len` bytes of a stripe, as they are in the file.
    fn begin(&self, turn: u64, stripe: u64, len: u64) -> Result<Box<Growing>> {
        let (record, mut before) = (Record { turn, ..Record::new_zeroed() }, vec![0; len as usize]);
        let mut growing = Box::new(Growing { stripe, record, last: [0; PAGE] });
        self.file.read_at(self.origin + stripe * STRIPE, &mut before)?;
        growing.add(&before);
        Ok(growing)
    }

    /// Makes the spare durable.
    pub fn sync_spare(&self) {
        self.mender.note(self.spare.iter().try_for_each(|spare| spare.sync()));
    }

    fn record(&self, turn: u64, stripe: u64) -> Option<Record> {
        let mut record = Record::new_zeroed();
        self.spare.as_ref()?.read_at(Record::place(stripe), record.as_mut_bytes()).ok()?;
        (record.turn == turn && record.len <= STRIPE).then_some(record)
    }

    /// Whether the byte at `offset` was written in `turn`, if the spare knows.
    pub fn was_written(&self, turn: u64, offset: u64) -> Option<bool> {
        let at = offset - self.origin;
        self.record(turn, at / STRIPE).map(|record| at % STRIPE < record.len)
    }

    /// Lets `read` go over a part of the file that has failed its checks, with bad pages rebuilt.
    /// If it finds what it wants, a writer puts those pages back. Also says whether there were any.
    pub fn second_try<T>(
        &self,
        turn: u64,
        read: impl FnOnce(&mut SecondTry<'_>) -> Result<Option<T>>,
    ) -> Result<Option<(T, bool)>> {
        let mut second = SecondTry {
            of: self,
            turn,
            rebuilt: BTreeMap::new(),
            may_guess: true,
            has_guessed: false,
        };
        let Some(found) = read(&mut second)? else { return Ok(None) };
        for (&offset, page) in &second.rebuilt {
            self.mender.write_back(|| {
                let len = self.file.size()?.saturating_sub(offset).min(PAGE_BYTES) as usize;
                self.file.write_at(offset, &page[..len])
            })?;
        }
        Ok(Some((found, !second.rebuilt.is_empty())))
    }

    /// The first `len` bytes of a file that has no turns, if `is_sound` takes them as they are or
    /// mended. A writer also brings the spare up to date.
    pub fn read_checked(
        &self,
        len: u64,
        is_sound: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let mut bytes = vec![0; len as usize];
        if !(readable(self.file.read_at(0, &mut bytes))? && is_sound(&bytes)) {
            let again = |it: &mut SecondTry<'_>| {
                it.read_at(0, &mut bytes).map(|()| is_sound(&bytes).then_some(()))
            };
            if self.second_try(0, again)?.is_none() {
                return Ok(None);
            }
            self.mender.report(self.file.path());
        }
        if !bytes.is_empty() {
            self.cover(0, 0, &bytes);
        }
        Ok(Some(bytes))
    }
}

/// The file as its spare says that it should be.
pub struct SecondTry<'a> {
    of: &'a Striped,
    turn: u64,
    /// By their offsets.
    rebuilt: BTreeMap<u64, Box<Page>>,
    /// Whether unreadable bytes are taken for zeros if the spare says that they lie past the end.
    /// After a power cut it may lack the last writes, and so be wrong. At first they are.
    pub may_guess: bool,
    /// Whether any were.
    pub has_guessed: bool,
}

impl SecondTry<'_> {
    /// Fills `buffer`. A page that can be neither read nor rebuilt is an error.
    pub fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let Striped { file, origin, .. } = self.of;
        for piece in pieces(offset..offset + buffer.len() as u64, PAGE_BYTES) {
            let out = &mut buffer[(piece.start - offset) as usize..(piece.end - offset) as usize];
            let (within, at) = (piece.start as usize % PAGE, piece.start - origin);
            let (start, record) =
                (piece.start - within as u64, self.of.record(self.turn, at / STRIPE));
            let rebuilt = record.as_ref().and_then(|record| self.rebuild(start, record));
            if let Err(error) = file.read_at(piece.start, out) {
                // Where the bytes of the page that the spare knows end.
                let known = record.map(|it| piece.start - at % STRIPE + it.len);
                let is_guess = known < Some(file.size()?.min(start + PAGE_BYTES));
                let is_past_the_end = known.is_some_and(|end| end <= piece.start);
                if !is_unreadable(&error)
                    || is_guess && !self.may_guess
                    || rebuilt.is_none() && !is_past_the_end
                {
                    return Err(error);
                }
                self.has_guessed |= is_guess;
                out.fill(0);
            }
            if let Some(page) = rebuilt {
                out.copy_from_slice(&page[within..within + out.len()]);
                self.rebuilt.insert(start, page);
            }
        }
        Ok(())
    }

    /// The page at `offset`, if it is bad and the others of its stripe are not.
    fn rebuild(&self, offset: u64, record: &Record) -> Option<Box<Page>> {
        let Striped { file, origin, .. } = self.of;
        let (first, index) =
            (offset - (offset - origin) % STRIPE, (offset - origin) % STRIPE / PAGE_BYTES);
        let covered =
            |index: u64| record.len.saturating_sub(index * PAGE_BYTES).min(PAGE_BYTES) as usize;
        let is_sound = |page: &Page| {
            checksum::of(&page[..covered(index)]) as u32 == record.checksums[index as usize]
        };
        let (mut page, len) = (Box::new([0; PAGE]), file.size().ok()?.checked_sub(offset)?);
        let is_read = file.read_at(offset, &mut page[..len.min(PAGE_BYTES) as usize]).is_ok();
        if covered(index) == 0 || is_read && is_sound(&page) {
            return None;
        }
        let (mut parity, mut other) = (record.parity, [0; PAGE]);
        for at in (0..record.len.div_ceil(PAGE_BYTES)).filter(|&at| at != index) {
            let other = &mut other[..covered(at)];
            file.read_at(first + at * PAGE_BYTES, other).ok()?;
            xor(&mut parity, other);
        }
        page[..covered(index)].copy_from_slice(&parity[..covered(index)]);
        is_sound(&page).then_some(page)
    }
}
