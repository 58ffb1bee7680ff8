//! The checksum of every stored format: XXH3, from a crate that picks AVX2 at run time.

use std::hash::Hasher;

use twox_hash::{XxHash3_64, XxHash3_128};

/// The 64-bit checksum of `bytes`.
pub fn of(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// A checksum that also depends on `seed`: a page's place, or the checksum before it in a chain.
pub fn seeded(seed: u64, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(seed, bytes)
}

/// Like `seeded`, with 128 bits.
pub fn wide(seed: u64, bytes: &[u8]) -> u128 {
    XxHash3_128::oneshot_with_seed(seed, bytes)
}

/// The same as [`of`], for bytes that come in pieces.
#[derive(Clone, Default)]
pub struct Stream(XxHash3_64);

impl Stream {
    /// Adds the next piece.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    /// The checksum of the pieces so far.
    pub fn digest(&self) -> u64 {
        self.0.finish()
    }
}
