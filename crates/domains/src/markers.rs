//! What a program that uses the libraries tells whoever traces it in order to save it.

use std::io;
use std::os::fd::OwnedFd;

use nix::sys::memfd::{MFdFlags, memfd_create};

/// The option of `prctl`, unknown to the kernel, by which a program asks for a commit.
pub const COMMIT_REQUEST: i32 = i32::from_be_bytes(*b"NVTC");

/// No copy of a process may be saved while it maps a file with this in its name. A colon and the
/// reason follow.
pub const SECRET: &str = "nvthreads-secret";

/// An empty file to map for as long as the process holds `what`.
pub fn secret(what: &str) -> io::Result<OwnedFd> {
    Ok(memfd_create(&*format!("{SECRET}:{what}"), MFdFlags::MFD_CLOEXEC)?)
}
