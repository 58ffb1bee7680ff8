//! Mapping and protecting pages, and the back end that needs nothing else.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{io, ptr};

use crate::Rights;

pub const PAGE: usize = 4096;

/// The result of a call that returns -1 and sets `errno`.
pub fn checked(result: impl Into<i64>) -> io::Result<i64> {
    Some(result.into()).filter(|&result| result != -1).ok_or_else(io::Error::last_os_error)
}

fn pointer(range: &Range<usize>) -> *mut libc::c_void {
    ptr::with_exposed_provenance_mut(range.start)
}

/// Sets what all threads may do in a domain's `range`.
pub fn protect(range: &Range<usize>, rights: Rights) -> io::Result<()> {
    // SAFETY: no contents change, and whoever made the domain expects accesses to fault.
    checked(unsafe { libc::mprotect(pointer(range), range.len(), rights.protection()) }).map(drop)
}

pub fn keep_out_of_core_dumps(range: &Range<usize>) -> io::Result<()> {
    // SAFETY: no contents change.
    checked(unsafe { libc::madvise(pointer(range), range.len(), libc::MADV_DONTDUMP) }).map(drop)
}

/// Inaccessible memory, unmapped when this is dropped.
pub struct Mapping(pub Range<usize>);

impl Mapping {
    pub fn zeros(len: usize) -> io::Result<Self> {
        Self::new(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1)
    }

    fn new(len: usize, flags: i32, fd: i32) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, fd, 0) };
        let start = checked(start.expose_provenance() as i64)? as usize;
        Ok(Self(start..start + len.next_multiple_of(PAGE)))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whatever borrowed it is gone.
        unsafe { libc::munmap(pointer(&self.0), self.0.len()) };
    }
}

/// While this exists, `nvthreads run --persist process` saves no copy of the process. One would
/// hold the domains' contents, and would bring their pages back without their keys.
pub struct Marker {
    _mapping: Mapping,
}

impl Marker {
    pub fn new() -> io::Result<Self> {
        let file = crate::markers::secret("a memory domain")?;
        Mapping::new(PAGE, libc::MAP_SHARED, file.as_raw_fd()).map(|_mapping| Self { _mapping })
    }
}

/// How many threads have a process-wide domain open for reading only, and how many for writing.
#[derive(Default)]
pub struct Openers([AtomicU32; 2]);

impl Openers {
    pub fn clear(&self) {
        self.0.iter().for_each(|count| count.store(0, Relaxed));
    }

    /// The most that any of them may do, which every thread then can.
    pub fn rights(&self) -> Rights {
        Self::most(self.counts())
    }

    fn counts(&self) -> [u32; 2] {
        self.0.each_ref().map(|count| count.load(Relaxed))
    }

    fn most(counts: [u32; 2]) -> Rights {
        match counts {
            [0, 0] => Rights::None,
            [_, 0] => Rights::Read,
            _ => Rights::Write,
        }
    }

    /// Notes that one thread's rights go from `old` to `new`.
    pub fn change(&self, used: Range<usize>, old: Rights, new: Rights) -> io::Result<()> {
        let mut counts = self.counts();
        for (count, kind) in counts.iter_mut().zip([Rights::Read, Rights::Write]) {
            *count = *count + u32::from(new == kind) - u32::from(old == kind);
        }
        if Self::most(counts) != self.rights() {
            protect(&used, Self::most(counts))?;
        }
        self.0.iter().zip(counts).for_each(|(place, count)| place.store(count, Relaxed));
        Ok(())
    }
}

/// Gives `used` the `rights`, and closes `rest`.
pub fn split(used: Range<usize>, rest: Range<usize>, rights: Rights) -> io::Result<()> {
    // The advice matters only in that it differs. It keeps the parts two mappings, which the kernel
    // would otherwise join at each closing and split at each opening.
    for (part, advice) in [(&used, libc::MADV_NORMAL), (&rest, libc::MADV_RANDOM)] {
        // SAFETY: no contents change.
        unsafe { libc::madvise(pointer(part), part.len(), advice) };
    }
    protect(&rest, Rights::None).and_then(|()| protect(&used, rights))
}
