//! The files that a commit depends on: those that the program has read or written, open or not.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::fingerprint::{self, Sample, Stamp, Time};
use crate::resume::name::Name;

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
    Gone(Name),
    Moved(Name, Name),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub entries: BTreeMap<Name, Entry>,
    #[serde(skip)]
    revisited: Name,
}

impl Manifest {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Read(name, _) if SYSTEM.iter().any(|system| name.starts_with(system)) => {}
            Change::Read(name, new) | Change::Mapped(name, new) => match self.entries.get(&name) {
                Some(Entry::Input { stamp, .. }) if *stamp == new => {}
                _ => drop(self.entries.insert(name, Entry::Input { stamp: new, checksum: None })),
            },
            Change::Wrote(name, output) => drop(self.entries.insert(name, Entry::Output(output))),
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

    /// Forgets some of the closed files that others have taken away while the program ran. It has
    /// gone on without them, and so can a resumed one.
    pub fn forget_missing(&mut self) {
        let rest = (Bound::Excluded(std::mem::take(&mut self.revisited)), Bound::Unbounded);
        let names =
            self.entries.range(rest).take(REVISITED_PER_COMMIT).map(|entry| entry.0.clone());
        let names: Vec<_> = names.collect();
        if names.len() == REVISITED_PER_COMMIT {
            self.revisited = names[names.len() - 1].clone();
        }
        for name in names.iter().filter(|name| !name.exists()) {
            self.entries.remove(name);
        }
    }
}
