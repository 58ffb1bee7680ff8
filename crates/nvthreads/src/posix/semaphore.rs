//! Semaphores and barriers. The object keeps the value or count that it was initialized with.

use libc::{c_int, c_uint, pthread_barrier_t, sem_t};

use super::real::real;
use super::{Patience, Server, field, server, set_errno};
use crate::isolated::sync::semaphore::{self, Semaphore};
use crate::isolated::sync::{barrier, foreign};
use crate::shared;

const VALUE: usize = 0;
const SHARED: usize = 8;
const BARRIER_COUNT: usize = 8;
const BARRIER_SHARED: usize = 12;

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

unsafe fn token(object: *mut sem_t) -> Option<&'static Semaphore> {
    let has_token = server(object, field(object, SHARED) != 0) == Server::Token;
    has_token.then(|| semaphore::at(object.addr(), || field(object, VALUE)))
}

fn result(errno: c_int) -> c_int {
    if errno == 0 {
        return 0;
    }
    set_errno(if errno == libc::EBUSY { libc::EAGAIN } else { errno });
    -1
}

pub unsafe fn init(object: *mut sem_t, shared: c_int, value: c_uint) -> c_int {
    let result = real!(sem_init(object, shared, value) -> c_int);
    if result == 0 && token(object).is_some() {
        semaphore::reset(object.addr(), value);
    }
    result
}

pub unsafe fn post(object: *mut sem_t) -> c_int {
    shared::note_commit_point();
    if let Some(token) = token(object) {
        return result(if token.post() { 0 } else { libc::EOVERFLOW });
    }
    foreign::release(object.addr());
    let result = real!(sem_post(object) -> c_int);
    foreign::settle();
    result
}

pub unsafe fn wait(object: *mut sem_t, patience: Patience) -> c_int {
    let waits = !matches!(patience, Patience::None);
    if let Some(token) = token(object) {
        if waits {
            pthread_testcancel();
        }
        let attempt = |wait: super::Wait| {
            token.wait(&wait.cancellable().interruptible()).map_or_else(|why| why.errno(), |()| 0)
        };
        return result(patience.apply(attempt));
    }
    if waits {
        foreign::before_wait();
    }
    let result = match patience {
        Patience::None => real!(sem_trywait(object) -> c_int),
        Patience::Forever => real!(sem_wait(object) -> c_int),
        Patience::Until(clock, time) => real!(sem_clockwait(object, clock, time) -> c_int),
    };
    if result == 0 {
        foreign::acquire(object.addr());
    }
    result
}

pub unsafe fn value(object: *mut sem_t, out: *mut c_int) -> c_int {
    let Some(token) = token(object) else { return real!(sem_getvalue(object, out) -> c_int) };
    out.write(token.value() as c_int);
    0
}

pub unsafe fn barrier_wait(object: *mut pthread_barrier_t) -> c_int {
    shared::note_commit_point();
    if server(object, field(object, BARRIER_SHARED) != 0) == Server::Token {
        let last = barrier::wait(object.addr(), field(object, BARRIER_COUNT));
        return if last { libc::PTHREAD_BARRIER_SERIAL_THREAD } else { 0 };
    }
    foreign::release(object.addr());
    let result = real!(pthread_barrier_wait(object) -> c_int);
    foreign::acquire(object.addr());
    foreign::settle();
    result
}
