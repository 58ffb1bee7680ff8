//! The `malloc` family. In `heap` mode it is persistent, but for what glibc, the loader and the
//! compiler's runtimes allocate for themselves: they share that without intercepted locks.
//! With the same exception, it allocates in a thread's default domain if that has one.
//!
//! `caller` is the return address of the C call.

use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pmo::heap::{Fault, Object};

use super::real::real;
use super::{domain_malloc, set_errno};
use crate::engine::{self, Caller};
use crate::heap::{self, ALIGN};
use crate::isolated::smv::{Target, holds};
use crate::isolated::state::{Local, current};
use crate::layout::is_persistent;
use crate::os::{objects, say, stop};
use crate::settings::{Stage, settings, stage};

const RUNTIMES: [&str; 4] = ["libc.so", "ld-linux", "libgcc_s", "libgomp"];

/// The start and length of each runtime's code, and last of this library's.
static EXEMPT: [[AtomicUsize; 2]; RUNTIMES.len() + 1] =
    [const { [const { AtomicUsize::new(0) }; 2] }; _];

/// Stands for the program itself as a caller.
pub const PROGRAM: usize = 0;

pub(super) fn exempt_runtimes() {
    // Rust's `std` calls `malloc` for its handles of threads, past the global allocator.
    let own = objects::own().code;
    for object in objects::loaded() {
        let runtime = RUNTIMES.iter().position(|name| object.name().starts_with(name.as_bytes()));
        if let Some(index) = runtime.or((object.code == own).then_some(RUNTIMES.len())) {
            EXEMPT[index][0].store(object.code.start, Relaxed);
            EXEMPT[index][1].store(object.code.len(), Relaxed);
        }
    }
}

/// Whether the program's allocations come here.
pub(super) fn is_interposed() -> bool {
    let provider = |handle| {
        // SAFETY: this only looks the symbol up.
        objects::containing(unsafe { libc::dlsym(handle, c"free".as_ptr()) }.addr())
    };
    let (first, next) = (provider(libc::RTLD_DEFAULT), provider(libc::RTLD_NEXT));
    // A program that is not position-independent has a stub for any function whose address it takes.
    // SAFETY: the block is freed at once.
    let reached = first.code == objects::own().code || unsafe { probe() };
    reached && next.name().starts_with(b"libc.so")
}

static PROBED: AtomicUsize = AtomicUsize::new(0);

/// Whether the program's `malloc` is this one.
unsafe fn probe() -> bool {
    let malloc: unsafe extern "C" fn(usize) -> *mut c_void =
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()));
    let free: unsafe extern "C" fn(*mut c_void) =
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"free".as_ptr()));
    PROBED.store(1, Relaxed);
    let block = malloc(1);
    free(block);
    PROBED.swap(0, Relaxed) == 2 || is_special(block)
}

/// The calling thread, if what `caller` allocates is persistent or in a domain.
#[inline]
pub(super) fn special_for(caller: usize) -> Option<Caller> {
    let is_exempt = || {
        EXEMPT
            .iter()
            .any(|[start, length]| caller.wrapping_sub(start.load(Relaxed)) < length.load(Relaxed))
    };
    // A shared thread is found by a thread-local variable, for which the loader may be allocating.
    let is_special = stage() != Stage::Off && (settings().heap || with_domain().is_some());
    (is_special && !is_exempt()).then(engine::caller)?
}

/// The calling thread, if it has a default domain.
#[inline]
fn with_domain() -> Option<&'static Local> {
    current().filter(|local| local.smv().target.get() != Target::Ordinary)
}

#[inline]
unsafe fn allocate(thread: Caller, size: usize, align: usize, zeroed: bool) -> *mut c_void {
    match with_domain() {
        Some(local) => domain_malloc::malloc(local, size, align, zeroed),
        None => pointer(thread.allocate(size, align, zeroed)),
    }
}

#[inline]
fn pointer(object: Result<Object, Fault>) -> *mut c_void {
    match object {
        Ok(object) => with_exposed_provenance_mut(heap::address_of(&object)),
        Err(Fault::Full(_)) => {
            set_errno(libc::ENOMEM);
            null_mut()
        }
        Err(fault) => stop(format_args!("{fault}")),
    }
}

#[inline]
fn object(block: *mut c_void, function: &str) -> Object {
    engine::object_at(block.addr()).unwrap_or_else(|fault| {
        say(format_args!("{function}({block:p}): {fault}"));
        std::process::abort()
    })
}

#[inline]
pub unsafe fn malloc(size: usize, caller: usize) -> *mut c_void {
    match special_for(caller) {
        Some(thread) => allocate(thread, size, ALIGN, false),
        None => {
            if PROBED.load(Relaxed) == 1 {
                PROBED.store(2, Relaxed);
            }
            real!(malloc(size) -> *mut c_void)
        }
    }
}

pub unsafe fn calloc(count: usize, size: usize, caller: usize) -> *mut c_void {
    match special_for(caller) {
        Some(thread) => allocate(thread, count.saturating_mul(size), ALIGN, true),
        None => real!(calloc(count, size) -> *mut c_void),
    }
}

pub unsafe fn memalign(align: usize, size: usize, caller: usize) -> *mut c_void {
    match (special_for(caller), align.max(ALIGN).checked_next_power_of_two()) {
        (Some(thread), Some(align)) => allocate(thread, size, align, false),
        _ => real!(memalign(align, size) -> *mut c_void),
    }
}

pub unsafe fn posix_memalign(
    out: *mut *mut c_void,
    align: usize,
    size: usize,
    caller: usize,
) -> c_int {
    if special_for(caller).is_none() || !align.is_power_of_two() || align < size_of::<usize>() {
        return real!(posix_memalign(out, align, size) -> c_int);
    }
    let block = memalign(align, size, caller);
    if block.is_null() {
        return libc::ENOMEM;
    }
    out.write(block);
    0
}

#[inline]
pub unsafe fn free(block: *mut c_void) {
    if holds(block.addr()) {
        return domain_malloc::free(block);
    } else if !is_ours(block) {
        return real!(free(block) -> ());
    }
    // A forked child leaves its copy of the heap as it is.
    if let Some(thread) = engine::caller() {
        thread.free(&object(block, "free")).unwrap_or_else(|fault| stop(format_args!("{fault}")));
    }
}

pub unsafe fn realloc(block: *mut c_void, size: usize, caller: usize) -> *mut c_void {
    if block.is_null() {
        return malloc(size, caller);
    } else if holds(block.addr()) {
        return domain_malloc::realloc(block, size);
    } else if !is_ours(block) && (special_for(caller).is_none() || with_domain().is_some()) {
        // Other threads may know this block, so a default domain does not take it from them.
        return real!(realloc(block, size) -> *mut c_void);
    } else if size == 0 {
        free(block);
        return null_mut();
    } else if let Some(thread) = engine::caller().filter(|_| is_ours(block)) {
        heap::prefetch(block.addr());
        return pointer(thread.resize(&object(block, "realloc"), size));
    }
    relocate(block, size, caller)
}

/// Moves a block to where `caller` allocates now.
pub(super) unsafe fn relocate(block: *mut c_void, size: usize, caller: usize) -> *mut c_void {
    let moved = malloc(size, caller);
    if !moved.is_null() {
        moved.copy_from_nonoverlapping(block, size.min(usable_size(block)));
        if holds(moved.addr()) {
            libc::explicit_bzero(block, usable_size(block));
        }
        free(block);
    }
    moved
}

/// The size that was asked for, since collection and `export` look no further.
pub unsafe fn usable_size(block: *mut c_void) -> usize {
    if is_ours(block) {
        object(block, "malloc_usable_size").size as usize
    } else if holds(block.addr()) {
        domain_malloc::usable_size(block)
    } else {
        real!(malloc_usable_size(block) -> usize)
    }
}

/// Whether not all threads share `block` as ordinary memory.
pub(super) fn is_special(block: *const c_void) -> bool {
    is_ours(block) || holds(block.addr())
}

/// While the engine is off, another allocator may be using its addresses.
#[inline]
pub(super) fn is_ours(block: *const c_void) -> bool {
    is_persistent(block.addr()) && stage() != Stage::Off
}
