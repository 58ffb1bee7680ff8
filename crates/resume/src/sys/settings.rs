//! Settings of a thread that can be reached without its help.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use super::checked;
use super::task::Task;

/// How many kinds of resource limit there are.
pub const RESOURCES: u32 = 16;

/// The processors that a thread may run on.
pub type Affinity = [u64; 16];

/// The soft and hard limit of `resource`. With `new`, sets them and returns the old ones.
pub fn limit(task: Task, resource: u32, new: Option<&[u64; 2]>) -> io::Result<[u64; 2]> {
    let mut old = [0u64; 2];
    let new = new.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: both have the layout of `rlimit64`, and `new` may be null.
    checked(unsafe { libc::syscall(libc::SYS_prlimit64, task.0, resource, new, &raw mut old) })?;
    Ok(old)
}

/// Raises the soft limit on open files to the hard one, and returns the limits as they were.
pub fn allow_all_descriptors(task: Task) -> io::Result<[u64; 2]> {
    let [_, hard] = limit(task, libc::RLIMIT_NOFILE, None)?;
    limit(task, libc::RLIMIT_NOFILE, Some(&[hard, hard]))
}

/// The address and length of the thread's list of robust mutexes.
pub fn robust_list(task: Task) -> io::Result<[u64; 2]> {
    let (mut head, mut len) = (0u64, 0u64);
    // SAFETY: the call writes one word to each.
    checked(unsafe { libc::syscall(libc::SYS_get_robust_list, task.0, &mut head, &mut len) })?;
    Ok([head, len])
}

/// A duplicate of a descriptor that this process inherited.
pub fn duplicate(fd: i32) -> io::Result<File> {
    // SAFETY: the call takes no memory.
    let copy = checked(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(copy) })
}

/// `None` on a machine with more processors than [`Affinity`] holds.
pub fn affinity(task: Task) -> Option<Affinity> {
    let mut set = Affinity::default();
    // SAFETY: the call is told the size of `set`.
    let result =
        unsafe { libc::syscall(libc::SYS_sched_getaffinity, task.0, size_of_val(&set), &mut set) };
    (result > 0).then_some(set)
}

/// The kernel's `sched_attr` of a thread: its policy, niceness and priority.
pub fn scheduling(task: Task) -> Option<[u64; 6]> {
    let mut attributes = [0u64; 6];
    // SAFETY: the call is told the size of `attributes`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_sched_getattr,
            task.0,
            &raw mut attributes,
            size_of_val(&attributes),
            0,
        )
    };
    (result == 0).then_some(attributes)
}

/// An option of `prctl` that the kernel refuses and the tracer grants.
pub const PROTECTION_QUERY: i32 = storage::markers::COMMIT_REQUEST + 1;

/// Whether this process is part of a job that is being committed.
pub fn is_protected() -> bool {
    // SAFETY: the call takes no memory.
    unsafe { libc::prctl(PROTECTION_QUERY, 0, 0, 0, 0) == 0 }
}

/// Whether someone holds a lock on `file` that conflicts with `request`, a `struct flock`.
pub fn is_locked(file: &File, mut request: [u64; 4]) -> bool {
    // SAFETY: `request` has the size of a `struct flock`.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &raw mut request) };
    result == 0 && i32::from(request[0] as u16) != libc::F_UNLCK
}
