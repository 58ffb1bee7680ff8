//! The objects `pack.N`: a list of blocks, and then their bytes without the zeros at the end of each.

use serde::{Deserialize, Serialize};
use storage::{PAGE, checksum};

use crate::error::Result;
use crate::medium::{self, Mirror};
use crate::store::encode;

/// The stream of the store's pages, which are numbered by their keys. The others are files.
pub const PAGES: u64 = 0;
/// A pack is closed at this length.
pub const FULL: u64 = 8 << 20;
/// About what a block takes in the list.
const LISTED: u64 = 20;

/// The length of the blocks of `stream`.
pub fn block_len(stream: u64) -> usize {
    if stream == PAGES { PAGE } else { 4 * PAGE }
}

/// The upper half of a pack's number is that of the mark with which its writer began.
pub fn name(number: u64) -> String {
    format!("pack.{number:016x}")
}

pub fn number_of(object: &str) -> Option<u64> {
    u64::from_str_radix(object.strip_prefix("pack.")?, 16)
        .ok()
        .filter(|&number| name(number) == object)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Block {
    pub stream: u64,
    pub number: u64,
    /// Of the whole block, with its zeros.
    pub checksum: u64,
    pub len: u32,
}

impl Block {
    /// About what it takes in a pack.
    pub fn weight(len: u32) -> u64 {
        u64::from(len) + LISTED
    }
}

/// What a catalog says of a pack.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Label {
    pub number: u64,
    pub len: u64,
    list_len: u64,
    list_checksum: u64,
}

#[derive(Default)]
pub struct Pack {
    pub blocks: Vec<Block>,
    data: Vec<u8>,
}

impl Pack {
    /// Adds a whole block.
    pub fn push(&mut self, stream: u64, number: u64, checksum: u64, bytes: &[u8]) {
        let words = bytes.rchunks(64).take_while(|chunk| **chunk == [0; 64]).count();
        let len = bytes.len() - 64 * words;
        if self.data.is_empty() {
            self.data.reserve(FULL as usize + bytes.len());
        }
        self.blocks.push(Block { stream, number, checksum, len: len as u32 });
        self.data.extend_from_slice(&bytes[..len]);
    }

    pub fn is_full(&self) -> bool {
        self.data.len() as u64 + self.blocks.len() as u64 * LISTED >= FULL
    }

    /// The object, as the pack with `number`.
    pub fn encode(&self, number: u64) -> (Label, Vec<u8>) {
        let list = encode(&self.blocks);
        let (list_len, list_checksum) = (list.len() as u64, checksum::of(&list));
        let bytes = [&list[..], &self.data].concat();
        (Label { number, len: bytes.len() as u64, list_len, list_checksum }, bytes)
    }

    /// Reads and verifies one. `None` if it is missing or damaged.
    pub fn get(mirror: &dyn Mirror, label: &Label) -> Result<Option<Self>> {
        let decode = |mut bytes: Vec<u8>| {
            let blocks = label.decode_list(&bytes).filter(|_| bytes.len() as u64 == label.len)?;
            bytes.drain(..label.list_len as usize);
            let total: usize = blocks.iter().map(|block| block.len as usize).sum();
            let pack =
                Some(Self { blocks, data: bytes }).filter(|pack| pack.data.len() == total)?;
            let verify = |block: &Block, bytes: &[u8]| {
                (checksum::of(bytes) == block.checksum).then_some(()).ok_or(())
            };
            pack.each(verify).ok().and(Some(pack))
        };
        Ok(medium::get(mirror, &name(label.number), None)?.and_then(decode))
    }

    /// Hands over each block, with its zeros.
    pub fn each<E>(&self, mut visit: impl FnMut(&Block, &[u8]) -> Result<(), E>) -> Result<(), E> {
        let (mut rest, mut whole) = (&self.data[..], Vec::new());
        self.blocks.iter().try_for_each(|block| {
            whole.clear();
            whole.extend_from_slice(
                rest.split_off(..block.len as usize).expect("the lengths add up"),
            );
            whole.resize(block_len(block.stream), 0);
            visit(block, &whole)
        })
    }
}

impl Label {
    /// Reads and verifies only the pack's list. `None` if it is missing or damaged.
    pub fn get_list(&self, mirror: &dyn Mirror) -> Result<Option<Vec<Block>>> {
        let bytes = medium::get(mirror, &name(self.number), Some(self.list_len))?;
        Ok(bytes.and_then(|bytes| self.decode_list(&bytes)))
    }

    fn decode_list(&self, bytes: &[u8]) -> Option<Vec<Block>> {
        let list = bytes
            .get(..self.list_len as usize)
            .filter(|list| checksum::of(list) == self.list_checksum)?;
        let blocks: Vec<Block> = postcard::from_bytes(list).ok()?;
        blocks.iter().all(|block| block.len as usize <= block_len(block.stream)).then_some(blocks)
    }
}
