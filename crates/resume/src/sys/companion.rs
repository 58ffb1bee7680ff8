//! A process that runs beside the tracer and can outlive it, and memory that the two share.

#![allow(unsafe_code)]

use std::io;
use std::ops::Deref;
use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicI32;

use rustix::mm::{MapFlags, ProtFlags};

use super::task::Task;
use super::{checked, proc};

/// Forks a process that does `work`, in a session of its own and with only the descriptors `kept`.
/// No other thread of this process may hold a lock that `work` needs.
pub fn start(kept: &[RawFd], work: impl FnOnce()) -> io::Result<Task> {
    // SAFETY: glibc keeps its allocator usable across a fork, and the child never returns.
    let id = checked(unsafe { libc::fork() })?;
    if id != 0 {
        return Ok(Task(id));
    }
    let _ = (rustix::process::setsid(), rustix::process::chdir("/"));
    let _ = rustix::thread::set_name(c"nv-witness");
    for fd in proc::descriptors(proc::own()).unwrap_or_default() {
        if !kept.contains(&fd) {
            // SAFETY: the owners of the other descriptors are never used or dropped here.
            unsafe { libc::close(fd) };
        }
    }
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    // SAFETY: it ends the process without running what the parent registered.
    unsafe { libc::_exit(0) }
}

/// Words that start as zeros, and stay shared across a fork. Only those that are used take memory.
pub struct SharedWords(NonNull<[AtomicI32]>);

// SAFETY: the words are atomic, and the mapping belongs to no thread.
unsafe impl Send for SharedWords {}
// SAFETY: likewise.
unsafe impl Sync for SharedWords {}

impl SharedWords {
    pub fn new(count: usize) -> io::Result<Self> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses an address that is free.
        let start =
            unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), 4 * count, access, flags) }?;
        let start = NonNull::new(start.cast()).expect("no mapping starts at zero");
        Ok(Self(NonNull::slice_from_raw_parts(start, count)))
    }
}

impl Deref for SharedWords {
    type Target = [AtomicI32];

    fn deref(&self) -> &[AtomicI32] {
        // SAFETY: the mapping is aligned, holds that many words, and lasts as long as `self`.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: no reference into the mapping outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), 4 * self.0.len()) };
    }
}
