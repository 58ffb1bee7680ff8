//! Joining threads, and initializing once. The gate sees threads start and end.

use std::ffi::c_void;

use libc::{c_int, pthread_attr_t, pthread_once_t, pthread_t};

use super::real::real;
use super::{Patience, Stage, launch, malloc, stage};
use crate::isolated::sync::{foreign, once};

/// glibc's state for a `pthread_once_t` whose routine has returned.
const DONE: pthread_once_t = 2;

pub unsafe fn create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    launch::loaded();
    real!(pthread_create(thread, attributes, start, argument) -> c_int)
}

/// A stack has to be volatile, so for one from a persistent `malloc` the thread gets another of that size.
pub unsafe fn set_stack(attributes: *mut pthread_attr_t, stack: *mut c_void, size: usize) -> c_int {
    match malloc::is_ours(stack) {
        true => libc::pthread_attr_setstacksize(attributes, size),
        false => real!(pthread_attr_setstack(attributes, stack, size) -> c_int),
    }
}

pub unsafe fn join(thread: pthread_t, out: *mut *mut c_void, patience: Patience) -> c_int {
    if !matches!(patience, Patience::None) {
        foreign::before_wait();
    }
    let mut value = std::ptr::null_mut();
    let place: *mut *mut c_void = &raw mut value;
    let result = match patience {
        Patience::None => real!(pthread_tryjoin_np(thread, place) -> c_int),
        Patience::Forever => real!(pthread_join(thread, place) -> c_int),
        Patience::Until(clock, time) => {
            real!(pthread_clockjoin_np(thread, place, clock, time) -> c_int)
        }
    };
    if result == 0 {
        foreign::acquire(thread as usize);
        // Only now, or the store could meet an older one of the thread's to the same place.
        if !out.is_null() {
            out.write(value);
        }
    }
    result
}

pub unsafe fn once(control: *mut pthread_once_t, routine: unsafe extern "C-unwind" fn()) -> c_int {
    if stage() == Stage::Off {
        return real!(pthread_once(control, routine) -> c_int);
    }
    once::call(
        control.addr(),
        || control.read_volatile() == DONE,
        || {
            routine();
            control.write_volatile(DONE);
        },
    );
    0
}

pub unsafe fn guard_release(guard: *mut u64) {
    once::release_to_all();
    real!(__cxa_guard_release(guard) -> ());
}
