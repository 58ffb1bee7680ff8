//! A frame: a header and items, written with one call and starting on a block of its own.

use std::mem::offset_of;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Item;
use crate::storage::File;
use crate::storage::spare::SecondTry;
use crate::store::header::Counters;
use crate::store::seal::{Seal, Sealer};
use crate::{Error, PAGE, Result, checksum};

/// The size of the largest frame.
pub(super) const MAX_FRAME: usize = 1 << 20;
pub(super) const HEADER: usize = size_of::<Frame>();
const _: () = assert!(HEADER == 120);

/// A place between frames, with what a frame there must name as its predecessor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::store) struct Mark {
    pub generation: u64,
    pub offset: u64,
    chain: [u8; 16],
}

impl Mark {
    pub fn start(generation: u64) -> Self {
        Self { generation, offset: PAGE as u64, chain: [0; 16] }
    }

    /// Whether the next frame can be written without harm to the one before.
    pub fn ends_block(self, log: &dyn File) -> bool {
        self.offset.is_multiple_of(log.block_size() as u64)
    }
}

/// What the end of a frame means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum Ending {
    /// Nothing: the commit goes on in the next frame.
    More,
    /// Everything up to here counts.
    Commit,
    /// Everything up to here counts if this transaction over several stores was decided.
    Prepare(u64),
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Frame {
    generation: u64,
    offset: u64,
    /// When this frame was written, all before this offset was committed and synced.
    pub committed: u64,
    len: u32,
    ending: u16,
    /// The zeros after the items.
    padding: u16,
    transaction: u64,
    pub counters: Counters,
    chain: [u8; 16],
    seal: Seal,
    checksum: u64,
}

impl Frame {
    /// Fills in the header of `bytes`, whose items follow it, and returns the mark after the frame,
    /// which is padded to a multiple of `block`.
    pub fn seal(
        bytes: &mut [u8],
        (at, block): (Mark, usize),
        committed: u64,
        (ending, counters): (Ending, Counters),
        sealer: &Sealer,
    ) -> Mark {
        let end = at.offset + bytes.len() as u64;
        let padding = (end.next_multiple_of(block as u64) - end) as u16;
        let (header, items) = bytes.split_at_mut(HEADER);
        let (ending, transaction) = match ending {
            Ending::More => (0, 0),
            Ending::Commit => (1, 0),
            Ending::Prepare(transaction) => (2, transaction),
        };
        let Mark { generation, offset, chain } = at;
        let (len, seal) = (items.len() as u32, Seal::hole());
        let mut frame = Self {
            generation,
            offset,
            committed,
            len,
            ending,
            padding,
            transaction,
            counters,
            chain,
            seal,
            checksum: 0,
        };
        frame.seal = sealer.batch().seal(frame.sealed_part(), items);
        frame.checksum = frame.expected_checksum();
        header.copy_from_slice(frame.as_bytes());
        frame.end()
    }

    /// The header that `bytes` begin with, if it is sound and was written for this place.
    pub fn parse(bytes: &[u8], generation: u64, offset: u64) -> Option<Self> {
        let (frame, _) = Self::read_from_prefix(bytes).ok()?;
        let placed = (frame.generation, frame.offset) == (generation, offset);
        (placed && frame.checksum == frame.expected_checksum() && frame.size() <= MAX_FRAME + PAGE)
            .then_some(frame)
    }

    /// The header and items of the frame that `bytes` begin with, if it is whole and follows `at`.
    pub fn open<'a>(bytes: &'a mut [u8], at: Mark, sealer: &Sealer) -> Option<(Self, &'a [u8])> {
        let frame = Self::parse(bytes, at.generation, at.offset)?;
        let items = &mut bytes.get_mut(..frame.size())?[HEADER..][..frame.len as usize];
        (frame.chain == at.chain && sealer.opener().open(frame.sealed_part(), items, &frame.seal))
            .then_some((frame, items))
    }

    /// Like `open`, for a frame of a log of `len` bytes that has failed that or could not be read.
    pub fn mend(
        file: &mut SecondTry<'_>,
        (at, len): (Mark, u64),
        sealer: &Sealer,
    ) -> Result<Option<(Self, Vec<u8>)>> {
        let room = len.saturating_sub(at.offset);
        let mut bytes = vec![0; room.min(HEADER as u64) as usize];
        file.read_at(at.offset, &mut bytes)?;
        let frame = Self::parse(&bytes, at.generation, at.offset);
        let Some(size) = frame.map(|it| it.size()).filter(|&size| size as u64 <= room) else {
            return Ok(None);
        };
        bytes.resize(size, 0);
        file.read_at(at.offset, &mut bytes)?;
        Ok(Self::open(&mut bytes, at, sealer).map(|(frame, items)| (frame, items.to_vec())))
    }

    /// Its length with padding.
    pub fn size(&self) -> usize {
        HEADER + self.len as usize + usize::from(self.padding)
    }

    pub fn end(&self) -> Mark {
        let offset = self.offset + self.size() as u64;
        Mark { generation: self.generation, offset, chain: self.seal.tag }
    }

    pub fn ending(&self) -> Option<Ending> {
        match self.ending {
            0 => Some(Ending::More),
            1 => Some(Ending::Commit),
            2 => Some(Ending::Prepare(self.transaction)),
            _ => None,
        }
    }

    fn sealed_part(&self) -> &[u8] {
        &self.as_bytes()[..offset_of!(Self, seal)]
    }

    fn expected_checksum(&self) -> u64 {
        checksum::of(&self.as_bytes()[..offset_of!(Self, checksum)])
    }
}

/// Calls `visit` for each item of the frame at `offset`.
pub(super) fn each_item(
    mut items: &[u8],
    log: &dyn File,
    offset: u64,
    mut visit: impl FnMut(Item<'_>) -> Result<()>,
) -> Result<()> {
    while !items.is_empty() {
        visit(Item::decode(&mut items).ok_or_else(|| damaged(log, offset))?)?;
    }
    Ok(())
}

pub(super) fn damaged(log: &dyn File, offset: u64) -> Error {
    Error::damaged(log.path(), format!("the commit at byte {offset} fails its integrity check"))
}
