//! The isolated engine: each thread is a process with its own copy of persistent memory.
//!
//! `docs/architecture.md` explains the design. Each module uses only those above it in this table,
//! and has its own tables at the addresses that `layout` gives it.
//!
//! | Module | Its job |
//! |---|---|
//! | `state` | the calling thread, the other threads, and the ring |
//! | `signal` | the program's signal actions and masks |
//! | `volatile` | sharing all other memory among the threads |
//! | `tracking` | noticing, publishing and refreshing changes to persistent pages |
//! | `sync` | locks and the other synchronization, with their commit points |
//! | `allocation` | what the heap needs from an isolated thread |
//! | `mirror` | the copy of Rust's roots that references point into |
//! | `files` | mapped files that change only by whole regions |
//! | `smv` | domains and views: which thread may touch which volatile memory |
//! | `keeper`, `supervisor` | the process that owns the store and stands for the program |
//! | `gate` | the signal handler, and the system calls that make processes pass for threads |
//! | `start` | setting it all up |

mod allocation;
mod files;
mod gate;
mod keeper;
#[cfg(feature = "runtime")]
pub mod mirror;
mod signal;
pub mod smv;
mod start;
pub mod state;
mod supervisor;
pub mod sync;
mod tracking;
mod volatile;

#[cfg(feature = "runtime")]
pub use start::note_exit;
pub use start::{crashed, has_store, open_store, start};
pub use volatile::is_shared_with_others;
