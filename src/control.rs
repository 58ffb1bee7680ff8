//! `nvthreads commit` and `nvthreads stop`: requests to a running job.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use nvthreads::resume;

use crate::list;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory, as list shows it
    store: PathBuf,
}

pub fn commit(args: Args) -> Result<ExitCode> {
    list::require_store(&args.store)?;
    resume::commit(&args.store)?;
    Ok(ExitCode::SUCCESS)
}

pub fn stop(args: Args) -> Result<ExitCode> {
    list::require_store(&args.store)?;
    resume::stop(&args.store)?;
    Ok(ExitCode::SUCCESS)
}
