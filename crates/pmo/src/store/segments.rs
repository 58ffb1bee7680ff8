//! A huge sparse file kept as `name`, `name.1`, `name.2` and so on, each made when first written,
//! so that far-apart data gives no file a huge apparent size.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};

use crate::directory::segment_number;
use crate::storage::{Access, File, Storage};
use crate::{Error, Result};

pub(super) struct Segments {
    storage: Arc<dyn Storage>,
    name: &'static str,
    /// The bytes in a segment.
    span: u64,
    files: RwLock<BTreeMap<u64, Arc<dyn File>>>,
}

impl Segments {
    /// Opens the first segment, and those others that are among `names`.
    pub fn open(
        storage: &Arc<dyn Storage>,
        names: &[String],
        (name, span): (&'static str, u64),
        access: Access,
    ) -> Result<Self> {
        let mut files = BTreeMap::from([(0, storage.require(name, access)?)]);
        for other in names {
            if let Some(number) = segment_number(other, name) {
                files.insert(number, storage.require(other, access)?);
            }
        }
        Ok(Self { storage: storage.clone(), name, span, files: RwLock::new(files) })
    }

    /// The file that holds `offset`.
    pub fn path(&self, offset: u64) -> PathBuf {
        self.storage.path().join(Path::new(&self.name_of(offset / self.span)))
    }

    pub fn first(&self) -> Arc<dyn File> {
        self.files()[&0].clone()
    }

    /// Reads from one segment.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        match self.files().get(&(offset / self.span)) {
            Some(file) => file.read_at(offset % self.span, buffer),
            None => Err(Error::damaged(self.path(offset), "the file is missing")),
        }
    }

    /// Writes to one segment.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (number, mut files) = (offset / self.span, self.files.write());
        let file = match files.get(&number) {
            Some(file) => file.clone(),
            None => {
                let file = self.storage.create(&self.name_of(number))?;
                self.storage.sync()?;
                files.entry(number).or_insert(file).clone()
            }
        };
        drop(files);
        file.write_at(offset % self.span, bytes)
    }

    /// Zeroes `range`. Segments after the first are cut short where it reaches their end.
    pub fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        for (&number, file) in self.files().range(range.start / self.span..) {
            let (base, size) = (number * self.span, file.size()?);
            let (start, end) = (range.start.saturating_sub(base), range.end.saturating_sub(base));
            if number > 0 && end >= size.max(1) {
                // Even if it is that short already: a failed sync may have lost the cut.
                file.set_len(start.min(size))?;
            } else if start < end.min(size) {
                file.punch_hole(start..end.min(size))?;
            }
        }
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.files().values().try_for_each(|file| file.sync())
    }

    pub fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        for (number, file) in self.files().range(offset / self.span..) {
            let base = number * self.span;
            if let Some(data) = file.next_data(offset.saturating_sub(base))? {
                return Ok(Some(base + data.start..base + data.end));
            }
        }
        Ok(None)
    }

    fn name_of(&self, number: u64) -> String {
        if number == 0 { self.name.into() } else { format!("{}.{number}", self.name) }
    }

    fn files(&self) -> RwLockReadGuard<'_, BTreeMap<u64, Arc<dyn File>>> {
        self.files.read()
    }
}
