//! Page diffs: the one encoding of "these bytes changed" that threads, the log and pools share.
//!
//! An encoded diff is a sequence of little-endian 64-bit words:
//!
//! | Words | Meaning |
//! |---|---|
//! | 1 | the page's number |
//! | 1 | a bitmap of the page's 64-byte lines that changed |
//! | per changed line, 1 | a mask of the line's bytes that changed |
//! | and 1 to 8 | those words of the line that have a changed byte, unchanged bytes as zero |
//!
//! `lanes` has the operations on one line for each instruction set, `kernels` builds the
//! operations on a page from them, and [`Path`] picks an instruction set at run time.

mod kernels;
mod lanes;
mod path;
mod record;
#[cfg(test)]
mod tests;

pub use path::Path;
pub use record::{Malformed, Record, records};

use crate::PAGE;

/// The bytes of one page.
pub type Page = [u8; PAGE];

const LINE: usize = 64;
const LINES: usize = PAGE / LINE;
const WORD: usize = 8;
const HEADER: usize = 2 * WORD;

/// The size of the largest encoded diff.
pub const MAX_RECORD: usize = HEADER + LINES * (WORD + LINE);

/// A byte that two writers changed, neither having seen the other's change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Conflict {
    /// The byte's offset in its page.
    pub offset: usize,
}

/// Changes to one page, gathered so that a byte written many times is encoded once.
#[derive(Clone)]
pub struct Changes {
    bytes: Page,
    masks: [u64; LINES],
}

impl Default for Changes {
    fn default() -> Self {
        Self { bytes: [0; PAGE], masks: [0; LINES] }
    }
}

impl Changes {
    /// Adds a later diff of the same page.
    pub fn add(&mut self, record: &Record<'_>) {
        Path::best().gather(record, self);
    }

    /// Appends everything gathered to `out` as a diff of `page`, and starts afresh.
    pub fn drain(&mut self, page: u64, out: &mut Vec<u8>) {
        let mut buffer = [0; MAX_RECORD];
        let length = Path::best().encode_changes(page, self, &mut buffer);
        out.extend_from_slice(&buffer[..length]);
        self.masks = [0; LINES];
    }
}

/// Appends the diff that turns `old` into `new`, if they differ, and says whether they do.
pub fn encode(page: u64, old: &Page, new: &Page, out: &mut Vec<u8>) -> bool {
    let mut buffer = [0; MAX_RECORD];
    let record = Path::best().encode(page, old, new, &mut buffer);
    record.inspect(|record| out.extend_from_slice(record.bytes())).is_some()
}

/// Appends diffs that store `bytes` at byte `offset` of the memory, whatever is there now.
pub fn encode_bytes(mut offset: u64, mut bytes: &[u8], out: &mut Vec<u8>) {
    let mut changes = Changes::default();
    while !bytes.is_empty() {
        let start = offset as usize % PAGE;
        let (piece, rest) = bytes.split_at(bytes.len().min(PAGE - start));
        let end = start + piece.len();
        changes.bytes[start..end].copy_from_slice(piece);
        for line in start / LINE..end.div_ceil(LINE) {
            let from = start.saturating_sub(line * LINE);
            let to = (end - line * LINE).min(LINE);
            changes.masks[line] = (u64::MAX >> (LINE - (to - from))) << from;
        }
        changes.drain(offset / PAGE as u64, out);
        offset += piece.len() as u64;
        bytes = rest;
    }
}
