//! What `nvthreads install` and the packages put in place, tried as a new user would.
//! `packaging/check` adds the ways that need a release build.

mod doctor;
#[path = "../harness/mod.rs"]
mod harness;
mod headers;
mod packages;
mod prefix;

use harness::{Finished, Scratch, Watched};

const TOP: &str = env!("CARGO_MANIFEST_DIR");

/// Runs a script that stops at its first failure, with `$NV` naming the command.
fn shell(scratch: &Scratch, script: &str) -> Finished {
    let mut bash = scratch.command("bash");
    bash.args(["-euo", "pipefail", "-c", script]).env("NV", scratch.binary());
    bash.env_remove("LD_LIBRARY_PATH").finish()
}
