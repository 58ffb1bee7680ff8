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

pub use lanes::Racing;
pub use path::Path;
pub use record::{Malformed, Record, records};

use crate::PAGE;
use crate::ranges::pieces;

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

/// A page that has changed.
#[derive(Clone, Copy)]
pub struct Changed<'a> {
    /// Its number.
    pub page: u64,
    /// What it holds now.
    pub bytes: &'a Page,
    /// What [`Path::changed_lines`] said of it.
    pub lines: u64,
}

/// Changes to one page, gathered so that a byte written many times is encoded once.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct Changes {
    bytes: Page,
    masks: [u64; LINES],
    /// A bit for each mask that is not zero.
    lines: u64,
}

impl Default for Changes {
    fn default() -> Self {
        Self { bytes: [0; PAGE], masks: [0; LINES], lines: 0 }
    }
}

impl Changes {
    /// Adds a later diff of the same page.
    #[inline]
    pub fn add(&mut self, record: &Record<'_>) {
        Path::best().gather(record, self);
    }

    /// Appends everything gathered to `out` as a diff of `page`, and starts afresh.
    pub fn drain(&mut self, page: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + HEADER + self.lines.count_ones() as usize * (WORD + LINE), 0);
        let length = Path::best().encode_changes(page, self, &mut out[start..]);
        out.truncate(start + length);
        record::set_bits(std::mem::take(&mut self.lines)).for_each(|line| self.masks[line] = 0);
    }
}

/// Appends the diff that turns `old` into `new`, if they differ, and says whether they do.
pub fn encode(page: u64, old: &Page, new: &Page, out: &mut Vec<u8>) -> bool {
    let mut buffer = [0; MAX_RECORD];
    let record = Path::best().encode(page, old, new, &mut buffer);
    record.inspect(|record| out.extend_from_slice(record.bytes())).is_some()
}

/// Encodes the diff of `page` that changes nothing.
pub fn encode_empty(page: u64, out: &mut [u8; MAX_RECORD]) -> Record<'_> {
    out[..HEADER].copy_from_slice(&u128::from(page).to_le_bytes());
    Record(&out[..HEADER])
}

/// Like [`encode_bytes`], for bytes within one aligned word. Allocates nothing.
#[inline]
pub fn encode_in_word<'a>(offset: u64, bytes: &[u8], out: &'a mut [u8; MAX_RECORD]) -> Record<'a> {
    let (page, at, mut word) = (offset / PAGE as u64, offset as usize % PAGE, [0; WORD]);
    word[at % WORD..][..bytes.len()].copy_from_slice(bytes);
    let [page, lines, mask] =
        [page, 1 << (at / LINE), ones(at % LINE, bytes.len())].map(u64::to_le_bytes);
    let out = &mut out[..HEADER + 2 * WORD];
    out.copy_from_slice([page, lines, mask, word].as_flattened());
    Record(out)
}

/// Appends diffs that store `bytes` at byte `offset` of the memory, whatever is there now.
pub fn encode_bytes(offset: u64, bytes: &[u8], out: &mut Vec<u8>) {
    for piece in pieces(offset..offset + bytes.len() as u64, PAGE as u64) {
        let line_of = |at: u64| at as usize % PAGE / LINE;
        let (first, last) = (line_of(piece.start), line_of(piece.end - 1));
        out.reserve(HEADER + (last + 1 - first) * (WORD + LINE));
        out.extend((piece.start / PAGE as u64).to_le_bytes());
        out.extend(ones(first, last + 1 - first).to_le_bytes());
        for line in pieces(piece, LINE as u64) {
            let (from, len) = (line.start as usize % LINE, (line.end - line.start) as usize);
            out.extend(ones(from, len).to_le_bytes());
            out.extend(&[0; WORD][..from % WORD]);
            out.extend(&bytes[(line.start - offset) as usize..][..len]);
            out.extend(&[0; WORD][..(from + len).next_multiple_of(WORD) - from - len]);
        }
    }
}

/// `count` set bits, at least one, from bit `first` on.
fn ones(first: usize, count: usize) -> u64 {
    u64::MAX >> (u64::BITS as usize - count) << first
}
