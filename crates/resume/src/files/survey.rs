//! Describes the files that the program has written.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;

use super::fingerprint::{Sample, Stamp};
use super::found::{Found, Inode};
use super::journal::Journal;
use super::manifest::{Change, Output, Usage};
use super::unsynced::Unsynced;
use crate::error::{Context, Result};
use crate::name::Name;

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

/// While the program is stopped: looks at all that it has written since the last commit, and at
/// what is `open` for writing.
pub fn survey(journal: &Journal, open: &[Writing]) -> Result<(Vec<Change>, Unsynced)> {
    let epoch = &journal.epoch;
    let mut written: BTreeMap<_, _> =
        epoch.written.iter().map(|name| (name, Usage::Closed)).collect();
    for file in open {
        let usage = written.entry(&file.name).or_insert(file.usage);
        *usage = file.usage.max(*usage);
    }
    let (mut changes, mut linked) = (Vec::new(), HashMap::new());
    for (&name, &usage) in written.iter().filter(|file| !journal.keep.has(file.0)) {
        if let Some(found) =
            Found::open(name, false).ok().filter(|found| found.holds_data() && !found.is_unlinked)
        {
            let Stamp { size, modified, .. } = (&found.metadata).into();
            let sample =
                found.reader().and_then(|file| Sample::of(&file, size)).on(name, "read")?;
            let output = Output {
                sample,
                modified,
                usage,
                is_appended: journal.appended.contains(&found.inode()),
            };
            changes.push(Change::Wrote(name.clone(), output));
            linked.extend((found.metadata.nlink() > 1).then(|| (found.inode(), name.clone())));
        }
    }
    changes.extend((!linked.is_empty()).then_some(Change::WroteLinked(linked)));
    Ok((
        changes,
        Unsynced::of(written.into_keys().chain(&epoch.touched).chain(&journal.always_synced)),
    ))
}

/// At the end of the run: the lengths and times of all that it has written since the last commit.
pub fn final_outputs(journal: &Journal) -> Vec<Change> {
    let describe = |name: &Name| {
        let Stamp { size, modified, .. } =
            (&name.symlink_metadata().ok().filter(|file| file.is_file())?).into();
        let (sample, usage) = (Sample { size, checksum: 0 }, Usage::Closed);
        Some(Change::Wrote(name.clone(), Output { sample, modified, usage, is_appended: false }))
    };
    journal.epoch.written.iter().filter_map(describe).collect()
}
