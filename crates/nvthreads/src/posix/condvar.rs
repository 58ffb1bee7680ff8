//! Condition variables.

use std::sync::LazyLock;

use libc::{c_int, clockid_t, pthread_cond_t, pthread_condattr_t, pthread_mutex_t, timespec};

use super::real::real;
use super::{Patience, Server, Stage, deadline, field, mutex, server, stage};
use crate::isolated::sync::{Wait, condvar, foreign};
use crate::shared;

/// The offset and bits of the field in which glibc notes an attribute. They vary with its version.
struct Flag(usize, u32);

static MONOTONIC: LazyLock<Flag> =
    LazyLock::new(|| Flag::set_by(libc::pthread_condattr_setclock, libc::CLOCK_MONOTONIC));
static SHARED: LazyLock<Flag> =
    LazyLock::new(|| Flag::set_by(libc::pthread_condattr_setpshared, libc::PTHREAD_PROCESS_SHARED));

impl Flag {
    fn set_by(
        set: unsafe extern "C" fn(*mut pthread_condattr_t, c_int) -> c_int,
        value: c_int,
    ) -> Self {
        // SAFETY: both objects are initialized before they are used, and all zeros is the default.
        unsafe {
            let (mut attributes, mut object) = (std::mem::zeroed(), libc::PTHREAD_COND_INITIALIZER);
            libc::pthread_condattr_init(&mut attributes);
            set(&mut attributes, value);
            libc::pthread_cond_init(&mut object, &attributes);
            let fields =
                (0..size_of_val(&object)).step_by(4).map(|at| Self(at, field(&object, at)));
            fields.into_iter().find(|flag| flag.1 != 0).unwrap_or(Self(0, 0))
        }
    }

    unsafe fn is_in(&self, object: *const pthread_cond_t) -> bool {
        field(object, self.0) & self.1 != 0
    }
}

unsafe fn is_glibcs(object: *const pthread_cond_t) -> bool {
    stage() == Stage::Off || server(object, SHARED.is_in(object)) == Server::Glibc
}

pub unsafe fn signal(object: *mut pthread_cond_t) -> c_int {
    if stage() != Stage::Off {
        condvar::token(object.addr()).signal();
    }
    if is_glibcs(object) { real!(pthread_cond_signal(object) -> c_int) } else { 0 }
}

pub unsafe fn broadcast(object: *mut pthread_cond_t) -> c_int {
    if stage() != Stage::Off {
        condvar::token(object.addr()).broadcast();
    }
    if is_glibcs(object) { real!(pthread_cond_broadcast(object) -> c_int) } else { 0 }
}

/// Destroying is interposed only so that the old symbol version does not free a pointer in the object.
pub unsafe fn destroy(object: *mut pthread_cond_t) -> c_int {
    real!(pthread_cond_destroy(object) -> c_int)
}

pub unsafe fn init(object: *mut pthread_cond_t, attributes: *const pthread_condattr_t) -> c_int {
    real!(pthread_cond_init(object, attributes) -> c_int)
}

pub unsafe fn timed_wait(
    object: *mut pthread_cond_t,
    lock: *mut pthread_mutex_t,
    time: *const timespec,
) -> c_int {
    let clock: clockid_t =
        if MONOTONIC.is_in(object) { libc::CLOCK_MONOTONIC } else { libc::CLOCK_REALTIME };
    wait(object, lock, Patience::Until(clock, time))
}

pub unsafe fn wait(
    object: *mut pthread_cond_t,
    lock: *mut pthread_mutex_t,
    patience: Patience,
) -> c_int {
    if is_glibcs(object) && mutex::is_glibcs(lock) {
        foreign::before_sleep();
        foreign::unlocking(lock.addr());
        shared::current().inspect(|thread| thread.leave());
        let _relocked = Relocked(lock);
        return match patience {
            Patience::Until(clock, time) => {
                real!(pthread_cond_clockwait(object, lock, clock, time) -> c_int)
            }
            _ => real!(pthread_cond_wait(object, lock) -> c_int),
        };
    }
    let wait = match patience {
        Patience::Until(clock, time) => match deadline(clock, time) {
            Some(deadline) => Wait::until(deadline),
            None => return libc::EINVAL,
        },
        _ => Wait::FOREVER,
    };
    let (unlock, relock) =
        (|| mutex::unlock_unsettled(lock), || mutex::lock(lock, Patience::Forever));
    condvar::wait(object.addr(), &wait.cancellable(), unlock, relock)
}

/// glibc has the mutex again when its wait ends, by cancellation too.
struct Relocked(*mut pthread_mutex_t);

impl Drop for Relocked {
    fn drop(&mut self) {
        shared::current().inspect(|thread| thread.enter());
        foreign::locked(self.0.addr());
    }
}
