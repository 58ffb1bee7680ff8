//! Making another thread let go of a key.
//!
//! The signal is the one with which glibc has all threads change their user. Programs can neither
//! handle nor block it through glibc, so it reaches a thread that has blocked "all" signals.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::register::Frame;
use crate::context::{Context, Handler, bit};
use crate::pages::checked;

pub const DOORBELL: c_int = 33;

/// The handler that ours has displaced.
static GLIBC: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

/// The kernel's `sigaction`: handler, flags, restorer and mask.
fn exchange(signal: c_int, new: Option<&[usize; 4]>) -> [usize; 4] {
    let mut old = [0_usize; 4];
    // SAFETY: the kernel reads and writes four words, and the only new handler is `answer`.
    unsafe {
        let new = new.map_or(std::ptr::null(), std::ptr::from_ref);
        libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, 8)
    };
    old
}

/// The caller has the lock on the keys.
pub fn ring(thread: i32) -> io::Result<()> {
    const SA_RESTORER: c_int = 0x0400_0000;
    // glibc installs its handler along with the second thread, so ours cannot be installed before.
    let (installed, ours) = (exchange(DOORBELL, None)[0], answer as Handler as usize);
    if installed != ours {
        GLIBC.store(installed, Relaxed);
        let flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK | SA_RESTORER;
        let restorer = exchange(libc::SIGSEGV, None)[2];
        exchange(DOORBELL, Some(&[ours, flags as usize, restorer, !0]));
    }
    // SAFETY: all zeros is a `siginfo_t`, which the kernel only reads.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        (info.si_signo, info.si_code) = (DOORBELL, libc::SI_QUEUE);
        let call = libc::SYS_rt_tgsigqueueinfo;
        checked(libc::syscall(call, libc::getpid(), thread, DOORBELL, &raw const info)).map(drop)
    }
}

extern "C-unwind" fn answer(signal: c_int, info: *mut libc::siginfo_t, context: *mut Context) {
    let glibc = GLIBC.load(Relaxed);
    // SAFETY: the kernel passed these, and `glibc` was the handler of this signal.
    unsafe {
        if (*info).si_code == libc::SI_QUEUE {
            // The thread gets its key back by a fault, which a blocked SIGSEGV would make fatal.
            (*context).mask &= !bit(libc::SIGSEGV);
            super::refresh_frame(Frame::of(&mut *context));
        } else if ![libc::SIG_DFL, libc::SIG_IGN].contains(&glibc) {
            std::mem::transmute::<usize, Handler>(glibc)(signal, info, context);
        }
    }
}
