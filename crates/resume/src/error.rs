//! Why a run, a commit or a resume failed.

use std::io;
use std::path::Path;

/// The result of an operation of the resume engine.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the resume engine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store, or one of the program's files, could not be read or written.
    #[error(transparent)]
    File(#[from] storage::Error),
    /// Resuming could give a wrong result.
    #[error("cannot resume: {0}. To start again from the beginning, add --fresh")]
    Refused(String),
    /// The program holds something that no commit can save.
    #[error("the program holds {0}, which cannot be saved")]
    Unsaveable(String),
    /// The program is caught in a state that no commit can save, and that usually passes.
    #[doc(hidden)]
    #[error("the program holds {0}, which cannot be saved")]
    Passing(String),
    /// The job was killed, since commits had waited for as long as it allowed, for this cause.
    #[error("the job was ended, since commits had waited for {time}: {1}", time = humantime::format_duration(*.0))]
    Uncommitted(std::time::Duration, String),
    /// The mirror cannot be reached, is damaged, or is another job's.
    #[error("{0}")]
    Mirror(String),
    /// The program could not be started.
    #[error("cannot run the program: {0}")]
    Exec(io::Error),
    /// The kernel refused a request.
    #[error("cannot {action}: {cause}")]
    #[allow(missing_docs, reason = "the message explains the fields")]
    #[non_exhaustive]
    System { action: String, cause: io::Error },
}

/// Says what an operation that failed was for.
pub(super) trait Context<T> {
    /// "cannot `action`: cause".
    fn to(self, action: &str) -> Result<T>;
    /// "`path`: cannot `action`: cause".
    fn on(self, path: &Path, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|cause| Error::System { action: action.into(), cause: cause.into() })
    }

    fn on(self, path: &Path, action: &'static str) -> Result<T> {
        Ok(self.map_err(Into::into).map_err(storage::Error::io(path, action))?)
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::System { action: "control the program".into(), cause }
    }
}
