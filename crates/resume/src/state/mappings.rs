//! The layout of the address space.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use libc::*;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, VmFlags};
use serde::{Deserialize, Serialize};

use super::descriptors::{Holdings, Table};
use super::{ADDRESS_LIMIT, vdso};
use crate::error::{Context, Error, Result};
use crate::files::alter;
use crate::files::found::{Found, despite_mode, without_deleted};
use crate::files::journal::Journal;
use crate::files::manifest::{Change, Usage};
use crate::files::survey::Writing;
use crate::name::Name;
use crate::store::pages::{Pages, Space};
use crate::sys::proc;
use crate::sys::task::Task;
use crate::trace::remote::Remote;

/// The advice that lasts as long as the mapping.
pub const ADVICE: [(VmFlags, i32); 4] = [
    (VmFlags::DC, MADV_DONTFORK),
    (VmFlags::WF, MADV_WIPEONFORK),
    (VmFlags::HG, MADV_HUGEPAGE),
    (VmFlags::DD, MADV_DONTDUMP),
];

#[derive(Serialize, Deserialize)]
pub struct Mapping {
    pub range: Range<u64>,
    access: i32,
    is_shared: bool,
    backing: Backing,
    offset: u64,
    advice: Vec<i32>,
    pub saved: SavedPages,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Backing {
    Anonymous,
    Stack,
    File { name: Name, is_writable: bool },
    Kept(Space),
}

/// Which pages of a mapping a commit holds.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum SavedPages {
    None,
    /// Those that the process has its own copy of.
    Own,
    /// All, up to this address. Writes to them cannot be tracked.
    UpTo(u64),
}

/// Describes `maps`, and adds the files behind them to `holdings`.
pub fn save(
    task: Task,
    maps: &[MemoryMap],
    journal: &Journal,
    holdings: &mut Holdings,
) -> Result<Vec<Mapping>> {
    let (mut mappings, mut detached) = (Vec::new(), Vec::<(u64, Range<u64>)>::new());
    let mut files = HashMap::new();
    for map in maps.iter().filter(|map| !vdso::is_part(map)) {
        let (range, is_shared) =
            (map.address.0..map.address.1, map.perms.contains(MMPermissions::SHARED));
        let bytes = map.offset..map.offset + (range.end - range.start);
        let bits = [MMPermissions::READ, MMPermissions::WRITE, MMPermissions::EXECUTE];
        let access =
            (0..).zip(bits).map(|(at, bit)| i32::from(map.perms.contains(bit)) << at).sum();
        let writes_through = is_shared && access & PROT_WRITE != 0;
        let of_file = if is_shared { SavedPages::None } else { SavedPages::Own };
        let (backing, saved) = match source(task, map, journal)? {
            Source::Memory(backing) => (backing, SavedPages::Own),
            Source::Unlinked => match holdings.kept.iter().find(|kept| kept.0.1 == map.inode) {
                Some(&(inode, contents)) => {
                    holdings.written_through.extend(writes_through.then_some(inode));
                    (Backing::Kept(contents.space), of_file)
                }
                None => {
                    let overlaps = |(inode, other): &(u64, Range<u64>)| {
                        *inode == map.inode && other.start < bytes.end && bytes.start < other.end
                    };
                    if is_shared && detached.iter().any(overlaps) {
                        return Err(Error::Unsaveable(
                            "nameless memory that is mapped twice".into(),
                        ));
                    }
                    detached.extend(is_shared.then_some((map.inode, bytes)));
                    (Backing::Anonymous, SavedPages::UpTo(range.end))
                }
            },
            Source::File(name) => {
                if !files.contains_key(&name) {
                    let file = Found::open(&name, true).on(&name, "examine")?;
                    if !file.holds_data() {
                        return Err(Error::Unsaveable(format!("a mapping of {}", name.display())));
                    }
                    holdings.changes.push(Change::Mapped(name.clone(), (&file.metadata).into()));
                    files.insert(name.clone(), file);
                }
                let (file, mut saved) = (&files[&name], of_file);
                if writes_through {
                    let size = file.metadata.size().next_multiple_of(storage::PAGE as u64);
                    let usage = if bytes.start == 0 && bytes.end >= size {
                        Usage::MappedWhole
                    } else {
                        Usage::Mapped
                    };
                    holdings.writing.push(Writing::new(file, name.clone(), usage));
                    saved = SavedPages::UpTo(
                        range.end.min(range.start + size.saturating_sub(bytes.start)),
                    );
                }
                let is_writable = writes_through || is_shared && proc::may_write(task, map)?;
                (Backing::File { name, is_writable }, saved)
            }
        };
        let advice = ADVICE.iter().filter(|advice| map.extension.vm_flags.contains(advice.0));
        let advice = advice.map(|advice| advice.1).collect();
        mappings.push(Mapping {
            range,
            access,
            is_shared,
            backing,
            offset: map.offset,
            advice,
            saved,
        });
    }
    Ok(mappings)
}

enum Source {
    Memory(Backing),
    Unlinked,
    File(Name),
}

fn source(task: Task, map: &MemoryMap, journal: &Journal) -> Result<Source> {
    let unsaveable = |what: &str| Err(Error::Unsaveable(what.into()));
    let shown = match &map.pathname {
        MMapPath::Stack => return Ok(Source::Memory(Backing::Stack)),
        MMapPath::Vsys(_) => return unsaveable("System V shared memory"),
        MMapPath::Path(path) => path.to_string_lossy(),
        _ if map.perms.contains(MMPermissions::SHARED) => return Ok(Source::Unlinked),
        _ => return Ok(Source::Memory(Backing::Anonymous)),
    };
    if let Some((_, what)) = shown.split_once(storage::markers::SECRET) {
        return unsaveable(what.trim_start_matches(':').trim_end_matches(" (deleted)"));
    }
    match &*shown {
        "/dev/zero" => return Ok(Source::Memory(Backing::Anonymous)),
        "anon_inode:[io_uring]" => return unsaveable("an io_uring"),
        "/[aio] (deleted)" => return unsaveable("a context for asynchronous I/O"),
        other if !other.starts_with('/') => return unsaveable(&format!("a mapping of {other}")),
        _ => {}
    }
    let mut path = Path::new(&*shown).to_owned();
    if shown.contains(['\\', char::REPLACEMENT_CHARACTER]) || !path.exists() {
        path = proc::mapped_file(task, map)?;
    }
    if (without_deleted(&path).is_none() || path.exists()) && !crate::volume::is_hidden(&path) {
        return Ok(Source::File(path.into()));
    }
    let inode = (makedev(map.dev.0 as u32, map.dev.1 as u32), map.inode);
    Ok(journal.stash.other_name(inode).cloned().map_or(Source::Unlinked, Source::File))
}

impl Mapping {
    pub fn is_sound(&self, descriptors: &Table) -> bool {
        let Range { start, end } = self.range;
        let saved_end = if let SavedPages::UpTo(end) = self.saved { end } else { end };
        [start, saved_end, end, ADDRESS_LIMIT].is_sorted()
            && self.offset >> 63 == 0
            && !matches!(self.backing, Backing::Kept(space) if !descriptors.has_unlinked(space))
    }

    /// Whether a page that the process has no copy of holds something other than zeros.
    pub fn has_file(&self) -> bool {
        matches!(self.backing, Backing::File { .. } | Backing::Kept(_))
    }

    pub fn has_advice(&self) -> bool {
        !self.advice.is_empty()
    }

    /// Whether the program could come to write to a file through it.
    pub fn could_write_through(&self) -> bool {
        self.is_shared
            && matches!(self.backing, Backing::File { is_writable: true, .. } | Backing::Kept(_))
    }

    /// Maps it, still empty. `kept` has a descriptor for each file that the store keeps.
    pub fn restore(&self, remote: &Remote, kept: &HashMap<Space, u64>) -> Result<()> {
        let mut flags =
            MAP_FIXED | MAP_NORESERVE | if self.is_shared { MAP_SHARED } else { MAP_PRIVATE };
        let map = |flags: i32, access: i32, fd: u64, offset: u64| {
            let Range { start, end } = self.range;
            remote.call(SYS_mmap, &[start, end - start, access as u64, flags as u64, fd, offset])
        };
        match &self.backing {
            Backing::File { name, is_writable } => {
                let open = || remote.open(name, if *is_writable { O_RDWR } else { O_RDONLY });
                let fd = despite_mode(name, open).on(name, "open")?;
                map(flags, self.access, fd, self.offset).on(name, "map")?;
                remote.close(fd)?;
            }
            Backing::Kept(space) => drop(map(flags, self.access, kept[space], self.offset)?),
            backing => {
                flags |= MAP_ANONYMOUS | if *backing == Backing::Stack { MAP_GROWSDOWN } else { 0 };
                let access = self.access | if self.is_shared { PROT_WRITE } else { 0 };
                map(flags, access, !0, 0).to("map the program's memory")?;
            }
        }
        for &advice in &self.advice {
            // A kernel that lacks a kind of advice does without it.
            let _ = remote.call(
                SYS_madvise,
                &[self.range.start, self.range.end - self.range.start, advice as u64],
            );
        }
        Ok(())
    }

    /// Gives a file that is written through it the bytes of the commit, as filling it would.
    /// `place` tells where a file is now, unless it is to be left alone.
    pub fn write_back(&self, pages: &Pages, place: impl Fn(&Name) -> Option<Name>) -> Result<()> {
        const PIECE: u64 = 1 << 20;
        let (Backing::File { name, .. }, SavedPages::UpTo(end)) = (&self.backing, self.saved)
        else {
            return Ok(());
        };
        let Some(name) = &place(name) else { return Ok(()) };
        let file = alter::writer(name).on(name, "open")?;
        let size = file.metadata().on(name, "examine")?.len();
        let end = end.min(self.range.start + size.saturating_sub(self.offset));
        for start in (self.range.start..end).step_by(PIECE as usize) {
            let mut bytes = pages.read_keys(Space::MEMORY.keys(start..end.min(start + PIECE)))?;
            bytes.truncate((end - start) as usize);
            file.write_all_at(&bytes, self.offset + start - self.range.start).on(name, "write")?;
        }
        file.sync_all().on(name, "sync")
    }

    /// Once it is filled: shared memory cannot be written against its protection.
    pub fn protect(&self, remote: &Remote) -> io::Result<()> {
        if self.is_shared && self.access & PROT_WRITE == 0 {
            remote.call(
                SYS_mprotect,
                &[self.range.start, self.range.end - self.range.start, self.access as u64],
            )?;
        }
        Ok(())
    }
}
