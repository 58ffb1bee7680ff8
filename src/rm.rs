//! `nvthreads rm`: deletes stores, but nothing that is not a store's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use nvthreads::resume;
use pmo::directory::{self, Lock};
use pmo::storage::Access;

use crate::{failure, list, process};

#[derive(clap::Args)]
pub struct Args {
    /// The stores; with --finished, the directories to look in
    #[arg(value_name = "STORE", required_unless_present = "finished")]
    stores: Vec<PathBuf>,
    /// Delete the stores here whose jobs have finished; --once then runs those again
    #[arg(long)]
    finished: bool,
}

pub fn main(mut args: Args) -> Result<ExitCode> {
    if args.finished {
        if args.stores.is_empty() {
            args.stores.push(PathBuf::new());
        }
        let found = args.stores.iter().map(|top| list::stores(top)).collect::<Result<Vec<_>>>()?;
        args.stores = found.concat();
    }
    let mut status = ExitCode::SUCCESS;
    for store in args.stores.iter().filter(|store| !args.finished || has_finished(store)) {
        match remove(store) {
            Ok(()) if args.finished => println!("removed {}", store.display()),
            Ok(()) => {}
            Err(error) => status = failure::report(&error, 1),
        }
    }
    Ok(status)
}

fn has_finished(store: &Path) -> bool {
    directory::kind(store).is_ok_and(|kind| kind == directory::Kind::Process)
        && resume::inspect(store).is_ok_and(|report| report.finished.is_some())
        && directory::is_running(store).is_ok_and(|is_running| !is_running)
}

fn remove(store: &Path) -> Result<()> {
    list::require_store(store)?;
    resume::require_owner(store)?;
    process::discard(store)?;
    // A run may have made a new store there meanwhile.
    let lock = Lock::acquire(store, Access::Write, Duration::ZERO)?;
    if directory::kind(store).is_ok() {
        return Ok(());
    }
    let failed = || format!("{}: cannot remove", store.display());
    let names = store.read_dir().with_context(failed)?.flatten().map(|entry| entry.file_name());
    let (frame, others): (Vec<_>, Vec<_>) =
        names.partition(|name| name.to_str().is_some_and(directory::is_frame));
    if !others.is_empty() {
        // With its frame, the directory can become a store again.
        let others = others.join(", ".as_ref());
        eprintln!("nvthreads: {} stays, since it also holds {}", store.display(), others.display());
        return Ok(());
    }
    frame.iter().try_for_each(|name| fs::remove_file(store.join(name))).with_context(failed)?;
    // NFS keeps a removed file, and so its directory, for as long as it is open.
    drop(lock);
    fs::remove_dir(store.canonicalize().with_context(failed)?).with_context(failed)
}
