//! The calls of petamem.h, which documents them.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nvthreads::posix::{containers, smv};
use pmo::{Error, Home, Result, Spaces};

use crate::error::{self, invalid, number, or, value};
use crate::export::export;

type Text = *const c_char;
type List = *mut *mut c_int;

static SPACES: Mutex<Option<Spaces>> = Mutex::new(None);

export! {
    fn petamem_main_init() -> c_int = number(|| opened(&mut lock()).map(|spaces| spaces.main()));
    fn petamem_main_finalize() -> c_int = number(finalize);
    fn petamem_create() -> c_int = number(|| with(Spaces::create));
    fn petamem_kill(space: c_int) -> c_int = status(|spaces| spaces.kill(space));
    fn petamem_get_id() -> c_int = number(|| with(|spaces| Ok(spaces.current())));
    fn petamem_switch_ams(from: c_int, to: c_int) -> c_int = status(|spaces| is_current(spaces, from)?.switch(to));
    fn petamem_malloc(name: Text, space: c_int, size: usize) -> *mut c_void = pointer(|spaces| spaces.allocate(space, bytes(name), size as u64));
    fn petamem_free(name: Text, data: *mut c_void) -> c_int = status(|spaces| spaces.free(bytes(name), (!data.is_null()).then(|| data.addr())));
    fn petamem_persist() -> c_int = status(Spaces::persist);
    fn petamem_crashed() -> bool = value(|| lock().as_ref().map_or_else(|| Spaces::last_run_crashed(&Home::from_env()?), |spaces| Ok(spaces.crashed())));
    fn petamem_recover(out: List) -> c_int = number(|| give(&opened(&mut lock())?.recover()?, out));
    fn petamem_recover_var(name: Text, space: c_int, size: usize, out: *mut *mut c_void) -> c_int = status(|spaces| recover(spaces, space, required(name)?, size, out.as_mut()));
    fn petamem_grant(space: c_int, program: Text) -> c_int = status(|spaces| spaces.grant(space, OsStr::from_bytes(required(program)?)));
    fn petamem_revoke(space: c_int, program: Text) -> c_int = status(|spaces| spaces.revoke(space, OsStr::from_bytes(required(program)?)));
    fn petamem_snapshot(space: c_int) -> c_int = number(|| with(|spaces| spaces.snapshot(space)));
    fn petamem_snapshots(space: c_int, out: List) -> c_int = number(|| give(&with(|spaces| spaces.snapshots(space))?, out));
    fn petamem_rollback(space: c_int, snapshot: c_int) -> c_int = status(|spaces| spaces.roll_back(space, snapshot));
    fn petamem_domain_create(name: Text) -> c_int = number(|| with(|spaces| spaces.private_domain(bytes(name))));
    fn petamem_domain_kill(domain: c_int) -> c_int = status(|spaces| spaces.kill_private_domain(domain));
    fn petamem_domain_malloc(name: Text, domain: c_int, size: usize) -> *mut c_void = pointer(|spaces| spaces.allocate_private(domain, required(name)?, size as u64));

    fn petamem_container_create() -> u32 = or(smv::create_view(), u32::MAX);
    fn petamem_container_kill(container: u32) -> c_int = or(smv::kill_view(container), -1);
    fn petamem_thread_create(container: u32, thread: *mut libc::pthread_t, start: *mut c_void, argument: *mut c_void) -> c_int =
        or(smv::thread_create(container, thread, start, argument), -1);
    fn petamem_domain_privs_mod(domain: u32, container: u32, privileges: u32) -> u32 =
        or(containers::set_privileges(domain, container, privileges), u32::MAX);
}

fn lock() -> MutexGuard<'static, Option<Spaces>> {
    SPACES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn opened(spaces: &mut Option<Spaces>) -> Result<&mut Spaces> {
    match spaces {
        Some(spaces) => Ok(spaces),
        none => Ok(none.insert(Spaces::open_with(&Home::from_env()?, &containers::Views)?)),
    }
}

fn unopened() -> Error {
    invalid("petamem_main_init has not been called")
}

fn with<T>(call: impl FnOnce(&mut Spaces) -> Result<T>) -> Result<T> {
    call(lock().as_mut().ok_or_else(unopened)?)
}

fn status(call: impl FnOnce(&mut Spaces) -> Result<()>) -> c_int {
    error::status(|| with(call))
}

fn pointer(call: impl FnOnce(&mut Spaces) -> Result<usize>) -> *mut c_void {
    ptr::with_exposed_provenance_mut(value(|| with(call)))
}

fn finalize() -> Result<c_int> {
    let mut spaces = lock();
    spaces.as_mut().ok_or_else(unopened)?.finish()?;
    *spaces = None;
    Ok(0)
}

fn is_current(spaces: &mut Spaces, space: c_int) -> Result<&mut Spaces> {
    match spaces.current() {
        current if current == space => Ok(spaces),
        current => Err(invalid(format!("the current space is {current}, not {space}"))),
    }
}

fn recover(
    spaces: &mut Spaces,
    space: c_int,
    name: &[u8],
    size: usize,
    out: Option<&mut *mut c_void>,
) -> Result<()> {
    let (address, stored) = spaces.find(space, name)?;
    if size as u64 > stored {
        return Err(invalid(format!("the variable has {stored} bytes, not {size}")));
    }
    *out.ok_or_else(|| invalid("the place for the address is null"))? =
        ptr::with_exposed_provenance_mut(address);
    Ok(())
}

/// # Safety
///
/// `text` is null or a C string.
unsafe fn bytes<'a>(text: Text) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
///
/// As for `bytes`.
unsafe fn required<'a>(text: Text) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { bytes(text) }.ok_or_else(|| invalid("the name is null"))
}

/// Hands `ids` out in memory from the program's `malloc`, and returns their number.
///
/// # Safety
///
/// `out` is null or a place for a pointer.
unsafe fn give(ids: &[c_int], out: List) -> Result<c_int> {
    // SAFETY: the caller's promise, and the block has room for the ids.
    unsafe {
        if let Some(out) = out.as_mut() {
            let block = libc::malloc(size_of_val(ids).max(1)).cast::<c_int>();
            if block.is_null() {
                return Err(Error::refused(libc::ENOMEM, "no memory for the list"));
            }
            block.copy_from_nonoverlapping(ids.as_ptr(), ids.len());
            *out = block;
        }
    }
    Ok(ids.len() as c_int)
}
