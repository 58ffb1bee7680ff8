//! A sparse file in memory, and the changes that can be made to it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::PAGE;
use crate::ranges::pieces;

const BLOCK: u64 = PAGE as u64;

/// One change to a file.
#[derive(Clone)]
pub(super) enum Change {
    Write(u64, Arc<[u8]>),
    Extend(u64),
    SetLen(u64),
    Punch(Range<u64>),
}

/// A file's bytes. Copies share their blocks.
#[derive(Clone, Default)]
pub(super) struct Content {
    pub len: u64,
    pub blocks: BTreeMap<u64, Arc<[u8; PAGE]>>,
}

/// `range` as indices into a slice that starts at `base`.
pub(super) fn within(range: &Range<u64>, base: u64) -> Range<usize> {
    (range.start - base) as usize..(range.end - base) as usize
}

impl Content {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(offset, bytes) => self.write(*offset, bytes),
            Change::Extend(len) => self.len = self.len.max(*len),
            Change::SetLen(len) => {
                self.punch(*len..self.len);
                self.len = *len;
            }
            Change::Punch(range) => self.punch(range.clone()),
        }
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        for piece in pieces(offset..offset + bytes.len() as u64, BLOCK) {
            let index = piece.start / BLOCK;
            let block = self.blocks.entry(index).or_insert_with(|| Arc::new([0; PAGE]));
            Arc::make_mut(block)[within(&piece, index * BLOCK)]
                .copy_from_slice(&bytes[within(&piece, offset)]);
            self.len = self.len.max(piece.end);
        }
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) {
        for piece in pieces(offset..offset + buffer.len() as u64, BLOCK) {
            let index = piece.start / BLOCK;
            let block = self.blocks.get(&index).map_or(&[0; PAGE], |block| block);
            buffer[within(&piece, offset)].copy_from_slice(&block[within(&piece, index * BLOCK)]);
        }
    }

    /// The parts of `range` that are not holes, block by block.
    pub fn data(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.blocks
            .range(range.start / BLOCK..)
            .map(move |(index, _)| {
                range.start.max(index * BLOCK)..range.end.min((index + 1) * BLOCK)
            })
            .take_while(|piece| !piece.is_empty())
    }

    pub fn punch(&mut self, range: Range<u64>) {
        for piece in self.data(range).collect::<Vec<_>>() {
            let index = piece.start / BLOCK;
            if piece.end - piece.start == BLOCK {
                self.blocks.remove(&index);
            } else if let Some(block) = self.blocks.get_mut(&index) {
                Arc::make_mut(block)[within(&piece, index * BLOCK)].fill(0);
            }
        }
    }
}
