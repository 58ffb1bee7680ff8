//! Machine code that is copied into a resumed program, to stand in for its old vDSO.

#![allow(unsafe_code)]

use std::arch::global_asm;

/// Offsets in [`code`] of a `clock_gettime` that shifts its result, of a `getrandom` that asks the
/// kernel, and of a function that fails with `ENOSYS`.
pub const SHIFTED_CLOCK: u64 = 0;
pub const GETRANDOM: u64 = 128;
pub const MISSING: u64 = 160;
/// What must follow the code: the address of the real `clock_gettime`, and then for each of
/// [`CLOCKS`] clocks a `timespec` to add.
pub const DATA: usize = 192;
pub const CLOCKS: usize = 8;

global_asm!(
    ".pushsection .rodata",
    ".globl nvthreads_vdso_stubs",
    ".hidden nvthreads_vdso_stubs",
    "nvthreads_vdso_stubs:",
    "   push rdi",
    "   push rsi",
    "   push rsi",
    "   call [rip + 4f]",
    "   pop rsi",
    "   pop rsi",
    "   pop rdi",
    "   test eax, eax",
    "   jnz 3f",
    "   cmp edi, {clocks}",
    "   jae 3f",
    "   shl edi, 4",
    "   lea rcx, [rip + 4f + 8]",
    "   mov rdx, [rcx + rdi]",
    "   mov rcx, [rcx + rdi + 8]",
    "   add rcx, [rsi + 8]",
    "   cmp rcx, 1000000000",
    "   jl 2f",
    "   sub rcx, 1000000000",
    "   inc rdx",
    "2: mov [rsi + 8], rcx",
    "   add [rsi], rdx",
    "3: ret",
    ".org nvthreads_vdso_stubs + {getrandom}",
    "   mov eax, {getrandom_call}",
    "   syscall",
    "   ret",
    ".org nvthreads_vdso_stubs + {missing}",
    "   mov rax, -{enosys}",
    "   ret",
    ".org nvthreads_vdso_stubs + {data}",
    "4:",
    ".popsection",
    clocks = const CLOCKS,
    getrandom = const GETRANDOM,
    getrandom_call = const libc::SYS_getrandom,
    missing = const MISSING,
    enosys = const libc::ENOSYS,
    data = const DATA,
);

// SAFETY: the assembly above defines exactly this many constant bytes.
unsafe extern "C" {
    safe static nvthreads_vdso_stubs: [u8; DATA];
}

/// The code, which runs at any address.
pub fn code() -> &'static [u8] {
    &nvthreads_vdso_stubs
}
