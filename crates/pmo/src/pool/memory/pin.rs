//! A mapping that nobody uses, and that only keeps a file open.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use crate::PAGE;

/// One inaccessible page of a file. A forked child does not get it, and must not drop it.
pub(in crate::pool) struct Pin(usize);

impl Pin {
    pub fn new(file: BorrowedFd<'_>) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice, which nothing will access.
        let page =
            unsafe { mmap(ptr::null_mut(), PAGE, ProtFlags::empty(), MapFlags::SHARED, file, 0) }?;
        let pin = Self(page.expose_provenance());
        // SAFETY: the page is ours, and the advice only concerns children.
        unsafe { madvise(page, PAGE, Advice::LinuxDontFork) }?;
        Ok(pin)
    }

    /// While this exists, `nvthreads run --persist process` saves no copy of the process: one
    /// would hold an encrypted pool's plaintext, and would be out of step with any pool's files.
    pub fn against_process_commits() -> io::Result<Self> {
        Self::new(storage::markers::secret("an attached pool")?.as_fd())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: the page is ours, and nothing points into it.
        let _ = unsafe { munmap(ptr::with_exposed_provenance_mut(self.0), PAGE) };
    }
}
