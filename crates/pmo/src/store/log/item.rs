//! What a frame holds: changes to pages, each after a word with its kind and length.

use std::ops::Range;

use crate::diff::{self, Malformed, Page};
use crate::store::MAX_PAGES;

const DIFF: u32 = 1;
const WHOLE: u32 = 2;
const DISCARD: u32 = 3;

/// One change.
#[derive(Clone)]
pub(in crate::store) enum Item<'a> {
    /// A page's number and its encoded diff, which begins with that number.
    Diff(u64, &'a [u8]),
    /// A page's number and all its bytes.
    Whole(u64, &'a Page),
    /// Pages that become zero.
    Discard(Range<u64>),
}

impl<'a> Item<'a> {
    pub fn pages(&self) -> Range<u64> {
        match self {
            Self::Diff(page, _) | Self::Whole(page, _) => *page..page.saturating_add(1),
            Self::Discard(pages) => pages.clone(),
        }
    }

    pub fn encoded_len(&self) -> usize {
        16 + match self {
            Self::Diff(_, record) => record.len() - 8,
            Self::Whole(_, bytes) => bytes.len(),
            Self::Discard(_) => 8,
        }
    }

    /// Fills `out`, which has `encoded_len` bytes.
    pub fn encode(&self, out: &mut [u8]) {
        let (kind, body): (u32, &[u8]) = match self {
            Self::Diff(_, record) => (DIFF, &record[8..]),
            Self::Whole(_, bytes) => (WHOLE, *bytes),
            Self::Discard(pages) => (DISCARD, &pages.end.to_le_bytes()),
        };
        out[..4].copy_from_slice(&kind.to_le_bytes());
        out[4..8].copy_from_slice(&(8 + body.len() as u32).to_le_bytes());
        out[8..16].copy_from_slice(&self.pages().start.to_le_bytes());
        out[16..].copy_from_slice(body);
    }

    /// Takes the first item off `bytes`.
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let (kind, rest) = bytes.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        let body;
        (body, *bytes) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        let (page, rest) = body.split_first_chunk()?;
        let page = u64::from_le_bytes(*page);
        let item = match u32::from_le_bytes(*kind) {
            DIFF => Self::Diff(page, body),
            WHOLE => Self::Whole(page, rest.try_into().ok()?),
            DISCARD => Self::Discard(page..u64::from_le_bytes(rest.try_into().ok()?)),
            _ => return None,
        };
        (page < item.pages().end && item.pages().end <= MAX_PAGES).then_some(item)
    }

    /// Makes the change to `page`, one of its pages.
    pub fn apply(&self, page: &mut Page) -> Result<(), Malformed> {
        match self {
            Self::Diff(_, bytes) => diff::records(bytes).next().ok_or(Malformed)??.apply(page),
            Self::Whole(_, bytes) => *page = **bytes,
            Self::Discard(_) => page.fill(0),
        }
        Ok(())
    }
}
