//! The checksum of every stored format: XXH3.

use xxhash_rust::xxh3;

/// The 64-bit checksum of `bytes`.
pub fn of(bytes: &[u8]) -> u64 {
    xxh3::xxh3_64(bytes)
}

/// A checksum that also depends on `seed`: a page's place, or the checksum before it in a chain.
pub fn seeded(seed: u64, bytes: &[u8]) -> u64 {
    xxh3::xxh3_64_with_seed(bytes, seed)
}
