//! The layout of an address space, and how it is made again. [`super::mapper`] describes it.

use std::ops::Range;

use libc::*;
use procfs_core::process::VmFlags;
use serde::{Deserialize, Serialize};

use super::ADDRESS_LIMIT;
use crate::error::{Context, Result};
use crate::files::found::despite_mode;
use crate::intercept::ipc::Registry;
use crate::name::Name;
use crate::objects::Objects;
use crate::objects::open::Opened;
use crate::objects::segments::Home;
use crate::store::pages::Space;
use crate::sys::ipc::Kind;
use crate::trace::courier::Courier;
use crate::trace::remote::Remote;

/// The advice that lasts as long as the mapping.
pub const ADVICE: [(VmFlags, i32); 4] = [
    (VmFlags::DC, MADV_DONTFORK),
    (VmFlags::WF, MADV_WIPEONFORK),
    (VmFlags::HG, MADV_HUGEPAGE),
    (VmFlags::DD, MADV_DONTDUMP),
];
pub const INSTALL_GUARD: i32 = 102;

#[derive(Serialize, Deserialize)]
pub struct Mapping {
    pub range: Range<u64>,
    pub access: i32,
    pub is_shared: bool,
    pub backing: Backing,
    pub offset: u64,
    pub advice: Vec<i32>,
    pub is_locked: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Backing {
    Anonymous,
    Stack,
    File {
        name: Name,
        is_writable: bool,
    },
    /// A file with no name, which the store keeps.
    Kept(Space),
    Segment(usize),
    /// A private mapping of a file that is gone. The commit holds all its pages.
    Lost,
}

impl Mapping {
    pub fn is_sound(&self, objects: &Objects) -> bool {
        let has_backing = match self.backing {
            Backing::Kept(space) => objects.has_unlinked(space),
            Backing::Segment(index) => objects
                .segments
                .get(index)
                .is_some_and(|segment| !matches!(segment.home, Home::File(_))),
            _ => true,
        };
        [self.range.start, self.range.end, ADDRESS_LIMIT].is_sorted()
            && self.offset >> 63 == 0
            && has_backing
    }

    /// Whether a commit holds the pages of it that the process has its own copy of.
    pub fn has_own_pages(&self) -> bool {
        !self.is_shared && self.backing != Backing::Lost
    }

    /// Whether a page that the process has no copy of holds something other than zeros.
    pub fn has_file(&self) -> bool {
        matches!(self.backing, Backing::File { .. } | Backing::Kept(_))
    }

    /// Whether the program could come to write to a file through it.
    pub fn could_write_through(&self) -> bool {
        self.is_shared
            && matches!(self.backing, Backing::File { is_writable: true, .. } | Backing::Kept(_))
    }

    /// The beginning of it that a fork of a process with the mappings `parent` would provide.
    pub fn forked_part(&self, parent: &[Self]) -> Option<Range<u64>> {
        let other =
            parent.get(parent.partition_point(|other| other.range.end <= self.range.start))?;
        let is_plain = |mapping: &Self| {
            mapping.backing == Backing::Anonymous
                && mapping
                    .advice
                    .iter()
                    .all(|advice| ![MADV_DONTFORK, MADV_WIPEONFORK].contains(advice))
        };
        (other.range.start <= self.range.start
            && is_plain(self)
            && is_plain(other)
            && self.advice == other.advice)
            .then(|| self.range.start..self.range.end.min(other.range.end))
    }

    /// Maps it, without the process's own pages. Its first `present` bytes are mapped already.
    pub fn restore(
        &self,
        remote: &Remote,
        present: u64,
        opened: &Opened,
        registry: &Registry,
    ) -> Result<()> {
        let (start, len, access) =
            (self.range.start, self.range.end - self.range.start, self.access as u64);
        let flags =
            MAP_FIXED | MAP_NORESERVE | if self.is_shared { MAP_SHARED } else { MAP_PRIVATE };
        let map = |flags: i32, fd: u64, offset| {
            remote.call(SYS_mmap, &[start, len, access, flags as u64, fd, offset])
        };
        let map_given = |file| {
            let courier = Courier::open(remote, remote.task)?;
            let fd = courier.give(remote, file)?;
            map(flags, fd, self.offset)?;
            remote.close(fd).and_then(|()| courier.close(remote))
        };
        match &self.backing {
            _ if present > 0 => {
                remote.call(SYS_mremap, &[start, present, len]).to("map the program's memory")?;
                remote.call(SYS_mprotect, &[start, len, access])?;
            }
            Backing::File { name, is_writable } => {
                let open = || remote.open(name, if *is_writable { O_RDWR } else { O_RDONLY });
                let fd = despite_mode(name, open).on(name, "open")?;
                map(flags, fd, self.offset).on(name, "map")?;
                remote.close(fd)?;
            }
            Backing::Kept(space) => {
                map_given(&opened.unlinked[space]).to("map a file with no name")?
            }
            &Backing::Segment(index) => {
                match (&opened.segments[index], &opened.saved.segments[index].home) {
                    (_, &Home::SystemV(id)) => {
                        let object = registry.real(Kind::Memory, id).expect("it has been restored");
                        let flags = if self.access & PROT_WRITE == 0 { SHM_RDONLY } else { 0 };
                        remote
                            .call(SYS_shmat, &[object.1 as u64, start, flags as u64])
                            .to("attach shared memory")?;
                    }
                    (file, _) => {
                        map_given(file.as_ref().expect("it has no name")).to("map shared memory")?
                    }
                }
            }
            backing => {
                let growth = if *backing == Backing::Stack { MAP_GROWSDOWN } else { 0 };
                map(flags | MAP_ANONYMOUS | growth, !0, 0).to("map the program's memory")?;
            }
        }
        for &advice in &self.advice {
            // A kernel that lacks a kind of advice does without it.
            let _ = remote.call(SYS_madvise, &[start, len, advice as u64]);
        }
        Ok(())
    }
}
