//! The diffs of regions that are held back: in memory up to a bound, and beyond it in a nameless file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use pmo::{Error, Result};
use rustix::fs::{FallocateFlags, fallocate};

const MOST_IN_MEMORY: usize = 32 << 20;

pub enum Part {
    InMemory(Vec<u8>),
    Spilled {
        offset: u64,
        length: usize,
    },
    /// No diffs, but a number of regions.
    Count(u64),
}

pub struct Held {
    directory: PathBuf,
    in_memory: usize,
    file: Option<File>,
    /// The end of what was written to the file, and how much of that is still held.
    end: u64,
    spilled: u64,
}

impl Held {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, in_memory: 0, file: None, end: 0, spilled: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.in_memory as u64 + self.spilled
    }

    pub fn put(&mut self, diffs: &[u8]) -> Result<Part> {
        if self.in_memory + diffs.len() <= MOST_IN_MEMORY {
            self.in_memory += diffs.len();
            return Ok(Part::InMemory(diffs.to_vec()));
        }
        let failed = || Error::io(&self.directory, "hold an unfinished region");
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(&self.directory).map_err(failed())?),
        };
        file.write_all_at(diffs, self.end).map_err(failed())?;
        let part = Part::Spilled { offset: self.end, length: diffs.len() };
        self.end += diffs.len() as u64;
        self.spilled += diffs.len() as u64;
        Ok(part)
    }

    pub fn take(&mut self, part: Part) -> Result<Vec<u8>> {
        let (offset, length) = match part {
            Part::InMemory(diffs) => {
                self.in_memory -= diffs.len();
                return Ok(diffs);
            }
            Part::Spilled { offset, length } => (offset, length),
            Part::Count(_) => return Ok(Vec::new()),
        };
        let (file, mut diffs) = (self.file.as_ref().expect("a part was spilled"), vec![0; length]);
        file.read_exact_at(&mut diffs, offset)
            .map_err(Error::io(&self.directory, "read back a region"))?;
        self.spilled -= length as u64;
        if self.spilled == 0 {
            (self.file, self.end) = (None, 0);
        } else {
            // Regions may overlap for ever, so the file cannot count on being emptied.
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(file, punch, offset, length as u64);
        }
        Ok(diffs)
    }
}
