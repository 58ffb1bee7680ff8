//! What the heap needs from the thread that calls it.

use std::cell::RefCell;
use std::ops::Range;

use pmo::heap::{Fault, Write};

use super::cache::Cache;
use crate::commit::{Key, NONE};

/// The defaults suit a thread that sees every other's stores at once.
pub trait Thread: Copy {
    type Memory: Write<Error = Fault>;

    fn memory(self) -> Self::Memory;

    fn cache(self) -> &'static RefCell<Option<Box<Cache>>>;

    /// Runs `work`, which holds a lock of the heap or the cache, with no signal handler in between.
    #[inline(always)]
    fn critical<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    /// A count that changes when what the thread has freed may go to others, and the region that
    /// must be kept before they use it.
    fn finished(self) -> (u64, Key);

    fn is_kept(self, _region: Key) -> bool {
        true
    }

    /// Takes in what others have published, and depends on `region`.
    fn acquire(self, _region: Key) {}

    /// Lets others see the thread's stores, and returns the region that they then depend on.
    fn release(self) -> Key {
        NONE
    }

    /// Free space has become the thread's. `is_large` says that it is whole blocks for one object.
    fn take_space(self, _space: Range<u64>, _is_large: bool) {}

    /// The program is about to write at `offset`.
    fn expect_write(self, _offset: u64) {}

    /// The blocks of a large object were freed. If `is_huge`, their memory should go back at once.
    fn drop_blocks(self, blocks: Range<u64>, is_huge: bool);
}
