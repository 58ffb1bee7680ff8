//! `nvthreads check`: verifies every checksum and the heap, and lists pointers that will dangle.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pmo::storage::notice;

use crate::stored::{self, Stored};

/// How many pointers into volatile memory are listed without `--all`.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    store: PathBuf,
    /// List every word that points into volatile memory, not only the first 20
    #[arg(long)]
    all: bool,
}

pub fn main(args: Args) -> Result<ExitCode> {
    if stored::is_process(&args.store)? {
        nvthreads::resume::check(&args.store)?;
    } else {
        let most = if args.all { usize::MAX } else { LISTED };
        let lines = notice::strictly(&args.store, "nvthreads recover", || {
            stored::with(&args.store, |stored| {
                stored.verify(drop).and_then(|()| stored.snapshot.require_unmended())?;
                volatile_pointers(stored, most)
            })
        })?;
        lines.iter().for_each(|line| println!("{line}"));
    }
    println!("{}: sound", args.store.display());
    Ok(ExitCode::SUCCESS)
}

fn volatile_pointers(stored: &Stored<'_>, most: usize) -> pmo::Result<Vec<String>> {
    let names = stored.names()?.into_iter().map(|at| (at.object.offset, at.name));
    let names: HashMap<_, _> = names.collect();
    let (mut lines, mut count) = (Vec::new(), 0);
    stored.volatile_pointers(|word| {
        count += 1;
        if count <= most {
            let object =
                stored::describe(&word.object, names.get(&word.object.offset).map(|it| &it[..]));
            let (at, value) = (word.offset - word.object.offset, word.value);
            lines.push(format!("{object}, at offset {at}: {value:#x} points into volatile memory"));
        }
    })?;
    if count > most {
        lines.push(format!("and {} more, which --all lists", count - most));
    }
    if count > 0 {
        lines.push(
            "A pointer to a global, a stack or a literal is void in the next run. One to a function \
             or a vtable is mended in heap mode, and for C++.".into(),
        );
    }
    Ok(lines)
}
