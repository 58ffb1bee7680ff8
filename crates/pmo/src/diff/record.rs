//! Reading encoded diffs, which may come from a damaged or hostile file.

use super::{HEADER, LINE, Page, Path, WORD};

/// Bytes that are not a sequence of whole diffs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a page diff is cut short")]
pub struct Malformed;

/// One page's encoded diff, known to be whole.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a>(pub(super) &'a [u8]);

/// The diffs in `bytes`, in order. An error is the last item.
#[inline]
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = Result<Record<'_>, Malformed>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let split = length(bytes).and_then(|length| bytes.split_at_checked(length));
        bytes = split.map_or(&[], |(_, rest)| rest);
        Some(split.map(|(first, _)| Record(first)).ok_or(Malformed))
    })
}

impl<'a> Record<'a> {
    /// The diff whose [`bytes`](Self::bytes) these are. With any others, using it may panic.
    #[inline]
    pub fn encoded(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The number of the page.
    #[inline]
    pub fn page(&self) -> u64 {
        word(self.0, 0).unwrap_or_default()
    }

    /// Whether it changes no line.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.len() == HEADER
    }

    /// The encoding.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Appends the same changes to `out` as a diff of another page.
    #[inline]
    pub fn append_as(&self, page: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(&page.to_le_bytes());
        out.extend_from_slice(&self.0[WORD..]);
    }

    /// Stores the changed bytes in `page`.
    #[inline]
    pub fn apply(&self, page: &mut Page) {
        Path::best().apply(self, page);
    }

    /// Each changed line: its index, its byte mask and its packed words.
    #[inline(always)]
    pub(super) fn lines(&self) -> impl Iterator<Item = (usize, u64, &'a [u8])> {
        let mut rest = &self.0[HEADER..];
        set_bits(word(self.0, WORD).unwrap_or_default()).map(move |line| {
            let mask = word(rest, 0).unwrap_or_default();
            let words;
            (words, rest) = rest[WORD..].split_at(packed_length(mask));
            (line, mask, words)
        })
    }
}

#[inline]
fn length(bytes: &[u8]) -> Option<usize> {
    let lines = word(bytes, WORD)?.count_ones();
    (0..lines).try_fold(HEADER, |at, _| Some(at + WORD + packed_length(word(bytes, at)?)))
}

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The size of the words that follow `mask`.
#[inline(always)]
pub(super) fn packed_length(mask: u64) -> usize {
    // The branch is for speed: predicted, it lets a walk over dense diffs run ahead of its loads.
    if has_all_words(mask) {
        return LINE;
    }
    (nonzero_bytes(mask) >> 7).wrapping_mul(0x0101_0101_0101_0101) as usize >> 56 << 3
}

/// Whether `mask` selects a byte of each word. In a page that was overwritten, nearly all masks do,
/// while many lack some byte that happened to stay the same.
#[inline(always)]
pub(super) fn has_all_words(mask: u64) -> bool {
    const EACH: u64 = 0x0101_0101_0101_0101;
    mask.wrapping_sub(EACH) & !mask & EACH << 7 == 0
}

/// Keeps the top bit of each byte that is not zero, and clears all else.
#[inline(always)]
fn nonzero_bytes(word: u64) -> u64 {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    (((word & LOW) + LOW) | word) & !LOW
}

/// One bit for each byte of `word`, set where the byte is not zero.
#[inline(always)]
pub(super) fn bit_per_byte(word: u64) -> u8 {
    (nonzero_bytes(word).wrapping_mul(0x0002_0408_1020_4081) >> 56) as u8
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub(super) fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        position
    })
}
