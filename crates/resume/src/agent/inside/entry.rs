//! The way into the agent and out of it.
//!
//! A thread comes with the arguments of a call in its registers, and in rcx the address of the
//! `syscall` instruction that it would have run. It returns there, or makes the call here and returns
//! behind it. Like that instruction, this destroys rcx and r11, and unlike it the flags.
//!
//! The code begins with the offsets of six labels. From these, `evict.rs` can tell for any
//! instruction how to put the thread back, so the two files change together.

#![allow(unsafe_code)]

use core::mem::offset_of;

use super::check::Agent;
use super::layout::{
    Frame, INHERITED, NOTES, OWN, Own, PERMITS, Permits, SITE_BELOW_STACK, STACK_TOP,
};

core::arch::global_asm!(
    ".pushsection .text.nv_start, \"ax\"",
    ".globl nv_start",
    "nv_start:",
    "2: .quad 3f - 2b, 4f - 2b, 5f - 2b, 6f - 2b, 7f - 2b, 22f - 2b",
    // Entry. Newer libraries have one place for all calls, and most of those read or write.
    "3: cmp eax, 1",
    "jbe 8f",
    "cmp qword ptr [rip + 2b + {revoked}], -1",
    "je 8f",
    "xor r11d, r11d",
    "xchg r11, [rip + 2b + {key}]",
    // Taken: r11 tells whether it has the key.
    "4: test r11, r11",
    "jz 8f",
    ".set nv_at, 0",
    ".irp name, r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, rsp",
    "mov [rip + 2b + {general} + nv_at], \\name",
    ".set nv_at, nv_at + 8",
    ".endr",
    "fxsave64 [rip + 2b + {vectors}]",
    // Saved: the frame has its registers.
    "5: lea rsp, [rip + 2b + {stack}]",
    "lea rdi, [rip + 2b]",
    "call {decide}",
    "mov r11d, eax",
    "fxrstor64 [rip + 2b + {vectors}]",
    ".set nv_at, 7 * 8",
    ".irp name, r10, r9, r8, rax, rcx, rdx, rsi, rdi, rsp",
    "mov \\name, [rip + 2b + {general} + nv_at]",
    ".set nv_at, nv_at + 8",
    ".endr",
    "mov qword ptr [rip + 2b + {key}], 1",
    // Released: it has its registers again.
    "6: test r11b, r11b",
    "jnz 9f",
    "8: jmp rcx",
    "9: mov [rsp - {site}], rcx",
    // Calling.
    "7: syscall",
    "mov rcx, [rsp - {site}]",
    "add rcx, 2",
    "jmp rcx",
    "22:",
    ".popsection",
    key = const OWN + offset_of!(Own, key),
    general = const OWN + offset_of!(Own, frame) + offset_of!(Frame, general),
    vectors = const OWN + offset_of!(Own, frame) + offset_of!(Frame, vectors),
    revoked = const PERMITS + offset_of!(Permits, revoked),
    stack = const STACK_TOP,
    site = const SITE_BELOW_STACK,
    decide = sym decide,
);

/// Whether the call in the frame may be made without the tracer.
unsafe extern "sysv64" fn decide(start: *mut u8) -> bool {
    // SAFETY: the tracer has mapped these parts, and the key keeps other threads from the first two.
    let mut agent = unsafe {
        Agent {
            own: &mut *start.add(OWN).cast(),
            inherited: &*start.add(INHERITED).cast(),
            permits: &*start.add(PERMITS).cast(),
            lane: &*start.add(NOTES).cast(),
        }
    };
    agent.permits_call().is_some()
}
