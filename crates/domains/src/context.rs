//! What a signal handler is given, and the signal mask.
#![allow(unsafe_code)]

use std::ffi::c_int;

pub type Handler = extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut Context);

/// The kernel's `ucontext`, which is the start of glibc's.
#[repr(C)]
pub struct Context {
    _head: [usize; 5],
    pub machine: libc::mcontext_t,
    /// The thread's mask once the handler returns.
    pub mask: u64,
}

pub const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Sets the calling thread's mask, glibc's own signals included, and returns the old one.
pub fn set_mask(mask: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: the kernel reads and writes 8 bytes.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, &raw mut old, 8)
    };
    old
}
