//! The first page of the log: two copies of the header, which says what the other files hold. A
//! third is in the log's spare, since one bad sector can take the whole page.

use std::mem::offset_of;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::seal::{Seal, Sealer};
use crate::storage::spare::{Striped, readable};
use crate::storage::{Access, File, SECTOR, Storage};
use crate::{Error, PAGE, Result, checksum};

pub(crate) const LOG: &str = "log";
pub(crate) const IMAGE: &str = "image";
pub(super) const SEALS: &str = "seals";
pub(super) const SEALS_SPARE: &str = "seals.spare";

/// How many pages a store can hold.
pub const MAX_PAGES: u64 = 1 << 35;
/// Each run of this many pages has its own image file, made when it is first needed.
pub const SEGMENT_PAGES: u64 = 1 << 29;

const MAGIC: [u8; 8] = *b"nvt-log\n";
const VERSION: u32 = 1;
const COPY: usize = PAGE / 2;

/// The last user closed the store.
pub(super) const CLEAN: u32 = 1;
const ENCRYPTED: u32 = 2;
/// With `CLEAN`: the seals file is zero outside the tree.
pub(super) const TIDY: u32 = 4;

/// Bytes that the store's user keeps in the header, authenticated but not encrypted.
pub(crate) type Label = [u8; 64];

/// What a store has done since it was made.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Counters {
    /// Sections committed.
    pub commits: u64,
    /// Bytes of committed diffs.
    pub logged_bytes: u64,
    /// Syncs that made commits durable; those of checkpoints, opening and closing are not counted.
    pub syncs: u64,
}

impl Counters {
    pub(super) fn after_sync(self) -> Self {
        Self { syncs: self.syncs.saturating_add(1), ..self }
    }
}

/// What a header tells without the key, unauthenticated.
pub(crate) struct Summary {
    pub label: Label,
    pub encrypted: bool,
    pub clean: bool,
    pub sequence: u64,
}

pub(super) fn open_log(storage: &dyn Storage, access: Access) -> Result<Striped> {
    Striped::open(storage, LOG, PAGE as u64, access)
}

pub(crate) fn summary(storage: &dyn Storage) -> Result<Summary> {
    let (header, copies) = Header::read(&open_log(storage, Access::Read)?)?;
    Ok(Summary {
        label: header.label,
        encrypted: header.is_encrypted(),
        clean: header.has(CLEAN) && copies > 0,
        sequence: header.sequence,
    })
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Header {
    magic: [u8; 8],
    version: u32,
    pub flags: u32,
    /// Counts the writes of the header.
    pub sequence: u64,
    /// Marks the frames written since the last checkpoint.
    pub generation: u64,
    /// The log has committed frames at least up to here.
    pub committed: u64,
    /// The log file is at least this long.
    pub log_len: u64,
    /// The image has this many pages.
    pub extent: u64,
    /// As of the start of the log.
    pub counters: Counters,
    pub root: Seal,
    pub label: Label,
    seal: Seal,
    checksum: u64,
}

const _: () = assert!(size_of::<Header>() == 216 && cfg!(target_endian = "little"));

impl Header {
    pub fn new(label: Label, sealer: &Sealer) -> Self {
        let flags = if sealer.encrypts() { ENCRYPTED } else { 0 };
        let mut header =
            Self { magic: MAGIC, version: VERSION, flags, label, ..Self::new_zeroed() };
        header.start_generation();
        header.log_len = header.committed;
        header
    }

    /// Empties the log.
    pub fn start_generation(&mut self) {
        self.generation = crate::random::unique();
        self.committed = PAGE as u64;
    }

    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags == flags
    }

    pub fn is_encrypted(&self) -> bool {
        self.has(ENCRYPTED)
    }

    /// The newest sound copy, not yet authenticated, and how many of the log's own two are sound.
    pub fn read(striped: &Striped) -> Result<(Self, usize)> {
        let (log, mut page) = (&*striped.file, [0; PAGE]);
        let len = if readable(log.read_at(0, &mut page))? { PAGE } else { 0 };
        let copies: Vec<Self> = page[..len].chunks(COPY).filter_map(Self::parse).collect();
        let newest = copies.iter().copied().max_by_key(|header| header.sequence);
        let Some(newest) = newest.or_else(|| Self::read_spare(striped)) else {
            return Err(Error::damaged(log.path(), "it has no valid header"));
        };
        if newest.version > VERSION {
            let path = log.path().into();
            return Err(Error::Newer { path, found: newest.version, supported: VERSION });
        }
        if newest.version == 0 || newest.flags & !(CLEAN | ENCRYPTED | TIDY) != 0 {
            return Err(Error::damaged(log.path(), "its header has an unknown version or flag"));
        }
        Ok((newest, copies.len()))
    }

    pub fn read_spare(log: &Striped) -> Option<Self> {
        let mut copy = [0; COPY];
        log.spare.as_ref()?.read_at(0, &mut copy).ok()?;
        Self::parse(&copy)
    }

    /// Copies a header that has been written to the log's spare, durably.
    pub fn write_spare(&self, spare: &dyn File) -> Result<()> {
        let mut page = [0; PAGE];
        page[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        spare.write_at(0, &page).and_then(|()| spare.sync())
    }

    fn parse(copy: &[u8]) -> Option<Self> {
        let (header, padding) = Self::read_from_prefix(copy).ok()?;
        let sound = header.magic == MAGIC && header.checksum == header.expected_checksum();
        (sound && padding.iter().all(|&byte| byte == 0)).then_some(header)
    }

    pub fn authenticate(&self, log: &dyn File, sealer: &Sealer) -> Result<()> {
        let cause = match (self.is_encrypted(), sealer.encrypts()) {
            (true, false) => "it is encrypted, and no key was given",
            (false, true) => "a key was given, but it is not encrypted",
            _ if sealer.opener().open(self.sealed_part(), &mut [], &self.seal) => return Ok(()),
            (true, true) => "the key is wrong, or the header was forged",
            (false, false) => return Err(Error::damaged(log.path(), "its header was altered")),
        };
        Err(Error::Key { path: log.path().parent().unwrap_or(log.path()).into(), cause })
    }

    /// Writes both copies, so that a power cut leaves at least one sound. The caller syncs.
    pub fn write(&mut self, log: &dyn File, sealer: &Sealer) -> Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        self.seal = sealer.batch().seal(self.sealed_part(), &mut []);
        self.checksum = self.expected_checksum();
        let mut page = [0; PAGE];
        for copy in page.chunks_mut(COPY) {
            copy[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        }
        if log.atomic_write() >= SECTOR {
            return log.write_at(0, &page);
        }
        // An earlier power cut may have torn one copy: that one must go first.
        let mut first = [0; COPY];
        let first_is_sound = log.read_at(0, &mut first).is_ok() && Self::parse(&first).is_some();
        for offset in if first_is_sound { [COPY, 0] } else { [0, COPY] } {
            log.write_at(offset as u64, &page[..COPY])?;
            log.sync()?;
        }
        Ok(())
    }

    fn sealed_part(&self) -> &[u8] {
        &self.as_bytes()[..offset_of!(Self, seal)]
    }

    fn expected_checksum(&self) -> u64 {
        checksum::of(&self.as_bytes()[..offset_of!(Self, checksum)])
    }
}
