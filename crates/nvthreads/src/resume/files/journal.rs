//! Records how to undo each change to a file, and tells each commit which files it depends on.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::alter::link_or_copy;
use super::fingerprint::{Sample, Stamp, Time};
use super::found::{Found, Inode, inode};
use super::manifest::Change;
use super::record::{Record, Remains};
use super::survey::Writing;
use crate::resume::error::{Context, Error, Result};
use crate::resume::name::Name;
use crate::resume::store::log::{Log, Position};
use crate::resume::store::{STASH, encode};

/// Old bytes are saved in chunks, since each record costs a sync.
const CHUNK: u64 = 64 << 10;
/// The most chunks in one record.
const WIDEST: u64 = 64;

/// What has happened to files since the last commit.
#[derive(Default)]
pub struct Epoch {
    /// Files that did not exist then. Undoing their creation undoes everything else.
    born: HashSet<Name>,
    saved: HashMap<Inode, Saved>,
    read: HashSet<(Inode, Time)>,
    /// Files that may have been written, by their present names.
    pub written: BTreeSet<Name>,
    /// Directories whose entries changed.
    pub directories: BTreeSet<Name>,
    pub changes: Vec<Change>,
    /// For each file, the lowest offset that was overwritten.
    pub overwritten: HashMap<Inode, u64>,
    pub stashed: Vec<PathBuf>,
    /// The time spent on saving old bytes, which more frequent commits would multiply.
    pub cost: Duration,
}

/// What can be restored of one file.
#[derive(Default)]
struct Saved {
    size: u64,
    chunks: HashSet<u64>,
}

pub struct Journal {
    log: Log,
    store: PathBuf,
    pub epoch: Epoch,
    /// Files that are not rolled back by records: stderr, and outputs that the store keeps whole.
    pub exempt: HashSet<Inode>,
    /// Other names of files, for when the one that a descriptor shows is gone.
    aliases: HashMap<Inode, Name>,
    stash_count: u64,
}

impl Journal {
    pub fn new(log: Log, store: &Path) -> Self {
        let (epoch, exempt, aliases, stash_count) = Default::default();
        Self { log, store: store.into(), epoch, exempt, aliases, stash_count }
    }

    /// Begins the records after a commit, at which the files in `open` had these lengths.
    pub fn cut(&mut self, open: &[Writing]) -> (Epoch, Position) {
        let ended = std::mem::take(&mut self.epoch);
        for Writing { inode, name, size, .. } in open {
            self.epoch.saved.insert(*inode, Saved { size: *size, ..Saved::default() });
            self.epoch.written.insert(name.clone());
        }
        (ended, self.log.cut())
    }

    pub fn committed(&mut self, start: Position) {
        self.log.committed(start);
    }

    /// A name that leads to `file`: `None` if it has none, and relative if it is in the stash.
    pub fn name_of(&self, file: &Found) -> Result<Option<Name>> {
        match (file.is_unlinked, file.metadata.nlink(), self.aliases.get(&file.inode())) {
            (false, ..) => Ok(Some(file.name.clone())),
            (true, 0, _) => Ok(None),
            (true, _, Some(alias)) => Ok(Some(alias.clone())),
            (true, _, None) => Err(Error::Unsaveable(format!(
                "a file that was {} and now has only other names",
                file.name.display()
            ))),
        }
    }

    pub fn reads(&mut self, file: &Found) {
        let is_own = file.name.starts_with(&self.store) || self.exempt.contains(&file.inode());
        let (stamp, is_input) =
            (Stamp::from(&file.metadata), file.holds_data() && !file.is_unlinked && !is_own);
        if is_input && self.epoch.read.insert((file.inode(), stamp.changed)) {
            self.epoch.changes.push(Change::Read(file.name.clone(), stamp));
        }
    }

    /// Before `file` can be appended to. Returns its name if its old contents must be kept.
    pub fn may_write(&mut self, file: &Found) -> Result<Option<Name>> {
        if !file.holds_data() || self.exempt.contains(&file.inode()) {
            return Ok(None);
        }
        let Some(path) = self.name_of(file)?.filter(|name| !self.epoch.born.contains(name)) else {
            return Ok(None);
        };
        if !self.epoch.saved.contains_key(&file.inode()) {
            let Stamp { size, modified, .. } = (&file.metadata).into();
            let sample =
                file.reader().and_then(|file| Sample::of(&file, size)).on(&path, "read")?;
            self.append(&Record::Length { path: path.clone(), sample, modified })?;
            self.epoch.saved.insert(file.inode(), Saved { size, ..Saved::default() });
            self.epoch.written.extend(path.is_absolute().then(|| path.clone()));
        }
        Ok(Some(path))
    }

    /// Before `bytes` of `file` are overwritten or cut off.
    pub fn overwrites(&mut self, file: &Found, bytes: Range<u64>) -> Result<()> {
        let lowest = self.epoch.overwritten.entry(file.inode()).or_insert(u64::MAX);
        *lowest = bytes.start.min(*lowest);
        let Some(path) = self.may_write(file)? else { return Ok(()) };
        let Saved { size, chunks } = self.epoch.saved.get_mut(&file.inode()).expect("just noted");
        let size = file.metadata.len().min(*size);
        if bytes.start >= size.min(bytes.end) {
            return Ok(());
        }
        for first in bytes.start / CHUNK..size.min(bytes.end).div_ceil(CHUNK) {
            if chunks.contains(&first) {
                continue;
            }
            // A run of saved chunks just before means that the next ones will soon be needed.
            let started = Instant::now();
            let streak = (0..first).rev().take(WIDEST as usize).take_while(|c| chunks.contains(c));
            let wanted = (bytes.end.div_ceil(CHUNK) - first).max(streak.count() as u64).min(WIDEST);
            let count = (first..first + wanted).take_while(|c| !chunks.contains(c)).count() as u64;
            let offset = first * CHUNK;
            let mut data = vec![0; (count * CHUNK).min(size - offset) as usize];
            file.reader()
                .and_then(|file| file.read_exact_at(&mut data, offset))
                .on(&path, "read")?;
            self.log.append(&encode(&Record::Bytes { path: path.clone(), offset, data }))?;
            chunks.extend(first..first + count);
            self.epoch.cost += started.elapsed();
        }
        Ok(())
    }

    /// Before something new appears at `path`, if nothing is there.
    pub fn creates(&mut self, path: &Name) -> Result<()> {
        if path.symlink_metadata().is_err() {
            if !self.epoch.born.contains(path) {
                self.append(&Record::Created(path.clone()))?;
                self.epoch.born.insert(path.clone());
            }
            self.epoch.written.insert(path.clone());
            self.touch_directory(path);
        }
        Ok(())
    }

    /// Before `file` gets the further name `path`.
    pub fn links(&mut self, file: &Found, path: &Name) -> Result<()> {
        if path.symlink_metadata().is_err() {
            self.creates(path)?;
            if file.metadata.nlink() > 0 && !self.epoch.born.contains(&file.name) {
                self.epoch.born.remove(path);
            }
            self.aliases.insert(file.inode(), path.clone());
        }
        Ok(())
    }

    /// Before whatever is at `path` is removed or replaced.
    pub fn removes(&mut self, path: &Name) -> Result<()> {
        let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
        self.touch_directory(path);
        self.epoch.changes.push(Change::Gone(path.clone()));
        let (kind, mode) = (metadata.file_type(), metadata.mode());
        // Undoing a rename may need a directory, however new.
        if self.epoch.born.contains(path) && !kind.is_dir() || kind.is_socket() {
            return Ok(());
        }
        let remains = if kind.is_dir() {
            Remains::Directory { mode }
        } else if kind.is_symlink() {
            Remains::Link { target: fs::read_link(path).on(path, "read the link")?.into() }
        } else if kind.is_fifo() {
            Remains::Fifo { mode }
        } else {
            let name = self.stash(path)?;
            self.aliases.insert(inode(&metadata), name.clone());
            if self.store.join(&name).metadata().is_ok_and(|kept| inode(&kept) != inode(&metadata))
            {
                // Nothing holds on to the inode, so its number may come back for another file.
                self.epoch.saved.remove(&inode(&metadata));
            }
            Remains::Stashed(name)
        };
        self.append(&Record::Removed(path.clone(), remains))
    }

    /// Before a rename. Call [`Journal::renamed`] if it succeeds.
    pub fn renames(&mut self, from: &Name, to: &Name, exchange: bool) -> Result<()> {
        let Ok(source) = from.symlink_metadata() else { return Ok(()) };
        self.touch_directory(from);
        self.touch_directory(to);
        if exchange {
            return self.append(&Record::Exchanged(from.clone(), to.clone(), source.ino()));
        }
        if to.symlink_metadata().is_ok_and(|target| inode(&target) == inode(&source)) {
            return Ok(());
        }
        self.removes(to)?;
        if self.epoch.born.contains(from) && !source.is_dir() {
            return self.creates(to);
        }
        self.append(&Record::Renamed { from: from.clone(), to: to.clone() })
    }

    pub fn renamed(&mut self, from: &Name, to: &Name, exchange: bool) {
        if exchange {
            let aside = Name::from(Path::new("/\0"));
            for (from, to) in [(from, &aside), (to, from), (&aside, to)] {
                self.renamed(from, to, false);
            }
            self.epoch.born.retain(|name| !name.starts_with(from) && !name.starts_with(to));
            return;
        }
        let Epoch { born, written, directories, changes, .. } = &mut self.epoch;
        let is_file = to.symlink_metadata().is_ok_and(|moved| !moved.is_dir());
        if is_file && born.contains(from) {
            born.insert(to.clone());
        } else if is_file {
            born.remove(to);
        } else {
            born.retain(|name| !name.starts_with(from) && !name.starts_with(to));
        }
        for names in [written, directories] {
            let moved = |name: &Name| name.moved(from, to);
            let new: Vec<_> = names.range(from.clone()..).map_while(moved).collect();
            names.extend(new);
        }
        for alias in self.aliases.values_mut() {
            *alias = alias.moved(from, to).unwrap_or_else(|| std::mem::take(alias));
        }
        changes.push(Change::Moved(from.clone(), to.clone()));
    }

    /// Before the mode of `file` changes.
    pub fn changes_mode(&mut self, file: &Found) -> Result<()> {
        let is_entry = file.holds_data() || file.metadata.is_dir();
        match self.name_of(file)?.filter(|name| is_entry && !self.epoch.born.contains(name)) {
            Some(path) => self.append(&Record::Mode(path, file.metadata.mode())),
            None => Ok(()),
        }
    }

    fn stash(&mut self, path: &Path) -> Result<Name> {
        self.stash_count += 1;
        let name = Path::new(STASH).join(self.stash_count.to_string());
        let (directory, kept) = (self.store.join(STASH), self.store.join(&name));
        let sync = |path: &Path| File::open(path).and_then(|file| file.sync_all()).on(path, "sync");
        if fs::DirBuilder::new().mode(0o700).create(&directory).is_ok() {
            sync(&self.store)?;
        }
        link_or_copy(path, &kept).on(path, "keep a copy in the store")?;
        sync(&directory)?;
        self.epoch.stashed.push(kept);
        Ok(name.into())
    }

    fn touch_directory(&mut self, entry: &Path) {
        self.epoch.directories.extend(entry.parent().map(Name::from));
    }

    fn append(&mut self, record: &Record) -> Result<()> {
        Ok(self.log.append(&encode(record))?)
    }
}
