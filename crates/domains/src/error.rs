//! Why a domain could not be made or opened.

use std::{fmt, io};

/// The result of an operation on a domain.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, which changed nothing.
#[derive(Debug, Clone)]
pub struct Error {
    errno: i32,
    message: String,
}

impl Error {
    pub(crate) fn new(errno: i32, message: impl Into<String>) -> Self {
        Self { errno, message: message.into() }
    }

    /// For `map_err`: "cannot `action`: cause".
    pub(crate) fn io(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| {
            Self::new(
                cause.raw_os_error().unwrap_or(libc::EIO),
                format!("cannot {action}: {cause}"),
            )
        }
    }

    /// `ENOTSUP` if the guarantee cannot be given, `EINVAL` for a bad range, or else the kernel's.
    pub fn errno(&self) -> i32 {
        self.errno
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
