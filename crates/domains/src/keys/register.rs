//! The key register, PKRU: the live one, and the copy to which a signal handler returns.
//!
//! It has two bits for each key: the lower denies access, and the upper denies writing.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::context::Context;

/// The register's number among the components of saved state.
const COMPONENT: u32 = 9;
/// Where saved state lists the components that are not all zeros.
const PRESENT: usize = 512;

/// The register's offset in saved state. Asking the CPU is slow in a virtual machine.
static OFFSET: AtomicU32 = AtomicU32::new(0);

#[allow(unused_unsafe, reason = "newer compilers know that every x86-64 CPU has the instruction")]
pub fn exists() -> bool {
    const ENABLED_BY_KERNEL: u32 = 1 << 4;
    // SAFETY: every x86-64 CPU has the instruction.
    let ask = |leaf, sub| unsafe { __cpuid_count(leaf, sub) };
    if OFFSET.load(Relaxed) == 0 {
        let exists = ask(0, 0).eax >= 0xd && ask(7, 0).ecx & ENABLED_BY_KERNEL != 0;
        OFFSET.store(if exists { ask(0xd, COMPONENT).ebx } else { u32::MAX }, Relaxed);
    }
    OFFSET.load(Relaxed) != u32::MAX
}

/// Replaces the bits of `mask` in the live register. The process must have been given a key.
#[inline]
pub fn write(mask: u32, bits: u32) {
    // SAFETY: the register exists, and at worst an access faults. The compiler takes the second
    // instruction to touch all memory, so it moves no access across it.
    unsafe {
        let old: u32;
        asm!("rdpkru", out("eax") old, in("ecx") 0, out("edx") _, options(nomem, nostack));
        asm!("wrpkru", in("eax") old & !mask | bits & mask, in("ecx") 0, in("edx") 0, options(nostack));
    }
}

/// The saved state of the code that a running handler interrupted.
#[derive(Clone, Copy)]
pub struct Frame(*mut u8);

impl Frame {
    pub fn of(context: &mut Context) -> Self {
        Self(context.machine.fpregs.cast())
    }

    /// As [`write`], for when the handler returns.
    pub fn write(self, mask: u32, bits: u32) {
        // SAFETY: where keys are enabled, the kernel's frame has room for the register.
        unsafe {
            let present = self.0.add(PRESENT).cast::<u64>();
            let saved = self.0.add(OFFSET.load(Relaxed) as usize).cast::<u32>();
            let old = if *present & 1 << COMPONENT == 0 { 0 } else { *saved };
            *saved = old & !mask | bits & mask;
            *present |= 1 << COMPONENT;
        }
    }
}
