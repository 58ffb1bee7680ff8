//! Naming and joining threads, and initializing once. The gate sees threads start and end.

use std::ffi::{CStr, c_char, c_void};

use libc::{c_int, pthread_attr_t, pthread_once_t, pthread_t};

use super::real::real;
use super::{Patience, Stage, launch, malloc, stage};
use crate::isolated::state::{Order, current, kernel_id, order};
use crate::isolated::sync::{foreign, once};
use crate::shared;

/// The room for a thread's name and its terminator.
const NAME_SIZE: usize = 16;

/// glibc's state for a `pthread_once_t` whose routine has returned.
const DONE: pthread_once_t = 2;

pub unsafe fn create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    launch::loaded();
    shared::note_commit_point();
    let roomy = attributes.as_ref().filter(|_| current().is_some()).and_then(|a| with_room(a));
    let attributes = roomy.as_ref().map_or(attributes, std::ptr::from_ref);
    super::smv::note_stack(attributes);
    domains::interpose::start_closed(
        start.cast_mut(),
        argument,
        |start, argument| real!(pthread_create(thread, attributes, start, argument) -> c_int),
    )
}

/// A copy of attributes that ask glibc for a small stack, with room for the engine's signal frames,
/// each of up to 11 KiB. It shares their set of processors, so it must not be destroyed.
unsafe fn with_room(attributes: &pthread_attr_t) -> Option<pthread_attr_t> {
    const ROOM: usize = 48 << 10;
    let (mut copy, (bottom, size)) = (*attributes, stack_of(attributes));
    let is_small = bottom == 0 && size < 16 * ROOM;
    (is_small && libc::pthread_attr_setstacksize(&mut copy, size + ROOM) == 0).then_some(copy)
}

/// The bottom of the stack that the program supplies, or 0, and the stack's size.
pub(super) unsafe fn stack_of(attributes: &pthread_attr_t) -> (usize, usize) {
    let (mut bottom, mut given, mut size) = (std::ptr::null_mut(), 0, 0);
    libc::pthread_attr_getstack(attributes, &mut bottom, &mut given);
    libc::pthread_attr_getstacksize(attributes, &mut size);
    // glibc keeps the top, which is null unless the program supplies the stack.
    (if bottom.addr().wrapping_add(given) == 0 { 0 } else { bottom.addr() }, size)
}

/// A stack has to be volatile and open to its thread, so for one from a persistent `malloc` or a
/// domain the thread gets another of that size.
pub unsafe fn set_stack(attributes: *mut pthread_attr_t, stack: *mut c_void, size: usize) -> c_int {
    match malloc::is_special(stack) {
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
        shared::note_commit_point();
        foreign::acquire(thread as usize);
        // Only now, or the store could meet an older one of the thread's to the same place.
        if !out.is_null() {
            out.write(value);
        }
    }
    result
}

/// The process of a thread that is not the caller. glibc would look for it among the caller's tasks.
unsafe fn other_process(thread: pthread_t) -> Option<i32> {
    let mut clock = 0;
    let known = current().is_some()
        && thread != libc::pthread_self()
        && libc::pthread_getcpuclockid(thread, &mut clock) == 0;
    known.then(|| kernel_id(!(clock >> 3)))
}

pub unsafe fn set_name(thread: pthread_t, name: *const c_char) -> c_int {
    let (text, mut padded) = (CStr::from_ptr(name).to_bytes(), [0; NAME_SIZE]);
    let Some((local, pid)) =
        current().zip(other_process(thread)).filter(|_| text.len() < NAME_SIZE)
    else {
        return real!(pthread_setname_np(thread, name) -> c_int);
    };
    padded[..text.len()].copy_from_slice(text);
    order(local, Order::Name(pid, padded));
    0
}

pub unsafe fn get_name(thread: pthread_t, out: *mut c_char, size: usize) -> c_int {
    let Some(pid) = other_process(thread).filter(|_| size >= NAME_SIZE) else {
        return real!(pthread_getname_np(thread, out, size) -> c_int);
    };
    let Ok(line) = std::fs::read(format!("/proc/{pid}/comm")) else { return libc::ENOENT };
    let length = line.len().clamp(1, NAME_SIZE) - 1;
    out.copy_from_nonoverlapping(line.as_ptr().cast(), length);
    out.add(length).write(0);
    0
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
