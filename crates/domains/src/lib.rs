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
//! | Module | Its job |
//! |---|---|
//! | `domain`, `backend` | the interface, and the choice of a mechanism |
//! | `registry`, `thread`, `segments` | all domains, and each thread's rights, readable from a signal handler |
//! | `pages` | the back end that uses page tables |
//! | `keys` | the back end that shares 15 protection keys among all domains |
//! | `host` | the back end for a runtime whose threads are processes |
//! | `signal`, `interpose` | staying between the kernel and the program's handlers and threads |
//! | `fault`, `violation` | what a fault was, and its report |
//!
//! What these pages show is stable. Hidden items serve nvthreads and the macro, and may change.

mod backend;
mod domain;
mod error;
#[doc(hidden)]
pub mod fault;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod interpose;
mod keys;
#[doc(hidden)]
pub mod markers;
mod pages;
mod registry;
mod segments;
mod signal;
mod thread;
mod violation;

pub use backend::{Backend, Guarantee};
pub use domain::{Domain, Guard, Rights};
pub use error::{Error, Result};
#[doc(hidden)]
pub use violation::Violation;
