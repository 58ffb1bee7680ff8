//! Describes the files that the program has written, and makes them durable.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;

use super::fingerprint::{Sample, Stamp};
use super::found::{Found, Inode, despite_mode};
use super::journal::Epoch;
use super::manifest::{Change, Output, Usage};
use crate::resume::error::{Context, Result};
use crate::resume::name::Name;

/// With more files than this, syncing their whole file systems is quicker.
const MANY: usize = 100;

/// A named file that the program can write to at a commit.
pub struct Writing {
    pub inode: Inode,
    pub name: Name,
    pub size: u64,
    pub usage: Usage,
}

impl Writing {
    pub fn new(file: &Found, name: Name, usage: Usage) -> Self {
        Self { inode: file.inode(), name, size: file.metadata.len(), usage }
    }
}

/// Files and directories to sync. They are held open, since the program may rename them.
pub struct Unsynced {
    files: Vec<(Name, File)>,
    whole_file_systems: bool,
}

impl Unsynced {
    /// Those of `names` that still exist.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a Name>) -> Self {
        let with_device = |name: &'a Name| {
            let found = name.symlink_metadata().ok().filter(|f| f.is_file() || f.is_dir())?;
            Some((name, found.dev()))
        };
        let present: BTreeSet<_> = names.into_iter().filter_map(with_device).collect();
        let whole_file_systems = present.len() > MANY;
        let (mut files, mut devices) = (Vec::new(), HashSet::new());
        for (name, device) in present {
            if !(whole_file_systems && devices.contains(&device))
                && let Ok(file) = despite_mode(name, || File::open(name))
            {
                devices.insert(device);
                files.push((name.clone(), file));
            }
        }
        Self { files, whole_file_systems }
    }

    pub fn sync(&self) -> Result<()> {
        for (name, file) in &self.files {
            let sync = if self.whole_file_systems { rustix::fs::syncfs } else { rustix::fs::fsync };
            match sync(file) {
                // Some file systems cannot sync a directory, and need not.
                Err(Errno::INVAL) => {}
                outcome => outcome.on(name, "sync")?,
            }
        }
        Ok(())
    }
}

/// While the program is stopped: looks at all that `epoch` wrote, and at what is `open` for writing.
pub fn survey(epoch: &Epoch, open: &[Writing]) -> Result<(Vec<Change>, Unsynced)> {
    let mut written: BTreeMap<_, _> =
        epoch.written.iter().map(|name| (name, Usage::Closed)).collect();
    for file in open {
        let usage = written.entry(&file.name).or_insert(file.usage);
        *usage = file.usage.max(*usage);
    }
    let mut changes = Vec::new();
    for (&name, &usage) in &written {
        if let Some(found) = Found::open(name, false).ok().filter(Found::holds_data) {
            let Stamp { size, modified, .. } = (&found.metadata).into();
            let sample =
                found.reader().and_then(|file| Sample::of(&file, size)).on(name, "read")?;
            let output = Output { sample, modified, usage };
            changes.push(Change::Wrote(name.clone(), output));
        }
    }
    Ok((changes, Unsynced::of(written.into_keys().chain(&epoch.directories))))
}
