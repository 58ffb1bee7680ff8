//! A directory in memory that remembers what is not yet synced.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;

use super::content::{Change, Content, within};
use super::{Access, Disk, File, SECTOR, Storage, cut_short};
use crate::ranges::pieces;
use crate::{Error, PAGE, Result};

/// A failure for [`Simulator::fail_after`] to inject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process dies: nothing changes any more, and every attempt fails.
    Stop,
    /// The disk is full: whatever needs a new block fails with `ENOSPC`.
    Full,
    /// One operation fails with `EIO`. If it is a sync, its writes never reach the disk.
    Io,
}

/// A simulated directory. Clones are handles on the same one.
#[derive(Clone)]
pub struct Simulator(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: Vec<Inode>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_links: Vec<Link>,
    atomic_write: usize,
    operations: u64,
    syncs: u64,
    fault: Option<(u64, Fault)>,
}

#[derive(Default)]
struct Inode {
    visible: Content,
    durable: Content,
    unsynced: Vec<Change>,
}

/// A creation, rename or removal.
struct Link {
    file: usize,
    from: Option<String>,
    to: Option<String>,
}

impl Link {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        names.retain(|name, file| Some(name) != self.from.as_ref() || *file != self.file);
        names.extend(self.to.clone().map(|name| (name, self.file)));
    }
}

impl Inode {
    /// Any subset of the writes, in order, gives each sector any of its versions: that is all
    /// that reordering can do.
    fn after_power_cut(&self, random: &mut Rng, unit: u64) -> Content {
        let mut content = self.durable.clone();
        let survival = [0.0, 0.5, 0.5, 0.9, 1.0][random.usize(..5)];
        for change in &self.unsynced {
            match change {
                _ if random.f64() < survival => content.apply(change),
                _ if random.bool() => {}
                Change::Write(offset, bytes) => {
                    let kept = [0.5, 0.95][random.usize(..2)];
                    for piece in pieces(*offset..offset + bytes.len() as u64, unit) {
                        if random.f64() < kept {
                            content.write(piece.start, &bytes[within(&piece, *offset)]);
                        }
                    }
                }
                Change::Punch(range) => {
                    let data = content.data(range.clone()).filter(|_| random.bool());
                    data.collect::<Vec<_>>().into_iter().for_each(|piece| content.punch(piece));
                }
                Change::Extend(_) | Change::SetLen(_) => {}
            }
        }
        content
    }
}

impl State {
    /// Counts an operation, and fails it if its time has come.
    fn attempt(&mut self, needs_space: bool) -> io::Result<()> {
        self.operations += 1;
        let errno = match self.fault.filter(|(after, _)| self.operations > *after) {
            Some((_, Fault::Stop)) => libc::EIO,
            Some((_, Fault::Full)) if needs_space => libc::ENOSPC,
            Some((_, Fault::Io)) => {
                self.fault = None;
                libc::EIO
            }
            _ => return Ok(()),
        };
        Err(io::Error::from_raw_os_error(errno))
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::Error::from_raw_os_error(libc::ENOENT))
    }

    fn link(&mut self, file: usize, from: Option<&str>, to: Option<&str>) -> io::Result<()> {
        self.attempt(from.is_none())?;
        let link = Link { file, from: from.map(Into::into), to: to.map(Into::into) };
        link.apply(&mut self.names);
        self.unsynced_links.push(link);
        Ok(())
    }
}

impl Default for Simulator {
    fn default() -> Self {
        Self::holding([], SECTOR)
    }
}

impl Simulator {
    /// An empty directory on a disk.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty directory in persistent memory, where a power cut takes any part of a cache line
    /// that was not flushed and fenced, down to single words.
    pub fn persistent_memory() -> Self {
        Self::holding([], size_of::<u64>())
    }

    fn holding(files: impl IntoIterator<Item = (String, Content)>, atomic_write: usize) -> Self {
        let mut state = State { atomic_write, ..State::default() };
        for (name, content) in files {
            state.names.insert(name, state.files.len());
            state.files.push(Inode {
                visible: content.clone(),
                durable: content,
                unsynced: vec![],
            });
        }
        state.durable_names = state.names.clone();
        Self(Arc::new(Mutex::new(state)))
    }

    /// A copy of the files of a real directory and of those one level down, all taken as durable.
    /// A missing directory is empty.
    pub fn load(path: &Path) -> Result<Self> {
        let disk = Disk::new(path)?;
        let mut names = if path.exists() { disk.list()? } else { Vec::new() };
        for directory in names.clone().into_iter().filter(|name| path.join(name).is_dir()) {
            let inner = Disk::new(&path.join(&directory))?.list()?;
            names.extend(inner.iter().map(|name| format!("{directory}/{name}")));
        }
        let mut files = Vec::new();
        for name in names.into_iter().filter(|name| path.join(name).is_file()) {
            let file = disk.open(&name, Access::Read)?;
            let mut content = Content { len: file.size()?, ..Content::default() };
            let mut offset = 0;
            while let Some(data) = file.next_data(offset)? {
                offset = data.end;
                for piece in pieces(data, 1 << 20) {
                    let mut bytes = vec![0; (piece.end - piece.start) as usize];
                    file.read_at(piece.start, &mut bytes)?;
                    content.write(piece.start, &bytes);
                }
            }
            files.push((name, content));
        }
        Ok(Self::holding(files, SECTOR))
    }

    /// Writes the files into a real directory, which is made if need be. Other files there stay.
    pub fn save(&self, path: &Path) -> Result<()> {
        std::fs::create_dir_all(path).map_err(Error::io(path, "create the directory"))?;
        let (disk, state) = (Disk::new(path)?, self.state());
        for (name, &index) in &state.names {
            if let Some((directory, _)) = name.split_once('/') {
                std::fs::create_dir_all(path.join(directory))
                    .map_err(Error::io(path, "create a directory"))?;
            }
            let (file, content) = (disk.create(name)?, &state.files[index].visible);
            for (block, bytes) in &content.blocks {
                file.write_at(block * PAGE as u64, &bytes[..])?;
            }
            file.set_len(content.len)?;
        }
        Ok(())
    }

    /// One of the states that a power cut now could leave. This directory stays as it is.
    pub fn power_cut(&self, seed: u64) -> Self {
        let (state, mut random) = (self.state(), Rng::with_seed(seed));
        let mut names = state.durable_names.clone();
        state
            .unsynced_links
            .iter()
            .filter(|_| random.bool())
            .for_each(|link| link.apply(&mut names));
        let unit = state.atomic_write;
        let files = names.into_iter().map(|(name, file)| {
            (name, state.files[file].after_power_cut(&mut random, unit as u64))
        });
        Self::holding(files, unit)
    }

    /// Lets `operations` more changes and syncs succeed, and then injects `fault`.
    pub fn fail_after(&self, operations: u64, fault: Fault) {
        let mut state = self.state();
        state.fault = Some((state.operations + operations, fault));
    }

    /// Ends the injected fault.
    pub fn heal(&self) {
        self.state().fault = None;
    }

    /// How many changes and syncs were attempted.
    pub fn operations(&self) -> u64 {
        self.state().operations
    }

    /// How many syncs, of files or the directory, were attempted.
    pub fn syncs(&self) -> u64 {
        self.state().syncs
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unlink(&self, from: &str, to: Option<&str>, action: &'static str) -> Result<()> {
        let mut state = self.state();
        let done = state.find(from).and_then(|file| state.link(file, Some(from), to));
        done.map_err(Error::io(&self.path().join(from), action))
    }
}

impl Storage for Simulator {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> Result<Arc<dyn File>> {
        if let Ok(file) = self.open(name, Access::Write) {
            return file.set_len(0).map(|()| file);
        }
        let mut state = self.state();
        let file = state.files.len();
        state.link(file, None, Some(name)).map_err(Error::io(&self.path().join(name), "open"))?;
        state.files.push(Inode::default());
        drop(state);
        self.open(name, Access::Write)
    }

    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        let path = self.path().join(name);
        let index = self.state().find(name).map_err(Error::io(&path, "open"))?;
        Ok(Arc::new(SimulatedFile { simulator: self.clone(), path, index, access }))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.unlink(from, Some(to), "rename")
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.unlink(name, None, "remove")
    }

    fn sync(&self) -> Result<()> {
        let mut state = self.state();
        state.syncs += 1;
        state.attempt(false).map_err(Error::io(self.path(), "sync the directory"))?;
        state.durable_names = state.names.clone();
        state.unsynced_links.clear();
        Ok(())
    }
}

struct SimulatedFile {
    simulator: Simulator,
    path: PathBuf,
    index: usize,
    access: Access,
}

impl SimulatedFile {
    fn change(&self, change: Change, action: &'static str) -> Result<()> {
        assert_eq!(self.access, Access::Write, "{} is open for reading", self.path.display());
        let mut state = self.simulator.state();
        let content = &state.files[self.index].visible;
        let needs_space = match &change {
            Change::Write(offset, bytes) => {
                pieces(*offset..offset + bytes.len() as u64, PAGE as u64)
                    .any(|piece| content.data(piece).next().is_none())
            }
            Change::Extend(len) => *len > content.len,
            Change::SetLen(_) | Change::Punch(_) => false,
        };
        state.attempt(needs_space).map_err(Error::io(&self.path, action))?;
        let inode = &mut state.files[self.index];
        inode.visible.apply(&change);
        inode.unsynced.push(change);
        Ok(())
    }
}

impl File for SimulatedFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        Ok(self.simulator.state().files[self.index].visible.len)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let content = &self.simulator.state().files[self.index].visible;
        let end = offset + buffer.len() as u64;
        if end > content.len && !buffer.is_empty() {
            return Err(cut_short(&self.path, end));
        }
        content.read(offset, buffer);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.change(Change::Write(offset, bytes.into()), "write")
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.change(Change::Extend(range.end), "allocate space")
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.change(Change::SetLen(len), "set the length")
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.change(Change::Punch(range), "punch a hole")
    }

    fn sync(&self) -> Result<()> {
        let mut state = self.simulator.state();
        state.syncs += 1;
        let outcome = state.attempt(false);
        let stopped = matches!(state.fault, Some((_, Fault::Stop)));
        let Inode { durable, unsynced, .. } = &mut state.files[self.index];
        match outcome {
            Ok(()) => unsynced.drain(..).for_each(|change| durable.apply(&change)),
            Err(_) if stopped => {}
            Err(_) => unsynced.clear(),
        }
        outcome.map_err(Error::io(&self.path, "sync"))
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        let content = &self.simulator.state().files[self.index].visible;
        Ok(content.data(offset..content.len).next())
    }

    fn block_size(&self) -> usize {
        if self.atomic_write() < SECTOR { SECTOR } else { PAGE }
    }

    fn atomic_write(&self) -> usize {
        self.simulator.state().atomic_write
    }
}
