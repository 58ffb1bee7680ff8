//! A command to run, and what the user has said about it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::identity::Identity;
use crate::medium::Mirror;

/// A program to run so that it can be resumed.
#[non_exhaustive]
pub struct Job {
    /// The file to execute.
    pub program: PathBuf,
    /// The program as it was named, and its arguments.
    pub command: Vec<OsString>,
    /// Its environment, unless it is resumed with the one that it had.
    pub environment: Vec<(OsString, OsString)>,
    /// The store's directory.
    pub store: PathBuf,
    /// The time between commits. The default is a second, or more while commits are costly.
    pub interval: Option<Duration>,
    /// Whether to return the status of a finished run instead of repeating it.
    pub once: bool,
    /// What tells this job from others with the same command line.
    pub key: Option<OsString>,
    /// Files, directories and patterns that are never rolled back. `/dev/stdout` also spares the
    /// copy of piped output.
    pub keep: Vec<PathBuf>,
    /// Those to go on with although someone else has changed them.
    pub accept: Vec<PathBuf>,
    /// The exit statuses that mean that the job is finished.
    pub success: Vec<u8>,
    /// How long after [`Job::new`] to commit it and end it, with the status [`Job::STOPPED`].
    pub stop_after: Option<Duration>,
    /// The signals on which to do the same. The job never sees one that comes from outside.
    pub stop_on: Vec<i32>,
    /// For how long commits may wait before the job is killed and the run fails.
    pub must_commit: Option<Duration>,
    /// Where to keep a copy of it, and to continue from unless the store has something as new.
    pub mirror: Option<Arc<dyn Mirror>>,
    /// Whether to give up what the mirror holds.
    pub is_mirror_fresh: bool,
    pub(crate) began: Instant,
}

impl Job {
    /// The exit status of a run that was stopped: `EX_TEMPFAIL`.
    pub const STOPPED: u8 = 75;

    /// A job with this process's environment and the default settings.
    pub fn new(program: PathBuf, command: Vec<OsString>, store: PathBuf) -> Self {
        Self {
            program,
            command,
            environment: std::env::vars_os().collect(),
            store,
            interval: None,
            once: false,
            key: None,
            keep: Vec::new(),
            accept: Vec::new(),
            success: vec![0],
            stop_after: None,
            stop_on: Vec::new(),
            must_commit: None,
            mirror: None,
            is_mirror_fresh: false,
            began: Instant::now(),
        }
    }

    /// Takes the default store of a job with this key, these task variables and these redirections.
    /// `base` is the one that the command line alone would get.
    #[doc(hidden)]
    pub fn choose_store(&mut self, base: &Path) {
        let own = crate::lookup::store_for(base, &Identity::new(self.key.as_deref()));
        self.store = crate::lookup::moved_store(base, &own, &self.command).unwrap_or(own);
    }
}
