//! Pools: named heaps of objects that refer to each other by ObjectID and outlive their programs.
//!
//! | Module | Its job |
//! |---|---|
//! | `home` | pools as directories: names, ids, permissions, holds, decisions |
//! | `attach`, `attachment`, `process` | the pools that this process has attached |
//! | `memory` | a pool's addresses, and which of its pages were written |
//! | `writer`, `header` | allocation, undo, commits and compaction in one pool |
//! | `layout`, `survey` | where ObjectIDs are; what refers to what; collection |
//! | `guard` | checking a range against the allocator's records |
//! | `upkeep` | snapshots and compaction of an attached pool |
//! | `permit` | opening a guarded pool to a thread |
//! | `transaction` | a thread's transaction over any pools |
//! | `raw` | the untyped interface of pmo.h |
//! | `typed` | the safe Rust interface |
//! | `space` | pools that hold addresses, and take turns at one |

mod attach;
mod attachment;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod guard;
mod header;
mod home;
mod layout;
mod memory;
mod options;
mod permit;
mod process;
#[doc(hidden)]
pub mod raw;
mod space;
mod survey;
#[cfg(test)]
mod tests;
mod transaction;
pub(crate) mod typed;
mod upkeep;
mod writer;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

pub use home::{Home, Info, Usage};
pub use layout::Fields;
pub use options::Options;
#[doc(hidden)]
pub use space::Views;
pub use space::{SpaceId, Spaces};
pub use survey::{BlockUse, CollectOptions, Collection, Dangling, Garbage, Unread};
pub use writer::{CompactOptions, Compaction};

use self::attachment::Attachment;
use crate::heap::{BLOCK, Fault};
use crate::{Error, Result};

/// The size of the largest pool.
pub const MAX_SIZE: u64 = 1 << 32;
/// The limit of every space: room for a variable of 1 TiB, and for the records of more.
const SPACE_LIMIT: u64 = (1 << 40) + (1 << 30);
/// The lowest limit that a pool can have.
pub const MIN_LIMIT: u64 = 4 * BLOCK;

/// An attached pool, which threads may share. Dropping the last handle on a pool detaches it.
pub struct Pool {
    attachment: Arc<Attachment>,
    /// The pools that ObjectIDs led to from here.
    followed: Mutex<BTreeMap<u32, Arc<Attachment>>>,
}

impl Pool {
    /// Attaches the pool `name` in [`Home::from_env`] for writing, and makes it if need be.
    pub fn open(name: &str) -> Result<Self> {
        Self::options().open(name)
    }

    /// Options for another way of opening.
    pub fn options<'a>() -> Options<'a> {
        Options::default()
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.attachment.name
    }

    /// The upper half of its ObjectIDs.
    pub fn id(&self) -> u32 {
        self.attachment.id()
    }

    /// Like dropping it, but reports a failure to close its files. Every commit stays either way.
    pub fn detach(self) -> Result<()> {
        Arc::into_inner(self.attachment).map_or(Ok(()), |mut pool| pool.close())
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Pool").field(&self.attachment.directory).finish()
    }
}

fn heap_error(directory: &Path, fault: Fault) -> Error {
    Error::damaged(directory, fault.to_string())
}
