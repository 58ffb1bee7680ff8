//! How large a pool can be.

use crate::heap::BLOCK;

/// The size of the largest pool.
pub const MAX_SIZE: u64 = 1 << 32;
/// The limit of every space: room for a variable of 1 TiB, and for the records of more.
pub(super) const SPACE_LIMIT: u64 = (1 << 40) + (1 << 30);
/// The lowest limit that a pool can have.
pub const MIN_LIMIT: u64 = 4 * BLOCK;
