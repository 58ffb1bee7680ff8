//! The files that a commit depends on: those that the program has read or written, open or not.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::digests::Digests;
use super::fingerprint::{self, Sample, Stamp, Time};
use super::found::{Inode, inode};
use super::neighbours;
use super::patterns::Patterns;
use crate::error::{Context, Result};
use crate::format::v1;
use crate::moves::Moves;
use crate::name::Name;
use crate::store::pages::{Pages, Space};
use crate::sys::descriptor;
use crate::volume;

/// Larger inputs are left to [`Digests`].
const LARGEST_HASHED: u64 = 256 << 20;
/// The bytes of inputs that one commit hashes, and the files that it looks for again.
const HASHED_PER_COMMIT: u64 = 64 << 20;
const REVISITED_PER_COMMIT: usize = 500;
/// Files here differ from boot to boot and machine to machine, and matter only while mapped.
const SYSTEM: [&str; 5] = ["/etc", "/run", "/var/run", "/var/cache", "/var/lib/sss"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Input {
        stamp: Stamp,
        checksum: Option<u64>,
    },
    Output(Output),
    /// A symbolic link, with this target, on the way to a file.
    Link(Name),
    /// A directory that was opened for listing.
    Listing,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub sample: Sample,
    pub modified: Time,
    pub usage: Usage,
    /// Whether the program has opened it for appending.
    pub is_appended: bool,
}

/// How a file may change after the commit, with no record in the journal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Usage {
    Closed,
    /// It may grow.
    Open,
    /// Its mapped bytes may change too, so the commit holds them.
    Mapped,
    /// The commit holds all of it.
    MappedWhole,
}

pub enum Change {
    /// It was opened for reading.
    Read(Name, Stamp),
    /// It is mapped at the commit.
    Mapped(Name, Stamp),
    Wrote(Name, Output),
    /// The same for a file that has yet to be sampled, which can be done while it has this stamp.
    Closed(Name, Output, Stamp),
    /// A link with this target was followed.
    Followed(Name, Name),
    Listed(Name),
    /// The files that were written and have several names, each with one that was written by.
    WroteLinked(HashMap<Inode, Name>),
    Gone(Name),
    Moved(Name, Name),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub entries: BTreeMap<Name, Entry>,
    #[serde(skip)]
    revisited: Name,
    #[serde(skip)]
    since: Time,
    #[serde(skip)]
    digests: Digests,
}

impl Manifest {
    /// That of the last commit.
    pub fn load(pages: &Pages) -> storage::Result<Self> {
        match pages.version() {
            1 => pages.decode::<v1::files::Manifest>(Space::MANIFEST).map(Self::from),
            _ => pages.decode(Space::MANIFEST),
        }
    }

    /// Gives its files the names that they have after `moves`.
    pub fn relocate(&mut self, moves: &Moves) {
        if !moves.is_empty() {
            let entries = std::mem::take(&mut self.entries).into_iter();
            self.entries = entries.map(|(name, entry)| (moves.apply(&name), entry)).collect();
        }
    }

    /// Brings it to the next commit, whose changes name again each file that is still in use.
    pub fn advance(&mut self, changes: Vec<Change>) {
        for entry in self.entries.values_mut() {
            if let Entry::Output(output) = entry {
                output.usage = Usage::Closed;
            }
        }
        changes.into_iter().for_each(|change| self.apply(change));
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Read(name, _) | Change::Followed(name, _) | Change::Listed(name)
                if SYSTEM.iter().any(|system| name.starts_with(system)) => {}
            Change::Read(name, new) | Change::Mapped(name, new) => match self.entries.get(&name) {
                Some(Entry::Input { stamp, .. }) if *stamp == new => {}
                _ => drop(self.entries.insert(name, Entry::Input { stamp: new, checksum: None })),
            },
            Change::Wrote(name, output) => drop(self.entries.insert(name, Entry::Output(output))),
            Change::Closed(name, mut output, stamp) => {
                let sample = volume::unless_removed(&name, || {
                    let file = descriptor::open(&name, libc::O_RDONLY | libc::O_NONBLOCK).ok()?;
                    let sample = Sample::of(&file, stamp.size).ok()?;
                    (Stamp::from(&file.metadata().ok()?) == stamp).then_some(sample)
                });
                output.sample = sample.unwrap_or(output.sample);
                self.entries.insert(name, Entry::Output(output));
            }
            Change::Followed(name, target) => drop(self.entries.insert(name, Entry::Link(target))),
            Change::Listed(name) => drop(self.entries.insert(name, Entry::Listing)),
            // The entry for another name may be out of date, and one entry is enough.
            Change::WroteLinked(files) => self.entries.retain(|name, entry| {
                let written = || files.get(&inode(&fs::metadata(name).ok()?));
                entry.is_in_use()
                    || matches!(entry, Entry::Link(_))
                    || written().is_none_or(|written| written == name)
            }),
            Change::Gone(name) => drop(self.entries.remove(&name)),
            Change::Moved(from, to) => {
                let rename = |(old, _): (&Name, _)| Some((old.clone(), old.moved(&from, &to)?));
                let names: Vec<_> = self.entries.range(from.clone()..).map_while(rename).collect();
                for (old, new) in names {
                    let entry = self.entries.remove(&old).expect("just seen");
                    self.entries.insert(new, entry);
                }
            }
        }
    }

    /// Hashes some inputs that have no checksum yet, so that a copy of one is recognised.
    pub fn hash_inputs(&mut self) {
        let (mut hashed, began) = (0, std::time::Instant::now());
        for (name, entry) in &mut self.entries {
            let Entry::Input { stamp, checksum: checksum @ None } = entry else { continue };
            let is_same = || fs::metadata(name).is_ok_and(|now| Stamp::from(&now) == *stamp);
            if stamp.size > LARGEST_HASHED {
                *checksum = self.digests.of(name, *stamp, began);
            } else if hashed < HASHED_PER_COMMIT && is_same() {
                *checksum = volume::unless_removed(name, || {
                    File::open(name).and_then(fingerprint::whole).ok().filter(|_| is_same())
                });
                hashed += stamp.size + (64 << 10);
            }
        }
    }

    /// Forgets some of the closed files that others have changed or taken away before the commit
    /// at `time`. The program has gone on without them, and so can a resumed one. A new mode or a
    /// further name is no such change.
    pub fn forget_changed(&mut self, time: SystemTime) {
        let time = file_time(time);
        let rest = (Bound::Excluded(std::mem::take(&mut self.revisited)), Bound::Unbounded);
        let mut changed = Vec::new();
        for (index, (name, entry)) in self.entries.range(rest).enumerate() {
            let look =
                if let Entry::Link(_) = entry { Path::symlink_metadata } else { Path::metadata };
            let now = look(name).ok().map(|now| Stamp::from(&now));
            let is_other = |now: Stamp| match entry {
                Entry::Input { stamp, .. } => {
                    (now.size, now.modified) != (stamp.size, stamp.modified)
                }
                Entry::Output(output) => {
                    (now.size, now.modified) != (output.sample.size, output.modified)
                }
                Entry::Link(target) => !fs::read_link(name).is_ok_and(|now| now == **target),
                Entry::Listing => false,
            };
            if !entry.is_in_use()
                && now.is_none_or(|now| {
                    is_other(now) && now.changed < time && now.changed > self.since
                })
            {
                changed.push(name.clone());
            }
            if index == REVISITED_PER_COMMIT {
                self.revisited = name.clone();
                break;
            }
        }
        for name in changed {
            self.entries.remove(&name);
        }
    }

    /// Takes note that the files have been found right now, though they may be copies. Those that
    /// were not compared, by the user's choice, are no longer known.
    pub fn verified(&mut self, keep: &Patterns, accept: &Patterns) {
        self.since = file_time(SystemTime::now());
        self.entries
            .retain(|name, entry| entry.is_in_use() || !keep.has(name) && !accept.has(name));
    }

    /// Forgets all files that no longer exist.
    pub fn forget_gone(&mut self) {
        let names = Vec::from_iter(self.entries.keys());
        let exist = Vec::from_iter(neighbours::map(&names, |_, file| file.is_some()));
        let mut exist = exist.into_iter();
        self.entries.retain(|_, _| exist.next() == Some(true));
    }

    /// The length of all files that the program has written.
    pub fn written_bytes(&self) -> u64 {
        let size =
            |entry: &Entry| if let Entry::Output(output) = entry { output.sample.size } else { 0 };
        self.entries.values().map(size).fold(0, u64::saturating_add)
    }

    /// The files that the program can write to.
    pub fn in_use(&self) -> impl Iterator<Item = &Name> {
        self.entries.iter().filter(|entry| entry.1.is_in_use()).map(|entry| entry.0)
    }
}

impl Entry {
    pub fn is_in_use(&self) -> bool {
        matches!(self, Self::Output(output) if output.usage != Usage::Closed)
    }
}

/// Whether the input at `path` holds what it did when it had the stamp `then` and this checksum.
pub fn is_unchanged(path: &Path, then: Stamp, checksum: Option<u64>) -> Result<bool> {
    let now = Stamp::from(&path.metadata().on(path, "examine")?);
    Ok(match checksum {
        _ if now == then || now.size != then.size => now == then,
        Some(checksum) => {
            File::open(path).and_then(fingerprint::whole).on(path, "read")? == checksum
        }
        None => fingerprint::is_copied_time(then.modified, now.modified),
    })
}

/// The files that are new, as `is_new` tells, in the new state of a directory that the program has
/// listed, and that end like a file which it read there. It would have read them too.
pub fn newcomers(
    entries: &BTreeMap<Name, Entry>,
    is_new: impl Fn(&Path, &Metadata) -> bool,
) -> Vec<PathBuf> {
    let is_new_kind = |path: &Path, is_kind: fn(&Metadata) -> bool| {
        path.metadata().is_ok_and(|now| is_kind(&now) && is_new(path, &now))
    };
    let (mut found, listed) =
        (Vec::new(), entries.iter().filter(|entry| *entry.1 == Entry::Listing));
    for (directory, _) in listed.filter(|entry| is_new_kind(entry.0, Metadata::is_dir)) {
        let below =
            entries.range(directory.clone()..).take_while(|entry| entry.0.starts_with(directory));
        let read = below.filter(|(name, entry)| {
            matches!(entry, Entry::Input { .. }) && name.parent() == Some(directory)
        });
        let endings: HashSet<_> = read.map(|entry| entry.0.extension()).collect();
        let paths =
            fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
        found.extend(paths.filter(|path| {
            endings.contains(&path.extension())
                && !entries.contains_key(&**path)
                && is_new_kind(path, Metadata::is_file)
        }));
    }
    found
}

pub fn file_time(time: SystemTime) -> Time {
    let time = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    (time.as_secs() as i64, time.subsec_nanos().into())
}
