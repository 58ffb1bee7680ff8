//! Who may touch which memory.
//!
//! A [`Domain`] is a range of memory that is closed to a thread until the thread opens it. There may
//! be any number. A forbidden access is reported on stderr and raises SIGSEGV in its thread.
//!
//! ```
//! use domains::{Domain, Guarantee, Rights};
//! use std::sync::atomic::Ordering::Relaxed;
//!
//! domains::interpose!(); // once in a program, for protection keys
//!
//! let secret = Domain::new("session keys", 4096, Guarantee::best())?;
//! {
//!     let _open = secret.open(Rights::Write)?;
//!     secret.bytes()[0].store(42, Relaxed);
//! }
//! assert_eq!(secret.rights(), Rights::None);
//! # Ok::<(), domains::Error>(())
//! ```
//!
//! This stops stray and out-of-bounds accesses. It does not stop code that sets out to open a domain.
//!
//! | Module, each row using those above | Its job |
//! |---|---|
//! | `rights`, `backend`, `context`, `fault`, `markers` | the vocabulary |
//! | `pages`, `sharing` | protection by page tables; sharing 15 protection keys among all domains |
//! | `segments`, `registry`, `thread` | all domains, and each thread's rights, readable from a signal handler |
//! | `keys`, `host` | the back ends for protection keys, and for a runtime whose threads are processes |
//! | `violation`, `life`, `signal`, `interpose` | reports; staying between the kernel and the program's threads and handlers |
//! | `choice`, `domain` | the choice of a mechanism, and the interface |
//!
//! What these pages show is stable. Hidden items serve nvthreads and the macro, and may change.

mod backend;
mod choice;
mod context;
mod domain;
mod error;
#[doc(hidden)]
pub mod fault;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod interpose;
mod keys;
mod life;
#[doc(hidden)]
pub mod markers;
mod pages;
mod registry;
mod rights;
mod segments;
mod sharing;
mod signal;
mod thread;
mod violation;

pub use backend::{Backend, Guarantee};
pub use domain::{Domain, Guard};
pub use error::{Error, Result};
pub use rights::Rights;
#[doc(hidden)]
pub use violation::Violation;
