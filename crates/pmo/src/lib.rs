//! Memory that survives.

pub mod checksum;
pub mod diff;
pub mod directory;
mod error;
pub mod heap;
pub mod storage;
pub mod store;

pub use error::{Error, Result};

/// The unit of tracking, diffing and checksumming, in bytes.
pub const PAGE: usize = 4096;
