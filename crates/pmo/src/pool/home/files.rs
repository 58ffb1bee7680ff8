//! A pool's files, opened again on demand, so that any number of pools fit in the descriptor limit.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use rustix::process::{Resource, getrlimit};

use super::Home;
use crate::pool::fork::PerProcess;
use crate::storage::{Access, Disk, File, Storage, Unsynced, open_regular};
use crate::{Error, Result};

/// A descriptor that may be closed while nobody uses it.
#[derive(Default)]
struct Slot {
    file: RwLock<Option<Arc<dyn File>>>,
    unsynced: AtomicBool,
    /// Why the sync before a closing failed. The next sync reports it.
    failure: Mutex<Option<Error>>,
}

/// The files that have a descriptor, the oldest first.
static OPEN: PerProcess<Mutex<VecDeque<Weak<Slot>>>> = PerProcess::new();

impl Slot {
    /// Notes that it is open, and closes others so as to use at most a quarter of the limit.
    fn admit(self: &Arc<Self>) {
        let most =
            (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).clamp(4, 4096) as usize;
        let mut open = OPEN.get().lock();
        if open.len() >= most {
            open.retain(|slot| slot.strong_count() > 0);
        }
        let excess = (open.len() + 1).saturating_sub(most);
        let oldest: Vec<_> = open.drain(..excess).collect();
        open.push_back(Arc::downgrade(self));
        drop(open);
        for busy in oldest.iter().filter_map(Weak::upgrade).filter(|slot| !slot.close()) {
            OPEN.get().lock().push_back(Arc::downgrade(&busy));
        }
    }

    /// False if it is in use. A later descriptor need not hear of a failure to write back what this
    /// one wrote, so that is synced first.
    fn close(&self) -> bool {
        let Some(mut file) = self.file.try_write() else { return false };
        if let Some(file) = file.take().filter(|_| self.unsynced.swap(false, Relaxed))
            && let Err(failure) = file.sync()
        {
            *self.failure.lock() = Some(failure);
        }
        true
    }
}

impl Home {
    /// The files of the pool `name`.
    pub(in crate::pool) fn files(&self, name: &str) -> Result<Arc<dyn Storage>> {
        let disk = Disk::new(&self.directory(name)?)?;
        if self.only.is_some() {
            return Ok(self.storage.clone());
        }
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
        let (file, path) = (self.disk.create(name)?, self.path().join(name));
        // A file that an older pool gains is for all who use the pool, and for no others.
        let Ok(log) = self.path().join(crate::store::LOG).metadata() else { return Ok(file) };
        let share = || {
            // Not by path: the directory's owner could put a link there meanwhile.
            let own = open_regular(&path, &mut std::fs::File::options(), libc::O_NOFOLLOW)?;
            let change = || {
                let made = own.metadata()?;
                if (made.nlink(), made.len()) != (1, 0) {
                    return Err(std::io::Error::other("it was replaced"));
                } else if (made.uid(), made.gid()) != (log.uid(), log.gid()) {
                    std::os::unix::fs::fchown(&own, Some(log.uid()), Some(log.gid()))?;
                }
                own.set_permissions(log.permissions())
            };
            change().map_err(Error::io(&path, "share"))
        };
        if name.contains(".spare") {
            share().inspect_err(|_| drop(self.disk.remove(name)))?;
        }
        Ok(file)
    }

    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        let (path, name) = (self.path().join(name), format!("{}/{name}", self.name));
        let file = self.home.open(&name, access)?;
        let (inode, atomic_write, block_size) =
            (inode(&path)?, file.atomic_write(), file.block_size());
        let slot = Arc::new(Slot { file: RwLock::new(Some(file)), ..Slot::default() });
        slot.admit();
        Unsynced::watch(Arc::new(Reopening {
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
    fn with<T>(&self, work: impl FnOnce(&dyn File) -> Result<T>) -> Result<T> {
        loop {
            if let Some(file) = &*self.slot.file.read() {
                return work(&**file);
            }
            let file = self.home.open(&self.name, self.access)?;
            if inode(&self.path)? != self.inode {
                return Err(Error::damaged(
                    &self.path,
                    "it was replaced while the pool was attached",
                ));
            }
            self.slot.file.write().get_or_insert(file);
            self.slot.admit();
        }
    }

    fn change(&self, change: impl FnOnce(&dyn File) -> Result<()>) -> Result<()> {
        self.with(|file| {
            let changed = change(file);
            self.slot.unsynced.store(true, Relaxed);
            changed
        })
    }
}

impl File for Reopening {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        self.with(|file| file.size())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.with(|file| file.read_at(offset, buffer))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.change(|file| file.write_at(offset, bytes))
    }

    fn write_bulk(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.change(|file| file.write_bulk(offset, bytes))
    }

    fn store_in_memory(&self, offset: u64, bytes: &[u8]) -> Result<bool> {
        self.with(|file| file.store_in_memory(offset, bytes))
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.change(|file| file.allocate(range))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.change(|file| file.set_len(len))
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.change(|file| file.punch_hole(range))
    }

    fn sync(&self) -> Result<()> {
        self.with(|file| {
            self.slot.unsynced.store(false, Relaxed);
            self.slot.failure.lock().take().map_or_else(|| file.sync(), Err)
        })
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.with(|file| file.next_data(offset))
    }

    fn block_size(&self) -> usize {
        self.block_size
    }

    fn atomic_write(&self) -> usize {
        self.atomic_write
    }
}

#[test]
fn a_write_that_is_lost_as_its_file_is_closed_fails_the_next_sync() {
    let (disk, scratch) = (crate::storage::Simulator::new(), tempfile::tempdir().unwrap());
    let path = scratch.path().join("home");
    disk.create("log").unwrap();
    disk.on_disk(&path, || {
        let home = Arc::new(Disk::new(&path).unwrap());
        let (name, path, slot) = ("log".into(), path.join("log"), Arc::default());
        let (inode, access) = (inode(&path).unwrap(), Access::Write);
        let log =
            Reopening { home, name, path, access, inode, atomic_write: 1, block_size: 1, slot };
        log.write_at(0, b"lost").unwrap();
        disk.fail_after(0, crate::storage::Fault::Io);
        assert!(log.slot.close());
        disk.heal();
        assert_eq!(log.sync().unwrap_err().errno(), libc::EIO);
    });
}
