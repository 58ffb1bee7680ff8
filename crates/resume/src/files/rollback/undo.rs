//! Takes back what the program did to its files after the last commit.
//!
//! Undoing can be repeated after a crash. Two steps cannot, so the head marks the progress at them:
//! a rename, and bringing a file back to a path where newer records would mistake it for another.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags};

use super::Rollback;
use super::forecast::{are_exchanged, is_back};
use crate::error::{Context, Result};
use crate::files::alter::{cut, link_or_copy, make_hole, set_mode, writer};
use crate::files::found::has_other_names;
use crate::files::manifest::{Entry, Usage};
use crate::files::record::{Record, Remains};
use crate::files::unsynced::Unsynced;
use crate::name::Name;
use crate::store::log::Position;

impl Rollback<'_> {
    /// Brings all files back to the commit, durably, and empties the journal.
    pub(super) fn apply(&self) -> Result<()> {
        let mut unsynced = BTreeSet::new();
        for directory in self.orphans().filter_map(|name| name.parent()) {
            fs::create_dir_all(directory).on(directory, "create")?;
            unsynced.extend(directory.ancestors().map(Name::from));
        }
        // The paths that the records since the last mark write to, or look into.
        let mut used = HashSet::new();
        for &(index, at, ref record) in self.records.iter().rev() {
            let is_rename = matches!(record, Record::Renamed { .. } | Record::Exchanged(..));
            if is_rename || matches!(record, Record::Removed(path, _) if used.contains(&**path)) {
                self.mark(&mut unsynced, index + 1)?;
                used.clear();
            } else if matches!(record, Record::Created(path) if has_other_names(path)) {
                // What was undone through this link cannot be undone again without it.
                sync(&mut unsynced)?;
            }
            // Also where nothing is left to undo: the program may have done that, and not synced it.
            for path in record.paths().into_iter().map(|path| self.store.path().join(path)) {
                unsynced.extend(path.ancestors().take(2).map(Name::from));
            }
            used.extend(record.paths()[0].ancestors().skip(record.displaces().into()));
            self.undo(at, record)?;
            if is_rename {
                self.mark(&mut unsynced, index)?;
            }
        }
        for (path, entry) in self.entries.iter().filter(|entry| entry.1.is_in_use()) {
            let Entry::Output(output) = entry else { continue };
            let is_needed = output.usage == Usage::MappedWhole || self.terms.accept.has(path);
            if is_needed && !path.exists() {
                let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
                let mut options = File::options();
                parent
                    .and_then(|()| options.write(true).create_new(true).mode(0o600).open(path))
                    .on(path, "create")?;
            }
            let size = output.sample.size;
            let restore = || {
                if output.usage >= Usage::Mapped && path.metadata()?.len() < size {
                    writer(path)?.set_len(size)?;
                }
                cut(path, size, output.modified)
            };
            match restore() {
                // A resume has refused that already, and `recover` has nothing to roll back.
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                outcome => outcome.on(path, "restore")?,
            }
            unsynced.insert(path.clone());
        }
        sync(&mut unsynced)?;
        Ok(self.store.forget_journal()?)
    }

    fn mark(&self, unsynced: &mut BTreeSet<Name>, left: usize) -> Result<()> {
        sync(unsynced)?;
        Ok(self.store.head.update(|head| head.still_to_undo = Some(left))?)
    }

    fn undo(&self, at: Position, record: &Record) -> Result<()> {
        let path = &*self.store.path().join(record.paths()[0]);
        let number = |path: &Path| path.symlink_metadata().ok().map(|found| found.ino());
        let exists = number(path).is_some();
        let outcome = match record {
            Record::Created(_) if path.is_dir() && !path.is_symlink() => fs::remove_dir(path),
            Record::Created(_) if exists => fs::remove_file(path),
            Record::Removed(_, remains) => self.bring_back(path, remains),
            Record::Renamed { to, inode, .. } if !exists || number(to) == Some(*inode) => {
                fs::rename(to, path)
            }
            Record::Exchanged(a, b, first)
                if are_exchanged([a, b], [number(a), number(b)], *first)? =>
            {
                rustix::fs::renameat_with(CWD, &**a, CWD, &**b, RenameFlags::EXCHANGE)
                    .map_err(Into::into)
            }
            Record::Length { sample, modified, .. } => cut(path, sample.size, *modified),
            Record::Bytes { offset, .. } => {
                let data = self.bytes(at)?;
                writer(path).and_then(|file| file.write_all_at(&data, *offset))
            }
            Record::Hole { bytes, .. } => make_hole(path, bytes),
            Record::Mode(_, mode) => set_mode(path, *mode),
            _ => Ok(()),
        };
        match outcome {
            // An earlier attempt got further, or the directory holds files of others.
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) =>
            {
                Ok(())
            }
            outcome => outcome.on(path, "roll back"),
        }
    }

    fn bring_back(&self, path: &Path, remains: &Remains) -> io::Result<()> {
        if let Ok(present) = path.symlink_metadata() {
            if is_back(self.store.path(), path, &present, remains) {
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

fn sync(paths: &mut BTreeSet<Name>) -> Result<()> {
    Unsynced::of(&std::mem::take(paths)).sync()
}
