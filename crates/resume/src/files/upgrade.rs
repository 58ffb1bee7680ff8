//! Reads the journal and the manifest of version 1.

use super::fingerprint::{Sample, Stamp};
use super::manifest::{Entry, Manifest, Output, Usage};
use super::record::{Record, Remains};
use crate::format::v1::files as v1;

impl From<v1::Sample> for Sample {
    fn from((size, checksum): v1::Sample) -> Self {
        Self { size, checksum }
    }
}

impl From<v1::Record> for Record {
    fn from(old: v1::Record) -> Self {
        match old {
            v1::Record::Created(path) => Self::Created(path.into()),
            v1::Record::Removed(path, remains) => Self::Removed(path.into(), remains.into()),
            v1::Record::Renamed { from, to } => {
                Self::Renamed { from: from.into(), to: to.into(), inode: 0, modified: None }
            }
            v1::Record::Exchanged(a, b, first) => Self::Exchanged(a.into(), b.into(), first),
            v1::Record::Length { path, sample, modified } => {
                Self::Length { path: path.into(), sample: sample.into(), modified }
            }
            v1::Record::Bytes { path, offset, data } => {
                Self::Bytes { path: path.into(), offset, data: data.into_vec() }
            }
            v1::Record::Mode(path, mode) => Self::Mode(path.into(), mode),
        }
    }
}

impl From<v1::Remains> for Remains {
    fn from(old: v1::Remains) -> Self {
        match old {
            v1::Remains::Stashed(kept) => Self::Stashed(kept.into()),
            v1::Remains::Directory { mode } => Self::Directory { mode },
            v1::Remains::Link { target } => Self::Link { target: target.into() },
            v1::Remains::Fifo { mode } => Self::Fifo { mode },
        }
    }
}

impl From<v1::Manifest> for Manifest {
    fn from(old: v1::Manifest) -> Self {
        let mut manifest = Self::default();
        manifest.entries.extend(old.0.into_iter().map(|(path, entry)| (path.into(), entry.into())));
        manifest
    }
}

impl From<v1::Entry> for Entry {
    fn from(old: v1::Entry) -> Self {
        match old {
            v1::Entry::Input { size, modified, changed, checksum } => {
                Self::Input { stamp: Stamp { size, modified, changed }, checksum }
            }
            v1::Entry::Output { sample, modified, usage } => {
                let usage = match usage {
                    v1::Usage::Closed => Usage::Closed,
                    v1::Usage::Open => Usage::Open,
                    v1::Usage::Mapped => Usage::Mapped,
                    v1::Usage::MappedWhole => Usage::MappedWhole,
                };
                Self::Output(Output { sample: sample.into(), modified, usage, is_appended: false })
            }
        }
    }
}
