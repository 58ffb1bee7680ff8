//! What must take the place of a few functions of libc before protection keys are safe to use.
//!
//! A new thread inherits its creator's keys, and a handler installed behind this crate's back
//! would neither have its thread's rights nor let faults be resolved. `libnvthreads.so` exports these
//! functions; a Rust program does so with [`interpose!`](crate::interpose!). Until a domain exists
//! they only forward. Each has the contract of the C function that it stands for.
#![allow(unsafe_code, clippy::missing_safety_doc)]

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::signal::{exchange, is_taken_over, plain_action};
use crate::{keys, thread};

/// No signal has this number, so [`is_in_effect`] can tell its own call.
const PROBE: c_int = -0x646f;

static REACHED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    // glibc's other names for `signal` and `__sysv_signal`.
    fn ssignal(signal: c_int, handler: usize) -> usize;
    fn sysv_signal(signal: c_int, handler: usize) -> usize;
}

/// Defines `pthread_create`, `thrd_create`, `sigaction` and `signal` in a Rust program, so that its
/// domains can use protection keys. Write it once, in the executable.
///
/// Without them, a new thread would inherit its creator's rights, and a signal handler have none.
#[macro_export]
macro_rules! interpose {
    () => {
        $crate::interpose!(@all_but_pthread_create);
        #[allow(unsafe_code)]
        const _: () = {
            use ::std::ffi::{c_int, c_void};
            type Pointer = *mut c_void;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn pthread_create(t: Pointer, a: Pointer, f: Pointer, x: Pointer) -> c_int {
                // SAFETY: the caller keeps the contract of the function of this name.
                unsafe { $crate::interpose::pthread_create(t, a, f, x) }
            }
        };
    };
    (@all_but_pthread_create) => {
        #[allow(unsafe_code)]
        const _: () = {
            use ::std::ffi::{c_int, c_void};
            type Pointer = *mut c_void;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn thrd_create(t: Pointer, f: Pointer, x: Pointer) -> c_int {
                // SAFETY: the caller keeps the contract of the function of this name.
                unsafe { $crate::interpose::thrd_create(t, f, x) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn sigaction(signal: c_int, new: Pointer, old: Pointer) -> c_int {
                // SAFETY: as above.
                unsafe { $crate::interpose::sigaction(signal, new.cast(), old.cast()) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn signal(signal: c_int, handler: usize) -> usize {
                // SAFETY: as above.
                unsafe { $crate::interpose::signal(signal, handler, false) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn __sysv_signal(signal: c_int, handler: usize) -> usize {
                // SAFETY: as above.
                unsafe { $crate::interpose::signal(signal, handler, true) }
            }
        };
    };
}

/// Whether the program's calls come here. They do not if this code was loaded by `dlopen`.
pub(crate) fn is_in_effect() -> bool {
    type Sigaction = unsafe extern "C" fn(c_int, usize, usize) -> c_int;
    if !REACHED.load(Relaxed) {
        // SAFETY: the symbol has this type, and refuses a signal that does not exist.
        unsafe {
            let found = libc::dlsym(libc::RTLD_DEFAULT, c"sigaction".as_ptr());
            std::mem::transmute::<*mut c_void, Option<Sigaction>>(found)
                .map(|call| call(PROBE, 0, 0));
        }
    }
    REACHED.load(Relaxed)
}

/// `sigaction`.
pub unsafe fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    if signal == PROBE {
        REACHED.store(true, Relaxed);
    }
    // SAFETY: each is null or an action, and the first is copied before the second is written.
    unsafe {
        let Some(before) = exchange(signal, new.as_ref().copied().as_ref()) else { return -1 };
        if !old.is_null() {
            old.write(before);
        }
    }
    0
}

/// `signal`, or with `once` its System V form, which strict ISO C gets.
pub unsafe fn signal(signal: c_int, handler: usize, once: bool) -> usize {
    if !is_taken_over() || handler == libc::SIG_ERR {
        // SAFETY: the caller's arguments.
        return unsafe {
            if once { sysv_signal(signal, handler) } else { ssignal(signal, handler) }
        };
    }
    let flags = if once { libc::SA_RESETHAND | libc::SA_NODEFER } else { libc::SA_RESTART };
    exchange(signal, Some(&plain_action(handler, flags, 0)))
        .map_or(libc::SIG_ERR, |old| old.sa_sigaction)
}

/// `pthread_create`.
pub unsafe fn pthread_create(
    thread: *mut c_void,
    attributes: *mut c_void,
    start: *mut c_void,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the caller's arguments, and those that stand for them.
    unsafe {
        let create: extern "C" fn(_, _, _, _) -> c_int = next(c"pthread_create");
        start_closed(start, argument, |start, argument| create(thread, attributes, start, argument))
    }
}

/// `thrd_create`, which glibc does not route through `pthread_create`.
pub unsafe fn thrd_create(thread: *mut c_void, start: *mut c_void, argument: *mut c_void) -> c_int {
    // SAFETY: as above. An `int` is returned in the same register as a pointer.
    unsafe {
        let create: extern "C" fn(_, _, _) -> c_int = next(c"thrd_create");
        start_closed(start, argument, |start, argument| create(thread, start, argument))
    }
}

/// The definition that ours has displaced. `F` is its type.
unsafe fn next<F>(name: &CStr) -> F {
    // SAFETY: this only looks the symbol up.
    let found = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    assert!(!found.is_null(), "no shared library defines {name:?}");
    // SAFETY: the caller vouches for the type.
    unsafe { std::mem::transmute_copy(&found) }
}

/// For other definitions of `pthread_create`. Has `create`, which returns 0 if it made a thread,
/// start it at a function that denies the inherited keys and then calls `start`.
pub unsafe fn start_closed(
    start: *mut c_void,
    argument: *mut c_void,
    create: impl FnOnce(*mut c_void, *mut c_void) -> c_int,
) -> c_int {
    type Start = extern "C-unwind" fn(*mut c_void) -> *mut c_void;
    extern "C-unwind" fn begin(pair: *mut c_void) -> *mut c_void {
        keys::refresh();
        // SAFETY: this is the box from below. It is freed now, since the thread may end by unwinding.
        let [start, argument] = *unsafe { Box::from_raw(pair.cast::<[*mut c_void; 2]>()) };
        // SAFETY: the program gave this as the thread's function.
        (unsafe { std::mem::transmute::<*mut c_void, Start>(start) })(argument)
    }
    if !keys::are_in_use() || thread::known().is_none() {
        return create(start, argument);
    }
    let pair = Box::into_raw(Box::new([start, argument]));
    let result = create(begin as Start as *mut c_void, pair.cast());
    if result != 0 {
        // SAFETY: no thread got the box.
        drop(unsafe { Box::from_raw(pair) });
    }
    result
}
