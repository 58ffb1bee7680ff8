//! Where the pages of parked spaces go when memory is short: a file with no name, which a crash
//! forgets, since what it holds was never persisted.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

use crate::heap::Extents;
use crate::pool::memory::Mapping;
use crate::{Error, PAGE, Result};

pub struct Swap {
    directory: PathBuf,
    file: Option<File>,
    free: Extents,
}

/// The pages of one mapping, which follow each other in the file.
pub struct Swapped {
    place: Range<u64>,
    runs: Vec<Range<u64>>,
}

impl Swapped {
    pub fn bytes(&self) -> u64 {
        self.place.end - self.place.start
    }

    /// Each range of the mapping, with its offset in the file.
    fn pieces(&self) -> impl Iterator<Item = (&Range<u64>, u64)> {
        self.runs.iter().scan(self.place.start, |offset, run| {
            *offset += run.end - run.start;
            Some((run, *offset - (run.end - run.start)))
        })
    }
}

impl Swap {
    pub fn new(directory: &Path) -> Self {
        let mut free = Extents::default();
        free.insert(0..i64::MAX as u64);
        Self { directory: directory.into(), file: None, free }
    }

    /// Moves all pages that exist only in memory to the file. A failure leaves them where they are.
    pub fn put(&mut self, mapping: &mut Mapping) -> Result<Swapped> {
        let unknown = || Error::refused(libc::ENOTSUP, "/proc/self/pagemap cannot be read");
        let runs = mapping.own_pages().ok_or_else(unknown)?.into_iter();
        let runs: Vec<_> = runs.map(|run| run.start * PAGE as u64..run.end * PAGE as u64).collect();
        let bytes = runs.iter().map(|run| run.end - run.start).sum();
        let start = self.free.take(bytes, 1).expect("all memory fits in 63 bits");
        let swapped = Swapped { place: start..start + bytes, runs };
        let saved = self.file().and_then(|file| {
            swapped.pieces().try_for_each(|(run, offset)| mapping.save(run, file, offset))
        });
        if let Err(cause) = saved {
            self.discard(swapped);
            return Err(Error::io(&self.directory, "make room for a space's pages")(cause));
        }
        mapping.forget_pages();
        Ok(swapped)
    }

    /// Copies the pages back. They stay in the file until they are discarded.
    pub fn get(&mut self, swapped: &Swapped, mapping: &mut Mapping) -> Result<()> {
        let read = self.file().and_then(|file| {
            swapped
                .pieces()
                .try_for_each(|(run, at)| file.read_exact_at(mapping.bytes(run.clone()), at))
        });
        read.map_err(Error::io(&self.directory, "read a space's pages back"))
    }

    pub fn discard(&mut self, swapped: Swapped) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // Without holes, the space on the disk is only reused.
        let _ =
            self.file.as_ref().map(|it| fallocate(it, flags, swapped.place.start, swapped.bytes()));
        self.free.insert(swapped.place);
    }

    fn file(&mut self) -> io::Result<&File> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.directory), Ok)?;
        Ok(self.file.insert(file))
    }
}
