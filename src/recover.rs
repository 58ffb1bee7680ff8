//! `nvthreads recover`: brings a store and its files to the last commit.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use nvthreads::options::Options;
use nvthreads::resume;

use crate::run::Exceptions;
use crate::{progress, stored};

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    store: PathBuf,
    #[command(flatten)]
    exceptions: Exceptions,
}

pub fn main(Args { store, exceptions }: Args) -> Result<ExitCode> {
    if stored::is_process(&store)? {
        let mut options = Options::from_env()?;
        exceptions.apply(&mut options);
        match resume::recover_with(&store, &options.keep, &options.accept) {
            Err(resume::Error::Refused(why)) => bail!("cannot recover: {why}"),
            outcome => outcome?,
        }
    } else {
        let is_plain = exceptions.keep.is_empty() && exceptions.accept.is_empty();
        ensure!(is_plain, "--keep and --accept are for the store of a process");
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
