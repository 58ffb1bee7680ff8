//! Readers-writer locks.

use libc::{c_int, pthread_rwlock_t, pthread_rwlockattr_t};

use super::real::real;
use super::{Patience, Server, field, lock_server};
use crate::engine;
use crate::isolated::sync::foreign;
use crate::isolated::sync::rwlock::{self, Want};

/// Counts readers from bit 3 up; bit 1 is a writer.
const HOLDERS: usize = 0;
const SHARED: usize = 28;
const PREFERENCE: usize = 48;
const WRITERS_FIRST: u32 = 2;

unsafe fn has_token(object: *mut pthread_rwlock_t) -> bool {
    lock_server(object, field(object, SHARED) != 0) == Server::Token
}

pub unsafe fn init(
    object: *mut pthread_rwlock_t,
    attributes: *const pthread_rwlockattr_t,
) -> c_int {
    let result = real!(pthread_rwlock_init(object, attributes) -> c_int);
    if result == 0 && has_token(object) {
        rwlock::reset(object.addr());
    }
    result
}

pub unsafe fn lock(object: *mut pthread_rwlock_t, write: bool, patience: Patience) -> c_int {
    if has_token(object) {
        let want = match write {
            true => Want::Write,
            false if field(object, PREFERENCE) == WRITERS_FIRST => Want::ReadYielding,
            false => Want::Read,
        };
        return patience.apply(|wait| rwlock::lock(object.addr(), want, &wait));
    }
    let result = engine::locking(|| match (write, patience) {
        (false, Patience::None) => real!(pthread_rwlock_tryrdlock(object) -> c_int),
        (true, Patience::None) => real!(pthread_rwlock_trywrlock(object) -> c_int),
        (false, Patience::Forever) => real!(pthread_rwlock_rdlock(object) -> c_int),
        (true, Patience::Forever) => real!(pthread_rwlock_wrlock(object) -> c_int),
        (false, Patience::Until(clock, time)) => {
            real!(pthread_rwlock_clockrdlock(object, clock, time) -> c_int)
        }
        (true, Patience::Until(clock, time)) => {
            real!(pthread_rwlock_clockwrlock(object, clock, time) -> c_int)
        }
    });
    if result == 0 {
        foreign::locked(object.addr());
    }
    result
}

pub unsafe fn unlock(object: *mut pthread_rwlock_t) -> c_int {
    let result = if !has_token(object) {
        foreign::unlocking(object.addr());
        real!(pthread_rwlock_unlock(object) -> c_int)
    } else if rwlock::unlock(object.addr()) {
        0
    } else if field(object, HOLDERS) > 1 {
        // It was locked before the engine started.
        real!(pthread_rwlock_unlock(object) -> c_int)
    } else {
        libc::EPERM
    };
    engine::unlocked();
    result
}
