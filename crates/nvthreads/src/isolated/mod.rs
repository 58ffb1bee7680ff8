//! The isolated engine: each thread is a process with a private view of persistent memory.
//!
//! `docs/architecture.md` explains the design. From the bottom up:
//!
//! | Module | Its job |
//! |---|---|
//! | `sys`, `futex`, `mapping`, `native`, `report`, `last_words` | system calls that bypass the gate, and messages |
//! | `layout`, `control`, `local`, `locked`, `threads` | the state of a run, and where it lies |
//! | `volatile` | sharing all other memory among the threads |
//! | `view` | tracking, publishing and refreshing persistent pages |
//! | `heap` | allocation and names |
//! | `files` | mapped files that change only by whole regions |
//! | `sync` | locks and the other synchronization, with their commit points |
//! | `smv` | domains and views: which thread may touch which volatile memory |
//! | `signal`, `gate` | making processes pass for threads |
//! | `keeper`, `supervisor` | the process that owns the store and stands for the program |
//! | `start` | setting it all up |

mod control;
pub mod files;
pub mod futex;
mod gate;
pub mod heap;
mod keeper;
pub mod last_words;
pub mod layout;
pub mod local;
mod locked;
mod mapping;
pub mod native;
pub mod report;
mod signal;
pub mod smv;
mod spin;
mod start;
mod supervisor;
pub mod sync;
pub mod sys;
pub mod threads;
mod view;
mod volatile;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(feature = "runtime")]
pub use start::note_exit;
pub use start::{has_store, is_only_thread, open_store, start};

/// What is fixed for a run.
pub struct Settings {
    /// The supervisor's id, which is the program's.
    pub pid: i32,
    /// `malloc` is persistent.
    pub heap: bool,
    pub explicit: bool,
    /// Each commit waits for stable storage.
    pub always: bool,
    /// The absolute path of each `--file`.
    pub files: Vec<std::ffi::CString>,
    /// `--private-stacks` or `--private-heaps` was given.
    pub private: bool,
}

impl Settings {
    /// Whether threads may form batches. The other settings send each region to the disk, or wait
    /// for the keeper within a critical stretch.
    pub fn has_batches(&self) -> bool {
        !self.always && !self.explicit && self.files.is_empty()
    }
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

#[inline(always)]
pub fn settings() -> &'static Settings {
    SETTINGS.get().expect("the engine has started")
}

/// Whether the last run on the store ended without a clean exit.
pub fn crashed() -> bool {
    layout::control().crashed.load(Relaxed)
}

/// Whether other processes may have the memory at `address` mapped too.
pub fn is_shared_with_others(address: usize) -> bool {
    let is_shared = |areas: &mut volatile::Areas| {
        areas.within(&(address..address + 1)).any(|(_, usage)| usage == volatile::Use::Shared)
    };
    local::current().is_none_or(|local| local.critical(|| layout::control().world.with(is_shared)))
}
