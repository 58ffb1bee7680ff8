//! The `malloc` family, and glibc's functions that allocate for their caller.

use std::arch::naked_asm;
use std::ffi::{c_char, c_int, c_void};

use libc::{FILE, wchar_t};
use nvthreads::posix::malloc::{self, PROGRAM};
use nvthreads::posix::strings;
use pmo::PAGE;

use crate::export::export;

type Block = *mut c_void;
type Text = *mut c_char;

/// Exports a function that learns who called it: its return address goes in the next free register.
macro_rules! export_with_caller {
    ($(fn $name:ident($($argument:ident: $type:ty),*; $caller:ident in $register:literal) -> $result:ty = $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            unsafe extern "C-unwind" fn body($($argument: $type,)* $caller: usize) -> $result {
                // SAFETY: the C caller keeps the contract of the function of this name.
                unsafe { $body }
            }
            naked_asm!(concat!("mov ", $register, ", [rsp]"), "jmp {}", sym body)
        }
    )*};
}

export_with_caller! {
    fn malloc(size: usize; caller in "rsi") -> Block = malloc::malloc(size, caller);
    fn calloc(count: usize, size: usize; caller in "rdx") -> Block = malloc::calloc(count, size, caller);
    fn realloc(block: Block, size: usize; caller in "rdx") -> Block = malloc::realloc(block, size, caller);
    fn memalign(align: usize, size: usize; caller in "rdx") -> Block = malloc::memalign(align, size, caller);
    fn aligned_alloc(align: usize, size: usize; caller in "rdx") -> Block = malloc::memalign(align, size, caller);
    fn posix_memalign(out: *mut Block, align: usize, size: usize; caller in "rcx") -> c_int =
        malloc::posix_memalign(out, align, size, caller);
}

export! {
    fn free(block: Block) = malloc::free(block);
    fn malloc_usable_size(block: Block) -> usize = malloc::usable_size(block);
    fn reallocarray(block: Block, count: usize, size: usize) -> Block = malloc::realloc(block, count.saturating_mul(size), PROGRAM);
    fn valloc(size: usize) -> Block = malloc::memalign(PAGE, size, PROGRAM);
    fn pvalloc(size: usize) -> Block = malloc::memalign(PAGE, size.checked_next_multiple_of(PAGE).unwrap_or(size), PROGRAM);

    fn strdup(text: Text) -> Text = strings::strdup(text);
    fn __strdup(text: Text) -> Text = strings::strdup(text);
    fn strndup(text: Text, most: usize) -> Text = strings::strndup(text, most);
    fn __strndup(text: Text, most: usize) -> Text = strings::strndup(text, most);
    fn wcsdup(text: *const wchar_t) -> *mut wchar_t = strings::wcsdup(text);
    fn vasprintf(out: *mut Text, format: Text, list: Block) -> c_int = strings::vasprintf(out, 0, format, list);
    fn __vasprintf_chk(out: *mut Text, flag: c_int, format: Text, list: Block) -> c_int = strings::vasprintf(out, flag, format, list);
    fn getline(line: *mut Text, size: *mut usize, stream: *mut FILE) -> isize = strings::getdelim(line, size, b'\n'.into(), stream);
    fn getdelim(line: *mut Text, size: *mut usize, end: c_int, stream: *mut FILE) -> isize = strings::getdelim(line, size, end, stream);
    fn __getdelim(line: *mut Text, size: *mut usize, end: c_int, stream: *mut FILE) -> isize = strings::getdelim(line, size, end, stream);
    fn setvbuf(stream: *mut FILE, buffer: Text, mode: c_int, size: usize) -> c_int = strings::setvbuf(stream, buffer, mode, size);
    fn setbuffer(stream: *mut FILE, buffer: Text, size: usize) = strings::setbuffer(stream, buffer, size);
    fn setbuf(stream: *mut FILE, buffer: Text) = strings::setbuffer(stream, buffer, libc::BUFSIZ as usize);
}

/// Exports a variadic function, which stable Rust cannot define. As a C compiler would, it saves the
/// argument registers, makes a `va_list`, and passes that after the `$fixed` arguments.
macro_rules! export_variadic {
    ($name:ident, $fixed:literal, $register:literal, $target:ident) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "sub rsp, 216",
                "mov [rsp + 48], rdx", "mov [rsp + 56], rcx", "mov [rsp + 64], r8", "mov [rsp + 72], r9",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
                "movaps [rsp + 80 + 16 * \\n], xmm\\n",
                ".endr",
                "mov dword ptr [rsp], {used}", "mov dword ptr [rsp + 4], 48",
                "lea rax, [rsp + 224]", "mov [rsp + 8], rax",
                "lea rax, [rsp + 32]", "mov [rsp + 16], rax",
                concat!("mov ", $register, ", rsp"),
                "call {target}",
                "add rsp, 216",
                "ret",
                used = const 8 * $fixed,
                target = sym $target,
            )
        }
    };
}

export_variadic!(asprintf, 2, "rdx", vasprintf);
export_variadic!(__asprintf_chk, 3, "rcx", __vasprintf_chk);
