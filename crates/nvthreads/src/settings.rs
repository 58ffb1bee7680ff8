//! The options of a run, as the engine needs them, and how far it has come.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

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
    lazy: bool,
    /// How much finished work a crash may lose.
    pub sync: Duration,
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
            lazy: options.commit == Commit::Lazy,
            always: options.sync == Some(SyncPolicy::Always) && !explicit,
            sync: match options.sync {
                Some(SyncPolicy::Within(time)) => time,
                Some(SyncPolicy::Always) | None => Duration::from_millis(100),
            },
            files: names.flat_map(CString::new).collect(),
            private: options.is_private(),
        });
    }

    /// Whether a release may be lazy. That can cut a region in two, so it must be asked for. The
    /// other settings send each region to the disk, or promise that a file has only finished ones.
    pub fn allows_debts(&self) -> bool {
        self.lazy && !self.always && self.files.is_empty()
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

/// How far the engine is in this address space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Not started, or this is the supervisor.
    Off,
    /// Isolated threads run.
    Running,
    /// This is a child that an isolated thread forked, with a copy of everything and no store.
    Detached,
    /// Shared threads run, here or in the process that forked this one.
    Shared,
}

static STAGE: AtomicU8 = AtomicU8::new(Stage::Off as u8);

#[inline(always)]
pub fn stage() -> Stage {
    match STAGE.load(Relaxed) {
        0 => Stage::Off,
        1 => Stage::Running,
        2 => Stage::Detached,
        _ => Stage::Shared,
    }
}

pub fn enter_stage(stage: Stage) {
    STAGE.store(stage as u8, Relaxed);
}

/// How the program ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Clean,
    Crash,
    /// It goes on as another program, which has yet to learn whether the run before had crashed.
    Exec,
}
