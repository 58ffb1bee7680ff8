//! How the command fails: one line on stderr, and a status that scripts can tell apart.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::{fmt, io};

/// The status of `run` when it fails itself, as opposed to the program.
pub const RUN_FAILED: u8 = 125;

/// A program that could not be started. As with `env`: 127 if it is missing, else 126.
#[derive(Debug)]
pub struct CannotExecute {
    pub program: OsString,
    pub cause: io::Error,
}

impl fmt::Display for CannotExecute {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "cannot run {:?}: {}", Path::new(&self.program), self.cause)
    }
}

impl std::error::Error for CannotExecute {}

/// Prints the error, and returns its own status if it has one, else `status`.
pub fn report(error: &anyhow::Error, status: u8) -> ExitCode {
    eprintln!("nvthreads: {error:#}");
    ExitCode::from(match error.downcast_ref::<CannotExecute>() {
        Some(failure) if failure.cause.kind() == io::ErrorKind::NotFound => 127,
        Some(_) => 126,
        None => status,
    })
}
