//! The calls of pmo.h, which documents them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use pmo::domains::{Backend, Guarantee, Rights};
use pmo::pool::MAX_SIZE;
use pmo::pool::raw::{Raw, Slot};
use pmo::storage::Access;
use pmo::store::Key;
use pmo::{Error, Home, Pool, Result};

use crate::error::{invalid, status, value};
use crate::export::export;

// SAFETY: this library uses pools in no other way.
pub const RAW: Raw = unsafe { Raw::new() };

const READ: c_int = 1;
const WRITE: c_int = 2;
const GUARDED: c_int = 4;
const PROCESS_WIDE: c_int = 8;
const NO_VERIFY: c_int = 16;
const FOLLOW: c_int = 32;

/// A `pmo_pool *`. It is the pool's id and points nowhere, so a stale one is an error, not a crash.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    fn of(id: u32) -> Self {
        Self(id as usize)
    }

    pub fn id(self) -> u32 {
        self.0.try_into().unwrap_or(0)
    }
}

#[repr(C)]
struct CreateOptions {
    struct_size: usize,
    size: usize,
    limit: usize,
    key: *const Key,
    mode: libc::mode_t,
    flags: c_int,
}

export! {
    fn pmo_create(name: *const c_char, size: usize, mode: libc::mode_t, key: *const Key) -> Handle =
        value(|| create(text(name)?, &CreateOptions { struct_size: 0, size, limit: 0, key, mode, flags: 0 }));
    fn pmo_create_with(name: *const c_char, options: *const CreateOptions) -> Handle =
        value(|| sized(options, "pmo_options").and_then(|()| create(text(name)?, &*options)));
    fn pmo_attach(name: *const c_char, flags: c_int, key: Option<&Key>) -> Handle = value(|| attach(text(name)?, flags, key));
    fn pmo_attach_oid(oid: u64, flags: c_int, key: Option<&Key>) -> Handle = value(|| RAW.attach_oid(oid, parse(flags)?, key).map(Handle::of));
    fn pmo_pool_of(oid: u64) -> Handle = value(|| RAW.pool_of(oid).map(Handle::of));
    fn pmo_psync(pool: Handle) -> c_int = status(|| RAW.psync(pool.id()));
    fn pmo_refresh(pool: Handle) -> c_int = status(|| RAW.refresh(pool.id()));
    fn pmo_setperm(pool: Handle, flags: c_int) -> c_int = status(|| RAW.set_rights(pool.id(), rights(flags)?));
    fn pmo_detach(pool: Handle) -> c_int = status(|| RAW.detach(pool.id()));
    fn pmo_destroy(name: *const c_char) -> c_int = status(|| Home::from_env()?.destroy(text(name)?));

    fn pmo_root(pool: Handle, size: usize) -> u64 = value(|| RAW.root(pool.id(), size as u64));
    fn pmo_alloc(pool: Handle, size: usize) -> u64 = value(|| RAW.alloc(pool.id(), size as u64));
    fn pmo_realloc(oid: u64, size: usize) -> u64 = value(|| RAW.realloc(oid, size as u64));
    fn pmo_free(oid: u64) -> c_int = status(|| RAW.free(oid));
    fn pmo_oid_of(address: *const c_void) -> u64 = value(|| RAW.oid_of(address.addr()));
    fn pmo_direct(oid: u64) -> *mut u8 = value(|| RAW.direct(oid, Access::Read));
    fn pmo_direct_in(pool: Handle, oid: u64) -> *mut u8 = value(|| RAW.direct_in(pool.id(), oid));
    fn pmo_check_direct(oid: u64, flags: c_int) -> *mut u8 = value(|| RAW.direct(oid, parse(flags)?.0));
    fn pmo_check(oid: u64, flags: c_int) -> c_int = status(|| RAW.check(oid, parse(flags)?.0));
    fn pmo_slots() -> *const Slot = ptr::from_ref(RAW.table()).cast();

    fn pmo_tx_begin() -> c_int = status(|| RAW.tx_begin());
    fn pmo_tx_begin_strict() -> c_int = status(|| RAW.tx_begin_strict());
    fn pmo_tx_add(oid: u64, length: usize) -> c_int = status(|| RAW.tx_add(oid, length as u64));
    fn pmo_tx_commit() -> c_int = status(|| RAW.tx_commit());
    fn pmo_tx_abort() -> c_int = status(|| RAW.tx_abort());
}

/// # Safety
///
/// The key is null or has 32 bytes.
unsafe fn create(name: &str, options: &CreateOptions) -> Result<Handle> {
    // SAFETY: the caller's promise.
    let key = unsafe { options.key.as_ref() };
    let pool = Pool::options()
        .size(options.size as u64)
        .limit(if options.limit == 0 { MAX_SIZE } else { options.limit as u64 })
        .mode(options.mode)
        .key(key)
        .guarded(parse(options.flags | WRITE)?.2)
        .create(name)?;
    Ok(Handle::of(RAW.keep(pool)))
}

fn attach(name: &str, flags: c_int, key: Option<&Key>) -> Result<Handle> {
    if flags & FOLLOW != 0 {
        return match flags & !(FOLLOW | READ) {
            0 => RAW.follow(name, key).map(Handle::of),
            _ => Err(invalid("PMO_FOLLOW is for reading, and goes with no flag but PMO_READ")),
        };
    }
    let (access, verify, guarded) = parse(flags)?;
    let options = Pool::options().read_only(access == Access::Read).verify(verify).guarded(guarded);
    Ok(Handle::of(RAW.keep(options.key(key).attach(name)?)))
}

fn rights(flags: c_int) -> Result<Rights> {
    Ok(match flags & !(GUARDED | PROCESS_WIDE) {
        0 => Rights::None,
        flags if parse(flags)?.0 == Access::Read => Rights::Read,
        _ => Rights::Write,
    })
}

/// Adds the way out to the refusal of a guarantee.
fn guarantee(flags: c_int) -> Result<Option<Guarantee>> {
    match (flags & GUARDED != 0, flags & PROCESS_WIDE != 0) {
        (false, false) => Ok(None),
        (false, true) => Err(invalid("PMO_PROCESS_WIDE needs PMO_GUARDED")),
        (true, true) => Ok(Some(Guarantee::ProcessWide)),
        (true, false) => {
            Backend::of(Guarantee::PerThread).map(|it| Some(it.guarantee())).map_err(|cause| {
                let advice = "add PMO_PROCESS_WIDE, or use `nvthreads run --persist named`";
                Error::refused(cause.errno(), format!("{cause}; {advice}"))
            })
        }
    }
}

/// The access, whether to verify, and how to guard.
pub fn parse(flags: c_int) -> Result<(Access, bool, Option<Guarantee>)> {
    let access = match flags & !(NO_VERIFY | GUARDED | PROCESS_WIDE) {
        READ => Access::Read,
        flags if flags & !READ == WRITE => Access::Write,
        _ => {
            return Err(invalid(format!("access {flags} is neither PMO_READ nor PMO_WRITE")));
        }
    };
    Ok((access, flags & NO_VERIFY == 0, guarantee(flags)?))
}

/// # Safety
///
/// `name` is null or a C string.
pub unsafe fn text<'a>(name: *const c_char) -> Result<&'a str> {
    if name.is_null() {
        return Err(invalid("the pool's name is null"));
    }
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) };
    name.to_str().map_err(|_| invalid(format!("the pool's name {name:?} is not UTF-8")))
}

/// Refuses a structure that is null or of another release.
///
/// # Safety
///
/// `structure` is null, or begins with its size.
pub unsafe fn sized<T>(structure: *const T, name: &str) -> Result<()> {
    // SAFETY: the caller's promise.
    if unsafe { structure.cast::<usize>().as_ref() } != Some(&size_of::<T>()) {
        return Err(invalid(format!("struct_size is not sizeof(struct {name})")));
    }
    Ok(())
}
