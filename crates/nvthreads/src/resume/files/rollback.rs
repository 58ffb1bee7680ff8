//! Checks that the files are as the last commit needs them, and undoes what came after it.
//!
//! Undoing can be repeated after a crash. Only a rename cannot, so the head marks the progress on
//! both sides of one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags};

use super::alter::{cut, link_or_copy, set_mode, writer};
use super::fingerprint::{self, Sample, Stamp};
use super::found::{despite_mode, inode};
use super::manifest::{Entry, Manifest, Usage};
use super::record::{Record, Remains};
use super::survey::Unsynced;
use crate::resume::error::{Context, Error, Result};
use crate::resume::name::Name;
use crate::resume::store::log::{Log, Position};
use crate::resume::store::{Store, decode};

pub struct Rollback<'a> {
    store: &'a Store,
    log: Log,
    /// Oldest first, and without their bytes, which could be many.
    records: Vec<(Position, Record)>,
    /// For each file, where the journal holds old bytes of it, oldest first.
    old_bytes: HashMap<Name, Vec<(Position, std::ops::Range<u64>)>>,
    /// Paths at which the program has put another file, or none.
    displaced: HashSet<Name>,
}

impl<'a> Rollback<'a> {
    /// Reads and verifies the journal. Changes nothing.
    pub fn plan(store: &'a Store) -> Result<Self> {
        let (log, left) = (store.log()?, store.head.get().still_to_undo.unwrap_or(usize::MAX));
        let (mut records, mut old_bytes, mut displaced) =
            (Vec::new(), HashMap::new(), HashSet::new());
        log.scan(|at, body| {
            if records.len() == left {
                return Ok(());
            }
            let mut record = decode(log.path(at), body)?;
            match &mut record {
                Record::Bytes { path, offset, data } => {
                    let bytes = *offset..*offset + std::mem::take(data).len() as u64;
                    old_bytes.entry(path.clone()).or_insert_with(Vec::new).push((at, bytes));
                }
                Record::Removed(_, Remains::Stashed(kept))
                    if !store.path().join(&*kept).exists() =>
                {
                    return Err(pmo::Error::damaged(
                        store.path().join(kept),
                        "the file is missing",
                    ));
                }
                Record::Created(path) | Record::Removed(path, _) => {
                    displaced.extend([path.clone()])
                }
                Record::Renamed { from, to } | Record::Exchanged(from, to, _) => {
                    displaced.extend([from.clone(), to.clone()]);
                }
                Record::Length { .. } | Record::Mode(..) => {}
            }
            records.push((at, record));
            Ok(())
        })?;
        Ok(Self { store, log, records, old_bytes, displaced })
    }

    /// Refuses if anything but the program has changed one of its files. Changes nothing.
    pub fn verify(&self, manifest: &Manifest) -> Result<()> {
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
                Entry::Input { stamp, checksum } => verify_input(path, stamp, checksum)?,
            }
        }
        let mut in_place =
            written.iter().filter(|(path, _)| path.is_absolute() && !self.is_displaced(path));
        in_place.try_for_each(|(path, sample)| self.verify_output(path, *sample))
    }

    fn is_displaced(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.displaced.contains(ancestor))
    }

    /// Compares the file as it would be after the rollback.
    fn verify_output(&self, path: &Path, expected: Sample) -> Result<()> {
        let file =
            despite_mode(path, || File::open(path)).map_err(|cause| unusable(path, &cause))?;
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

    fn bytes(&self, at: Position) -> Result<Vec<u8>> {
        match decode(self.log.path(at), &self.log.read(at)?.unwrap_or_default())? {
            Record::Bytes { data, .. } => Ok(data),
            _ => Err(pmo::Error::damaged(self.log.path(at), "it changed while it was read").into()),
        }
    }

    /// Brings all files back to the commit, durably, and empties the journal.
    pub fn apply(self, manifest: &Manifest) -> Result<()> {
        let mut unsynced = BTreeSet::new();
        for (index, (at, record)) in self.records.iter().enumerate().rev() {
            let is_rename = matches!(record, Record::Renamed { .. } | Record::Exchanged(..));
            if is_rename {
                self.mark(&mut unsynced, index + 1)?;
            }
            self.undo(*at, record, &mut unsynced)?;
            if is_rename {
                self.mark(&mut unsynced, index)?;
            }
        }
        for (path, entry) in &manifest.entries {
            let Entry::Output(output) = entry else { continue };
            if output.usage == Usage::MappedWhole && !path.exists() {
                let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
                let mut options = File::options();
                parent
                    .and_then(|()| options.write(true).create_new(true).mode(0o600).open(path))
                    .on(path, "create")?;
            }
            if output.usage == Usage::Open {
                let file = despite_mode(path, || File::options().read(true).write(true).open(path));
                let file = file.map_err(|cause| unusable(path, &cause))?;
                let found = Sample::of(&file, output.sample.size);
                refuse_unless(found.is_ok_and(|found| found == output.sample), path)?;
            }
            if output.usage != Usage::Closed {
                let (size, modified) = (output.sample.size, output.modified);
                let grown = || {
                    if path.metadata()?.len() < size { writer(path)?.set_len(size) } else { Ok(()) }
                };
                grown().and_then(|()| cut(path, size, modified)).on(path, "restore")?;
                unsynced.insert(path.clone());
            }
        }
        sync(&mut unsynced)?;
        Ok(self.store.forget_journal()?)
    }

    fn mark(&self, unsynced: &mut BTreeSet<Name>, left: usize) -> Result<()> {
        sync(unsynced)?;
        Ok(self.store.head.update(|head| head.still_to_undo = Some(left))?)
    }

    fn undo(&self, at: Position, record: &Record, unsynced: &mut BTreeSet<Name>) -> Result<()> {
        let mut touch = |path: &Name| {
            let path = Name::from(self.store.path().join(path));
            unsynced.extend(path.parent().map(Name::from).into_iter().chain([path.clone()]));
            path
        };
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        let (path, outcome) = match record {
            Record::Created(path) if path.is_dir() && !path.is_symlink() => {
                (touch(path), fs::remove_dir(path))
            }
            Record::Created(path) if exists(path) => (touch(path), fs::remove_file(path)),
            Record::Removed(path, remains) => (touch(path), self.bring_back(path, remains)),
            Record::Renamed { from, to } if !exists(from) => {
                touch(to);
                (touch(from), fs::rename(to, from))
            }
            Record::Exchanged(a, b, first)
                if b.symlink_metadata().is_ok_and(|b| b.ino() == *first) =>
            {
                touch(b);
                let swap = rustix::fs::renameat_with(CWD, &**a, CWD, &**b, RenameFlags::EXCHANGE);
                (touch(a), swap.map_err(Into::into))
            }
            Record::Length { path, sample, modified } => {
                let path = touch(path);
                (path.clone(), cut(&path, sample.size, *modified))
            }
            Record::Bytes { path, offset, .. } => {
                let (path, data) = (touch(path), self.bytes(at)?);
                (path.clone(), writer(&path).and_then(|file| file.write_all_at(&data, *offset)))
            }
            Record::Mode(path, mode) => {
                let path = touch(path);
                (path.clone(), set_mode(&path, *mode))
            }
            _ => return Ok(()),
        };
        match outcome {
            // An earlier attempt got further, or the directory holds files of others.
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) =>
            {
                Ok(())
            }
            outcome => outcome.on(&path, "roll back"),
        }
    }

    fn bring_back(&self, path: &Path, remains: &Remains) -> io::Result<()> {
        if let Ok(present) = path.symlink_metadata() {
            let is_back = match remains {
                Remains::Stashed(kept) => {
                    inode(&self.store.path().join(kept).metadata()?) == inode(&present)
                }
                Remains::Link { target } => fs::read_link(path).is_ok_and(|now| now == **target),
                _ => true,
            };
            if is_back || present.is_dir() {
                return Ok(());
            }
            match fs::remove_file(path) {
                // Then the program could not remove it either.
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => return Ok(()),
                outcome => outcome?,
            }
        }
        match remains {
            Remains::Stashed(kept) => link_or_copy(&self.store.path().join(kept), path),
            Remains::Directory { mode } => {
                fs::create_dir(path).and_then(|()| set_mode(path, *mode))
            }
            Remains::Link { target } => std::os::unix::fs::symlink(target, path),
            Remains::Fifo { mode } => Ok(rustix::fs::mkfifoat(CWD, path, (*mode & 0o777).into())?),
        }
    }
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

fn sync(paths: &mut BTreeSet<Name>) -> Result<()> {
    Unsynced::of(&std::mem::take(paths)).sync()
}
