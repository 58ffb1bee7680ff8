//! `nvthreads export`: one named object's committed bytes, on stdout.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use pmo::store::Snapshot;

use crate::stored::{self, Stored};

const CHUNK: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    store: PathBuf,
    /// The name that the program gave to nvmalloc
    name: OsString,
}

pub fn main(Args { store, name }: Args) -> Result<ExitCode> {
    let shown = store.display();
    ensure!(!stored::is_process(&store)?, "{shown} is a process store, which names no objects");
    let mut out = stdout().lock();
    if pmo::directory::is_running(&store)? {
        // A read that the program overtakes begins again, so nothing may go out before its end.
        let bytes = stored::with(&store, |stored| {
            let mut bytes = Vec::new();
            copy(stored, &name, &mut bytes).map(|()| bytes)
        })?;
        out.write_all(&bytes).and_then(|()| out.flush()).context("cannot write to stdout")?;
    } else {
        let stored = Stored { store: &store, snapshot: &Snapshot::open(&store)? };
        // Last, so that a sound object can be saved from a store that is damaged elsewhere.
        let verify = |()| stored.verify(drop).context("the object was exported whole, but");
        let outcome = copy(&stored, &name, &mut out).map_err(Into::into).and_then(verify);
        let is_overtaken = outcome.is_err() && stored.snapshot.is_overtaken()?;
        ensure!(!is_overtaken, "a run changed {shown} during the export: export it again");
        outcome?;
    }
    Ok(ExitCode::SUCCESS)
}

fn copy(stored: &Stored<'_>, name: &OsString, out: &mut impl Write) -> pmo::Result<()> {
    let names = stored.names()?;
    let Some(found) = names.iter().find(|at| at.name == name.as_bytes()) else {
        let quoted = |name: &[u8]| format!("\"{}\"", String::from_utf8_lossy(name).escape_debug());
        let known: Vec<_> = names.iter().take(20).map(|at| quoted(&at.name)).collect();
        let (store, name, count) = (stored.store.display(), quoted(name.as_bytes()), names.len());
        let message = format!(
            "{store} has no object named {name}; it has {count}, such as [{}]",
            known.join(", ")
        );
        return Err(pmo::Error::refused(libc::ENOENT, message));
    };
    let mut chunk = Vec::new();
    for done in (0..found.object.size).step_by(CHUNK as usize) {
        chunk.resize(CHUNK.min(found.object.size - done) as usize, 0);
        stored.snapshot.read_bytes(found.object.offset + done, &mut chunk)?;
        let written = out.write_all(&chunk).and_then(|()| out.flush());
        written.map_err(pmo::Error::io(Path::new("stdout"), "write"))?;
    }
    Ok(())
}
