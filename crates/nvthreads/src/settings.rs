//! The options of a run, as the engine needs them.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use crate::options::{Commit, Options, Persist, SyncPolicy};

/// The most paths for `--file`. Each takes two segments of the store.
pub const MOST_FILES: usize = 31;

/// What is fixed for a run.
pub struct Settings {
    /// The supervisor's id, which is the program's.
    pub pid: i32,
    /// The program uses the C library, and not the Rust interface.
    pub is_c: bool,
    /// `malloc` is persistent.
    pub heap: bool,
    pub explicit: bool,
    /// Each commit waits for stable storage.
    pub always: bool,
    /// The absolute path of each `--file`.
    pub files: Vec<CString>,
    /// `--private-stacks` or `--private-heaps` was given.
    pub private: bool,
}

impl Settings {
    /// Makes them those of this process's run.
    pub fn fix(options: &Options, is_c: bool) {
        let explicit = options.commit == Commit::Explicit;
        let names = options.files.iter().map(|path| path.as_os_str().as_bytes());
        SETTINGS.get_or_init(|| Self {
            pid: std::process::id() as i32,
            is_c,
            heap: options.persist == Some(Persist::Heap),
            explicit,
            always: options.sync == Some(SyncPolicy::Always) && !explicit,
            files: names.flat_map(CString::new).collect(),
            private: options.is_private(),
        });
    }

    /// Whether threads may form batches. The other settings send each region to the disk, or wait
    /// for the keeper within a critical stretch.
    pub fn has_batches(&self) -> bool {
        !self.always && !self.explicit && self.files.is_empty()
    }

    /// How large the heap may grow. Files take the upper half of persistent memory.
    pub fn heap_limit(&self) -> u64 {
        pmo::heap::CAPACITY / if self.files.is_empty() { 1 } else { 2 }
    }
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

#[inline(always)]
pub fn settings() -> &'static Settings {
    SETTINGS.get().expect("the engine has started")
}
