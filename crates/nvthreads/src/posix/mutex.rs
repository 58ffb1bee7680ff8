//! Mutexes and spinlocks. The object keeps its attributes; its token has its state.

use libc::{EBUSY, EOWNERDEAD, c_int, pthread_mutex_t, pthread_mutexattr_t, pthread_spinlock_t};

use super::real::real;
use super::{Patience, Server, field, lock_server};
use crate::isolated::sync::foreign;
use crate::isolated::sync::mutex::{self, Type};
use crate::settings::{Stage, stage};
use crate::{engine, shared};

const LOCK_WORD: usize = 0;
const OWNER: usize = 8;
const KIND: usize = 16;

#[inline]
unsafe fn examine(object: *mut pthread_mutex_t) -> (Server, Type) {
    let kind = field(object, KIND);
    let (recursive, checked) = (kind & 3 == 1, kind & 3 == 2);
    (lock_server(object, kind & 128 != 0), Type { recursive, checked, robust: kind & 16 != 0 })
}

pub unsafe fn init(object: *mut pthread_mutex_t, attributes: *const pthread_mutexattr_t) -> c_int {
    let result = real!(pthread_mutex_init(object, attributes) -> c_int);
    if result == 0 && examine(object).0 == Server::Token {
        mutex::reset(object.addr());
    }
    result
}

pub unsafe fn destroy(object: *mut pthread_mutex_t) -> c_int {
    if examine(object).0 == Server::Token {
        if mutex::is_held(object.addr()) {
            return EBUSY;
        }
        mutex::reset(object.addr());
    }
    real!(pthread_mutex_destroy(object) -> c_int)
}

#[inline]
pub unsafe fn lock(object: *mut pthread_mutex_t, patience: Patience) -> c_int {
    let (server, kind) = examine(object);
    if server == Server::Glibc {
        let result = engine::locking(|| lock_in_glibc(object, patience));
        if result == 0 || result == EOWNERDEAD {
            foreign::locked(object.addr());
        }
        return result;
    }
    // One that was locked before the engine started is glibc's until it has been unlocked.
    if field(object, LOCK_WORD) != 0 {
        match lock_in_glibc(object, patience) {
            0 => real!(pthread_mutex_unlock(object) -> c_int),
            failure => return failure,
        };
    }
    patience.apply(|wait| mutex::lock(object.addr(), kind, &wait))
}

unsafe fn lock_in_glibc(object: *mut pthread_mutex_t, patience: Patience) -> c_int {
    match patience {
        Patience::None => real!(pthread_mutex_trylock(object) -> c_int),
        Patience::Forever => real!(pthread_mutex_lock(object) -> c_int),
        Patience::Until(clock, time) => {
            real!(pthread_mutex_clocklock(object, clock, time) -> c_int)
        }
    }
}

#[inline]
pub unsafe fn unlock(object: *mut pthread_mutex_t) -> c_int {
    if let Some(thread) = shared::current() {
        let result = unlock_shared(thread, object);
        shared::settle(thread);
        return result;
    }
    let result = unlock_unsettled(object);
    foreign::settle();
    result
}

#[inline(always)]
unsafe fn unlock_shared(thread: &shared::Thread, object: *mut pthread_mutex_t) -> c_int {
    // The field has this value while a robust mutex is being repaired, or is beyond repair.
    const UNSOUND: i32 = i32::MAX - 1;
    let owner = field(object, OWNER) as i32;
    let result = real!(pthread_mutex_unlock(object) -> c_int);
    match owner {
        _ if result != 0 => {}
        0 => {}
        UNSOUND.. => thread.leave(),
        owner => thread.leave_for(owner),
    }
    result
}

#[inline]
pub(super) unsafe fn unlock_unsettled(object: *mut pthread_mutex_t) -> c_int {
    if let Some(thread) = shared::current() {
        return unlock_shared(thread, object);
    }
    let (server, kind) = examine(object);
    if server == Server::Glibc {
        foreign::unlocking(object.addr());
    } else if let Some(result) = mutex::unlock(object.addr(), kind) {
        return result;
    } else if field(object, LOCK_WORD) == 0 {
        return if kind.recursive || kind.checked || kind.robust { libc::EPERM } else { 0 };
    } else {
        foreign::release(object.addr());
    }
    real!(pthread_mutex_unlock(object) -> c_int)
}

pub unsafe fn consistent(object: *mut pthread_mutex_t) -> c_int {
    match examine(object).0 {
        Server::Token => mutex::make_consistent(object.addr()),
        Server::Glibc => real!(pthread_mutex_consistent(object) -> c_int),
    }
}

pub(super) unsafe fn is_glibcs(object: *mut pthread_mutex_t) -> bool {
    examine(object).0 == Server::Glibc
}

/// A spinlock does not say whether it is shared, so only a persistent one needs a token.
fn has_token(object: *mut pthread_spinlock_t) -> bool {
    super::malloc::is_ours(object.cast()) && stage() != Stage::Shared
}

pub unsafe fn spin_init(object: *mut pthread_spinlock_t, shared: c_int) -> c_int {
    if has_token(object) {
        mutex::reset(object.addr());
    }
    real!(pthread_spin_init(object, shared) -> c_int)
}

pub unsafe fn spin_lock(object: *mut pthread_spinlock_t, patience: Patience) -> c_int {
    let result = match patience {
        _ if has_token(object) => {
            return patience.apply(|wait| mutex::lock(object.addr(), Type::default(), &wait));
        }
        Patience::None => engine::locking(|| real!(pthread_spin_trylock(object) -> c_int)),
        _ => engine::locking(|| real!(pthread_spin_lock(object) -> c_int)),
    };
    if result == 0 {
        foreign::locked(object.addr());
    }
    result
}

pub unsafe fn spin_unlock(object: *mut pthread_spinlock_t) -> c_int {
    let result = if has_token(object) {
        mutex::unlock(object.addr(), Type::default()).unwrap_or(0)
    } else {
        foreign::unlocking(object.addr());
        real!(pthread_spin_unlock(object) -> c_int)
    };
    engine::unlocked();
    result
}
