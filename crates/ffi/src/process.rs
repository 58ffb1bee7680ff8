//! The ends of a program, and the calls that would change persistent memory unseen.

use std::arch::naked_asm;
use std::ffi::{c_char, c_int, c_void};

use nvthreads::posix::process::{self, List, after, environment};

use crate::export::export;

type Text = *const c_char;

export! {
    fn _exit(status: c_int) -> ! = process::exit_at_once(status);
    fn _Exit(status: c_int) -> ! = process::exit_at_once(status);
    fn execve(path: Text, words: List, variables: List) -> c_int = process::execve(path, words, variables);
    fn execv(path: Text, words: List) -> c_int = process::execve(path, words, environment());
    fn execvpe(name: Text, words: List, variables: List) -> c_int = process::execvpe(name, words, variables);
    fn execvp(name: Text, words: List) -> c_int = process::execvpe(name, words, environment());
    fn fexecve(fd: c_int, words: List, variables: List) -> c_int = process::fexecve(fd, words, variables);
    fn execveat(fd: c_int, path: Text, words: List, variables: List, flags: c_int) -> c_int =
        process::execveat(fd, path, words, variables, flags);

    fn madvise(address: *mut c_void, length: usize, advice: c_int) -> c_int = process::madvise(address, length, advice);
    fn mprotect(address: *mut c_void, length: usize, prot: c_int) -> c_int = process::mprotect(address, length, prot);
    fn mlockall(flags: c_int) -> c_int = process::mlockall(flags);
}

/// Exports a function that takes a path and then a list as further arguments. Pushed below those on
/// the stack, the arguments in registers complete an array.
macro_rules! export_with_list {
    ($(fn $name:ident($path:ident, $words:ident) = $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn body($path: Text, $words: List) -> c_int {
                // SAFETY: the C caller keeps the contract of the function of this name.
                unsafe { $body }
            }
            naked_asm!(
                "pop r11",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push r11",
                "call {}",
                "pop r11", "add rsp, 40", "push r11",
                "ret",
                sym body,
            )
        }
    )*};
}

export_with_list! {
    fn execl(path, words) = process::execve(path, words, environment());
    fn execle(path, words) = process::execve(path, words, after(words));
    fn execlp(name, words) = process::execvpe(name, words, environment());
}
