//! `dlopen`.

use std::arch::naked_asm;

use nvthreads::posix::loader;

/// It ends in a jump, so that glibc sees the program's return address and searches its paths.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlopen() {
    naked_asm!(
        "push rdi", "push rsi", "push rax",
        "call {}",
        "pop rsi", "pop rsi", "pop rdi",
        "jmp rax",
        sym loader::before_dlopen,
    )
}
