//! Memory that is mapped shared and can be written. A commit holds it once, however many processes
//! map it, and only the pages that have been touched.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, MemfdFlags, SeekFrom};
use serde::{Deserialize, Serialize};
use storage::PAGE;

use super::Objects;
use crate::error::{Context, Result};
use crate::files::alter;
use crate::intercept::ipc::Registry;
use crate::name::Name;
use crate::ranges::{self, Ranges};
use crate::store::feed::Feed;
use crate::store::pages::{Pages, Space};
use crate::sys::ipc::{Attached, Kind, Object};
use crate::sys::memory::Memory;
use crate::sys::proc;
use crate::sys::task::Task;

/// The pages of the first segment are in this space, and those of the next in the next.
const FIRST_SPACE: u32 = 3 << 18;
const PIECE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Segment {
    pub home: Home,
    /// The bytes that the job has mapped, and those of them that are not zeros for want of a touch.
    pub mapped: Ranges,
    pub touched: Ranges,
    pub space: Space,
    /// What to add to an offset to get that in the space. Version 1 went by the address.
    pub shift: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Home {
    /// Anonymous memory, or a removed file of which no descriptor is left.
    Nameless,
    File(Name),
    /// With the id that the job knows.
    SystemV(i32),
}

/// Where the tracer reads touched bytes of a segment.
pub enum Source {
    File(File),
    /// The address at which the segment begins, or would, in a process.
    Process(Task, u64),
    Attached(Attached),
}

impl Segment {
    /// One that has nothing yet, as the `index`th of a commit.
    pub fn new(home: Home, index: usize) -> Self {
        let space = Space(FIRST_SPACE + index as u32);
        Self { home, mapped: Vec::new(), touched: Vec::new(), space, shift: 0 }
    }

    /// Adds touched `bytes`, and returns those of them that are new.
    pub fn touch(&mut self, bytes: &[Range<u64>]) -> Ranges {
        let new = ranges::difference(bytes, &self.touched);
        self.touched = ranges::union(&self.touched, &new);
        new
    }

    /// Feeds `bytes` of it to the commit. Writes to shared memory cannot be tracked.
    pub fn copy(&self, bytes: &[Range<u64>], source: &Source, feed: &mut Feed) -> io::Result<()> {
        let keys: Vec<_> = bytes.iter().map(|bytes| self.space.keys(bytes.clone())).collect();
        keys.iter().for_each(|keys| feed.keep(keys.clone()));
        feed.copy(&keys, |offsets, mut buffer| {
            let (task, base) = match source {
                Source::Process(task, base) => (*task, *base),
                Source::Attached(memory) => (proc::own(), memory.range().start),
                Source::File(file) => {
                    return offsets.iter().try_for_each(|bytes| {
                        let part = buffer.split_off_mut(..(bytes.end - bytes.start) as usize);
                        read_or_zeros(file, bytes.start, part.expect("the buffer holds the ranges"))
                    });
                }
            };
            let place =
                |bytes: &Range<u64>| base.wrapping_add(bytes.start)..base.wrapping_add(bytes.end);
            Memory(task).gather(&offsets.iter().map(place).collect::<Vec<_>>(), buffer, false)
        })
    }

    pub fn is_sound(&self, objects: &Objects) -> bool {
        let is_sound = |ranges: &Ranges| {
            let bounds = ranges.iter().flat_map(|range| [range.start, range.end]);
            let is_placed = |bound: u64| bound.wrapping_add(self.shift) >> 56 == 0;
            bounds.clone().all(is_placed) && bounds.chain([1 << 62]).is_sorted()
        };
        let has =
            |id| objects.system_v.iter().any(|saved| saved.object == Object(Kind::Memory, id));
        is_sound(&self.mapped)
            && is_sound(&self.touched)
            && self.space.0 >> 20 == 0
            && !matches!(self.home, Home::SystemV(id) if !has(id))
    }

    /// Gives it its bytes again. Returns the file to map, if it has no name.
    pub fn restore(&self, pages: &Pages, registry: &Registry) -> Result<Option<File>> {
        match self.home {
            Home::File(_) => self.write_back(pages, |name| Some(name.clone())).and(Ok(None)),
            Home::SystemV(id) => {
                let object = registry.real(Kind::Memory, id).expect("it has been restored");
                let memory = object.attach().to("attach shared memory")?;
                let Range { start, end } = memory.range();
                let write = |offset, bytes: &[u8]| Memory(proc::own()).write(start + offset, bytes);
                self.each_piece(pages, end - start, |offset, bytes| Ok(write(offset, bytes)?))
                    .and(Ok(None))
            }
            Home::Nameless => {
                let file = rustix::fs::memfd_create("shared", MemfdFlags::CLOEXEC)
                    .to("make shared memory")?;
                let (file, len) = (File::from(file), self.mapped.last().map_or(0, |last| last.end));
                file.set_len(len).to("make shared memory")?;
                self.each_piece(pages, len, |offset, bytes| {
                    file.write_all_at(bytes, offset).to("fill shared memory")
                })?;
                Ok(Some(file))
            }
        }
    }

    /// If it is a named file, gives that the bytes of the commit. No journal has their changes.
    pub fn write_back(&self, pages: &Pages, place: impl Fn(&Name) -> Option<Name>) -> Result<()> {
        let Home::File(name) = &self.home else { return Ok(()) };
        let Some(name) = &place(name) else { return Ok(()) };
        let file = alter::writer(name).on(name, "open")?;
        let size = file.metadata().on(name, "examine")?.len();
        let untouched = ranges::difference(&self.mapped, &self.touched);
        for bytes in data_within(&file, &untouched) {
            let (punch, len) =
                (FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, bytes.end - bytes.start);
            if rustix::fs::fallocate(&file, punch, bytes.start, len).is_err() {
                for piece in storage::ranges::pieces(bytes.start..bytes.end.min(size), PIECE) {
                    let zeros = vec![0; (piece.end - piece.start) as usize];
                    file.write_all_at(&zeros, piece.start).on(name, "write")?;
                }
            }
        }
        self.each_piece(pages, size, |offset, bytes| {
            file.write_all_at(bytes, offset).on(name, "write")
        })?;
        file.sync_all().on(name, "sync")
    }

    /// Hands over the touched bytes that lie before `end`.
    fn each_piece(
        &self,
        pages: &Pages,
        end: u64,
        write: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let pieces =
            |bytes: &Range<u64>| storage::ranges::pieces(bytes.start..bytes.end.min(end), PIECE);
        for piece in self.touched.iter().flat_map(pieces) {
            let stored = piece.start.wrapping_add(self.shift)..piece.end.wrapping_add(self.shift);
            let bytes = pages.read_keys(self.space.keys(stored))?;
            let missing = || storage::Error::damaged(pages.path(), "shared memory lacks pages");
            write(
                piece.start,
                bytes.get(..(piece.end - piece.start) as usize).ok_or_else(missing)?,
            )?;
        }
        Ok(())
    }
}

/// The pages within `wanted` that are no holes in `file`.
pub fn data_within(file: &File, wanted: &[Range<u64>]) -> Ranges {
    // Others may report a hole where a mapping has been written and not yet flushed.
    let trusted =
        [libc::TMPFS_MAGIC, libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC];
    if !rustix::fs::fstatfs(file).is_ok_and(|found| trusted.contains(&found.f_type)) {
        return wanted.into();
    }
    let (mut data, page) = (Vec::new(), PAGE as u64);
    for range in wanted {
        let mut at = range.start;
        while at < range.end {
            let start = match rustix::fs::seek(file, SeekFrom::Data(at)) {
                Err(rustix::io::Errno::NXIO) => break,
                found => found.unwrap_or(at),
            };
            let end = rustix::fs::seek(file, SeekFrom::Hole(start)).unwrap_or(range.end);
            at = end.max(start + 1).next_multiple_of(page);
            data.push(start / page * page..at);
        }
    }
    ranges::intersection(wanted, &storage::ranges::joined(data))
}

/// The bytes from `offset` on of the pages that `mincore` has found in memory.
pub fn resident(offset: u64, pages: &[u8]) -> Ranges {
    let mut found = Vec::new();
    for (start, _) in (offset..).step_by(PAGE).zip(pages).filter(|page| page.1 & 1 == 1) {
        crate::sys::memory::push_range(&mut found, start..start + PAGE as u64);
    }
    found
}

fn read_or_zeros(file: &File, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
    while let len @ 1.. = file.read_at(buffer, offset)? {
        (offset, buffer) = (offset + len as u64, &mut buffer[len..]);
    }
    buffer.fill(0);
    Ok(())
}
