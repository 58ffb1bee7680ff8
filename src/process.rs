//! All that reaches the `process` mode.

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::run::Plan;

/// Runs or resumes the program. An error exits 125, a `CannotExecute` 126 or 127.
pub fn run(_plan: &Plan) -> Result<ExitCode> {
    bail!("--persist process is not available in this version: use heap or named")
}

/// The rows that `doctor` prints about this mode: a subject, and what was found.
pub fn doctor() -> Vec<(&'static str, String)> {
    vec![("process mode", "not available in this version".into())]
}
