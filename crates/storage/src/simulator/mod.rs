//! A directory in memory that remembers what is not yet synced.
//!
//! | Module | Its job |
//! |---|---|
//! | `content`, `state` | the bytes and names, and what a failure does to them |
//! | `copy` | from and to a real directory |
//! | `mirror` | following code that works on a real directory |
//! | `walk`, `sector` | a failure at each operation in turn; a bad sector in each place |

mod content;
mod copy;
pub(super) mod mirror;
mod sector;
mod state;
mod walk;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

pub use self::walk::{Tally, Walk};

use self::content::Change;
use self::state::{Link, State, TOP};
use super::{Access, File, SECTOR, Storage, cut_short};
use crate::{Error, PAGE, Result};

/// A failure for [`Simulator::fail_after`] to inject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process dies: nothing changes any more, and every attempt fails.
    Stop,
    /// The disk is full: whatever needs a new block fails with `ENOSPC`.
    Full,
    /// One operation fails with `EIO`. If it is a sync, some of its writes never reach the disk.
    Io,
}

/// A simulated directory. Clones are handles on the same one.
#[derive(Clone)]
pub struct Simulator(Arc<Mutex<State>>);

impl Default for Simulator {
    fn default() -> Self {
        Self::holding(State::new(SECTOR))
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
        Self::holding(State::new(size_of::<u64>()))
    }

    fn holding(state: State) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    /// A copy with no fault, in which the same changes are not yet synced: what a kill leaves.
    pub fn fork(&self) -> Self {
        let mut state = self.state().clone();
        (state.operations, state.syncs, state.fault) = (0, 0, None);
        Self::holding(state)
    }

    /// One of the states that a power cut now could leave. This directory stays as it is.
    pub fn power_cut(&self, seed: u64) -> Self {
        Self::holding(self.state().after_power_cut(&mut Rng::with_seed(seed)))
    }

    /// What a power cut leaves that takes all that is not synced.
    pub fn worst_power_cut(&self) -> Self {
        Self::holding(self.state().only_synced())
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
        self.0.lock()
    }

    /// Makes, renames or removes a file.
    fn link(&self, from: Option<&str>, to: Option<&str>, action: &'static str) -> Result<()> {
        let link = |state: &mut State| {
            let found = from.map(|name| state.find(name)).transpose()?;
            let [from, to] = [from, to].map(|name| name.map(|name| state.place(name)).transpose());
            let (from, to) = (from?, to?);
            state.attempt(found.is_none())?;
            let inode = found.unwrap_or_else(|| state.new_inode());
            state.link(Link { inode, from, to });
            Ok(())
        };
        let path = self.path().join(from.or(to).unwrap_or_default());
        link(&mut self.state()).map_err(Error::io(&path, action))
    }
}

impl Storage for Simulator {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.state().entries(TOP).map(|(name, _)| name.clone()).collect())
    }

    fn create(&self, name: &str) -> Result<Arc<dyn File>> {
        if let Ok(file) = self.open(name, Access::Write) {
            return file.set_len(0).map(|()| file);
        }
        self.link(None, Some(name), "open")?;
        self.open(name, Access::Write)
    }

    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        let path = self.path().join(name);
        let index = self.state().find(name).map_err(Error::io(&path, "open"))?;
        Ok(Arc::new(SimulatedFile { simulator: self.clone(), path, index, access }))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.link(Some(from), Some(to), "rename")
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.link(Some(name), None, "remove")
    }

    fn sync(&self) -> Result<()> {
        self.state().sync_directory(TOP).map_err(Error::io(self.path(), "sync the directory"))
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
        self.simulator.state().change(self.index, change).map_err(Error::io(&self.path, action))
    }
}

impl File for SimulatedFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        Ok(self.simulator.state().inodes[self.index].visible.len)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let content = &self.simulator.state().inodes[self.index].visible;
        let end = offset.saturating_add(buffer.len() as u64);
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
        self.simulator.state().sync_file(self.index).map_err(Error::io(&self.path, "sync"))
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        let content = &self.simulator.state().inodes[self.index].visible;
        Ok(content.data(offset..content.len).next())
    }

    fn block_size(&self) -> usize {
        if self.atomic_write() < SECTOR { SECTOR } else { PAGE }
    }

    fn atomic_write(&self) -> usize {
        self.simulator.state().atomic_write
    }
}
