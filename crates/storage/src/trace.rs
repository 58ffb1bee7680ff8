//! Recording what a real run writes, and replaying it up to a simulated power cut.
//!
//! A trace is a sequence of [`Entry`] structures, each followed by its bytes. It is a scratch file
//! for one build on one machine, not a stored format.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use super::{Access, File, Simulator, Storage};
use crate::{Error, Result};

#[derive(Clone, Copy, IntoBytes, TryFromBytes, Immutable)]
#[repr(u32)]
enum Operation {
    Create = 1,
    Open,
    Rename,
    Remove,
    SyncDirectory,
    Write,
    Allocate,
    SetLen,
    Punch,
    Sync,
}

#[derive(IntoBytes, TryFromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Entry {
    operation: Operation,
    handle: u32,
    start: u64,
    end: u64,
    bytes: u64,
}

const ENTRY: u64 = size_of::<Entry>() as u64;

/// The entry at `offset`, if it ends with its bytes by `limit`.
fn entry_at(file: &fs::File, path: &Path, offset: u64, limit: u64) -> Result<Option<Entry>> {
    if offset + ENTRY > limit {
        return Ok(None);
    }
    let mut bytes = [0; ENTRY as usize];
    file.read_exact_at(&mut bytes, offset).map_err(Error::io(path, "read"))?;
    let entry = Entry::try_read_from_bytes(&bytes);
    let entry = entry.map_err(|_| Error::damaged(path, "this is not a trace"))?;
    Ok((entry.bytes <= limit - offset - ENTRY).then_some(entry))
}

struct Trace {
    path: PathBuf,
    file: Mutex<fs::File>,
    handles: AtomicU32,
}

impl Trace {
    fn record(
        &self,
        operation: Operation,
        handle: u32,
        at: Range<u64>,
        bytes: &[u8],
    ) -> Result<()> {
        let entry =
            Entry { operation, handle, start: at.start, end: at.end, bytes: bytes.len() as u64 };
        let mut file = self.file.lock();
        let written = file.write_all(entry.as_bytes()).and_then(|()| file.write_all(bytes));
        written.map_err(Error::io(&self.path, "write"))
    }
}

/// Storage that appends each change to a trace file before it makes it.
pub struct Recorder<S> {
    inner: S,
    trace: Arc<Trace>,
}

impl<S: Storage> Recorder<S> {
    /// Records the changes to `inner`, after the whole entries that `trace` already holds.
    pub fn new(inner: S, trace: &Path) -> Result<Self> {
        let file = fs::File::options().read(true).append(true).create(true).mode(0o600).open(trace);
        let file = file.map_err(Error::io(trace, "open"))?;
        let (mut end, len) = (0, file.metadata().map_err(Error::io(trace, "get the size"))?.len());
        while let Some(entry) = entry_at(&file, trace, end, len)? {
            end += ENTRY + entry.bytes;
        }
        file.set_len(end).map_err(Error::io(trace, "set the length"))?;
        let trace = Trace { path: trace.into(), file: Mutex::new(file), handles: 0.into() };
        Ok(Self { inner, trace: Arc::new(trace) })
    }

    fn file(
        &self,
        operation: Operation,
        name: &str,
        open: impl FnOnce() -> Result<Arc<dyn File>>,
    ) -> Result<Arc<dyn File>> {
        let handle = self.trace.handles.fetch_add(1, Ordering::Relaxed);
        self.trace.record(operation, handle, 0..0, name.as_bytes())?;
        Ok(Arc::new(RecordedFile { inner: open()?, trace: self.trace.clone(), handle }))
    }
}

impl<S: Storage> Storage for Recorder<S> {
    fn path(&self) -> &Path {
        self.inner.path()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.inner.list()
    }

    fn create(&self, name: &str) -> Result<Arc<dyn File>> {
        self.file(Operation::Create, name, || self.inner.create(name))
    }

    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        let file = self.inner.open(name, access)?;
        match access {
            Access::Read => Ok(file),
            Access::Write => self.file(Operation::Open, name, || Ok(file)),
        }
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.trace.record(Operation::Rename, 0, 0..0, format!("{from}\0{to}").as_bytes())?;
        self.inner.rename(from, to)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.trace.record(Operation::Remove, 0, 0..0, name.as_bytes())?;
        self.inner.remove(name)
    }

    fn sync(&self) -> Result<()> {
        self.trace.record(Operation::SyncDirectory, 0, 0..0, &[])?;
        self.inner.sync()
    }
}

struct RecordedFile {
    inner: Arc<dyn File>,
    trace: Arc<Trace>,
    handle: u32,
}

impl RecordedFile {
    fn record(&self, operation: Operation, at: Range<u64>, bytes: &[u8]) -> Result<&dyn File> {
        self.trace.record(operation, self.handle, at, bytes).map(|()| &*self.inner)
    }
}

impl File for RecordedFile {
    fn path(&self) -> &Path {
        self.inner.path()
    }

    fn size(&self) -> Result<u64> {
        self.inner.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.inner.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.record(Operation::Write, offset..offset, bytes)?.write_at(offset, bytes)
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.record(Operation::Allocate, range.clone(), &[])?.allocate(range)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.record(Operation::SetLen, 0..len, &[])?.set_len(len)
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.record(Operation::Punch, range.clone(), &[])?.punch_hole(range)
    }

    fn sync(&self) -> Result<()> {
        self.record(Operation::Sync, 0..0, &[])?.sync()
    }

    fn atomic_write(&self) -> usize {
        self.inner.atomic_write()
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.inner.next_data(offset)
    }
}

/// Plays a trace into a simulator.
pub struct Replay {
    simulator: Simulator,
    path: PathBuf,
    trace: fs::File,
    position: u64,
    files: HashMap<u32, Arc<dyn File>>,
}

impl Replay {
    /// Starts at the beginning of `trace`. `before` is the directory as it was when the trace was
    /// empty, from [`Simulator::load`]; it stays as it is.
    pub fn new(before: &Simulator, trace: &Path) -> Result<Self> {
        Ok(Self {
            simulator: before.power_cut(0),
            path: trace.into(),
            trace: fs::File::open(trace).map_err(Error::io(trace, "open"))?,
            position: 0,
            files: HashMap::new(),
        })
    }

    /// What a power cut could leave at the moment when the trace was `cut` bytes long.
    /// [`Simulator::save`] writes it out. Successive cuts must not go backwards.
    pub fn power_cut(&mut self, cut: u64, seed: u64) -> Result<Simulator> {
        assert!(cut >= self.position, "a replay cannot go backwards");
        let len = self.trace.metadata().map_err(Error::io(&self.path, "get the size"))?.len();
        while let Some(entry) = entry_at(&self.trace, &self.path, self.position, cut.min(len))? {
            let mut bytes = vec![0; entry.bytes as usize];
            let read = self.trace.read_exact_at(&mut bytes, self.position + ENTRY);
            read.map_err(Error::io(&self.path, "read"))?;
            self.play(&entry, &bytes)?;
            self.position += ENTRY + entry.bytes;
        }
        Ok(self.simulator.power_cut(seed))
    }

    fn play(&mut self, entry: &Entry, bytes: &[u8]) -> Result<()> {
        let unfit = || Error::damaged(&self.path, "the trace does not fit the directory");
        let name = || str::from_utf8(bytes).map_err(|_| unfit());
        let file = || self.files.get(&entry.handle).ok_or_else(unfit);
        let opened = match entry.operation {
            Operation::Create => self.simulator.create(name()?)?,
            Operation::Open => self.simulator.open(name()?, Access::Write)?,
            Operation::Rename => {
                let (from, to) = name()?.split_once('\0').ok_or_else(unfit)?;
                return self.simulator.rename(from, to);
            }
            Operation::Remove => return self.simulator.remove(name()?),
            Operation::SyncDirectory => return self.simulator.sync(),
            Operation::Write => return file()?.write_at(entry.start, bytes),
            Operation::Allocate => return file()?.allocate(entry.start..entry.end),
            Operation::SetLen => return file()?.set_len(entry.end),
            Operation::Punch => return file()?.punch_hole(entry.start..entry.end),
            Operation::Sync => return file()?.sync(),
        };
        self.files.insert(entry.handle, opened);
        Ok(())
    }
}
