//! POSIX and C11 threads.
//!
//! The exports have no version, so they stand for every version that a program may have bound.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::{CLOCK_REALTIME, clockid_t as Clock, pthread_t as Thread};
use nvthreads::posix::Patience::{self, Forever, Until};
use nvthreads::posix::c11::{self, code};
use nvthreads::posix::{condvar, mutex, rwlock, semaphore, thread};

use crate::export::export;

type Time = *const libc::timespec;
type Mutex = *mut libc::pthread_mutex_t;
type Spin = *mut libc::pthread_spinlock_t;
type Cond = *mut libc::pthread_cond_t;
type RwLock = *mut libc::pthread_rwlock_t;
type Sem = *mut libc::sem_t;
type Value = *mut c_void;
type Routine = unsafe extern "C-unwind" fn();

const TRY: Patience = Patience::None;

export! {
    fn pthread_mutex_init(m: Mutex, a: *const libc::pthread_mutexattr_t) -> c_int = mutex::init(m, a);
    fn pthread_mutex_destroy(m: Mutex) -> c_int = mutex::destroy(m);
    fn pthread_mutex_lock(m: Mutex) -> c_int = mutex::lock(m, Forever);
    fn pthread_mutex_trylock(m: Mutex) -> c_int = mutex::lock(m, TRY);
    fn pthread_mutex_timedlock(m: Mutex, t: Time) -> c_int = mutex::lock(m, Until(CLOCK_REALTIME, t));
    fn pthread_mutex_clocklock(m: Mutex, c: Clock, t: Time) -> c_int = mutex::lock(m, Until(c, t));
    fn pthread_mutex_unlock(m: Mutex) -> c_int = mutex::unlock(m);
    fn pthread_mutex_consistent(m: Mutex) -> c_int = mutex::consistent(m);
    fn pthread_mutex_consistent_np(m: Mutex) -> c_int = mutex::consistent(m);

    fn pthread_spin_init(s: Spin, shared: c_int) -> c_int = mutex::spin_init(s, shared);
    fn pthread_spin_lock(s: Spin) -> c_int = mutex::spin_lock(s, Forever);
    fn pthread_spin_trylock(s: Spin) -> c_int = mutex::spin_lock(s, TRY);
    fn pthread_spin_unlock(s: Spin) -> c_int = mutex::spin_unlock(s);

    fn pthread_cond_init(v: Cond, a: *const libc::pthread_condattr_t) -> c_int = condvar::init(v, a);
    fn pthread_cond_destroy(v: Cond) -> c_int = condvar::destroy(v);
    fn pthread_cond_signal(v: Cond) -> c_int = condvar::signal(v);
    fn pthread_cond_broadcast(v: Cond) -> c_int = condvar::broadcast(v);
    fn pthread_cond_wait(v: Cond, m: Mutex) -> c_int = condvar::wait(v, m, Forever);
    fn pthread_cond_timedwait(v: Cond, m: Mutex, t: Time) -> c_int = condvar::timed_wait(v, m, t);
    fn pthread_cond_clockwait(v: Cond, m: Mutex, c: Clock, t: Time) -> c_int = condvar::wait(v, m, Until(c, t));

    fn pthread_rwlock_init(l: RwLock, a: *const libc::pthread_rwlockattr_t) -> c_int = rwlock::init(l, a);
    fn pthread_rwlock_rdlock(l: RwLock) -> c_int = rwlock::lock(l, false, Forever);
    fn pthread_rwlock_wrlock(l: RwLock) -> c_int = rwlock::lock(l, true, Forever);
    fn pthread_rwlock_tryrdlock(l: RwLock) -> c_int = rwlock::lock(l, false, TRY);
    fn pthread_rwlock_trywrlock(l: RwLock) -> c_int = rwlock::lock(l, true, TRY);
    fn pthread_rwlock_timedrdlock(l: RwLock, t: Time) -> c_int = rwlock::lock(l, false, Until(CLOCK_REALTIME, t));
    fn pthread_rwlock_timedwrlock(l: RwLock, t: Time) -> c_int = rwlock::lock(l, true, Until(CLOCK_REALTIME, t));
    fn pthread_rwlock_clockrdlock(l: RwLock, c: Clock, t: Time) -> c_int = rwlock::lock(l, false, Until(c, t));
    fn pthread_rwlock_clockwrlock(l: RwLock, c: Clock, t: Time) -> c_int = rwlock::lock(l, true, Until(c, t));
    fn pthread_rwlock_unlock(l: RwLock) -> c_int = rwlock::unlock(l);

    fn sem_init(s: Sem, shared: c_int, value: c_uint) -> c_int = semaphore::init(s, shared, value);
    fn sem_post(s: Sem) -> c_int = semaphore::post(s);
    fn sem_wait(s: Sem) -> c_int = semaphore::wait(s, Forever);
    fn sem_trywait(s: Sem) -> c_int = semaphore::wait(s, TRY);
    fn sem_timedwait(s: Sem, t: Time) -> c_int = semaphore::wait(s, Until(CLOCK_REALTIME, t));
    fn sem_clockwait(s: Sem, c: Clock, t: Time) -> c_int = semaphore::wait(s, Until(c, t));
    fn sem_getvalue(s: Sem, out: *mut c_int) -> c_int = semaphore::value(s, out);
    fn pthread_barrier_wait(b: *mut libc::pthread_barrier_t) -> c_int = semaphore::barrier_wait(b);

    fn pthread_create(t: *mut Thread, a: *const libc::pthread_attr_t, f: Value, x: Value) -> c_int = thread::create(t, a, f, x);
    fn pthread_attr_setstack(a: *mut libc::pthread_attr_t, s: Value, size: usize) -> c_int = thread::set_stack(a, s, size);
    fn pthread_join(t: Thread, out: *mut Value) -> c_int = thread::join(t, out, Forever);
    fn pthread_tryjoin_np(t: Thread, out: *mut Value) -> c_int = thread::join(t, out, TRY);
    fn pthread_timedjoin_np(t: Thread, out: *mut Value, time: Time) -> c_int = thread::join(t, out, Until(CLOCK_REALTIME, time));
    fn pthread_clockjoin_np(t: Thread, out: *mut Value, c: Clock, time: Time) -> c_int = thread::join(t, out, Until(c, time));
    fn pthread_setname_np(t: Thread, name: *const c_char) -> c_int = thread::set_name(t, name);
    fn pthread_getname_np(t: Thread, out: *mut c_char, size: usize) -> c_int = thread::get_name(t, out, size);
    fn pthread_once(o: *mut libc::pthread_once_t, f: Routine) -> c_int = thread::once(o, f);
    fn __cxa_guard_release(guard: *mut u64) = thread::guard_release(guard);

    fn mtx_lock(m: Mutex) -> c_int = code(mutex::lock(m, Forever));
    fn mtx_trylock(m: Mutex) -> c_int = code(mutex::lock(m, TRY));
    fn mtx_timedlock(m: Mutex, t: Time) -> c_int = code(mutex::lock(m, Until(CLOCK_REALTIME, t)));
    fn mtx_unlock(m: Mutex) -> c_int = code(mutex::unlock(m));
    fn cnd_signal(v: Cond) -> c_int = code(condvar::signal(v));
    fn cnd_broadcast(v: Cond) -> c_int = code(condvar::broadcast(v));
    fn cnd_wait(v: Cond, m: Mutex) -> c_int = code(condvar::wait(v, m, Forever));
    fn cnd_timedwait(v: Cond, m: Mutex, t: Time) -> c_int = code(condvar::timed_wait(v, m, t));
    fn call_once(o: *mut libc::pthread_once_t, f: Routine) = _ = thread::once(o, f);
    fn thrd_join(t: Thread, out: *mut c_int) -> c_int = c11::join(t, out);
}
