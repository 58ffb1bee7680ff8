//! The system calls that shape this process's address space, and files of memory.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use pmo::PAGE;

use super::sys::{self, Errno, Outcome, input, output};

pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
pub const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
pub const SHARED: i32 = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// The arguments of an `mmap` of `range`.
pub fn arguments(
    range: &Range<usize>,
    prot: i32,
    flags: i32,
    fd: i32,
    offset: usize,
) -> [usize; 6] {
    [range.start, range.len(), prot as usize, flags as usize, fd as usize, offset]
}

/// Maps zeros at `range`, or at any address if that starts at 0. Fails if something is there.
pub fn reserve(range: &Range<usize>, prot: i32, flags: i32) -> Outcome {
    let flags = flags | if range.start == 0 { 0 } else { libc::MAP_FIXED_NOREPLACE };
    // SAFETY: nothing is replaced.
    unsafe { sys::call(libc::SYS_mmap, arguments(range, prot, flags, -1, 0)) }
}

/// Maps over `range`.
///
/// # Safety
///
/// Whoever uses `range` must expect its new contents.
pub unsafe fn replace(
    range: &Range<usize>,
    prot: i32,
    flags: i32,
    fd: i32,
    offset: usize,
) -> Outcome {
    // SAFETY: the caller vouches for the range.
    unsafe {
        sys::call(libc::SYS_mmap, arguments(range, prot, flags | libc::MAP_FIXED, fd, offset))
    }
}

/// Changes the protection of `range`. At worst that makes an access fault.
pub fn protect(range: &Range<usize>, prot: i32) -> Outcome {
    // SAFETY: no contents change.
    unsafe { sys::call(libc::SYS_mprotect, [range.start, range.len(), prot as usize]) }
}

/// # Safety
///
/// If the advice drops contents, whoever uses `range` must expect that.
pub unsafe fn advise(range: &Range<usize>, advice: i32) -> Outcome {
    // SAFETY: the caller vouches for the range.
    unsafe { sys::call(libc::SYS_madvise, [range.start, range.len(), advice as usize]) }
}

/// Keeps a huge, sparse range out of core dumps.
pub fn never_dump(range: &Range<usize>) {
    // SAFETY: no contents change.
    let _ = unsafe { advise(range, libc::MADV_DONTDUMP) };
}

/// Replaces `range` with private memory, which `fill` writes first at the address it is given.
///
/// # Safety
///
/// `fill` must reproduce all that is still used in `range`.
pub unsafe fn privatize(range: &Range<usize>, prot: i32, fill: impl FnOnce(usize)) -> Outcome {
    let copy = reserve(&(0..range.len()), READ_WRITE, PRIVATE)?;
    fill(copy);
    protect(&(copy..copy + range.len()), prot)?;
    let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
    // SAFETY: the caller vouches for the copy.
    unsafe { sys::call(libc::SYS_mremap, [copy, range.len(), range.len(), flags, range.start]) }
}

/// A sparse file in memory. Its descriptor is in the program's table, so the gate may move it.
pub struct MemoryFile(AtomicI32);

impl MemoryFile {
    pub fn create(&self, name: &CStr, size: usize) -> Outcome {
        // SAFETY: the kernel only reads the name.
        let fd = unsafe {
            sys::call(libc::SYS_memfd_create, [input(name), libc::MFD_CLOEXEC as usize])
        }?;
        self.0.store(fd as i32, Relaxed);
        self.move_aside()?;
        // SAFETY: the call takes no memory.
        unsafe { sys::call(libc::SYS_ftruncate, [self.fd() as usize, size]) }
    }

    pub fn fd(&self) -> i32 {
        self.0.load(Relaxed)
    }

    /// Takes another descriptor, far from those that programs get and expect.
    pub fn move_aside(&self) -> Outcome {
        let old = self.fd() as usize;
        let mut outcome = Err(Errno(libc::EMFILE));
        for lowest in [1000, 240, 56, 10] {
            let arguments = [old, libc::F_DUPFD_CLOEXEC as usize, lowest];
            // SAFETY: the call takes no memory.
            outcome = outcome.or_else(|_| unsafe { sys::call(libc::SYS_fcntl, arguments) });
        }
        self.0.store(outcome? as i32, Relaxed);
        // SAFETY: the descriptor was this file's own.
        unsafe { sys::call(libc::SYS_close, [old]) }
    }

    /// Where the next data or hole starts, if anywhere.
    fn seek(&self, from: usize, whence: i32) -> Option<usize> {
        loop {
            let fd = self.fd();
            // SAFETY: the call takes no memory, and nobody uses the file's position.
            let found = unsafe { sys::call(libc::SYS_lseek, [fd as usize, from, whence as usize]) };
            if fd == self.fd() {
                return found.ok();
            }
        }
    }

    pub fn has_data(&self, offset: usize) -> bool {
        self.seek(offset, libc::SEEK_DATA) == Some(offset)
    }

    /// The parts of `range` that have memory behind them.
    pub fn extents(
        &self,
        Range { mut start, end }: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let data = (start < end).then(|| self.seek(start, libc::SEEK_DATA))?;
            let data = data.filter(|&data| data < end)?;
            start = self.seek(data, libc::SEEK_HOLE)?.min(end);
            Some(data..start)
        })
    }

    /// Copies the parts of `range` that have memory to the same places from address `to` on.
    ///
    /// # Safety
    ///
    /// The memory at `to` must be the caller's to overwrite.
    pub unsafe fn copy_out(&self, range: &Range<usize>, to: usize) -> Outcome {
        self.extents(range.clone()).try_fold(0, |_, part| {
            let start = to + part.start - range.start;
            // SAFETY: the caller vouches for the memory.
            unsafe {
                transfer(libc::SYS_pread64, self.fd(), &(start..start + part.len()), part.start)
            }
        })
    }

    /// Makes `range` zero and frees its memory.
    ///
    /// # Safety
    ///
    /// Whoever has it mapped must expect that.
    pub unsafe fn punch(&self, range: &Range<usize>) {
        let mode = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE) as usize;
        // SAFETY: the caller vouches for the range.
        let _ = unsafe {
            sys::call(libc::SYS_fallocate, [self.fd() as usize, mode, range.start, range.len()])
        };
    }
}

/// Moves `memory` to or from `fd` at `offset` by `pread64` or `pwrite64`, up to the file's end.
///
/// # Safety
///
/// As for those calls.
pub unsafe fn transfer(number: i64, fd: i32, memory: &Range<usize>, offset: usize) -> Outcome {
    let mut done = 0;
    while done < memory.len() {
        let arguments = [fd as usize, memory.start + done, memory.len() - done, offset + done];
        // SAFETY: the caller vouches for the memory.
        match unsafe { sys::call(number, arguments) } {
            Ok(0) => break,
            Ok(count) => done += count,
            Err(Errno(libc::EINTR)) => {}
            failure => return failure,
        }
    }
    Ok(done)
}

/// Visits the runs of pages in anonymous memory that have ever been touched.
pub fn each_used(
    pagemap: &File,
    range: &Range<usize>,
    mut visit: impl FnMut(&Range<usize>) -> Outcome,
) -> Outcome {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    let mut entries = [0_u64; 8192];
    for start in range.clone().step_by(entries.len() * PAGE) {
        let entries = &mut entries[..((range.end - start) / PAGE).min(8192)];
        let room = output(entries)..output(entries) + size_of_val(entries);
        // SAFETY: the kernel writes within `entries`.
        unsafe { transfer(libc::SYS_pread64, pagemap.as_raw_fd(), &room, start / PAGE * 8) }?;
        let (used, mut at) = (|entry: &u64| entry & PRESENT_OR_SWAPPED != 0, start);
        for run in entries.chunk_by(|a, b| used(a) == used(b)) {
            if used(&run[0]) {
                visit(&(at..at + run.len() * PAGE))?;
            }
            at += run.len() * PAGE;
        }
    }
    Ok(0)
}
