//! A bad sector in each place in turn.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Simulator;
use super::walk::Note;
use crate::ranges::pieces;
use crate::{Access, Error, File, PAGE, Result, SECTOR, Storage, effort};

impl Simulator {
    /// Calls `check` with a copy for each bad sector that its files could have: each 512 bytes
    /// zeroed, each 4096 garbled, and each 4096 unreadable until they are written whole. Returns
    /// how many there are, of which one in an `effort::stride` is checked.
    pub fn each_bad_sector(&self, check: impl Fn(Arc<dyn Storage>)) -> Result<u64> {
        let mut count = 0;
        for name in self.list()? {
            let (file, mut next) = (self.open(&name, Access::Read)?, 0);
            let mut try_with = |range: &Range<u64>, harm: &str, disk: Arc<dyn Storage>| {
                let _note = Note(&|| format!("with the bytes {range:?} of {name} {harm}"));
                if count % effort::stride() as u64 == 0 {
                    check(disk);
                }
                count += 1;
            };
            let filled = |range: &Range<u64>, byte| -> Result<Arc<dyn Storage>> {
                let (disk, bytes) = (self.fork(), vec![byte; (range.end - range.start) as usize]);
                let file = disk.open(&name, Access::Write)?;
                file.write_at(range.start, &bytes).and_then(|()| file.sync())?;
                Ok(Arc::new(disk))
            };
            while let Some(data) = file.next_data(next)? {
                next = data.end.next_multiple_of(PAGE as u64);
                let data = data.start - data.start % PAGE as u64..next.min(file.size()?);
                for sector in pieces(data.clone(), SECTOR as u64) {
                    let mut bytes = vec![0; (sector.end - sector.start) as usize];
                    file.read_at(sector.start, &mut bytes)?;
                    if bytes.iter().any(|&byte| byte != 0) {
                        try_with(&sector, "zeroed", filled(&sector, 0)?);
                    }
                }
                for page in pieces(data, PAGE as u64) {
                    try_with(&page, "garbled", filled(&page, 0xa5)?);
                    let bad =
                        Bad { name: name.clone(), range: page.clone(), is_replaced: false.into() };
                    try_with(&page, "unreadable", Arc::new(Failing(self.fork(), Arc::new(bad))));
                }
            }
        }
        Ok(count)
    }
}

struct Bad {
    name: String,
    range: Range<u64>,
    is_replaced: AtomicBool,
}

/// A directory, or its file, with an unreadable page.
struct Failing<T>(T, Arc<Bad>);

impl Storage for Failing<Simulator> {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, name: &str) -> Result<Arc<dyn File>> {
        self.1.is_replaced.fetch_or(name == self.1.name, Relaxed);
        self.0.create(name)
    }

    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        let file = self.0.open(name, access)?;
        Ok(if name == self.1.name { Arc::new(Failing(file, self.1.clone())) } else { file })
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> Result<()> {
        self.0.sync()
    }
}

impl Failing<Arc<dyn File>> {
    /// The kernel must read the page to change a part of it.
    fn touch(&self, range: Range<u64>, replaces: bool, action: &'static str) -> Result<()> {
        let bad = &self.1.range;
        let is_whole = range.start <= bad.start && bad.end <= range.end;
        self.1.is_replaced.fetch_or(replaces && is_whole, Relaxed);
        match range.start.max(bad.start) < range.end.min(bad.end)
            && !self.1.is_replaced.load(Relaxed)
        {
            true => {
                Err(Error::io(self.path(), action)(std::io::Error::from_raw_os_error(libc::EIO)))
            }
            false => Ok(()),
        }
    }
}

impl File for Failing<Arc<dyn File>> {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn size(&self) -> Result<u64> {
        self.0.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.touch(offset..offset + buffer.len() as u64, false, "read")?;
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.touch(offset..offset + bytes.len() as u64, true, "write")?;
        self.0.write_at(offset, bytes)
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.0.allocate(range)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.1.is_replaced.fetch_or(len <= self.1.range.start, Relaxed);
        self.0.set_len(len)
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.touch(range.clone(), true, "punch a hole")?;
        self.0.punch_hole(range)
    }

    fn sync(&self) -> Result<()> {
        self.0.sync()
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.0.next_data(offset)
    }
}
