//! glibc's functions that allocate for their caller. What they return belongs to the program, so in
//! `heap` mode it moves to persistent memory, and under a default domain into that.

use std::ffi::{c_char, c_int, c_void};

use libc::{FILE, wchar_t};

use super::malloc::{self, PROGRAM, is_special, special_for};
use super::real::real;

/// Moves a block of `size` bytes from glibc. If that fails, the block is freed.
unsafe fn adopt<T>(block: *mut T, size: impl FnOnce() -> usize) -> *mut T {
    if block.is_null() || special_for(PROGRAM).is_none() {
        return block;
    }
    let moved = malloc::relocate(block.cast(), size(), PROGRAM);
    if moved.is_null() {
        malloc::free(block.cast());
    }
    moved.cast()
}

unsafe fn adopt_text(text: *mut c_char) -> *mut c_char {
    adopt(text, || libc::strlen(text) + 1)
}

pub unsafe fn strdup(text: *const c_char) -> *mut c_char {
    adopt_text(real!(strdup(text) -> *mut c_char))
}

pub unsafe fn strndup(text: *const c_char, most: usize) -> *mut c_char {
    adopt_text(real!(strndup(text, most) -> *mut c_char))
}

pub unsafe fn wcsdup(text: *const wchar_t) -> *mut wchar_t {
    adopt(real!(wcsdup(text) -> *mut wchar_t), || (libc::wcslen(text) + 1) * size_of::<wchar_t>())
}

/// `fortify` is the flag of `__vasprintf_chk`; 0 checks nothing.
pub unsafe fn vasprintf(
    out: *mut *mut c_char,
    fortify: c_int,
    format: *const c_char,
    list: *mut c_void,
) -> c_int {
    let length = real!(__vasprintf_chk(out, fortify, format, list) -> c_int);
    if length >= 0 {
        *out = adopt(*out, || length as usize + 1);
    }
    if length >= 0 && (*out).is_null() { -1 } else { length }
}

/// glibc grows a persistent line in persistent memory, so it only has to start there.
pub unsafe fn getdelim(
    line: *mut *mut c_char,
    size: *mut usize,
    delimiter: c_int,
    stream: *mut FILE,
) -> isize {
    const FIRST_SIZE: usize = 120;
    if !line.is_null() && !size.is_null() && (*line).is_null() && special_for(PROGRAM).is_some() {
        (*line, *size) = (malloc::malloc(FIRST_SIZE, PROGRAM).cast(), FIRST_SIZE);
    }
    real!(getdelim(line, size, delimiter, stream) -> isize)
}

/// Threads share a stream under glibc's own lock, so its buffer must be ordinary memory.
pub unsafe fn setvbuf(stream: *mut FILE, buffer: *mut c_char, mode: c_int, size: usize) -> c_int {
    let buffer = if is_special(buffer.cast()) { std::ptr::null_mut() } else { buffer };
    real!(setvbuf(stream, buffer, mode, size) -> c_int)
}

/// glibc's does not pass through `setvbuf`.
pub unsafe fn setbuffer(stream: *mut FILE, buffer: *mut c_char, size: usize) {
    setvbuf(stream, buffer, if buffer.is_null() { libc::_IONBF } else { libc::_IOFBF }, size);
}
