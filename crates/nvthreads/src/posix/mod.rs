//! What `libnvthreads.so` does for the C functions that it provides or interposes.
//!
//! Each function has the contract of the C function of its name, safety included. While the engine
//! is off, as in the supervisor or in a program that has not started it, they call the next definition.

#![allow(unsafe_code, missing_docs, clippy::missing_safety_doc)]
#![allow(unsafe_op_in_unsafe_fn, reason = "the bodies use what the C caller vouches for")]

pub mod c11;
pub mod condvar;
pub mod containers;
mod domain_malloc;
mod globals;
pub mod launch;
pub mod loader;
mod locate;
pub mod malloc;
pub mod mutex;
pub mod named;
pub mod openmp;
pub mod process;
mod real;
pub mod rwlock;
pub mod semaphore;
pub mod smv;
pub mod strings;
pub mod thread;

pub use globals::start_main;
use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, EINVAL, c_int, clockid_t, timespec};

use crate::isolated::is_shared_with_others;
use crate::isolated::sync::Wait;
use crate::layout;
use crate::os::sys;
use crate::settings::{Stage, stage};
use crate::wait::futex::Deadline;

/// Who carries out an operation on a synchronization object.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Server {
    Token,
    /// The engine is off, or another process may use the object, which knows nothing of tokens.
    Glibc,
}

#[inline]
fn server<T>(object: *const T, marked_shared: bool) -> Server {
    match stage() {
        Stage::Off => Server::Glibc,
        _ if marked_shared
            && !layout::is_persistent(object.addr())
            && is_shared_with_others(object.addr()) =>
        {
            Server::Glibc
        }
        _ => Server::Token,
    }
}

/// Shared threads use glibc's locks, all of which are free whenever they commit. Their other objects
/// may have waiters then, who must not be stored.
#[inline]
fn lock_server<T>(object: *const T, marked_shared: bool) -> Server {
    if stage() == Stage::Shared { Server::Glibc } else { server(object, marked_shared) }
}

/// A 32-bit field of one of glibc's objects. Static initializers make these offsets part of its ABI.
#[inline]
unsafe fn field<T>(object: *const T, offset: usize) -> u32 {
    object.byte_add(offset).cast::<u32>().read_volatile()
}

/// How long a call waits.
#[derive(Clone, Copy)]
pub enum Patience {
    None,
    Forever,
    Until(clockid_t, *const timespec),
}

impl Patience {
    /// Runs `attempt`. A bad time is an error only if the call would have had to wait.
    #[inline]
    unsafe fn apply(self, attempt: impl FnOnce(Wait) -> c_int) -> c_int {
        match self {
            Self::None => attempt(Wait::NEVER),
            Self::Forever => attempt(Wait::FOREVER),
            Self::Until(clock, time) => match deadline(clock, time) {
                Some(deadline) => attempt(Wait::until(deadline)),
                None => Some(attempt(Wait::NEVER))
                    .filter(|&result| result != libc::EBUSY)
                    .unwrap_or(EINVAL),
            },
        }
    }
}

unsafe fn deadline(clock: clockid_t, time: *const timespec) -> Option<Deadline> {
    let time = sys::duration(*time.as_ref()?)?;
    [CLOCK_REALTIME, CLOCK_MONOTONIC].contains(&clock).then_some(Deadline { clock, time })
}

fn set_errno(errno: c_int) {
    // SAFETY: libc returns the address of this thread's errno.
    unsafe { *libc::__errno_location() = errno };
}
