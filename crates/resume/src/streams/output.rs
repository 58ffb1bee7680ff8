//! The output of a finished run. Even if `--once` does not repeat the run, the shell empties the
//! file of a `>`, and the reader of a pipe expects all.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::copier::{Patient, Spool};
use super::{Role, Saved, Stream, Streams, describe};
use crate::error::{Context, Error, Result};
use crate::files::alter::set_modified;
use crate::files::fingerprint::{self, Stamp};
use crate::store::head::{FinalOutput, Head};

impl Streams {
    /// Makes durable the outputs that the store has kept so far.
    pub fn sync(&self) -> Result<()> {
        let mut outputs = self.0.iter().filter(|s| matches!(s.role, Role::Output { .. }));
        outputs.try_for_each(|stream| stream.file.sync_all().on(&stream.found.name, "sync"))
    }

    /// At the end of a run: what it has read of pipes. This also takes that from their sources.
    pub fn piped_inputs(&self) -> Vec<(i32, Saved)> {
        let consumed = |stream: &Stream| match &stream.role {
            Role::Piped(relay) => Some((stream.fd, Saved::Piped(relay.consumed().ok()?))),
            _ => None,
        };
        self.0.iter().filter_map(consumed).collect()
    }

    /// At the end of a finished run: notes its outputs and, if asked to `copy`, stores them.
    pub fn finish(&self, store: &Path, copy: bool) -> Vec<FinalOutput> {
        let mut outputs = Vec::new();
        for stream in &self.0 {
            if let Role::Copied(copier) = &stream.role {
                let spool = &mut copier.shared.lock().spool;
                let output = |spool: &mut Spool| FinalOutput {
                    fd: stream.fd,
                    len: spool.len(),
                    copy: spool.close(copy),
                    modified: None,
                };
                outputs.extend((spool.len() > 0).then(|| output(spool)));
            }
            let (Role::Output { before }, fd) = (&stream.role, stream.fd) else { continue };
            let Ok(Stamp { size, modified, .. }) =
                stream.file.metadata().map(|now| Stamp::from(&now))
            else {
                continue;
            };
            let len = size.saturating_sub(before.size);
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
                outputs.push(FinalOutput { fd, len, copy, modified: Some(modified) });
            }
        }
        // Only room is at stake.
        let _ = std::fs::remove_file(copy_path(store, 1).with_extension("1.spare"));
        if outputs.iter().all(|output| output.fd != 1 || output.copy.is_none()) {
            // The copy of piped output may be there.
            let _ = std::fs::remove_file(copy_path(store, 1));
        }
        outputs
    }

    /// Gives the output of a finished run to a file that has been emptied, or to a pipe.
    pub fn repeat(&self, store: &Path, outputs: &[FinalOutput]) -> Result<()> {
        for output in outputs {
            let is_empty = |s: &&Stream| {
                s.fd == output.fd && matches!(s.role, Role::Output { .. } | Role::Copied(_))
            };
            let Some(stream) = self.0.iter().find(is_empty) else { continue };
            let (name, is_file) = (&stream.found.name, stream.found.holds_data());
            let mut copy = match output.open(store)? {
                Some(copy) => copy,
                None if output.fd == 2 => continue,
                None => {
                    let lack = if is_file {
                        format!("the shell has emptied {}", name.display())
                    } else {
                        "a pipe waits for its output".into()
                    };
                    return Err(Error::Refused(format!(
                        "the run is finished, but {lack} and the store has no copy of its {}, since it was not run with --once or the disk was full",
                        describe(output.fd)
                    )));
                }
            };
            match io::copy(&mut copy, &mut Patient(&stream.file)) {
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => {}
                outcome => drop(outcome.on(name, "write")?),
            }
            // A later step knows a large input by this time. Only the owner may set it.
            let _ = output
                .modified
                .filter(|_| is_file)
                .map(|time| set_modified(&stream.found.handle(), time));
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

pub fn copy_path(store: &Path, fd: i32) -> PathBuf {
    store.join(format!("files.{fd}"))
}
