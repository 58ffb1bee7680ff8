//! `nvthreads recover`: replays the log, and brings each `--file` to its last commit.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::{progress, stored};

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    store: PathBuf,
}

pub fn main(Args { store }: Args) -> Result<ExitCode> {
    if stored::is_process(&store)? {
        nvthreads::resume::recover(&store)?;
    } else {
        heap(&store)?;
    }
    println!("{}: recovered to its last commit", store.display());
    Ok(ExitCode::SUCCESS)
}

/// Recovers a `heap` or `named` store, and verifies the result.
pub fn heap(store: &Path) -> Result<()> {
    nvthreads::recover(store, progress::of_store("recovering"))?;
    Ok(stored::with(store, |stored| stored.verify(drop))?)
}
