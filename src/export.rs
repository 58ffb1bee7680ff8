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
        copy(&stored, &name, &mut out)?;
        // Last, so that a sound object can be saved from a store that is damaged elsewhere.
        stored.verify(drop).context("the object was exported whole, but")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn copy(stored: &Stored<'_>, name: &OsString, out: &mut impl Write) -> pmo::Result<()> {
    let Some(found) = stored.names()?.into_iter().find(|at| at.name == name.as_bytes()) else {
        let (store, name) = (stored.store.display(), name.to_string_lossy());
        let name = name.escape_debug();
        let message = format!("{store} has no object named \"{name}\"; inspect lists the names");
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
