//! The calls of pmo.h for guards, snapshots, types and compaction.

use std::ffi::{CString, c_char, c_int, c_void};

use pmo::pool::CompactOptions;
use pmo::store::{Key, Progress};
use pmo::{Home, Result};

use crate::error::{invalid, number, status, value};
use crate::export::export;
use crate::pools::{Handle, RAW, parse, sized, text};

type Visit = Option<unsafe extern "C" fn(*const c_char, *mut c_void)>;

#[repr(C)]
struct Compaction {
    struct_size: usize,
    slice: usize,
    ignore_unread: c_int,
    finished: c_int,
    moved_objects: u64,
    moved_bytes: u64,
    unread_pools: u64,
}

export! {
    fn pmo_guard(oid: u64, length: usize, flags: c_int) -> *mut u8 = value(|| RAW.guard(oid, length as u64, parse(flags)?.0));

    fn pmo_snapshot(pool: Handle, name: *const c_char) -> c_int = status(|| RAW.snapshot(pool.id(), text(name)?));
    fn pmo_snapshots(name: *const c_char, visit: Visit, argument: *mut c_void) -> c_int = number(|| snapshots(text(name)?, visit, argument));
    fn pmo_rollback(name: *const c_char, snapshot: *const c_char, key: Option<&Key>) -> c_int =
        status(|| Home::from_env()?.roll_back(text(name)?, text(snapshot)?, key, &Progress::default()));

    fn pmo_register_type(pool: Handle, size: usize, first: *const usize, count: usize) -> u64 =
        value(|| RAW.register_type(pool.id(), size, offsets(first, count)?));
    fn pmo_alloc_typed(pool: Handle, layout: u64, size: usize) -> u64 = value(|| RAW.alloc_typed(pool.id(), layout, size as u64));
    fn pmo_set_type(oid: u64, layout: u64) -> c_int = status(|| RAW.set_type(oid, layout));
    fn pmo_pin(oid: u64) -> c_int = status(|| RAW.pin(oid, true));
    fn pmo_unpin(oid: u64) -> c_int = status(|| RAW.pin(oid, false));

    fn pmo_compact(pool: Handle) -> c_int = status(|| RAW.compact(pool.id(), &CompactOptions::default()).map(drop));
    fn pmo_compact_with(pool: Handle, pass: *mut Compaction) -> c_int =
        status(|| sized(pass, "pmo_compaction").and_then(|()| compact(pool, &mut *pass)));
}

/// # Safety
///
/// `visit` may be called with a name and `argument`.
unsafe fn snapshots(name: &str, visit: Visit, argument: *mut c_void) -> Result<c_int> {
    let names = Home::from_env()?.snapshots(name)?;
    for name in names.iter().filter_map(|name| CString::new(name.as_str()).ok()) {
        // SAFETY: the caller's promise.
        visit.inspect(|visit| unsafe { visit(name.as_ptr(), argument) });
    }
    Ok(names.len() as c_int)
}

/// # Safety
///
/// `first` is null, or the first of `count`.
unsafe fn offsets<'a>(first: *const usize, count: usize) -> Result<&'a [usize]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(invalid("the offsets are null")),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}

fn compact(pool: Handle, pass: &mut Compaction) -> Result<()> {
    let options = CompactOptions::default()
        .slice((pass.slice > 0).then_some(pass.slice as u64))
        .ignore_unread(pass.ignore_unread != 0);
    let done = RAW.compact(pool.id(), &options)?;
    (pass.finished, pass.unread_pools) = (done.finished.into(), done.unread.len() as u64);
    (pass.moved_objects, pass.moved_bytes) = (done.moved_objects, done.moved_bytes);
    Ok(())
}
