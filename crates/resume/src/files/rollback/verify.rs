//! Checks that the files are as the last commit needs them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::Rollback;
use crate::error::{Context, Error, Result};
use crate::files::fingerprint::{self, Sample, Stamp};
use crate::files::found::{despite_mode, has_other_names};
use crate::files::manifest::{Entry, Manifest, Usage};
use crate::files::record::Record;

impl Rollback<'_> {
    /// Refuses if anything but the program has changed one of its files. Changes nothing.
    pub fn verify(&mut self, manifest: &Manifest) -> Result<()> {
        if let Some(gap) = self.store.head.get().gap {
            let cause = gap.cause;
            return Err(Error::Refused(format!(
                "the program changed a file that cannot be rolled back ({cause})"
            )));
        }
        let mut written = BTreeMap::new();
        for (_, record) in self.records.iter().rev() {
            if let Record::Length { path, sample, .. } = record {
                // A run with no commit starts again, and does not need a file that is gone.
                if !manifest.entries.is_empty() || path.metadata().is_ok_and(|now| now.len() > 0) {
                    written.insert(path, *sample);
                }
            }
        }
        let mut outcomes = Vec::new();
        for (path, entry) in manifest.entries.iter().filter(|entry| !self.is_displaced(entry.0)) {
            match *entry {
                Entry::Output(output) if output.usage >= Usage::Mapped => {
                    written.remove(path);
                    if output.usage == Usage::Mapped {
                        path.metadata().map_err(|cause| unusable(path, &cause))?;
                    }
                }
                Entry::Output(output) => drop(written.insert(path, output.sample)),
                Entry::Input { stamp, .. } if written.contains_key(path) => {
                    refuse_unless(written[path].size == stamp.size, path)?;
                }
                Entry::Input { stamp, checksum } => {
                    outcomes.push((path, verify_input(path, stamp, checksum)));
                }
            }
        }
        let in_place =
            written.iter().filter(|(path, _)| path.is_absolute() && !self.is_displaced(path));
        outcomes.extend(in_place.map(|(&path, &sample)| (path, self.verify_output(path, sample))));
        for (path, outcome) in outcomes.into_iter().filter(|outcome| outcome.1.is_err()) {
            // The program may have written to it by another name, which only undoing that tells.
            if self.records.is_empty() || !has_other_names(path) {
                return outcome;
            }
            self.displaced.insert(path.clone());
        }
        Ok(())
    }

    /// Once the records are undone: checks the files that had been elsewhere, and the open ones.
    pub(super) fn verify_undone(&self, manifest: &Manifest) -> Result<()> {
        for (path, entry) in &manifest.entries {
            match *entry {
                Entry::Output(output) if output.usage >= Usage::Mapped => {}
                Entry::Output(output) if output.usage == Usage::Open || self.is_displaced(path) => {
                    let found = Sample::of(&open(path)?, output.sample.size);
                    refuse_unless(found.is_ok_and(|found| found == output.sample), path)?;
                }
                Entry::Input { mut stamp, checksum } if self.is_displaced(path) => {
                    // Only its owner could set the time back.
                    let now = path.metadata().map_err(|cause| unusable(path, &cause))?;
                    if now.uid() != rustix::process::geteuid().as_raw() {
                        stamp.modified = Stamp::from(&now).modified;
                    }
                    verify_input(path, stamp, checksum)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn is_displaced(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.displaced.contains(ancestor))
    }

    /// Compares the file as it would be after the rollback.
    fn verify_output(&self, path: &Path, expected: Sample) -> Result<()> {
        let file = open(path)?;
        let saved = self.old_bytes.get(path).map_or(&[][..], Vec::as_slice);
        let size = file.metadata().on(path, "read")?.len();
        if saved.iter().map(|old| old.1.end).fold(size, u64::max) < expected.size {
            let (path, committed) = (path.display(), expected.size);
            return Err(Error::Refused(format!(
                "{path} has {size} bytes, fewer than the {committed} that it had at the last commit"
            )));
        }
        let found = Sample::through(expected.size, |start, block| {
            let (end, present) = (start + block.len() as u64, size.saturating_sub(start) as usize);
            let present = present.min(block.len());
            file.read_exact_at(&mut block[..present], start).on(path, "read")?;
            for (at, old) in
                saved.iter().rev().filter(|(_, old)| old.start < end && start < old.end)
            {
                let (from, to) = (old.start.max(start), old.end.min(end));
                let data =
                    &self.bytes(*at)?[(from - old.start) as usize..(to - old.start) as usize];
                block[(from - start) as usize..][..data.len()].copy_from_slice(data);
            }
            Result::<()>::Ok(())
        })?;
        refuse_unless(found == expected, path)
    }
}

fn open(path: &Path) -> Result<File> {
    despite_mode(path, || File::open(path)).map_err(|cause| unusable(path, &cause))
}

fn verify_input(path: &Path, then: Stamp, checksum: Option<u64>) -> Result<()> {
    let now = Stamp::from(&path.metadata().map_err(|cause| unusable(path, &cause))?);
    let is_same = match checksum {
        _ if now == then || now.size != then.size => now == then,
        Some(checksum) => {
            File::open(path).and_then(fingerprint::whole).on(path, "read")? == checksum
        }
        None => now.modified == then.modified,
    };
    refuse_unless(is_same, path)
}

fn refuse_unless(is_same: bool, path: &Path) -> Result<()> {
    let changed =
        || Error::Refused(format!("{} has changed since the last commit", path.display()));
    is_same.then_some(()).ok_or_else(changed)
}

fn unusable(path: &Path, cause: &io::Error) -> Error {
    Error::Refused(format!("{}, which the program used, cannot be opened: {cause}", path.display()))
}
