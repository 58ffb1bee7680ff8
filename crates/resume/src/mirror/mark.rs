//! The objects `commit.N`, of which the highest says what the mirror holds and who writes to it.
//!
//! A mark is written only if its name is free, and after all that it names. A run begins by writing
//! the next mark in its own name, and so an earlier writer finds its next name taken.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use storage::checksum;

use super::pack::{self, Label};
use crate::command::Command;
use crate::error::Result;
use crate::files::made::Node;
use crate::files::manifest::Manifest;
use crate::medium::{self, Mirror, damaged, problem, reached};
use crate::name::Name;
use crate::relocation;
use crate::store::encode;
use crate::store::head::{Head, VERSION};

const MAGIC: &[u8; 16] = b"nvthreads mirror";
/// The names of objects that a medium is still writing begin with this.
pub const DRAFT: &str = "draft.";

#[derive(Serialize, Deserialize)]
pub struct Mark {
    /// A random number for the run that wrote it.
    pub writer: u64,
    /// The encoded [`Command`] of that run.
    pub command: Vec<u8>,
    /// `None` until a first commit has been sent.
    pub catalog: Option<Catalog>,
}

/// One whole commit, or the end of a finished run.
#[derive(Serialize, Deserialize)]
pub struct Catalog {
    pub time: SystemTime,
    pub head: Head,
    /// Oldest first. Of several that have a block, the last counts.
    pub packs: Vec<Label>,
    pub streams: BTreeMap<u64, Stream>,
    /// Each directory comes before its entries. Those of the store have relative names.
    pub entries: Vec<Entry>,
    /// What the job has found, and removed or renamed.
    pub gone: Vec<Name>,
}

/// The blocks of a file, or the pages of the store.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub numbers: Vec<Range<u64>>,
    /// The sum of each block's checksum, mixed with its number.
    pub digest: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub node: Node,
    /// Whether it is never rolled back.
    pub is_kept: bool,
    /// A file without one is all zeros, until the resume writes its mapped pages back.
    pub stream: Option<u64>,
}

/// The objects of a mirror.
#[derive(Default)]
pub struct Listing {
    /// In rising order.
    pub marks: Vec<u64>,
    /// The length of each, by its number.
    pub packs: BTreeMap<u64, u64>,
    pub drafts: Vec<String>,
}

pub fn name(number: u64) -> String {
    format!("commit.{number:010}")
}

fn number_of(object: &str) -> Option<u64> {
    object
        .strip_prefix("commit.")?
        .parse()
        .ok()
        .filter(|&number| name(number) == object && number >> 31 == 0)
}

/// Whether a mirror could have an object of this name.
pub fn is_ours(object: &str) -> bool {
    let is_draft =
        object.strip_prefix(DRAFT).is_some_and(|rest| rest.len() == 6 && !rest.contains('.'));
    number_of(object).or(pack::number_of(object)).is_some() || is_draft
}

impl Listing {
    /// Refuses a place that holds other things and no mark.
    pub fn of(mirror: &dyn Mirror) -> Result<Self> {
        let (mut listing, mut foreign) = (Self::default(), None);
        for (object, len) in reached(mirror, "reached", mirror.list())? {
            match (number_of(&object), pack::number_of(&object)) {
                (Some(number), _) => listing.marks.push(number),
                (_, Some(number)) => drop(listing.packs.insert(number, len)),
                _ if is_ours(&object) => listing.drafts.push(object),
                _ => foreign = Some(object),
            }
        }
        listing.marks.sort_unstable();
        match foreign.filter(|_| listing.marks.is_empty()) {
            Some(object) => Err(problem(
                mirror,
                format_args!("holds other files, such as `{object}`; choose a new or empty place"),
            )),
            None => Ok(listing),
        }
    }

    /// The number of the newest mark, or 0.
    pub fn last(&self) -> u64 {
        self.marks.last().copied().unwrap_or(0)
    }
}

impl Mark {
    /// The newest, unless the mirror is empty.
    pub fn newest(mirror: &dyn Mirror) -> Result<(Listing, Option<Self>)> {
        let mut missed = None;
        loop {
            let listing = Listing::of(mirror)?;
            let object = name(listing.last());
            if listing.marks.is_empty() && listing.packs.is_empty() {
                return Ok((listing, None));
            } else if listing.marks.is_empty() || missed == Some(listing.last()) {
                return Err(damaged(mirror, "it has data, but no object `commit.N`"));
            }
            // A live writer may have replaced it meanwhile.
            match medium::get(mirror, &object, None)? {
                Some(bytes) => return Ok((listing, Some(Self::decode(mirror, &object, &bytes)?))),
                None => missed = Some(listing.last()),
            }
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let body = encode(&(VERSION, self));
        [MAGIC, &checksum::of(&body).to_le_bytes()[..], &body].concat()
    }

    fn decode(mirror: &dyn Mirror, object: &str, bytes: &[u8]) -> Result<Self> {
        let parts = bytes.strip_prefix(MAGIC).and_then(|rest| rest.split_first_chunk::<8>());
        let (_, body) = (parts.filter(|(sum, body)| checksum::of(body).to_le_bytes() == **sum))
            .ok_or_else(|| damaged(mirror, format_args!("{object} fails its checksum")))?;
        if postcard::from_bytes::<u32>(body).is_ok_and(|version| version > VERSION) {
            return Err(problem(mirror, "was written by a newer release of nvthreads"));
        }
        let mark = postcard::from_bytes::<(u32, Self)>(body).ok().map(|decoded| decoded.1);
        let is_sound = |mark: &Self| {
            postcard::from_bytes::<Command>(&mark.command).is_ok()
                && mark.catalog.as_ref().is_none_or(Catalog::is_sound)
        };
        mark.filter(is_sound)
            .ok_or_else(|| damaged(mirror, format_args!("{object} makes no sense")))
    }

    /// Refuses a mirror of another job than the `new` command's.
    pub fn require_job(&self, mirror: &dyn Mirror, new: &Command) -> Result<()> {
        let old = postcard::from_bytes(&self.command).expect("it was checked when it was read");
        match difference(old, new) {
            None => Ok(()),
            Some(difference) => Err(problem(
                mirror,
                format_args!(
                    "holds a run {difference}. Give each job a mirror of its own; to discard that run, add --fresh"
                ),
            )),
        }
    }
}

/// How the `old` command differs from the `new`, other than by its directory.
pub fn difference(mut old: Command, new: &Command) -> Option<String> {
    old.relocate(&relocation::of_directory(&old.directory, &new.directory, &Manifest::default()));
    old.difference(new)
}

impl Catalog {
    fn is_sound(&self) -> bool {
        let is_placed = |entry: &Entry| {
            entry.node.name.iter().all(|part| part != "..")
                && entry.stream.is_none_or(|stream| {
                    stream != pack::PAGES && self.streams.contains_key(&stream)
                })
        };
        self.head.is_sound()
            && self.entries.iter().all(is_placed)
            && self.gone.iter().all(|name| name.is_absolute())
    }
}
