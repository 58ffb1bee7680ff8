//! The files that a commit depends on: those that the program has read or written, open or not.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::ops::Bound;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::fingerprint::{self, Sample, Stamp, Time};
use super::found::{Inode, inode};
use crate::format::v1;
use crate::name::Name;
use crate::store::pages::{Pages, Space};

/// Larger inputs are recognised by length and time alone.
const LARGEST_HASHED: u64 = 256 << 20;
/// The bytes of inputs that one commit hashes, and the files that it looks for again.
const HASHED_PER_COMMIT: u64 = 64 << 20;
const REVISITED_PER_COMMIT: usize = 500;
/// Files here differ from boot to boot and machine to machine, and matter only while mapped.
const SYSTEM: [&str; 5] = ["/etc", "/run", "/var/run", "/var/cache", "/var/lib/sss"];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Input { stamp: Stamp, checksum: Option<u64> },
    Output(Output),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub sample: Sample,
    pub modified: Time,
    pub usage: Usage,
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
}

impl Manifest {
    /// That of the last commit.
    pub fn load(pages: &Pages) -> storage::Result<Self> {
        match pages.version() {
            1 => pages.decode::<v1::files::Manifest>(Space::MANIFEST).map(Self::from),
            _ => pages.decode(Space::MANIFEST),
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
            Change::Read(name, _) if SYSTEM.iter().any(|system| name.starts_with(system)) => {}
            Change::Read(name, new) | Change::Mapped(name, new) => match self.entries.get(&name) {
                Some(Entry::Input { stamp, .. }) if *stamp == new => {}
                _ => drop(self.entries.insert(name, Entry::Input { stamp: new, checksum: None })),
            },
            Change::Wrote(name, output) => drop(self.entries.insert(name, Entry::Output(output))),
            // The entry for another name may be out of date, and one entry is enough.
            Change::WroteLinked(files) => self.entries.retain(|name, entry| {
                let written = || files.get(&inode(&fs::metadata(name).ok()?));
                entry.is_in_use() || written().is_none_or(|written| written == name)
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
        let mut hashed = 0;
        for (name, entry) in &mut self.entries {
            let Entry::Input { stamp, checksum: checksum @ None } = entry else { continue };
            let is_same = || fs::metadata(name).is_ok_and(|now| Stamp::from(&now) == *stamp);
            if hashed < HASHED_PER_COMMIT && stamp.size <= LARGEST_HASHED && is_same() {
                *checksum =
                    File::open(name).and_then(fingerprint::whole).ok().filter(|_| is_same());
                hashed += stamp.size + (64 << 10);
            }
        }
    }

    /// Forgets some of the closed files that others have changed or taken away before the commit
    /// at `time`. The program has gone on without them, and so can a resumed one.
    pub fn forget_changed(&mut self, time: SystemTime) {
        let time = file_time(time);
        let rest = (Bound::Excluded(std::mem::take(&mut self.revisited)), Bound::Unbounded);
        let mut changed = Vec::new();
        for (index, (name, entry)) in self.entries.range(rest).enumerate() {
            let now = fs::metadata(name).ok().map(|now| Stamp::from(&now));
            let is_other = |now: Stamp| match entry {
                Entry::Input { stamp, .. } => now != *stamp,
                Entry::Output(output) => {
                    (now.size, now.modified) != (output.sample.size, output.modified)
                }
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

    /// Takes note that the files have been found right now, though they may be copies.
    pub fn verified(&mut self) {
        self.since = file_time(SystemTime::now());
    }

    /// The files that the program can write to.
    pub fn in_use(&self) -> impl Iterator<Item = &Name> {
        self.entries.iter().filter(|entry| entry.1.is_in_use()).map(|entry| entry.0)
    }
}

impl Entry {
    fn is_in_use(&self) -> bool {
        matches!(self, Self::Output(output) if output.usage != Usage::Closed)
    }
}

fn file_time(time: SystemTime) -> Time {
    let time = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    (time.as_secs() as i64, time.subsec_nanos().into())
}
