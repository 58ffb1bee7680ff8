//! The locks of pmo.h and of libpmemobj.h, which document them.

use std::ffi::c_int;
use std::time::{Duration, UNIX_EPOCH};

use pmo::Result;
use pmo::pool::locks::{self, Patience};
use pmo::storage::Access::{self, Read, Write};

use crate::error::{errno, invalid, status};
use crate::export::export;

type Deadline<'a> = Option<&'a libc::timespec>;

export! {
    fn pmo_mutex_lock(mutex: usize) -> c_int = status(|| locks::acquire(mutex, Write, Patience::Forever));
    fn pmo_mutex_trylock(mutex: usize) -> c_int = status(|| locks::acquire(mutex, Write, Patience::Never));
    fn pmo_mutex_unlock(mutex: usize) -> c_int = status(|| locks::release(mutex));
    fn pmo_rwlock_rdlock(lock: usize) -> c_int = status(|| locks::acquire(lock, Read, Patience::Forever));
    fn pmo_rwlock_wrlock(lock: usize) -> c_int = status(|| locks::acquire(lock, Write, Patience::Forever));
    fn pmo_rwlock_unlock(lock: usize) -> c_int = status(|| locks::release(lock));
    fn pmo_cond_wait(condition: usize, mutex: usize, deadline: Deadline<'_>) -> c_int =
        status(|| locks::wait(condition, mutex, until(deadline)?));
    fn pmo_cond_signal(condition: usize) -> c_int = status(|| locks::signal(condition, 1));
    fn pmo_cond_broadcast(condition: usize) -> c_int = status(|| locks::signal(condition, usize::MAX));

    fn nvpmemobj_lock(lock: usize, shared: c_int, deadline: Deadline<'_>) -> c_int =
        errno(|| locks::acquire(lock, access(shared), until(deadline)?));
    fn nvpmemobj_trylock(lock: usize, shared: c_int) -> c_int = errno(|| locks::acquire(lock, access(shared), Patience::Never));
    fn nvpmemobj_unlock(lock: usize) -> c_int = errno(|| locks::release(lock));
    fn nvpmemobj_reset(lock: usize) -> c_int = errno(|| locks::reset(lock));
    fn nvpmemobj_wait(condition: usize, mutex: usize, deadline: Deadline<'_>) -> c_int =
        errno(|| locks::wait(condition, mutex, until(deadline)?));
    fn nvpmemobj_signal(condition: usize, most: usize) -> c_int = errno(|| locks::signal(condition, most));
}

fn access(shared: c_int) -> Access {
    if shared != 0 { Read } else { Write }
}

fn until(deadline: Deadline<'_>) -> Result<Patience> {
    let Some(&libc::timespec { tv_sec, tv_nsec }) = deadline else { return Ok(Patience::Forever) };
    if !(0..1_000_000_000).contains(&tv_nsec) {
        return Err(invalid(format!("a time cannot have {tv_nsec} nanoseconds")));
    }
    let time = UNIX_EPOCH.checked_add(Duration::new(tv_sec.max(0) as u64, tv_nsec as u32));
    Ok(time.map_or(Patience::Forever, Patience::Until))
}
