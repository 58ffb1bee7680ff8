//! A real directory whose changes a simulator follows, for code that needs real files: to map them,
//! to lock them, or to make directories.
//!
//! Each operation of a [`Disk`](crate::Disk) under that directory is first made in the
//! simulator, which may fail it. Names are read from the real directory, so they may be made in any
//! way. A file that is written in another way is copied whenever its length has changed, and counts
//! as synced only once it was synced through a `Disk`.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use parking_lot::{Mutex, MutexGuard};

use super::copy::{Known, save};
use super::state::TOP;
use super::{SimulatedFile, Simulator};
use crate::{Access, File};
use crate::{Error, Result};

static MIRRORS: Mutex<Vec<Arc<Mirror>>> = Mutex::new(Vec::new());
/// Until this is set, real work does not touch the lock above.
static EVER_USED: AtomicBool = AtomicBool::new(false);

fn mirrors() -> MutexGuard<'static, Vec<Arc<Mirror>>> {
    MIRRORS.lock()
}

pub(crate) struct Mirror {
    top: PathBuf,
    simulator: Simulator,
    known: Mutex<Known>,
}

impl Simulator {
    /// Writes the files to `path`, an absolute one that must not exist, and calls `work`. What that
    /// does there through a [`Disk`](crate::Disk) counts and fails as if it were done here,
    /// and all its changes end up here. `path` is removed afterwards.
    ///
    /// # Panics
    ///
    /// If the files cannot be copied.
    pub fn on_disk<T>(&self, path: &Path, work: impl FnOnce() -> T) -> T {
        let run = || {
            let (mut saved, mut known) = (HashMap::from([(TOP, path.into())]), Known::default());
            fs::create_dir(path)?;
            save(&self.state(), TOP, path, &mut saved)?;
            saved.iter().try_for_each(|(&index, path)| known.insert(path, index))?;
            let (top, simulator, known) = (path.into(), self.clone(), Mutex::new(known));
            let mirror = Arc::new(Mirror { top, simulator, known });
            EVER_USED.store(true, Ordering::Relaxed);
            mirrors().push(mirror.clone());
            let outcome = work();
            mirrors().retain(|other| !Arc::ptr_eq(other, &mirror));
            mirror.absorb().map(drop)?;
            fs::remove_dir_all(path).map(|()| outcome)
        };
        run().unwrap_or_else(|cause: io::Error| panic!("{}: {cause}", path.display()))
    }
}

impl Mirror {
    /// The one that `path` lies under.
    pub fn of(path: &Path) -> Option<Arc<Self>> {
        EVER_USED.load(Ordering::Relaxed).then_some(())?;
        mirrors().iter().rev().find(|mirror| path.starts_with(&mirror.top)).cloned()
    }

    /// Brings the simulator up to date, unless the process has died.
    fn absorb(&self) -> io::Result<MutexGuard<'_, Known>> {
        let mut known = self.known.lock();
        let mut state = self.simulator.state();
        if !state.has_stopped() {
            known.absorb(&self.top, &mut state)?;
        }
        Ok(known)
    }

    fn index(&self, path: &Path) -> io::Result<usize> {
        self.absorb()?.index(&path.metadata()?).ok_or(io::Error::from_raw_os_error(libc::EIO))
    }

    /// Counts, and may fail, the creation, rename or removal that is about to be made.
    pub fn before_link(&self, needs_space: bool) -> io::Result<()> {
        self.absorb().and_then(|_| self.simulator.state().attempt(needs_space))
    }

    pub fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.index(path).and_then(|index| self.simulator.state().sync_directory(index))
    }

    pub fn follow(self: Arc<Self>, real: Arc<dyn File>) -> Result<Arc<dyn File>> {
        let (path, simulator) = (real.path().to_owned(), self.simulator.clone());
        let index = self.index(&path).map_err(Error::io(&path, "open"))?;
        let simulated = SimulatedFile { simulator, path, index, access: Access::Write };
        Ok(Arc::new(MirroredFile { mirror: self, real, simulated }))
    }
}

struct MirroredFile {
    mirror: Arc<Mirror>,
    real: Arc<dyn File>,
    simulated: SimulatedFile,
}

impl MirroredFile {
    /// The simulated file, with all that was done before, should the next operation be the last.
    fn next(&self) -> Result<&dyn File> {
        let state = self.mirror.simulator.state();
        let is_due = state.fault.is_some_and(|(spared, _)| spared == state.operations);
        drop(state);
        if is_due || self.real.size()? != self.simulated.size()? {
            self.mirror.absorb().map(drop).map_err(Error::io(self.path(), "copy"))?;
        }
        Ok(&self.simulated)
    }

    fn both(&self, change: impl Fn(&dyn File) -> Result<()>) -> Result<()> {
        change(self.next()?).and_then(|()| change(&*self.real))
    }
}

impl File for MirroredFile {
    fn path(&self) -> &Path {
        self.real.path()
    }

    fn size(&self) -> Result<u64> {
        self.real.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.real.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.both(|file| file.write_at(offset, bytes))
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.both(|file| file.allocate(range.clone()))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.both(|file| file.set_len(len))
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.both(|file| file.punch_hole(range.clone()))
    }

    fn sync(&self) -> Result<()> {
        self.next()?.sync()
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.real.next_data(offset)
    }
}
