//! The checksum of every stored format: XXH3, from a crate that picks AVX2 at run time.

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
pub(crate) fn wide(seed: u64, bytes: &[u8]) -> u128 {
    XxHash3_128::oneshot_with_seed(seed, bytes)
}
