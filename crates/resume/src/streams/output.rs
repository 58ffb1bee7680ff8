//! The `> out` of a finished run. The shell empties `out` even if `--once` does not repeat the run.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::{Role, Streams, describe};
use crate::error::{Context, Error, Result};
use crate::files::fingerprint;
use crate::store::head::{FinalOutput, Head};

impl Streams {
    /// Makes durable the outputs that the store has kept so far.
    pub fn sync(&self) -> Result<()> {
        let mut outputs = self.0.iter().filter(|s| matches!(s.role, Role::Output { .. }));
        outputs.try_for_each(|stream| stream.file.sync_all().on(&stream.found.name, "sync"))
    }

    /// At the end of a finished run: notes its outputs and, if asked to `copy`, stores them.
    pub fn finish(&self, store: &Path, copy: bool) -> Vec<FinalOutput> {
        let mut outputs = Vec::new();
        for stream in &self.0 {
            if let Role::Piped(relay) = &stream.role {
                // This takes from the source what the program has read of it.
                let _ = relay.consumed();
            }
            let (Role::Output { before }, fd) = (&stream.role, stream.fd) else { continue };
            let len = stream.file.metadata().map_or(0, |now| now.len().saturating_sub(before.size));
            let store_copy = || -> io::Result<u64> {
                let (mut source, path) = (stream.found.reader()?, copy_path(store, fd));
                let mut options = File::options();
                let mut target =
                    options.write(true).create(true).truncate(true).mode(0o600).open(&path)?;
                source.seek(SeekFrom::Start(before.size))?;
                io::copy(&mut source.take(len), &mut target)?;
                target.sync_all()?;
                File::open(store)?.sync_all()?;
                fingerprint::whole(File::open(path)?)
            };
            if len > 0 && outputs.len() < Head::MOST_OUTPUTS {
                // With no copy, a repeat is refused.
                let copy = copy.then(store_copy).and_then(io::Result::ok);
                outputs.push(FinalOutput { fd, len, copy });
            }
        }
        outputs
    }

    /// Fills again those outputs of a finished run that have been emptied.
    pub fn repeat(&self, store: &Path, outputs: &[FinalOutput]) -> Result<()> {
        for output in outputs {
            let is_emptied =
                |s: &&super::Stream| s.fd == output.fd && matches!(s.role, Role::Output { .. });
            let Some(stream) = self.0.iter().find(is_emptied) else { continue };
            let Some(mut copy) = output.open(store)? else {
                return Err(Error::Refused(format!(
                    "the run is finished, but the shell has emptied {} and the store has no copy of its {}, since it was not run with --once or the disk was full",
                    stream.found.name.display(),
                    describe(output.fd)
                )));
            };
            io::copy(&mut copy, &mut &stream.file).on(&stream.found.name, "write")?;
        }
        Ok(())
    }
}

impl FinalOutput {
    /// The store's copy, verified.
    pub fn open(&self, store: &Path) -> Result<Option<File>> {
        let (Some(checksum), path) = (self.copy, copy_path(store, self.fd)) else {
            return Ok(None);
        };
        if File::open(&path).and_then(fingerprint::whole).on(&path, "read")? != checksum {
            return Err(storage::Error::damaged(path, "it fails its checksum").into());
        }
        Ok(Some(File::open(&path).on(&path, "read")?))
    }

    /// Only room is at stake, so failure is ignored.
    pub fn discard(&self, store: &Path) {
        let _ = std::fs::remove_file(copy_path(store, self.fd));
    }
}

fn copy_path(store: &Path, fd: i32) -> PathBuf {
    store.join(format!("files.{fd}"))
}
