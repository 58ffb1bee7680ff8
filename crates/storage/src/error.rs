//! What can go wrong, with the file and the cause.

use std::io;
use std::path::{Path, PathBuf};

/// The result of an operation on persistent memory.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a store or pool.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// The operating system refused an operation.
    #[error("{}: cannot {action}: {cause}", path.display())]
    Io { path: PathBuf, action: &'static str, cause: io::Error },
    /// A file is missing, cut short or fails its checksum.
    #[error("{}: damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    /// The path holds something that is not a store.
    #[error("{}: not an nvthreads store: {cause}", path.display())]
    Foreign { path: PathBuf, cause: String },
    /// A later release wrote the store.
    #[error("{}: has format version {found}, newer than version {supported} that this release reads; upgrade nvthreads", path.display())]
    Newer { path: PathBuf, found: u32, supported: u32 },
    /// The store was made in another mode.
    #[error("{}: was made as a `{found}` store, but this needs a `{wanted}` store", path.display())]
    OtherKind { path: PathBuf, found: &'static str, wanted: &'static str },
    /// A live process holds the store.
    #[error("{}: in use by {}", path.display(), pid.map_or("another process".into(), |pid| format!("process {pid}")))]
    InUse { path: PathBuf, pid: Option<i32> },
    /// The key is wrong, missing or not wanted.
    #[error("{}: {cause}", path.display())]
    Key { path: PathBuf, cause: &'static str },
    /// An earlier failure left it unknown what is on the disk.
    #[error("{}: no further commits after an earlier failure ({cause}); open it again to continue from the last commit", path.display())]
    Halted { path: PathBuf, cause: String },
    /// A request that cannot be met, and that changed nothing.
    #[error("{message}")]
    Refused { errno: i32, message: String },
}

impl From<domains::Error> for Error {
    fn from(error: domains::Error) -> Self {
        Self::refused(error.errno(), error.to_string())
    }
}

impl Error {
    /// The `errno` that the C interface reports.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Io { cause, .. } => cause.raw_os_error().unwrap_or(libc::EIO),
            Self::Damaged { .. } | Self::Foreign { .. } => libc::EBADMSG,
            Self::Newer { .. } => libc::ENOTSUP,
            Self::OtherKind { .. } => libc::EINVAL,
            Self::InUse { .. } => libc::EBUSY,
            Self::Key { .. } => libc::EACCES,
            Self::Halted { .. } => libc::EIO,
            Self::Refused { errno, .. } => *errno,
        }
    }

    /// Whether the disk, a quota or the file size limit ran out.
    pub fn is_full(&self) -> bool {
        matches!(self.errno(), libc::ENOSPC | libc::EDQUOT | libc::EFBIG)
    }

    /// For `map_err`: "`path`: cannot `action`: cause".
    #[doc(hidden)]
    pub fn io<'a>(path: &'a Path, action: &'static str) -> impl FnOnce(io::Error) -> Self + 'a {
        move |cause| Self::Io { path: path.into(), action, cause }
    }

    /// "`path`: damaged: `cause`".
    #[doc(hidden)]
    pub fn damaged(path: impl Into<PathBuf>, cause: impl Into<String>) -> Self {
        Self::Damaged { path: path.into(), cause: cause.into() }
    }

    /// A request that cannot be met.
    pub fn refused(errno: i32, message: impl Into<String>) -> Self {
        Self::Refused { errno, message: message.into() }
    }
}
