//! Memory that survives.

pub mod diff;
pub mod heap;

/// The unit of tracking, diffing and checksumming, in bytes.
pub const PAGE: usize = 4096;
