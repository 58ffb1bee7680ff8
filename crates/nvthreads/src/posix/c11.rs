//! The results of C11's `<threads.h>`, whose objects are those of pthreads.

use std::ffi::c_void;

use libc::{c_int, pthread_t};

use super::{Patience, thread};

/// The `thrd_*` code for the result of a pthread function.
pub fn code(result: c_int) -> c_int {
    match result {
        0 => 0,
        libc::EBUSY => 1,
        libc::ENOMEM => 3,
        libc::ETIMEDOUT => 4,
        _ => 2,
    }
}

pub unsafe fn join(thread: pthread_t, out: *mut c_int) -> c_int {
    let mut value: *mut c_void = std::ptr::null_mut();
    let result = thread::join(thread, &mut value, Patience::Forever);
    if result == 0 && !out.is_null() {
        out.write(value.addr() as c_int);
    }
    code(result)
}
