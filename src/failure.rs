//! How the command fails: one line on stderr, and a status that scripts can tell apart.

use std::io;
use std::process::ExitCode;

pub use nvthreads::program::CannotExecute;

/// The status of `run` when it fails itself, as opposed to the program.
pub const RUN_FAILED: u8 = 125;

/// Prints the error, and returns its own status if it has one, else `status`.
pub fn report(error: &anyhow::Error, status: u8) -> ExitCode {
    eprintln!("nvthreads: {error:#}");
    ExitCode::from(match error.downcast_ref::<CannotExecute>() {
        Some(failure) if failure.cause.kind() == io::ErrorKind::NotFound => 127,
        Some(_) => 126,
        None => status,
    })
}
