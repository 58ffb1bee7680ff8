//! Resumes any unmodified program after a crash, by committing all its processes.
//!
//! A [`Job`] traces the program. At each commit it stops all threads, copies the pages that have
//! changed and lets go; the program's files roll back with its memory.
//!
//! | Module | Its job |
//! |---|---|
//! | `run` | Start, resume or refuse; record the end |
//! | `relocation`, `wiped` | Find a job's files in another directory; bring back its temporary ones |
//! | `supervisor` | Follow the running job, stop it for commits, and relay signals |
//! | `control` | Carry the owner's requests to a running job |
//! | `tree` | Capture and restore all its processes together |
//! | `process` | Capture and restore one |
//! | `objects` | What processes share: open files, pipes, sockets, terminals, memory |
//! | `intercept` | Hide commits and resumes from system calls |
//! | `streams`, `files` | The inherited descriptors; the journal and rollback of files |
//! | `agent` | Let busy processes note their own calls on files |
//! | `commit`, `store` | Pace commits and make them durable |
//! | `mirror`, `medium` | Keep a copy of the job elsewhere; what holds that copy |
//! | `format` | The records of released versions |
//! | `fuzz` | Forge and crash stores, for tests |
//! | `trace`, `sys` | Control threads unnoticed; wrap the kernel |

#![allow(non_upper_case_globals, reason = "libc's numbers of system calls serve as patterns")]

mod agent;
mod command;
mod commit;
mod conclusion;
mod control;
mod environment;
mod error;
mod files;
mod format;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
#[allow(missing_docs, reason = "only tests and fuzz targets use it")]
pub mod fuzz;
mod identity;
mod inspect;
mod intercept;
mod job;
mod life;
mod lookup;
mod medium;
mod members;
mod mirror;
mod moves;
mod name;
mod notice;
mod objects;
mod once;
mod predecessor;
mod process;
mod ranges;
mod recover;
mod relocation;
mod run;
mod store;
mod streams;
mod supervisor;
mod sys;
mod trace;
mod tree;
mod volume;
mod wiped;

#[doc(hidden)]
pub use control::client::require_owner;
pub use control::client::{commit, stop};
pub use control::lag::MirrorReport;
pub use error::{Error, Result};
#[doc(hidden)]
pub use inspect::{Mechanisms, mechanisms};
pub use inspect::{Report, check, inspect};
pub use job::Job;
pub use medium::Mirror;
pub use members::{Member, members};
pub use mirror::directory::DirectoryMirror;
#[doc(hidden)]
pub use recover::rescue;
pub use recover::{recover, recover_with};
#[doc(hidden)]
pub use sys::{settings::is_protected, signals::end_by_signal};
