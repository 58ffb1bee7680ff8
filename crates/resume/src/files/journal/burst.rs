//! Lets a job create and remove many files without a sync for each.
//!
//! One durable record opens a *burst* in a directory. The records of the files that come and go
//! there, and in new directories below, are then loose: a kill keeps them all. What a power cut
//! takes of them is worked out again, since a new file has its time of birth and a removed one its
//! [name in the stash](crate::files::shelf). All bursts end within a second.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Journal;
use crate::error::Result;
use crate::files::found::{Inode, birth, inode};
use crate::files::manifest::Change;
use crate::files::record::{Burst, Record};
use crate::files::shelf;
use crate::life::signs::{self, Moment};
use crate::name::Name;
use crate::store::encode;
use crate::volume;

const PERIOD: Duration = Duration::from_secs(1);
/// A job that changes fewer entries in a period gets a sync for each, and never a doubt.
const MANY: u32 = 16;
/// The time of a burst in which files only go.
pub const NEVER: Moment = Moment::MAX;

pub struct Bursts {
    /// When the present period began, and the changes in it and in the one before.
    period: Instant,
    changes: [u32; 2],
    /// `None` for a directory that can have no burst.
    directories: HashMap<Name, Option<Cover>>,
    /// How many syncs have opened them.
    syncs: usize,
    /// When the open ones must end.
    pub due: Option<Instant>,
    /// No file from before the last commit was born later.
    pub committed: Moment,
    pub boot: u64,
}

#[derive(Clone, Copy)]
pub struct Cover {
    pub since: Moment,
    /// That of the directory's own burst, if its files can be renamed into the stash.
    pub number: Option<u64>,
}

impl Default for Bursts {
    fn default() -> Self {
        let (changes, directories, syncs, due) = Default::default();
        let (committed, boot) = (signs::now(), signs::this_boot());
        Self { period: Instant::now(), changes, directories, syncs, due, committed, boot }
    }
}

impl Bursts {
    /// Counts a change, and returns whether there have been many.
    pub fn count(&mut self) -> bool {
        let age = self.period.elapsed();
        if age > PERIOD {
            self.changes = [0, if age > 2 * PERIOD { 0 } else { self.changes[0] }];
            self.period = Instant::now();
        }
        self.changes[0] += 1;
        self.changes.iter().any(|&count| count > MANY)
    }

    pub fn of(&self, directory: &Path) -> Option<Cover> {
        *self.directories.get(directory)?
    }

    /// A directory is about to be made, in one that may have a `cover`.
    pub fn renew(&mut self, directory: &Name, cover: Option<Cover>) {
        self.directories.remove(directory);
        let inherited = |cover| (directory.clone(), Some(Cover { number: None, ..cover }));
        self.directories.extend(cover.map(inherited));
    }

    /// Some directories from `top` down that are wanted and have no burst: the more, the more
    /// syncs the bursts have cost.
    fn neighbours(&self, top: &Path, is_wanted: impl Fn(&Path) -> bool) -> Vec<Name> {
        let (most, mut found) = ((1 << (2 * self.syncs.min(5))) - 1, Vec::new());
        let mut pending = VecDeque::from([Name::from(top)]);
        for _ in 0..most {
            let Some(next) = pending.pop_front().filter(|next| is_wanted(next)) else { continue };
            let entries = next.read_dir().into_iter().flatten().flatten().take(most);
            let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(below.map(|entry| entry.path().into()));
            found.extend((!self.directories.contains_key(&next)).then_some(next));
        }
        found
    }
}

impl Journal {
    /// Before the entry `path` comes, or else goes: what lets its record be loose, if anything does.
    pub(super) fn cover(&mut self, path: &Path, comes: bool) -> Result<Option<Cover>> {
        if self.bursts.due.is_some_and(|due| due < Instant::now()) {
            self.settle()?;
        }
        let (is_busy, directory) = (self.bursts.count(), path.parent().unwrap_or(path));
        let will_do = |cover: &&Option<Cover>| !comes || cover.is_none_or(|c| c.since != NEVER);
        if let Some(&cover) = self.bursts.directories.get(directory).filter(will_do) {
            return Ok(cover);
        }
        let since = if comes { signs::coarse_now() } else { NEVER };
        if !is_busy || since <= self.bursts.committed {
            return Ok(None);
        }
        // Or else an agent could shelve a new file, and a power cut make it look like an old one.
        if self.bursts.of(directory).is_some() {
            self.revoke()?;
        }
        self.bursts.due.get_or_insert_with(|| Instant::now() + PERIOD);
        let Some((burst, cover)) = self.burst(directory, since)? else {
            self.bursts.directories.insert(directory.into(), None);
            return Ok(None);
        };
        // Whoever fills or empties one directory after another will soon come to those around. Of
        // those that it fills, only its own get a burst before their time.
        let mut covers = vec![(directory.into(), Some(cover))];
        let (born, around) = (&self.epoch.born, directory.parent().unwrap_or(directory));
        for other in self.bursts.neighbours(around, |other| !comes || born.contains(other)) {
            if let Some((burst, cover)) =
                self.burst(&other, since)?.filter(|_| *other != *directory)
            {
                self.append_loose(&burst)?;
                covers.push((other, Some(cover)));
            }
        }
        self.bursts.syncs += 1;
        self.append(&burst)?;
        self.bursts.directories.extend(covers);
        Ok(Some(cover))
    }

    /// The record that opens a burst in `directory`, if that can have one.
    fn burst(&mut self, directory: &Path, since: Moment) -> Result<Option<(Record, Cover)>> {
        // In a directory for all, such as /tmp, too many of the new files are not the job's. On
        // an overlay, an old file is born again when it is first changed.
        let tells_new = |found: &Metadata| {
            birth(found).is_some()
                && found.mode() & libc::S_ISVTX == 0
                && (self.epoch.born.contains(directory) || !volume::is_overlay(directory))
        };
        let is_fit = |found: &Metadata| {
            (since == NEVER || tells_new(found))
                && volume::is_local(directory)
                && volume::is_local(&self.stash.store)
        };
        let Some(found) = directory.metadata().ok().filter(is_fit) else { return Ok(None) };
        let (number, mode, boot) = (self.stash.next_number()?, found.mode(), self.bursts.boot);
        let is_near = self.stash.store.metadata().is_ok_and(|store| store.dev() == found.dev());
        let burst = Burst { directory: directory.into(), mode, since, boot, number };
        Ok(Some((Record::Burst(burst), Cover { since, number: is_near.then_some(number) })))
    }

    /// Removes the file at `path` for the job, if that can be done without a sync. Returns whether
    /// it has.
    pub fn shelves(&mut self, path: &Name) -> Result<bool> {
        if self.epoch.born.contains(path) || self.keep.has(path) {
            return Ok(false);
        }
        let Some(file) = path.symlink_metadata().ok().filter(|file| !file.is_dir()) else {
            return Ok(false);
        };
        self.revoke()?;
        let is_data = file.is_file() || file.is_symlink();
        let Some(burst) =
            self.cover(path, false)?.and_then(|cover| cover.number).filter(|_| is_data)
        else {
            return Ok(false);
        };
        if file.is_symlink() {
            self.take_inputs();
        }
        let name = shelf::name(self.stash.set_apart(1), burst, path);
        self.append_loose(&Record::Shelved(path.clone(), name.clone()))?;
        let is_moved = std::fs::rename(path, self.stash.store.join(&name)).is_ok();
        if is_moved {
            self.has_shelved(path, inode(&file), burst, &name);
            self.hold(file.blocks() * 512);
        }
        Ok(is_moved)
    }

    /// Takes note that `file` goes from `path` to `name` in the stash.
    pub(super) fn has_shelved(&mut self, path: &Name, file: Inode, burst: u64, name: &Name) {
        self.stash.shelved(path, file, name);
        self.touch_directory(path);
        self.epoch.born.remove(path);
        self.epoch.changes.push(Change::Gone(path.clone()));
        self.epoch.stashed.push(self.stash.store.join(name));
        self.epoch.vacate(path, Some(burst));
    }

    /// Ends all bursts, durably.
    pub fn settle(&mut self) -> Result<()> {
        let revoked = self.revoke();
        self.bursts.due = None;
        self.bursts.directories.clear();
        if std::mem::take(&mut self.bursts.syncs) > 0 {
            self.stash.sync()?;
            self.append(&Record::Settled)?;
        }
        revoked
    }

    pub(super) fn append_loose(&mut self, record: &Record) -> Result<()> {
        Ok(self.log.append_loose(&[encode(record)])?)
    }
}
