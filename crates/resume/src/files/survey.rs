//! Describes the files that the program has written.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{FileType, Stat};

use super::fingerprint::{Sample, Stamp};
use super::found::{Found, inode, is_hidden, is_kernel_file};
use super::journal::Journal;
use super::manifest::{Change, Output, Usage};
use super::neighbours;
use super::unsynced::Unsynced;
use super::writing::Writing;
use crate::error::{Context, Result};
use crate::life::signs::{self, SECOND};
use crate::name::Name;
use crate::sys::parallel;

/// Of more files than this, the closed ones are read once the job runs again.
const FEW: usize = 256;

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
    let (written, now) = (Vec::from_iter(written), signs::coarse_now());
    let found = parallel::map(&written, FEW, |file| file.0.symlink_metadata().ok());
    let (mut changes, mut linked, mut present) = (Vec::new(), HashMap::new(), Vec::new());
    for (&(name, usage), file) in written.iter().zip(&found) {
        let Some(file) = file else { continue };
        present.push((name, file));
        if !file.is_file() || is_kernel_file(name) || is_hidden(name) || journal.keep.has(name) {
            continue;
        }
        let (stamp, is_appended) = (Stamp::from(file), journal.appended.contains(&inode(file)));
        let sample = Sample::of_length(stamp.size);
        let mut output = Output { sample, modified: stamp.modified, usage, is_appended };
        // Its stamp must be sure to change if it does.
        let is_at_rest = stamp.changed.1 != 0 && stamp.changed.0 * SECOND + stamp.changed.1 < now;
        if usage == Usage::Closed && is_at_rest && written.len() > FEW {
            changes.push(Change::Closed(name.clone(), output, stamp));
        } else if let Ok(found) = Found::open(name, false) {
            let sample = found.reader().and_then(|file| Sample::of(&file, stamp.size));
            output.sample = sample.on(name, "read")?;
            changes.push(Change::Wrote(name.clone(), output));
        }
        linked.extend((file.nlink() > 1).then(|| (inode(file), name.clone())));
    }
    changes.extend((!linked.is_empty()).then_some(Change::WroteLinked(linked)));
    Ok((changes, Unsynced::with(present, epoch.touched.iter().chain(&journal.always_synced))))
}

/// At the end of the run: the lengths and times of all that it has written since the last commit.
pub fn final_outputs(journal: &Journal) -> Vec<Change> {
    let describe = |name: &&Name, file: Option<Stat>| {
        let Stamp { size, modified, .. } =
            (&file.filter(|file| FileType::from_raw_mode(file.st_mode).is_file())?).into();
        let (sample, usage) = (Sample::of_length(size), Usage::Closed);
        Some(Change::Wrote((*name).clone(), Output { sample, modified, usage, is_appended: false }))
    };
    let written = Vec::from_iter(&journal.epoch.written);
    neighbours::map(&written, describe).flatten().collect()
}
