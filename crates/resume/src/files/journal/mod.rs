//! Records how to undo each change to a file, and tells each commit which files it depends on.

mod burst;
mod contents;
pub mod notes;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use self::burst::{Bursts, Cover};
use self::contents::Saved;
use super::fingerprint::Stamp;
use super::found::{Directories, Found, Inode, birth, inode, leads_to};
use super::inputs::{self, Inputs};
use super::manifest::Change;
use super::patterns::Patterns;
use super::record::{Record, Remains};
use super::stash::Stash;
use super::unsynced::Unsynced;
use super::writing::Writing;
use crate::agent::desk::Desk;
use crate::error::{Context, Result};
use crate::life::signs;
use crate::name::Name;
use crate::store::log::{Log, Position};
use crate::store::{encode, room};
use crate::volume;

/// What a commit costs for each file that was written or removed, mostly in its sync.
const COST_OF_FILE: Duration = Duration::from_micros(20);

/// What has happened to files since the last commit.
#[derive(Default)]
pub struct Epoch {
    /// Files that did not exist then. Undoing their creation undoes everything else.
    born: foldhash::HashSet<Name>,
    /// Names whose files went to the stash, and may still be there after a power cut. One that
    /// was shelved has the number of its burst.
    vacated: foldhash::HashMap<Name, Option<u64>>,
    /// The directories above such names.
    thinned: foldhash::HashSet<Name>,
    /// Those in which a new file has taken such a name with no record. If an agent shelved that too,
    /// a power cut would leave no telling which of the two is the old one.
    refilled: foldhash::HashSet<Name>,
    /// By lane, the last name in the stash that an agent has been about to move a file to.
    shelving: HashMap<u64, Name>,
    saved: HashMap<Inode, Saved>,
    /// Files that have been found to need no records.
    unrecorded: HashSet<Inode>,
    inputs: Inputs,
    /// The inputs that have yet to be looked at belong before the change with this index.
    inputs_place: usize,
    pub directories: Directories,
    /// The files that are recorded as open for appending.
    appended: HashSet<Inode>,
    /// Files that may have been written, by their present names.
    pub written: BTreeSet<Name>,
    /// Directories whose entries changed, and files whose modes did.
    pub touched: BTreeSet<Name>,
    pub changes: Vec<Change>,
    /// For each file, the lowest offset that was overwritten.
    pub overwritten: HashMap<Inode, u64>,
    pub stashed: Vec<PathBuf>,
    /// The time spent on saving old bytes, which more frequent commits would multiply.
    pub cost: Duration,
    /// The bytes of removed files and old contents that the store holds until the next commit.
    held: u64,
    /// Whether the program may soon need that room, so that a commit should come at once.
    pub is_pressing: bool,
}

impl Epoch {
    fn vacate(&mut self, path: &Name, burst: Option<u64>) {
        self.vacated.insert(path.clone(), burst);
        let above = path.ancestors().skip(1).take_while(|above| !self.thinned.contains(*above));
        self.thinned.extend(Vec::from_iter(above.map(Name::from)));
    }

    /// An estimate of what its files will add to the cost of the next commit.
    pub fn backlog(&self) -> Duration {
        COST_OF_FILE * (self.written.len() + self.stashed.len()) as u32
    }
}

pub struct Journal {
    log: Log,
    pub stash: Stash,
    pub epoch: Epoch,
    /// Files that are not rolled back by records: stderr, and outputs that the store keeps whole.
    pub exempt: HashSet<Inode>,
    /// Files that the user does not want rolled back, nor compared.
    pub keep: Patterns,
    /// Files that the program has opened for appending.
    pub appended: HashSet<Inode>,
    /// Files of the store that each commit depends on.
    pub always_synced: Vec<Name>,
    bursts: Bursts,
    /// Present while any process may have an agent.
    pub desk: Option<Desk>,
    /// When its notes are next looked at, unless a call comes first.
    notes_due: Instant,
}

impl Journal {
    pub fn new(log: Log, store: &Path) -> Self {
        let (epoch, exempt, keep, appended, always_synced, bursts) = Default::default();
        let (stash, desk, notes_due) = (Stash::new(store), None, Instant::now());
        Self { log, stash, epoch, exempt, keep, appended, always_synced, bursts, desk, notes_due }
    }

    /// Begins the records after a commit, at which the files in `open` had these lengths. The
    /// journal must have been [settled](Journal::settle).
    pub fn cut(&mut self, open: &[Writing]) -> (Epoch, Position) {
        self.take_inputs();
        let ended = std::mem::take(&mut self.epoch);
        for Writing { inode, name, size, .. } in open {
            self.epoch.saved.insert(*inode, Saved::of_length(*size));
            self.epoch.written.insert(name.clone());
        }
        volume::forget_removals();
        self.bursts.committed = signs::now();
        (ended, self.log.cut())
    }

    pub fn committed(&mut self, start: Position) {
        self.log.committed(start);
    }

    /// When [`Journal::do_chores`] has work.
    pub fn next_chore(&self) -> Option<Instant> {
        let notes = self.desk.as_ref().map(|_| self.notes_due);
        [self.bursts.due, self.epoch.inputs.due, notes].into_iter().flatten().min()
    }

    /// Does what has been put off for as long as it may.
    pub fn do_chores(&mut self) -> Result<()> {
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
        let taken = self.take_notes();
        if is_due(self.epoch.inputs.due) {
            self.epoch.inputs.start_looking();
        }
        if is_due(self.bursts.due) { self.settle().and(taken) } else { taken }
    }

    /// The program opens the absolute path `spelling` for reading.
    pub fn opens(&mut self, spelling: PathBuf, follows: bool) {
        self.epoch.inputs.opens(spelling, follows);
    }

    pub fn reads(&mut self, file: &Found) {
        self.epoch.inputs.add(inputs::contents_of(file));
    }

    /// The program opens `file` for writing, by the absolute path `spelling`. Returns whether it is
    /// new since the commit, so that nothing which is done to it needs a record.
    pub fn reopens(&mut self, spelling: &Path, file: &Found) -> bool {
        // The number may have been another file's.
        self.epoch.unrecorded.remove(&file.inode());
        self.epoch.inputs.add(inputs::links_to(spelling, file));
        !file.is_unlinked && self.is_new(&file.name)
    }

    /// Whether what is called `name` has come since the commit.
    pub fn is_new(&self, name: &Path) -> bool {
        self.epoch.born.contains(name)
    }

    /// Adds the inputs so far to the changes: before those that may have removed them since.
    pub fn take_inputs(&mut self) {
        let counts = |(file, change): &(Inode, Change)| match change {
            Change::Read(name, _) => {
                !(name.starts_with(&self.stash.store)
                    || self.exempt.contains(file)
                    || self.keep.has(name))
            }
            _ => true,
        };
        let inputs = self.epoch.inputs.take().into_iter().filter(counts);
        let Epoch { changes, inputs_place: place, .. } = &mut self.epoch;
        changes.splice(*place..*place, inputs.map(|input| input.1));
        *place = changes.len();
    }

    /// The program has `file` open for appending.
    pub fn appends(&mut self, file: &Found) -> Result<()> {
        if self.is_ignored(file) || file.is_unlinked || !self.epoch.appended.insert(file.inode()) {
            return Ok(());
        }
        self.appended.insert(file.inode());
        self.append(&Record::Appends(file.name.clone()))
    }

    fn is_ignored(&self, file: &Found) -> bool {
        self.exempt.contains(&file.inode()) || !file.is_unlinked && self.keep.has(&file.name)
    }

    /// Has the bursts from now on look like those of another boot.
    #[cfg(test)]
    pub fn feign_earlier_boot(&mut self) {
        self.bursts.boot += 1;
    }

    /// Takes note of `bytes` that the store holds until the next commit.
    fn hold(&mut self, bytes: u64) {
        self.epoch.held += bytes;
        if bytes > 0 && self.epoch.held > 1 << 20 {
            self.epoch.is_pressing |= !self.has_room_for(self.epoch.held);
        }
    }

    fn has_room_for(&self, bytes: u64) -> bool {
        room::free(&self.stash.store).is_none_or(|free| free / 2 >= bytes)
    }

    /// Before something new appears at `path`, if nothing is there.
    pub fn creates(&mut self, path: &Name) -> Result<()> {
        if path.symlink_metadata().is_err() { self.creates_absent(path) } else { Ok(()) }
    }

    /// The same, if it is known that nothing is there.
    pub fn creates_absent(&mut self, path: &Name) -> Result<()> {
        // Bringing a shelved file back takes away whatever has its name.
        let burst = path.parent().and_then(|directory| self.bursts.of(directory)?.number);
        if burst.is_some() && self.epoch.vacated.get(path) == Some(&burst) {
            self.epoch.born.insert(path.clone());
            self.epoch.written.insert(path.clone());
            let is_first = path.parent().is_some_and(|up| self.epoch.refilled.insert(up.into()));
            return if is_first { self.revoke() } else { Ok(()) };
        }
        self.appears(path, signs::Moment::MAX).map(drop)
    }

    /// Before a file that was `born` then appears at `path`. Returns what covers it.
    fn appears(&mut self, path: &Name, born: signs::Moment) -> Result<Option<Cover>> {
        // Or else what is recorded of the new file could be undone on the old one.
        if self.epoch.vacated.remove(path).is_some() {
            self.stash.sync()?;
            Unsynced::parents(&[path]).sync()?;
        }
        let mut cover = None;
        if !self.epoch.born.contains(path) && !self.keep.has(path) {
            cover = self.cover(path, true)?.filter(|cover| cover.since <= born);
            let append = if cover.is_some() { Self::append_loose } else { Self::append };
            append(self, &Record::Created(path.clone()))?;
            self.epoch.born.insert(path.clone());
        } else if path.parent().and_then(|up| self.bursts.of(up)).is_some_and(|it| it.since > born)
        {
            // The name's record may be loose, and this file is too old to be guessed.
            self.settle()?;
        }
        self.epoch.written.insert(path.clone());
        self.touch_directory(path);
        Ok(cover)
    }

    /// Before a directory appears at `path`. Only a record of its own takes it away again.
    pub fn creates_directory(&mut self, path: &Name) -> Result<()> {
        if path.symlink_metadata().is_err() {
            self.epoch.born.remove(path);
            let cover = self.appears(path, signs::Moment::MAX)?;
            self.bursts.renew(path, cover);
        }
        Ok(())
    }

    /// Before `file` gets the further name `path`. Call [`Journal::linked`] if it succeeds.
    pub fn links(&mut self, file: &Found, path: &Name) -> Result<()> {
        let born = birth(&file.metadata).filter(|_| !file.is_unlinked && self.is_new(&file.name));
        if born.is_none() {
            self.revoke()?;
        }
        if path.symlink_metadata().is_err() {
            self.appears(path, born.unwrap_or(signs::Moment::MIN))?;
            if file.links() > 0 && !self.epoch.born.contains(&file.name) {
                self.epoch.born.remove(path);
            }
            self.stash.linked(file.inode(), path);
        }
        Ok(())
    }

    /// Later records may go by the new name, so a power cut must not take it.
    pub fn linked(&mut self, path: &Name) -> Result<()> {
        if self.is_new(path) {
            Ok(())
        } else {
            self.revoke().and(Unsynced::parents(&[path]).sync())
        }
    }

    /// Before whatever is at `path` is removed or replaced.
    pub fn removes(&mut self, path: &Name) -> Result<()> {
        self.vacates(path, false)
    }

    /// Before whatever is at `path` leaves it. It `lives_on` if it gets a name that is not rolled back.
    fn vacates(&mut self, path: &Name, lives_on: bool) -> Result<()> {
        let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
        if metadata.is_dir() || !self.epoch.born.contains(path) {
            self.revoke()?;
        }
        let is_local = volume::is_local(path);
        // A path that waits to be looked at may lead through it.
        if !(is_local && metadata.is_file()) {
            self.take_inputs();
        }
        if !is_local {
            volume::let_go(path);
        }
        self.touch_directory(path);
        self.epoch.changes.push(Change::Gone(path.clone()));
        let (kind, mode) = (metadata.file_type(), metadata.mode());
        // Undoing a rename may need a directory, however new.
        if self.epoch.born.contains(path) && !kind.is_dir()
            || kind.is_socket()
            || self.keep.has(path)
        {
            return Ok(());
        }
        let remains = if kind.is_dir() {
            self.epoch.born.remove(path);
            self.epoch.directories.remove(&inode(&metadata));
            if self.bursts.of(path).is_some() {
                let record = Record::Removed(path.clone(), Remains::Directory { mode });
                return self.append_loose(&record);
            }
            Remains::Directory { mode }
        } else if kind.is_symlink() {
            Remains::Link { target: fs::read_link(path).on(path, "read the link")?.into() }
        } else if kind.is_fifo() {
            Remains::Fifo { mode }
        } else {
            let name = self.stash.keep(path, inode(&metadata), lives_on)?;
            self.hold(metadata.blocks() * 512);
            let kept = self.stash.store.join(&name);
            if !leads_to(&kept, inode(&metadata)) {
                // Nothing holds on to the inode, so its number may come back for another file.
                self.epoch.saved.remove(&inode(&metadata));
            }
            self.epoch.stashed.push(kept);
            self.epoch.vacate(path, None);
            Remains::Stashed(name)
        };
        self.append(&Record::Removed(path.clone(), remains))
    }

    /// Before a rename that is no exchange. Returns whether it concerns only new files, so that
    /// nothing more need be known of it.
    pub fn renames_new(&mut self, from: &Name, to: &Name) -> Result<bool> {
        let Ok(source) = from.symlink_metadata() else { return Ok(true) };
        let (born, target) = (&self.epoch.born, to.symlink_metadata().ok());
        let is_free = target.as_ref().is_none_or(|target| !target.is_dir() && born.contains(to));
        let is_plain = !source.is_dir() && self.stash.other_name(inode(&source)).is_none();
        let is_ours = !self.keep.has(to) && !volume::is_hidden(to) && volume::is_local(to);
        if !(born.contains(from) && is_free && is_plain && is_ours) {
            return Ok(false);
        }
        if source.is_symlink() || target.is_some_and(|target| target.is_symlink()) {
            self.take_inputs();
        }
        self.appears(to, birth(&source).unwrap_or(signs::Moment::MIN))?;
        // Whichever of the two is left has been written, and the commit will describe it.
        self.epoch.changes.extend([from, to].map(|name| Change::Gone(name.clone())));
        Ok(true)
    }

    /// Before any other rename. Call [`Journal::renamed`] if it succeeds.
    pub fn renames(&mut self, from: &Name, to: &Name, exchange: bool) -> Result<()> {
        let Ok(source) = from.symlink_metadata() else { return Ok(()) };
        // Bursts go by the names of directories, and by the age of what is in them.
        self.settle()?;
        self.take_inputs();
        self.touch_directory(from);
        self.touch_directory(to);
        if self.keep.has(from) || self.keep.has(to) || volume::is_hidden(to) {
            return if exchange || source.is_dir() {
                Ok(())
            } else {
                self.vacates(from, self.keep.has(to))
            };
        }
        if exchange {
            if to.symlink_metadata().is_err() {
                return Ok(());
            }
            self.epoch.born.retain(|name| !name.starts_with(from) && !name.starts_with(to));
            // A rollback must find these very files, on one side or the other.
            Unsynced::parents(&[from, to]).sync()?;
            return self.append(&Record::Exchanged(from.clone(), to.clone(), source.ino()));
        }
        if leads_to(to, inode(&source)) {
            return Ok(());
        }
        self.removes(to)?;
        if self.epoch.born.contains(from) && !source.is_dir() {
            let is_absent = to.symlink_metadata().is_err();
            return if is_absent { self.appears(to, signs::Moment::MIN).map(drop) } else { Ok(()) };
        }
        let modified = Some(Stamp::from(&source).modified);
        self.append(&Record::Renamed {
            from: from.clone(),
            to: to.clone(),
            inode: source.ino(),
            modified,
        })
    }

    /// Later records take the rename for granted, so a power cut must not undo it: if the old name
    /// is used again, rolling that back would remove the file that was never moved.
    pub fn renamed(&mut self, from: &Name, to: &Name, exchange: bool) -> Result<()> {
        self.revoke()?;
        self.epoch.directories.clear();
        if self.keep.has(from) || self.keep.has(to) {
            self.epoch.changes.extend([from, to].map(|name| Change::Gone(name.clone())));
            self.epoch.written.insert(to.clone());
            return Ok(());
        }
        let born = &mut self.epoch.born;
        let is_file = to.symlink_metadata().is_ok_and(|moved| !moved.is_dir());
        let is_new = is_file && born.contains(from);
        if is_new {
            born.insert(to.clone());
        } else if is_file {
            born.remove(to);
        } else {
            born.retain(|name| !name.starts_with(from) && !name.starts_with(to));
        }
        let aside = Name::from(Path::new("/\0"));
        let swap = [(from, &aside), (to, from), (&aside, to)];
        for (from, to) in if exchange { swap.to_vec() } else { vec![(from, to)] } {
            for names in [&mut self.epoch.written, &mut self.epoch.touched] {
                let moved = |name: &Name| name.moved(from, to);
                let new: Vec<_> = names.range(from.clone()..).map_while(moved).collect();
                names.extend(new);
            }
            self.stash.renamed(from, to);
            self.epoch.changes.push(Change::Moved(from.clone(), to.clone()));
        }
        self.epoch.inputs_place = self.epoch.changes.len();
        let has_replaced = self.epoch.vacated.remove(to).is_some();
        if is_new && !has_replaced { Ok(()) } else { Unsynced::parents(&[from, to]).sync() }
    }

    /// Before the mode of `file` changes.
    pub fn changes_mode(&mut self, file: &Found) -> Result<()> {
        let is_entry = (file.holds_data() || file.metadata.is_dir()) && !self.keep.has(&file.name);
        match self.stash.name_of(file)?.filter(|name| is_entry && !self.epoch.born.contains(name)) {
            Some(path) => {
                self.epoch.touched.extend(path.is_absolute().then(|| path.clone()));
                self.append(&Record::Mode(path, file.metadata.mode()))
            }
            None => Ok(()),
        }
    }

    fn touch_directory(&mut self, entry: &Path) {
        self.epoch.touched.extend(entry.parent().map(Name::from));
    }

    fn append(&mut self, record: &Record) -> Result<()> {
        // It could not be undone on a file that a power cut has taken out of the stash again.
        if record.paths().iter().any(|path| path.is_relative()) {
            self.stash.sync()?;
        }
        Ok(self.log.append(&encode(record))?)
    }
}
