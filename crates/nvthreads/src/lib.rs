//! Lets threaded programs survive crashes.
//!
//! Within [`Builder::run`], data in a [root](Runtime::root) is persistent, and each outermost
//! critical section reaches the store whole or not at all.
//!
//! ```
//! use nvthreads::{Mutex, Runtime, Stored, thread};
//!
//! #[derive(Stored)]
//! #[repr(C)]
//! struct Bank { accounts: [Mutex<i64>; 2] }
//!
//! # let store = tempfile::tempdir()?;
//! let saved = Runtime::builder().store(store.path()).run(|runtime| {
//!     let [spending, savings] = &runtime.root::<Bank>("bank")?.accounts;
//!     thread::scope(|scope| {
//!         for _ in 0..2 {
//!             // No crash can leave one side of a transfer without the other.
//!             scope.spawn(|| {
//!                 let (mut from, mut to) = (spending.lock(), savings.lock());
//!                 (*from, *to) = (*from - 10, *to + 10);
//!             });
//!         }
//!     });
//!     Ok(*savings.lock())
//! })?;
//! assert_eq!(saved, 20);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For data that grows or holds references, see the pools of the `pmo` crate.
//!
//! | Module | Its job |
//! |---|---|
//! | `os`, `layout` | system calls that bypass the gate, and fixed addresses |
//! | `wait`, `token`, `commit` | the protocols between threads and the keeper, which loom checks |
//! | `heap`, `code`, `journal`, `opening` | allocation, pointers to code, `--file` in the store, and opening that |
//! | `writer`, `relaunch` | logging on a thread of its own, and what an `exec` passes on |
//! | `isolated`, `shared` | the engines of the `named` and `heap` modes: threads as processes, and as threads |
//! | `engine` | whichever of the two is running |
//! | `runtime`, `posix` | their Rust interface, and what `libnvthreads.so` does for C |
//! | `resume` | the engine of the `process` mode |
//! | `options`, `settings`, `program` | the options of a run, and what kind of program it starts |
//!
//! What these pages show is stable. Hidden items serve the command and the C library, and may change.

// loom builds only the protocols, and not all that uses them.
#![cfg_attr(loom, allow(dead_code, unused_imports))]

#[cfg(not(loom))]
mod code;
mod commit;
#[cfg(not(loom))]
mod engine;
#[cfg(not(loom))]
mod heap;
#[cfg(not(loom))]
mod isolated;
#[cfg(not(loom))]
mod journal;
#[cfg(not(loom))]
mod layout;
#[cfg(not(loom))]
mod opening;
#[doc(hidden)]
pub mod options;
#[cfg(not(loom))]
mod os;
#[cfg(not(loom))]
#[doc(hidden)]
pub mod posix;
#[doc(hidden)]
pub mod program;
#[doc(hidden)]
pub mod progress;
#[cfg(not(loom))]
mod relaunch;
#[cfg(all(feature = "runtime", not(loom)))]
mod runtime;
mod settings;
#[cfg(not(loom))]
mod shared;
mod token;
mod wait;
#[cfg(not(loom))]
mod writer;

#[cfg(fuzzing)]
#[doc(hidden)]
pub use journal::fuzz::journal as fuzz_journal;
#[cfg(not(loom))]
#[doc(hidden)]
pub use journal::{discard, recover};
pub use options::{BadOption, Commit, SyncPolicy, Threads};
#[cfg(feature = "runtime")]
#[doc(hidden)]
pub use pmo::derive::layout as fingerprint;
#[cfg(feature = "runtime")]
pub use pmo_derive::Stored;
#[cfg(feature = "resume")]
#[doc(inline)]
pub use resume;
#[cfg(all(feature = "runtime", not(loom)))]
pub use runtime::{
    Barrier, Builder, Condvar, Error, Mutex, MutexGuard, Runtime, RwLock, RwLockReadGuard,
    RwLockWriteGuard, Stored, StoredSlice, thread,
};
