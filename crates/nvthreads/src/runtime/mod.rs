//! The Rust interface.

mod child;
mod condvar;
mod lock;
mod root;
mod stored;
pub mod thread;
mod writes;

use std::error::Error as StdError;
use std::path::PathBuf;
use std::process::ExitStatus;

pub use condvar::{Barrier, Condvar};
pub use lock::{Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use stored::{Stored, StoredSlice};

use crate::engine::{Caller, caller};
use crate::options::{BadOption, Commit, Options, Persist, SyncPolicy, Threads};

/// Why a run, or a call within it, failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An `NVTHREADS_*` variable makes no sense, or two options contradict each other.
    #[error(transparent)]
    Option(#[from] BadOption),
    /// The store could not be opened or written, or the engine stopped the run. The text says why.
    #[error("{0}")]
    Stopped(String),
    /// The closure returned an error with this text.
    #[error("{0}")]
    Failed(String),
    /// The closure panicked, or a thread did within a section. What was unfinished is not kept.
    #[error("the run {0}")]
    Panicked(String),
    /// The run ended without returning: by a signal, or by a call of `exit`.
    #[error("the run ended without returning ({0})")]
    Ended(ExitStatus),
    /// The root is stored with another type or length.
    #[error(
        "the root {0:?} was stored with another type or length; use another name for the new one"
    )]
    Changed(String),
    /// A request that cannot be met, and that changed nothing.
    #[error("{0}")]
    Refused(String),
    /// The operating system could not start the run or a thread.
    #[error("cannot start a process: {0}")]
    Io(#[from] std::io::Error),
}

/// Chooses how to [`run`](Builder::run).
///
/// The `NVTHREADS_*` variables take precedence, so that `nvthreads run` and `nvthreads crashtest`
/// can direct the program. But commits are explicit if either side asks for that.
#[derive(Debug, Clone, Default)]
pub struct Builder {
    options: Options,
}

impl Builder {
    /// The store's directory. The default is `.nvthreads/<program name>`.
    pub fn store(mut self, directory: impl Into<PathBuf>) -> Self {
        self.options.store = Some(directory.into());
        self
    }

    /// How much finished work a crash may lose. The default is 100 ms.
    pub fn sync(mut self, sync: SyncPolicy) -> Self {
        self.options.sync = Some(sync);
        self
    }

    /// Which events commit. The default is each outermost unlock.
    pub fn commit(mut self, commit: Commit) -> Self {
        self.options.commit = commit;
        self
    }

    /// How threads see persistent memory. The default is [`Threads::Isolated`].
    pub fn threads(mut self, threads: Threads) -> Self {
        self.options.threads = Some(threads);
        self
    }

    /// Opens the store, runs `work` with it, and closes it.
    ///
    /// The closure runs in a child process, so this works beside other threads, as in `cargo test`,
    /// and as often as needed. It sees a copy of the caller's memory: what it has to say, it
    /// returns. Threads that it leaves running end with it.
    pub fn run<T: Serialize + DeserializeOwned>(
        &self,
        work: impl Fn(&Runtime) -> Result<T, Box<dyn StdError>>,
    ) -> Result<T, Error> {
        let mut options = Options::from_env()?;
        if let Some(mode) = options.persist.filter(|&mode| mode != Persist::Named) {
            return Err(Error::Refused(format!(
                "a program that starts the runtime itself runs in the named mode, not in {mode}"
            )));
        }
        options.persist = Some(Persist::Named);
        options.store = options.store.or_else(|| self.options.store.clone());
        options.store =
            Some(options.store_for(Persist::Named, &Vec::from_iter(std::env::args_os())));
        options.sync = options.sync.or(self.options.sync);
        if self.options.commit == Commit::Explicit || options.commit == Commit::Locks {
            options.commit = self.options.commit;
        }
        options.threads = options.threads.or(self.options.threads);
        options.check()?;
        child::run(options, || work(&Runtime(())))
    }
}

/// A running engine and its store. Any thread of the run may use it.
#[derive(Debug, Clone, Copy)]
pub struct Runtime(());

impl Runtime {
    /// Starts to choose how to run.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Whether the last run on this store ended without returning.
    pub fn crashed(&self) -> bool {
        engine().crashed()
    }

    /// Commits, and returns once the commit is on stable storage.
    ///
    /// Fails while the thread holds a lock, unless isolated threads commit [explicitly](Commit::Explicit).
    pub fn checkpoint(&self) -> Result<(), Error> {
        let refuse = |cause| Error::Refused(format!("a checkpoint cannot commit while {cause}"));
        writes::publish_held(true);
        engine().checkpoint().map_err(refuse)
    }
}

/// The calling thread.
#[inline]
#[track_caller]
fn engine() -> Caller {
    caller().expect("nvthreads' threads, locks and roots work only within Builder::run")
}
