//! A pair of fences, of which one side is free and the other interrupts every thread of the process.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};

use crate::os::sys;

static IS_ASYMMETRIC: AtomicBool = AtomicBool::new(false);

fn membarrier(command: i32) -> bool {
    // SAFETY: the call takes no memory.
    unsafe { sys::call(libc::SYS_membarrier, [command as usize]) }.is_ok()
}

/// Call before a second thread uses the fences. If the kernel refuses, both are ordinary ones.
pub fn prepare_fences() {
    IS_ASYMMETRIC.store(membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED), Relaxed);
}

#[inline(always)]
pub fn light_fence() {
    if IS_ASYMMETRIC.load(Relaxed) { compiler_fence(SeqCst) } else { fence(SeqCst) }
}

pub fn heavy_fence() {
    fence(SeqCst);
    if IS_ASYMMETRIC.load(Relaxed) && !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        crate::os::stop(format_args!(
            "the program has forbidden membarrier, which shared threads need"
        ));
    }
}
