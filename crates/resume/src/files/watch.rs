//! Filters that are added while the program runs, so that it stops only where it could overwrite.
//!
//! | A descriptor is | The program stops at its |
//! |---|---|
//! | open for writing, at the end of its file | seeks and duplications |
//! | positioned before the end | writes too |

use std::collections::HashSet;
use std::io;

use libc::*;
use procfs_core::process::MMPermissions;

use super::found::{Found, inode};
use super::journal::Journal;
use crate::error::Result;
use crate::sys::proc::{self, Fields};
use crate::sys::task::Task;
use crate::trace::filter::{Filter, Test};
use crate::trace::remote::Remote;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Watch {
    Seeks(i32),
    Writes(i32),
    /// Of a signalfd, which could take a termination signal unseen.
    Reads(i32),
    /// Calls that could make a shared mapping writable or larger.
    Mappings,
}

/// The watches of one process. A filter cannot be removed, so they outlast their descriptors.
#[derive(Clone, Default)]
pub struct Watches(HashSet<Watch>);

impl Watches {
    fn has(&self, watch: Watch) -> bool {
        self.0.contains(&watch.grouped())
    }

    /// Takes note of the watches that a fork has passed on.
    pub fn extend(&mut self, inherited: Self) {
        self.0.extend(inherited.0);
    }

    /// Drops from `wanted` what is in place.
    pub fn missing(&self, mut wanted: Vec<Watch>) -> Vec<Watch> {
        wanted.retain(|&watch| !self.has(watch));
        wanted
    }

    /// The watches that `task` lacks for its descriptors that could overwrite `file`.
    pub fn overwriters(&self, task: Task, file: &Found) -> Vec<Watch> {
        let is_of_file = |fd: &i32| {
            !self.has(Watch::Writes(*fd))
                && proc::fd_path(task, *fd)
                    .metadata()
                    .is_ok_and(|other| inode(&other) == file.inode())
        };
        let needs = |fd| needed(fd, file, &Fields::of_descriptor(task, fd)?);
        let all = proc::descriptors(task).unwrap_or_default().into_iter().filter(is_of_file);
        all.flat_map(needs).flatten().filter(|watch| matches!(watch, Watch::Writes(_))).collect()
    }

    pub fn add(&mut self, remote: &Remote, wanted: Vec<Watch>) -> io::Result<()> {
        for watch in wanted {
            if !self.has(watch) {
                remote.add_filter(watch.filter())?;
                self.0.insert(watch.grouped());
            }
        }
        Ok(())
    }
}

impl Watch {
    /// The one that stands for all in its group.
    fn grouped(self) -> Self {
        match self {
            Self::Seeks(fd) => Self::Seeks(fd & group_mask(fd)),
            Self::Writes(fd) => Self::Writes(fd & group_mask(fd)),
            Self::Reads(fd) => Self::Reads(fd & group_mask(fd)),
            Self::Mappings => self,
        }
    }

    fn filter(self) -> Filter {
        let mut filter = Filter::new();
        let mut select = |calls: &[i64], argument, fd, further: &[Test]| {
            let group = match group_mask(fd) {
                -1 => vec![Test::Is(argument, fd)],
                mask => vec![Test::Has(argument, fd & mask), Test::Lacks(argument, !fd & mask)],
            };
            filter.select(calls, &[&group[..], further].concat());
        };
        match self {
            Self::Seeks(fd) => {
                let from_start = [SEEK_SET, SEEK_DATA, SEEK_HOLE].map(|whence| Test::Is(2, whence));
                for backwards in from_start.into_iter().chain([Test::IsLarge(1)]) {
                    select(&[SYS_lseek], 0, fd, &[backwards]);
                }
                for command in [F_DUPFD, F_DUPFD_CLOEXEC, F_SETFL] {
                    select(&[SYS_fcntl], 0, fd, &[Test::Is(1, command)]);
                }
                select(&[SYS_dup, SYS_dup2, SYS_dup3], 0, fd, &[]);
            }
            Self::Writes(fd) => {
                select(&[SYS_write, SYS_writev, SYS_sendfile], 0, fd, &[]);
                select(&[SYS_copy_file_range, SYS_splice], 2, fd, &[]);
            }
            Self::Reads(fd) => select(&[SYS_read], 0, fd, &[]),
            Self::Mappings => {
                filter.select(&[SYS_mprotect, SYS_pkey_mprotect], &[Test::Has(2, PROT_WRITE)]);
                filter.select(&[SYS_mremap], &[]);
            }
        }
        filter
    }
}

/// The bits that `fd` shares with its group. The kernel runs each filter at each call that any of
/// them names, and has room for few, so high descriptors are watched up to the next power of two.
fn group_mask(fd: i32) -> i32 {
    if fd < 16 { !0 } else { !0 << fd.ilog2() }
}

/// Notes a descriptor that is new or has moved, and returns the watches that it needs.
pub fn review(journal: &mut Journal, task: Task, fd: i32) -> Result<Vec<Watch>> {
    // Another thread may have closed it already.
    let Ok((file, fields)) = describe(task, fd) else { return Ok(Vec::new()) };
    let wanted = needed(fd, &file, &fields)?;
    if !wanted.is_empty() {
        journal.may_write(&file)?;
    }
    if wanted.contains(&Watch::Seeks(fd)) && fields.flags()? & O_APPEND != 0 {
        journal.appends(&file)?;
    }
    Ok(wanted)
}

/// The watches that a descriptor needs.
pub fn needed(fd: i32, file: &Found, fields: &Fields) -> io::Result<Vec<Watch>> {
    needed_at(fields.position()?, fd, file, fields)
}

/// The same if it is at `position`, whatever its fields say.
pub fn needed_at(position: u64, fd: i32, file: &Found, fields: &Fields) -> io::Result<Vec<Watch>> {
    if fields.all("sigmask").next().is_some() {
        return Ok(vec![Watch::Reads(fd)]);
    }
    let flags = fields.flags()?;
    if !file.holds_data() || flags & O_ACCMODE == O_RDONLY {
        return Ok(Vec::new());
    }
    let overwrites = flags & O_APPEND == 0 && position < file.metadata.len();
    Ok([Watch::Seeks(fd)].into_iter().chain(overwrites.then_some(Watch::Writes(fd))).collect())
}

fn describe(task: Task, fd: i32) -> io::Result<(Found, Fields)> {
    Ok((Found::descriptor(task, fd)?, Fields::of_descriptor(task, fd)?))
}

/// Before `len` bytes at `address` become writable, or are remapped as `new_len` bytes.
pub fn before_remapping(
    journal: &mut Journal,
    task: Task,
    address: u64,
    len: u64,
    new_len: u64,
) -> Result<()> {
    for map in proc::maps(task, false)? {
        let (start, end) = map.address;
        let overlaps = start < address.saturating_add(len.max(1)) && address < end;
        let is_written = new_len == 0 || map.perms.contains(MMPermissions::WRITE);
        if !(overlaps && is_written && map.perms.contains(MMPermissions::SHARED)) {
            continue;
        }
        let by_descriptor = || {
            let mut open =
                proc::descriptors(task)?.into_iter().flat_map(|fd| Found::descriptor(task, fd));
            open.find(|file| file.inode().1 == map.inode)
                .ok_or(io::Error::from(io::ErrorKind::NotFound))
        };
        if let Ok(file) =
            Found::open(&proc::mapped_file(task, &map)?, true).or_else(|_| by_descriptor())
        {
            let from = map.offset + address.saturating_sub(start);
            let len =
                len.max(new_len).checked_next_multiple_of(storage::PAGE as u64).unwrap_or(u64::MAX);
            journal.overwrites(&file, from..from.saturating_add(len))?;
        }
    }
    Ok(())
}
