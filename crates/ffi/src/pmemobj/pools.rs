//! Opening, closing and flushing pools, and going between addresses and `PMEMoid`s.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use pmo::pool::pmemobj::ObjectPool;
use pmo::{Error, Result};

use super::call::{Oid, is_inside, known_flags, must, status, value};
use crate::error::invalid;
use crate::export::export;

/// `PMEMOBJ_F_RELAXED`.
const RELAXED: u64 = 1 << 31;

export! {
    fn nvpmemobj_create(at: *const c_char, layout: *const c_char, size: usize, mode: libc::mode_t) -> usize =
        value(|| ObjectPool::create(path(at)?, bytes(layout), size as u64, mode).inspect(commit_at_exit));
    fn nvpmemobj_open(at: *const c_char, layout: *const c_char) -> usize =
        value(|| ObjectPool::open(path(at)?, bytes(layout)).inspect(commit_at_exit));
    fn nvpmemobj_close(pool: usize) = close(pool);
    fn nvpmemobj_check(at: *const c_char, layout: *const c_char) -> c_int =
        verdict(status(|| ObjectPool::check(path(at)?, bytes(layout))));
    fn nvpmemobj_set_user_data(pool: usize, data: usize) =
        must("pmemobj_set_user_data", || ObjectPool::at(pool).map(|pool| pool.user_data.store(data, Relaxed)));
    fn nvpmemobj_get_user_data(pool: usize) -> usize = value(|| Ok(ObjectPool::at(pool)?.user_data.load(Relaxed)));
    fn nvpmemobj_run(pool: usize) -> u64 = value(|| Ok(ObjectPool::at(pool)?.run));
    fn nvpmemobj_control(name: *const c_char) -> c_int = status(|| Err(no_control(bytes(name))));

    fn nvpmemobj_pool_by_oid(oid: Oid) -> usize =
        ObjectPool::with_id(oid.pool).ok().filter(|_| oid.offset != 0).map_or(0, |pool| pool.address(0));
    fn nvpmemobj_pool_by_ptr(address: usize) -> usize = ObjectPool::around(address).map_or(0, |pool| pool.address(0));
    fn nvpmemobj_oid(address: usize) -> Oid =
        ObjectPool::around(address).and_then(|pool| Some(Oid::new(&pool, pool.offset(address)?))).unwrap_or_default();

    fn nvpmemobj_flush(pool: usize, address: usize, len: usize) =
        must("pmemobj_flush", || ObjectPool::at(pool)?.flush(address, len));
    fn nvpmemobj_drain(pool: usize) = must("pmemobj_drain", || ObjectPool::at(pool)?.drain());
    fn nvpmemobj_persist(pool: usize, address: usize, len: usize) = must("pmemobj_persist", || persist(pool, address, len));
    fn nvpmemobj_xflush(pool: usize, address: usize, len: usize, flags: c_uint) -> c_int =
        status(|| known_flags(flags.into(), RELAXED).and_then(|()| ObjectPool::at(pool)?.flush(address, len)));
    fn nvpmemobj_xpersist(pool: usize, address: usize, len: usize, flags: c_uint) -> c_int =
        status(|| known_flags(flags.into(), RELAXED).and_then(|()| persist(pool, address, len)));
}

/// # Safety
///
/// `text` is null or a C string.
unsafe fn bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
///
/// As for `bytes`.
unsafe fn path<'a>(text: *const c_char) -> Result<&'a Path> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { bytes(text) }.ok_or_else(|| invalid("the pool's path is null"))?;
    Ok(Path::new(OsStr::from_bytes(bytes)))
}

fn persist(pool: usize, address: usize, len: usize) -> Result<()> {
    let pool = ObjectPool::at(pool)?;
    pool.flush(address, len).and_then(|()| pool.drain())
}

/// 1 for a sound pool, 0 for a damaged one, and -1 if it could not be checked.
fn verdict(status: c_int) -> c_int {
    match (status, std::io::Error::last_os_error().raw_os_error()) {
        (0, _) => 1,
        (_, Some(libc::EBADMSG)) => 0,
        _ => -1,
    }
}

fn no_control(name: Option<&[u8]>) -> Error {
    let name = name.unwrap_or_default().escape_ascii();
    Error::refused(
        libc::ENOTSUP,
        format!("nvthreads has no controls and does not defragment: {name}"),
    )
}

/// All that was flushed or committed is durable already, so a failure here need not end the program.
fn warn(name: &str, outcome: Result<()>) {
    if let Err(cause) = outcome {
        let lost = "stores that were never flushed may be lost";
        let _ = writeln!(std::io::stderr(), "nvthreads: {name}: {lost}: {cause}");
    }
}

fn close(pool: usize) {
    // A forked child may share its parent's way out.
    if ObjectPool::at(pool).is_ok() {
        warn("pmemobj_close", super::call::inside(|| ObjectPool::close(pool)));
    }
}

fn commit_at_exit(_: &usize) {
    static REGISTERED: Once = Once::new();
    extern "C" fn commit() {
        // Such a thread may hold the pool's own locks. Its exit is then a crash.
        if !is_inside() {
            warn("exit", ObjectPool::commit_all());
        }
    }
    // SAFETY: the handler may run at any exit.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(commit) });
}
