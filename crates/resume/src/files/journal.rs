//! Records how to undo each change to a file, and tells each commit which files it depends on.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::alter::next_data;
use super::fingerprint::{Sample, Stamp, Time};
use super::found::{Found, Inode, inode, is_kernel_file, links_in};
use super::manifest::Change;
use super::patterns::Patterns;
use super::record::{Record, Remains};
use super::stash::{Stash, leads_to};
use super::survey::Writing;
use super::unsynced::Unsynced;
use crate::error::{Context, Result};
use crate::name::Name;
use crate::store::log::{Log, Position};
use crate::store::{encode, room};
use crate::volume;

/// Old bytes are saved in chunks, since each record costs a sync.
const CHUNK: u64 = 64 << 10;
/// The most chunks in one record.
const WIDEST: u64 = 64;

/// What has happened to files since the last commit.
#[derive(Default)]
pub struct Epoch {
    /// Files that did not exist then. Undoing their creation undoes everything else.
    born: HashSet<Name>,
    /// Names whose files went to the stash, and may still be there after a power cut.
    vacated: HashSet<Name>,
    saved: HashMap<Inode, Saved>,
    read: HashSet<(Inode, Time)>,
    /// Paths, as the program spelled them, whose symbolic links have been noted.
    followed: HashSet<PathBuf>,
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

/// What can be restored of one file.
#[derive(Default)]
struct Saved {
    size: u64,
    chunks: HashSet<u64>,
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
}

impl Journal {
    pub fn new(log: Log, store: &Path) -> Self {
        let (epoch, exempt, keep, appended, always_synced) = Default::default();
        Self { log, stash: Stash::new(store), epoch, exempt, keep, appended, always_synced }
    }

    /// Begins the records after a commit, at which the files in `open` had these lengths.
    pub fn cut(&mut self, open: &[Writing]) -> (Epoch, Position) {
        let ended = std::mem::take(&mut self.epoch);
        for Writing { inode, name, size, .. } in open {
            self.epoch.saved.insert(*inode, Saved { size: *size, ..Saved::default() });
            self.epoch.written.insert(name.clone());
        }
        volume::forget_removals();
        (ended, self.log.cut())
    }

    pub fn committed(&mut self, start: Position) {
        self.log.committed(start);
    }

    pub fn reads(&mut self, file: &Found) {
        let is_own = file.name.starts_with(&self.stash.store) || self.is_ignored(file);
        let (stamp, is_input) =
            (Stamp::from(&file.metadata), file.holds_data() && !file.is_unlinked && !is_own);
        if is_input && self.epoch.read.insert((file.inode(), stamp.changed)) {
            self.epoch.changes.push(Change::Read(file.name.clone(), stamp));
        }
    }

    /// The program opens `file` by the absolute path `spelling`.
    pub fn follows(&mut self, spelling: PathBuf, file: &Found) {
        if spelling != *file.name && !self.epoch.followed.contains(&spelling) {
            let links = links_in(&spelling).into_iter().filter(|link| !link.0.starts_with("/dev"));
            self.epoch.changes.extend(links.map(|(name, target)| Change::Followed(name, target)));
            self.epoch.followed.insert(spelling);
        }
    }

    pub fn lists(&mut self, directory: &Found) {
        let is_input = !is_kernel_file(&directory.name) && !directory.is_unlinked;
        if is_input && self.epoch.read.insert((directory.inode(), Time::default())) {
            self.epoch.changes.push(Change::Listed(directory.name.clone()));
        }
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

    /// Before `file` can be appended to. Returns its name if its old contents must be kept.
    pub fn may_write(&mut self, file: &Found) -> Result<Option<Name>> {
        if !file.holds_data() || self.is_ignored(file) {
            self.epoch.written.extend(self.keep.has(&file.name).then(|| file.name.clone()));
            return Ok(None);
        }
        let Some(path) = self.stash.name_of(file)?.filter(|name| !self.epoch.born.contains(name))
        else {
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
        super::held::before_overwrite(&file.metadata, &bytes);
        let lowest = self.epoch.overwritten.entry(file.inode()).or_insert(u64::MAX);
        *lowest = bytes.start.min(*lowest);
        let Some(path) = self.may_write(file)? else { return Ok(()) };
        let Saved { size, chunks } = self.epoch.saved.get_mut(&file.inode()).expect("just noted");
        let size = file.metadata.len().min(*size);
        if bytes.start >= size.min(bytes.end) {
            return Ok(());
        }
        let (last, mut held) = (size.min(bytes.end).div_ceil(CHUNK), 0);
        for first in bytes.start / CHUNK..last {
            if chunks.contains(&first) {
                continue;
            }
            let (started, offset) = (Instant::now(), first * CHUNK);
            let reader = file.reader().on(&path, "read")?;
            let data = next_data(&reader, offset).unwrap_or(u64::MAX..u64::MAX);
            let is_hole = data.start / CHUNK > first;
            // A run of saved chunks just before means that the next ones will soon be needed.
            let streak = (0..first).rev().take(WIDEST as usize).take_while(|c| chunks.contains(c));
            let end = match is_hole {
                true => last.min(data.start / CHUNK),
                false => last
                    .max(first + streak.count() as u64)
                    .min(first + WIDEST)
                    .min(data.end.div_ceil(CHUNK)),
            };
            let count =
                (first..end.max(first + 1)).take_while(|c| !chunks.contains(c)).count() as u64;
            let (path, len) = (path.clone(), (count * CHUNK).min(size - offset));
            let record = if is_hole {
                Record::Hole { path, bytes: offset..offset + len }
            } else {
                let mut data = vec![0; len as usize];
                reader.read_exact_at(&mut data, offset).on(&path, "read")?;
                held += len;
                Record::Bytes { path, offset, data }
            };
            self.log.append(&encode(&record)).inspect_err(|_| self.epoch.is_pressing = true)?;
            chunks.extend(first..first + count);
            self.epoch.cost += started.elapsed();
        }
        self.hold(held);
        Ok(())
    }

    /// Takes note of `bytes` that the store holds until the next commit.
    fn hold(&mut self, bytes: u64) {
        self.epoch.held += bytes;
        if bytes > 0 && self.epoch.held > 1 << 20 {
            self.epoch.is_pressing |=
                room::free(&self.stash.store).is_some_and(|free| free < 2 * self.epoch.held);
        }
    }

    /// Before something new appears at `path`, if nothing is there.
    pub fn creates(&mut self, path: &Name) -> Result<()> {
        if path.symlink_metadata().is_err() {
            // Or else what is recorded of the new file could be undone on the old one.
            if self.epoch.vacated.remove(path) {
                Unsynced::parents(&[path]).sync()?;
            }
            if !self.epoch.born.contains(path) && !self.keep.has(path) {
                self.append(&Record::Created(path.clone()))?;
                self.epoch.born.insert(path.clone());
            }
            self.epoch.written.insert(path.clone());
            self.touch_directory(path);
        }
        Ok(())
    }

    /// Before a directory appears at `path`. Only a record of its own takes it away again.
    pub fn creates_directory(&mut self, path: &Name) -> Result<()> {
        if path.symlink_metadata().is_err() {
            self.epoch.born.remove(path);
        }
        self.creates(path)
    }

    /// Before `file` gets the further name `path`. Call [`Journal::linked`] if it succeeds.
    pub fn links(&mut self, file: &Found, path: &Name) -> Result<()> {
        if path.symlink_metadata().is_err() {
            self.creates(path)?;
            if file.links() > 0 && !self.epoch.born.contains(&file.name) {
                self.epoch.born.remove(path);
            }
            self.stash.linked(file.inode(), path);
        }
        Ok(())
    }

    /// Later records may go by the new name, so a power cut must not take it.
    pub fn linked(&mut self, path: &Name) -> Result<()> {
        if self.epoch.born.contains(path) { Ok(()) } else { Unsynced::parents(&[path]).sync() }
    }

    /// Before whatever is at `path` is removed or replaced.
    pub fn removes(&mut self, path: &Name) -> Result<()> {
        self.vacates(path, false)
    }

    /// Before whatever is at `path` leaves it. It `lives_on` if it gets a name that is not rolled back.
    fn vacates(&mut self, path: &Name, lives_on: bool) -> Result<()> {
        let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
        volume::let_go(path);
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
            self.epoch.vacated.insert(path.clone());
            Remains::Stashed(name)
        };
        self.append(&Record::Removed(path.clone(), remains))
    }

    /// Before a rename. Call [`Journal::renamed`] if it succeeds.
    pub fn renames(&mut self, from: &Name, to: &Name, exchange: bool) -> Result<()> {
        let Ok(source) = from.symlink_metadata() else { return Ok(()) };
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
            return self.creates(to);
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
        let has_replaced = self.epoch.vacated.remove(to);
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
        Ok(self.log.append(&encode(record))?)
    }
}
