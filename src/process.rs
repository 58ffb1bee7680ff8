//! All that reaches the `process` mode.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::inspect::Summary;
use crate::run::Plan;

/// Runs or resumes the program. An error exits 125, a `CannotExecute` 126 or 127.
pub fn run(_plan: &Plan) -> Result<ExitCode> {
    bail!("--persist process is not available in this version: use heap or named")
}

/// What `inspect` shows of a `process` store.
pub fn inspect(store: &Path) -> Result<Summary> {
    bail!("{}: this version cannot read a process store", store.display())
}

/// Verifies a `process` store.
pub fn check(store: &Path) -> Result<()> {
    inspect(store).map(drop)
}

/// Brings a `process` store to its last commit.
pub fn recover(store: &Path) -> Result<()> {
    check(store)
}

/// The rows that `doctor` prints about this mode: a subject, and what was found.
pub fn doctor() -> Vec<(&'static str, String)> {
    vec![("process mode", "not available in this version".into())]
}
