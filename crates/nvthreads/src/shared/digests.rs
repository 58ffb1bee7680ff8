//! Remembers what was committed in an eighth of its size: a keyed hash of each line of 64 bytes.
//!
//! The hash is NH, as in UMAC, folded to 64 bits. Its key is random for each run, so whatever the
//! program stores, a change to a line goes unnoticed about once in 2^63 times.

use std::io;
use std::ops::Range;

use pmo::PAGE;
use pmo::diff::Page;
use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::IntoBytes;

pub const LINE: usize = 64;

pub struct Digests {
    key: [u64; LINE / 8],
    /// By page. One that has always been zero has none.
    pages: Vec<Option<Box<[u64; PAGE / LINE]>>>,
}

/// Sets of the lines of a page.
pub struct Lines {
    pub changed: u64,
    pub were_zero: u64,
}

impl Digests {
    pub fn new() -> io::Result<Self> {
        let mut key = [0; _];
        getrandom(key.as_mut_bytes(), GetRandomFlags::empty())?;
        Ok(Self { key, pages: Vec::new() })
    }

    /// Takes note that `page` now holds `bytes`, and says what that has changed.
    #[inline]
    pub fn update(&mut self, page: usize, bytes: &Page) -> Lines {
        let (zero, mut lines) = (self.of(&[0; LINE]), Lines { changed: 0, were_zero: 0 });
        let new: [_; PAGE / LINE] = std::array::from_fn(|line| self.of(&bytes.as_chunks().0[line]));
        if self.pages.len() <= page {
            self.pages.resize(page + 1, None);
        }
        let known = &mut self.pages[page];
        for (line, (&old, new)) in
            known.as_deref().unwrap_or(&[zero; _]).iter().zip(new).enumerate()
        {
            lines.changed |= u64::from(old != new) << line;
            lines.were_zero |= u64::from(old == zero) << line;
        }
        if lines.changed != 0 {
            **known.get_or_insert_with(|| Box::new(new)) = new;
        }
        lines
    }

    /// Takes note that `pages` are zero. Returns a range with all of them that were not, if any.
    pub fn clear(&mut self, pages: Range<usize>) -> Option<Range<usize>> {
        let used = pages.start..pages.end.min(self.pages.len());
        let count = self.pages.get_mut(used.clone())?.iter_mut().filter_map(Option::take).count();
        (count > 0).then_some(used)
    }

    #[inline(always)]
    fn of(&self, line: &[u8; LINE]) -> u64 {
        let word =
            |at: usize| u64::from_le_bytes(line.as_chunks().0[at]).wrapping_add(self.key[at]);
        let product = |pair: usize| u128::from(word(2 * pair)) * u128::from(word(2 * pair + 1));
        let sum = (0..LINE / 16).map(product).fold(0, u128::wrapping_add);
        sum as u64 ^ (sum >> 64) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_changed_bit_shows_in_its_own_line() {
        let (mut digests, mut page) = (Digests::new().unwrap(), [0; PAGE]);
        assert_eq!(digests.update(3, &page).changed, 0);
        assert_eq!(digests.clear(0..9), None);
        for bit in 0..8 * PAGE {
            page[bit / 8] ^= 1 << (bit % 8);
            let (Lines { changed, were_zero }, line) = (digests.update(3, &page), bit / 8 / LINE);
            assert_eq!(changed, 1 << line);
            assert_eq!(were_zero >> line & 1 == 1, bit % (8 * LINE) == 0);
        }
        assert_eq!(digests.clear(2..9), Some(2..4));
        assert_eq!(digests.update(3, &page).changed, u64::MAX);
    }
}
