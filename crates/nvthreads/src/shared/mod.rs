//! The shared engine: ordinary threads on one mapping, committed at moments when no lock is held.
//!
//! Taking a lock or calling the allocator passes a door. To commit, a thread of the engine closes
//! that, waits until all threads are out, copies the pages that were written, and opens it again.
//! Threads that hold no lock run on meanwhile. Each module uses only those above it in this table.
//!
//! | Module | Its job |
//! |---|---|
//! | `thread` | each thread's way through the door |
//! | `memory` | persistent memory, as the allocator uses it |
//! | `digests` | which lines of a page differ from the last commit |
//! | `changes` | finding and encoding what was written |
//! | `committer` | when to commit, and the end of the store |
//! | `run` | starting, checkpoints and ending, as the program's threads call them |

mod changes;
mod committer;
mod digests;
mod memory;
mod run;
mod thread;

pub use committer::note_loading;
pub use run::{checkpoint, crashed, end, end_at_exit, exec, is_owner, settle, start};
pub use thread::{Thread, current, note_commit_point};
