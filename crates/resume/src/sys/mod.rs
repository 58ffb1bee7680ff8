//! Thin wrappers around the kernel. All of the engine's `unsafe` is here.

pub mod companion;
pub mod cpu;
pub mod descriptor;
pub mod ipc;
pub mod memory;
pub mod notify;
pub mod parallel;
pub mod proc;
pub mod rights;
pub mod settings;
pub mod signals;
pub mod spawn;
pub mod stubs;
pub mod task;
pub mod view;
pub mod wait;

use std::io;

/// Turns the -1 of a failed C call into its error.
fn checked<T: Copy + TryInto<i64>>(result: T) -> io::Result<T> {
    match result.try_into() {
        Ok(-1) => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}
