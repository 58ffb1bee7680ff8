//! The calls of pmo.h for guards, snapshots, types and compaction.
#![allow(missing_docs, clippy::missing_safety_doc, reason = "see pmo.h")]

use std::ffi::{CString, c_char, c_int, c_void};

use pmo::pool::CompactOptions;
use pmo::store::{Key, Progress};
use pmo::{Error, Home};

use crate::pools::{Handle, RAW, parse, sized, status, text, value};

#[repr(C)]
pub struct Compaction {
    struct_size: usize,
    slice: usize,
    ignore_unread: c_int,
    finished: c_int,
    moved_objects: u64,
    moved_bytes: u64,
    unread_pools: u64,
}

#[unsafe(no_mangle)]
pub extern "C" fn pmo_guard(oid: u64, length: usize, flags: c_int) -> *mut u8 {
    value(|| RAW.guard(oid, length as u64, parse(flags)?.0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmo_snapshot(pool: Handle, name: *const c_char) -> c_int {
    // SAFETY: pmo.h asks for a C string.
    status(|| RAW.snapshot(pool.id(), unsafe { text(name) }?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmo_snapshots(
    name: *const c_char,
    visit: Option<unsafe extern "C" fn(*const c_char, *mut c_void)>,
    argument: *mut c_void,
) -> c_int {
    let count = value(|| {
        // SAFETY: pmo.h asks for a C string.
        let names = Home::from_env()?.snapshots(unsafe { text(name) }?)?;
        for name in names.iter().filter_map(|name| CString::new(name.as_str()).ok()) {
            // SAFETY: the function and its argument are the caller's.
            visit.inspect(|visit| unsafe { visit(name.as_ptr(), argument) });
        }
        Ok(Some(names.len() as c_int))
    });
    count.unwrap_or(-1)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmo_rollback(
    name: *const c_char,
    snapshot: *const c_char,
    key: Option<&Key>,
) -> c_int {
    status(|| {
        // SAFETY: pmo.h asks for C strings.
        let (name, snapshot) = unsafe { (text(name)?, text(snapshot)?) };
        Home::from_env()?.roll_back(name, snapshot, key, &Progress::default())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmo_register_type(
    pool: Handle,
    size: usize,
    offsets: *const usize,
    count: usize,
) -> u64 {
    value(|| {
        let offsets = match count {
            0 => &[],
            _ if offsets.is_null() => {
                return Err(Error::refused(libc::EINVAL, "the offsets are null"));
            }
            // SAFETY: pmo.h asks for this many.
            _ => unsafe { std::slice::from_raw_parts(offsets, count) },
        };
        RAW.register_type(pool.id(), size, offsets)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pmo_alloc_typed(pool: Handle, layout: u64, size: usize) -> u64 {
    value(|| RAW.alloc_typed(pool.id(), layout, size as u64))
}

#[unsafe(no_mangle)]
pub extern "C" fn pmo_set_type(oid: u64, layout: u64) -> c_int {
    status(|| RAW.set_type(oid, layout))
}

#[unsafe(no_mangle)]
pub extern "C" fn pmo_pin(oid: u64) -> c_int {
    status(|| RAW.pin(oid, true))
}

#[unsafe(no_mangle)]
pub extern "C" fn pmo_unpin(oid: u64) -> c_int {
    status(|| RAW.pin(oid, false))
}

#[unsafe(no_mangle)]
pub extern "C" fn pmo_compact(pool: Handle) -> c_int {
    status(|| RAW.compact(pool.id(), &CompactOptions::default()).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmo_compact_with(pool: Handle, compaction: *mut Compaction) -> c_int {
    status(|| {
        // SAFETY: pmo.h asks for this structure, which is whole once its size is right.
        let it = unsafe { sized(compaction, "pmo_compaction").map(|()| &mut *compaction) }?;
        let options = CompactOptions::default()
            .slice((it.slice > 0).then_some(it.slice as u64))
            .ignore_unread(it.ignore_unread != 0);
        let done = RAW.compact(pool.id(), &options)?;
        (it.finished, it.unread_pools) = (done.finished.into(), done.unread.len() as u64);
        (it.moved_objects, it.moved_bytes) = (done.moved_objects, done.moved_bytes);
        Ok(())
    })
}
