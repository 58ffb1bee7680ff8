//! Recognises a file by its contents, on any machine.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::Stat;
use serde::{Deserialize, Serialize};
use storage::checksum::Stream;

/// Seconds and nanoseconds.
pub type Time = (i64, i64);

/// Up to this length, a [`Sample`] covers every byte.
pub const WHOLE: u64 = 1 << 20;

/// What changes when a file does.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified: Time,
    /// Of the inode: it also differs for a copy, and cannot be set back.
    pub changed: Time,
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        let (modified, changed) =
            ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self { size: file.len(), modified, changed }
    }
}

impl From<&Stat> for Stamp {
    fn from(file: &Stat) -> Self {
        let (modified, changed) = (
            (file.st_mtime, file.st_mtime_nsec as i64),
            (file.st_ctime, file.st_ctime_nsec as i64),
        );
        Self { size: file.st_size as u64, modified, changed }
    }
}

/// Whether `now` is the time `then`, or what an archive or a coarser file system has kept of it.
pub fn is_copied_time(then: Time, now: Time) -> bool {
    let steps = [1, 100, 1000, 1_000_000, 1_000_000_000];
    then.0 == now.0 && steps.iter().any(|step| then.1 / step * step == now.1)
}

/// The checksum of all that `source` yields.
pub fn whole(source: impl Read) -> io::Result<u64> {
    stream(source).map(|(_, hash)| hash.digest())
}

/// Its length, and its checksum in a form that more bytes can follow.
pub fn stream(mut source: impl Read) -> io::Result<(u64, Stream)> {
    let (mut total, mut hash, mut buffer) = (0, Stream::default(), vec![0; 1 << 16]);
    while let len @ 1.. = source.read(&mut buffer)? {
        hash.update(&buffer[..len]);
        total += len as u64;
    }
    Ok((total, hash))
}

/// A file's length, and the checksum of it or, if it is large, of some blocks: cheap enough to
/// take while the program waits.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub size: u64,
    pub checksum: u64,
}

impl Sample {
    /// That of a file whose contents are not known.
    pub fn of_length(size: u64) -> Self {
        Self { size, checksum: 0 }
    }

    pub fn knows_contents(self) -> bool {
        self.checksum != 0
    }

    pub fn of(file: &File, size: u64) -> io::Result<Self> {
        Self::through(size, |offset, block| file.read_exact_at(block, offset))
    }

    /// That of a file of `size` bytes, which `read` fetches.
    pub fn through<E>(
        size: u64,
        mut read: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut bytes = Vec::new();
        for block in blocks(size) {
            let start = bytes.len();
            bytes.resize(start + (block.end - block.start) as usize, 0);
            read(block.start, &mut bytes[start..])?;
        }
        Ok(Self { size, checksum: storage::checksum::of(&bytes) })
    }
}

#[allow(clippy::single_range_in_vec_init, reason = "a small file is one block")]
fn blocks(size: u64) -> Vec<Range<u64>> {
    const BLOCK: u64 = 4096;
    const COUNT: u64 = 32;
    if size <= WHOLE {
        return vec![0..size];
    }
    let starts = (0..COUNT - 1).map(|index| size / COUNT * index).chain([size - BLOCK]);
    starts.map(|start| start..start + BLOCK).collect()
}
