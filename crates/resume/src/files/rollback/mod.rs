//! Brings the job's files back to the last commit, undoing only what the job did.
//!
//! | Step | Module | It changes |
//! |---|---|---|
//! | Make up for records that a power cut has taken | [`lost`] | nothing |
//! | Work out what would become of each file | [`forecast`] | nothing |
//! | Refuse if someone else has changed one | [`verify`] | nothing |
//! | Set aside what may not be the job's own | [`rescue`] | only the store |
//! | Take back each record, newest first | [`undo`] | the files |

mod forecast;
mod lost;
mod rescue;
mod undo;
mod verify;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use self::forecast::{Effect, Forecast};
pub use self::verify::{BY_ANOTHER, WAYS_ON};
use super::aside::Aside;
use super::found::despite_mode;
use super::journal::notes;
use super::manifest::{self, Entry, Manifest, Usage};
use super::patterns::Patterns;
use super::record::{Record, Remains};
use crate::error::{Context, Result};
use crate::format::v1;
use crate::life::lifetime::{Author, Lifetime};
use crate::moves::Moves;
use crate::name::Name;
use crate::store::log::{Log, Position};
use crate::store::{Store, decode_version};

/// What the user has decided, and where the files are.
#[derive(Clone, Default)]
pub struct Terms {
    /// Files that are left as they are.
    pub keep: Patterns,
    /// Files that are rolled back although someone else has changed them.
    pub accept: Patterns,
    /// The directories that the job's files were in, and those that they are in now.
    pub moved: Moves,
    /// Whether the old ones still have the job too, so that files outside the new ones are its.
    pub has_original: bool,
    /// Directories whose files a copy may take from the original all the same.
    pub shared: Vec<Name>,
}

impl Terms {
    /// What the file that the job knew as `name` is called now.
    pub fn locate(&self, name: &Name) -> Name {
        self.moved.apply(name)
    }
}

pub struct Rollback<'a> {
    store: &'a Store,
    terms: &'a Terms,
    log: Log,
    /// Oldest first, each with its number in the journal, and without their bytes, which could be many.
    records: Vec<(usize, Position, Record)>,
    /// The files of the commit, by their present names, but for those that are kept.
    entries: BTreeMap<Name, Entry>,
    forecast: Forecast,
    pub lifetime: Lifetime,
}

impl<'a> Rollback<'a> {
    /// Reads the journal, and looks at the files. Changes nothing.
    pub fn plan(store: &'a Store, manifest: &Manifest, terms: &'a Terms) -> Result<Self> {
        let (log, mut forecast) = (store.log()?, Forecast::new(store.path()));
        let lifetime =
            Lifetime::read(store.storage(), store.head.get().commit.map(|last| last.time));
        let mut all = read_all(store, &log)?;
        let left = store.head.get().still_to_undo.unwrap_or(usize::MAX);
        let noted = notes::left_behind(store.path(), &log).into_iter().take(left - all.len());
        all.extend(noted.map(|record| (Position::default(), record, 0)));
        all.iter_mut().for_each(|(_, record, _)| record.rename(|path| terms.locate(path)));
        let known = all.len();
        if left > known {
            let records: Vec<_> = all.iter().map(|frame| &frame.1).collect();
            let lost = lost::records(store.path(), &records, &lifetime);
            all.extend(lost.into_iter().map(|record| (Position::default(), record, 0)));
        }
        let mut records = Vec::new();
        for (index, (at, record, len)) in all.into_iter().enumerate().rev() {
            let Some(record) = to_undo(store, record) else { continue };
            if !record.paths().into_iter().any(|path| terms.keep.has(path)) {
                if let (true, Record::Created(path)) = (index >= known, &record) {
                    forecast.doubt(path);
                }
                forecast.undo(at, &record, len)?;
                records.push((index, at, record));
            }
        }
        records.reverse();
        let located =
            manifest.entries.iter().map(|(name, entry)| (terms.locate(name), entry.clone()));
        let entries: BTreeMap<_, _> = located.filter(|(name, _)| !terms.keep.has(name)).collect();
        for (name, entry) in &entries {
            match entry {
                Entry::Output(output) if output.usage != Usage::Closed => {
                    forecast.restore(name, output)
                }
                _ => {}
            }
        }
        Ok(Self { store, terms, log, records, entries, forecast, lifetime })
    }

    /// Verifies the journal and the stash, without looking at the job's files.
    pub fn check(store: &Store) -> Result<()> {
        read_all(store, &store.log()?).map(drop)
    }

    /// Sets aside what is in doubt, and rolls back. Returns what to tell the user of the job in `directory`.
    pub fn carry_out(&self, directory: &Path) -> Result<Vec<String>> {
        let mut aside = Aside::new(self.store.path(), directory);
        self.rescue_present(&mut aside)?;
        let set_aside = aside
            .describe()
            .map(|place| format!("what may not be the job's own is set aside in {place}"));
        self.apply().inspect_err(|_| set_aside.iter().for_each(crate::notice::say))?;
        let rolled_back = match self.count() {
            0 => None,
            1 => Some("rolled back 1 file".into()),
            count => Some(format!("rolled back {count} files")),
        };
        Ok(rolled_back.into_iter().chain(set_aside).collect())
    }

    /// Files that have come, since the job's end, to a directory whose files it had listed and read.
    pub fn newcomers(&self) -> Vec<PathBuf> {
        manifest::newcomers(&self.entries, |path, now| {
            let is_allowed = self.terms.accept.has(path) || self.terms.keep.has(path);
            !is_allowed && self.lifetime.has_arrived_since(path, now)
        })
    }

    /// Whether nothing would be at `name` afterwards.
    pub fn would_lack(&self, name: &Name) -> bool {
        matches!(self.forecast.node(name), forecast::Node::Absent)
    }

    /// How many files and directories it changes, takes away or brings back.
    pub fn count(&self) -> usize {
        let changed = self.forecast.effects.values().filter(|effect| effect.changes_anything());
        let names = changed.map(|effect| &effect.name).filter(|name| name.is_absolute());
        let restored = self.forecast.restored().map(|entry| entry.0);
        names.chain(restored).collect::<HashSet<_>>().len()
    }

    fn author(&self, effect: &Effect) -> Author {
        let Effect { path, metadata, .. } = effect;
        match self.lifetime.author(path, metadata, effect.is_as_old()) {
            _ if effect.is_in_the_way => Author::Other,
            // What others do to a removed file, by another name, is not undone.
            Author::Other
                if path.starts_with(self.store.path())
                    && !effect.is_rewritten()
                    && effect.cut().is_none() =>
            {
                Author::Unknown
            }
            Author::Other
                if effect.has_unknown_age() && !self.lifetime.is_newer(path, metadata) =>
            {
                Author::Unknown
            }
            Author::Job if effect.is_guessed => Author::Unknown,
            author => author,
        }
    }

    fn bytes(&self, at: Position) -> Result<Vec<u8>> {
        let path = self.log.path(at);
        match read(self.store, path, &self.log.read(at)?.unwrap_or_default())? {
            Record::Bytes { data, .. } => Ok(data),
            _ => Err(storage::Error::damaged(path, "it changed while it was read").into()),
        }
    }

    /// Fills `block` with what the file at `path` would hold from `start` on, given the `effect` on it.
    fn read_restored(
        &self,
        path: &Path,
        effect: Option<&Effect>,
        start: u64,
        block: &mut [u8],
    ) -> Result<()> {
        let file = despite_mode(path, || File::open(path)).on(path, "read")?;
        let (end, size) = (start + block.len() as u64, file.metadata().on(path, "read")?.len());
        let present = block.len().min(size.saturating_sub(start) as usize);
        file.read_exact_at(&mut block[..present], start).on(path, "read")?;
        let patches = effect.iter().flat_map(|effect| &effect.patches);
        for (at, old) in patches.filter(|(_, old)| old.start < end && start < old.end) {
            let (from, to) = (old.start.max(start), old.end.min(end));
            let part = &mut block[(from - start) as usize..(to - start) as usize];
            match at {
                Some(at) => part.copy_from_slice(
                    &self.bytes(*at)?[(from - old.start) as usize..][..part.len()],
                ),
                None => part.fill(0),
            }
        }
        Ok(())
    }
}

/// What undoing `record` comes down to, if anything.
fn to_undo(store: &Store, record: Record) -> Option<Record> {
    match record {
        Record::Burst(_) | Record::Settled => None,
        Record::Shelved(path, kept) => {
            let is_there = store.path().join(&kept).symlink_metadata().is_ok_and(|it| !it.is_dir());
            is_there.then_some(Record::Removed(path, Remains::Stashed(kept)))
        }
        record => Some(record),
    }
}

/// The records that are left to undo, each with the number of the bytes that were taken out of it.
fn read_all(store: &Store, log: &Log) -> Result<Vec<(Position, Record, u64)>> {
    let (mut records, left) = (Vec::new(), store.head.get().still_to_undo.unwrap_or(usize::MAX));
    log.scan(|at, body| {
        if records.len() == left {
            return Ok(());
        }
        let (mut record, mut len) = (read(store, log.path(at), body)?, 0);
        if !record.is_sound() {
            return Err(storage::Error::damaged(log.path(at), "a record makes no sense"));
        }
        match &mut record {
            Record::Bytes { data, .. } => len = std::mem::take(data).len() as u64,
            Record::Removed(_, Remains::Stashed(kept))
                if store.path().join(&*kept).symlink_metadata().is_err() =>
            {
                return Err(storage::Error::damaged(
                    store.path().join(kept),
                    "the file is missing",
                ));
            }
            _ => {}
        }
        records.push((at, record, len));
        Ok(())
    })?;
    Ok(records)
}

fn read(store: &Store, path: &Path, body: &[u8]) -> storage::Result<Record> {
    decode_version::<_, v1::files::Record>(store.head.get().journal_version, path, body)
}
