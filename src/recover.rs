//! `nvthreads recover`: brings a store and its files to the last commit, and repairs the store.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use nvthreads::options::Options;
use nvthreads::resume;
use pmo::heap::BASE;
use pmo::repair::Plan;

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
        let loses = repair(&store)?;
        heap(&store)?;
        ensure!(!loses, "{}: repaired, but for what is named as lost", store.display());
    }
    println!("{}: recovered to its last commit", store.display());
    Ok(ExitCode::SUCCESS)
}

/// Makes a `heap` or `named` store sound, and says whether anything had to be given up.
fn repair(store: &Path) -> Result<bool> {
    let plan = Plan::for_store(store, progress::of_store("checking"))?;
    // Afterwards nothing tells what was lost, so this comes first.
    let lost = |what: std::fmt::Arguments<'_>| println!("{}: lost {what}", store.display());
    plan.salvage
        .commits_left()
        .inspect(|last| lost(format_args!("any commits after number {last}")));
    if plan.losses.names {
        lost(format_args!("a page of names: `inspect` lists those that are left"));
    }
    for Range { start, end } in &plan.losses.records {
        lost(format_args!(
            "the sizes of the objects from {:#x} to {:#x}",
            BASE + start,
            BASE + end
        ));
    }
    for (object, name) in &plan.losses.objects {
        lost(format_args!("{}", stored::describe(object, name.as_deref())));
    }
    let loses = plan.loses();
    let repaired = plan.apply()?;
    // The program's next run must still learn of a crash.
    if !repaired.crashed() {
        repaired.close_clean()?;
    }
    Ok(loses)
}

/// Recovers a `heap` or `named` store, and verifies the result.
pub fn heap(store: &Path) -> Result<()> {
    nvthreads::recover(store, progress::of_store("recovering"))?;
    Ok(stored::with(store, |stored| stored.verify(drop))?)
}
