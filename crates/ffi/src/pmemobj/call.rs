//! The types of libpmemobj.h, and how its calls fail.

use std::cell::Cell;
use std::ffi::c_int;
use std::fmt::Display;
use std::io::Write;

use pmo::pool::pmemobj::{Action, ObjectPool};
use pmo::{Error, Result};

use crate::error::{self, invalid};

/// The flag of the transactional calls by which a failure does not abort.
pub const NO_ABORT: u64 = 1 << 4;
/// `POBJ_XALLOC_ZERO` and `POBJ_XALLOC_NO_FLUSH`.
pub const ALLOCATION_FLAGS: u64 = 3;

/// A `PMEMoid`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Oid {
    pub pool: u64,
    pub offset: u64,
}

impl Oid {
    pub fn new(pool: &ObjectPool, offset: u64) -> Self {
        Self { pool: if offset == 0 { 0 } else { pool.id() }, offset }
    }

    pub fn within(self, pool: &ObjectPool) -> Result<u64> {
        pool.own(self.pool, self.offset)
    }
}

/// A `struct pobj_action`.
#[repr(C)]
pub struct StoredAction(pub Action, [u64; 13]);

/// # Safety
///
/// `first` is the first of `count`.
pub unsafe fn actions(first: *const StoredAction, count: usize) -> impl Iterator<Item = Action> {
    // SAFETY: the caller's promise.
    (0..count).map(move |index| unsafe { (*first.add(index)).0 })
}

pub fn known_flags(flags: u64, known: u64) -> Result<()> {
    match flags & !known {
        0 => Ok(()),
        other if other >> 32 != 0 => Err(invalid("nvthreads has no allocation classes or arenas")),
        other => Err(invalid(format!("the flags {other:#x} are unknown"))),
    }
}

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is in the middle of a call, as when a signal handler exits.
pub fn is_inside() -> bool {
    INSIDE.get()
}

pub fn inside<T>(work: impl FnOnce() -> T) -> T {
    let before = INSIDE.replace(true);
    let outcome = work();
    INSIDE.set(before);
    outcome
}

/// What `work` returns, or else null or 0 after recording why.
pub fn value<T: Default>(work: impl FnOnce() -> Result<T>) -> T {
    error::value(|| inside(work))
}

/// 0 or -1.
pub fn status(work: impl FnOnce() -> Result<()>) -> c_int {
    error::status(|| inside(work))
}

/// For a call that has no way to fail, and whose caller would go on as if its data were safe.
pub fn must(name: &str, work: impl FnOnce() -> Result<(), Error>) {
    inside(work).unwrap_or_else(|cause| fatal(name, cause))
}

pub fn fatal(name: &str, cause: impl Display) -> ! {
    let _ = writeln!(std::io::stderr(), "nvthreads: {name}: {cause}");
    std::process::abort()
}
