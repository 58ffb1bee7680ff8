//! Pools: named heaps of objects that refer to each other by ObjectID and outlive their programs.
//!
//! Each row uses only those above it.
//!
//! | Module | Its job |
//! |---|---|
//! | `limits`, `header`, `layout` | a pool's size, root and types; where ObjectIDs are |
//! | `fork`, `locks` | state that a forked child does not inherit; who holds the locks in pools |
//! | `memory` | a pool's addresses, and which of its pages were written |
//! | `home` | pools as directories: names, ids, permissions, holds, decisions |
//! | `resident` | one pool in this process's memory |
//! | `references` | what refers to what |
//! | `writer` | allocation, undo, commits and compaction in one pool |
//! | `attachment`, `process`, `attach` | the pools that this process has attached |
//! | `follow`, `guard` | reading beside another process's writer; checking a range |
//! | `transaction`, `turn` | a thread's transaction over any pools; keeping threads apart |
//! | `handle`, `options`, `permit` | [`Pool`], and opening a guarded one to a thread |
//! | `raw`, `typed`, `upkeep` | the untyped interface of pmo.h, and the safe one of Rust |
//! | `pmemobj` | the objects, lists and transactions of libpmemobj.h |
//! | `survey` | garbage, and the use of space |
//! | `space` | pools that hold addresses, and take turns at one |

mod attach;
mod attachment;
mod follow;
mod fork;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod guard;
mod handle;
mod header;
mod home;
mod layout;
mod limits;
#[doc(hidden)]
pub mod locks;
mod memory;
mod options;
mod permit;
#[doc(hidden)]
pub mod pmemobj;
mod process;
#[doc(hidden)]
pub mod raw;
mod references;
mod resident;
mod space;
mod survey;
#[cfg(test)]
mod tests;
mod transaction;
mod turn;
pub(crate) mod typed;
mod upkeep;
mod writer;

pub use handle::Pool;
pub use home::{Home, Info, Lost, Repair, Usage};
pub use layout::Fields;
pub use limits::{MAX_SIZE, MIN_LIMIT};
#[doc(hidden)]
pub use memory::Pager;
pub use options::Options;
pub use references::Unread;
#[doc(hidden)]
pub use space::Views;
pub use space::{SpaceId, Spaces};
pub use survey::{BlockUse, CollectOptions, Collection, Dangling, Garbage};
pub use writer::{CompactOptions, Compaction};

use self::header::heap_error;
use self::limits::SPACE_LIMIT;
