//! What libpmemobj's API needs of a pool. docs/pmemobj.md describes it, and docs/format.md its bytes.
//!
//! Objects are named by offsets, with 0 for null. Calls back into the program are the caller's.
//!
//! | Module | Its job |
//! |---|---|
//! | `place` | a pool at a path: making it, and refusing what else lies there |
//! | `open` | the pools that are open; flushes |
//! | `objects` | headers, allocation, the root, iteration and actions |
//! | `lists` | atomic lists |
//! | `stages` | the calling thread's transaction |
#![allow(missing_docs, reason = "libpmemobj's manual pages document the calls")]

mod lists;
mod objects;
mod open;
mod place;
pub mod stages;

pub use lists::{List, Position};
pub use objects::{Action, Change, Constructor};
pub use open::ObjectPool;
pub use place::UNFINISHED;
