//! A pool's files, opened again on demand, so that any number of pools fit in the descriptor limit.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::Home;
use crate::pool::fork::PerProcess;
use crate::storage::{Access, Disk, File, Storage};
use crate::{Error, Result};

type Slot = Mutex<Option<Arc<dyn File>>>;

/// The files that have a descriptor, the oldest first.
#[derive(Default)]
struct OpenFiles(VecDeque<Weak<Slot>>);

static OPEN: PerProcess<Mutex<OpenFiles>> = PerProcess::new();

impl OpenFiles {
    /// Notes an open file, and closes others so as to use at most a quarter of the limit.
    fn admit(&mut self, slot: &Arc<Slot>) {
        let most =
            (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).clamp(4, 4096) as usize;
        if self.0.len() >= most {
            self.0.retain(|slot| slot.strong_count() > 0);
        }
        for oldest in self.0.drain(..(self.0.len() + 1).saturating_sub(most)) {
            oldest.upgrade().inspect(|slot| *slot.lock() = None);
        }
        self.0.push_back(Arc::downgrade(slot));
    }
}

impl Home {
    /// The files of the pool `name`.
    pub(in crate::pool) fn files(&self, name: &str) -> Result<Arc<dyn Storage>> {
        let disk = Disk::new(&self.directory(name)?)?;
        Ok(Arc::new(PoolFiles { disk, home: self.storage.clone(), name: name.into() }))
    }
}

struct PoolFiles {
    disk: Disk,
    home: Arc<dyn Storage>,
    name: String,
}

impl Storage for PoolFiles {
    fn path(&self) -> &Path {
        self.disk.path()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.disk.list()
    }

    fn create(&self, name: &str) -> Result<Arc<dyn File>> {
        self.disk.create(name)
    }

    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        let (path, name) = (self.path().join(name), format!("{}/{name}", self.name));
        let file = self.home.open(&name, access)?;
        let (inode, atomic_write, block_size) =
            (inode(&path)?, file.atomic_write(), file.block_size());
        let slot = Arc::new(Mutex::new(Some(file)));
        OPEN.get().lock().admit(&slot);
        Ok(Arc::new(Reopening {
            home: self.home.clone(),
            name,
            path,
            access,
            inode,
            atomic_write,
            block_size,
            slot,
        }))
    }

    fn clone_file(&self, source: &Path, name: &str) -> Result<bool> {
        self.disk.clone_file(source, name)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.disk.remove(name)
    }

    fn sync(&self) -> Result<()> {
        self.disk.sync()
    }
}

fn inode(path: &Path) -> Result<(u64, u64)> {
    path.metadata().map(|file| (file.dev(), file.ino())).map_err(Error::io(path, "open"))
}

struct Reopening {
    home: Arc<dyn Storage>,
    name: String,
    path: PathBuf,
    access: Access,
    inode: (u64, u64),
    atomic_write: usize,
    block_size: usize,
    slot: Arc<Slot>,
}

impl Reopening {
    fn file(&self) -> Result<Arc<dyn File>> {
        if let Some(file) = &*self.slot.lock() {
            return Ok(file.clone());
        }
        let file = self.home.open(&self.name, self.access)?;
        if inode(&self.path)? != self.inode {
            return Err(Error::damaged(&self.path, "it was replaced while the pool was attached"));
        }
        *self.slot.lock() = Some(file.clone());
        OPEN.get().lock().admit(&self.slot);
        Ok(file)
    }
}

impl File for Reopening {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        self.file()?.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file()?.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file()?.write_at(offset, bytes)
    }

    fn write_bulk(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file()?.write_bulk(offset, bytes)
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.file()?.allocate(range)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.file()?.set_len(len)
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.file()?.punch_hole(range)
    }

    fn sync(&self) -> Result<()> {
        self.file()?.sync()
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.file()?.next_data(offset)
    }

    fn block_size(&self) -> usize {
        self.block_size
    }

    fn atomic_write(&self) -> usize {
        self.atomic_write
    }
}
