//! The `malloc` family, for a thread with a default domain and for blocks of domains.

use std::ffi::c_void;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use super::{malloc, set_errno};
use crate::heap::ALIGN;
use crate::isolated::smv::{Refusal, heap};
use crate::isolated::state::{Local, current};
use crate::os::say;

/// Never falls back to memory that others can reach.
#[inline(never)]
pub(super) unsafe fn malloc(local: &Local, size: usize, align: usize, zeroed: bool) -> *mut c_void {
    let domain = heap::domain_for(local, local.smv().target.get());
    match domain.and_then(|domain| heap::allocate(local, domain, size, align)) {
        Ok((address, is_zero)) => {
            let block = with_exposed_provenance_mut::<c_void>(address);
            block.write_bytes(0, if zeroed && !is_zero { size } else { 0 });
            block
        }
        Err(refusal) => refuse("malloc", refusal),
    }
}

/// The `malloc` family has no other way to give a cause.
#[cold]
fn refuse(function: &str, refusal: Refusal) -> *mut c_void {
    if refusal != Refusal::Full {
        say(format_args!("{function} refused: {refusal}"));
    }
    set_errno(libc::ENOMEM);
    null_mut()
}

/// A forked child leaves its copy of a domain as it is.
#[inline(never)]
pub(super) fn free(block: *mut c_void) {
    if let Some(Err(refusal)) = current().map(|local| heap::free(local, block.addr())) {
        say(format_args!("free refused: {refusal}"));
    }
}

/// A block stays in its domain, whatever the thread's default is.
#[inline(never)]
pub(super) unsafe fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    if size == 0 {
        free(block);
        return null_mut();
    }
    let Some(local) = current() else { return malloc::relocate(block, size, malloc::PROGRAM) };
    let moved = heap::block_at(block.addr()).and_then(|old| {
        let domain = heap::domain_for_successor(local, old.domain)?;
        if domain == old.domain && (old.size / 2..=old.size).contains(&size) {
            return Ok(block);
        }
        let moved =
            with_exposed_provenance_mut::<c_void>(heap::allocate(local, domain, size, ALIGN)?.0);
        moved.copy_from_nonoverlapping(block, size.min(old.size));
        free(block);
        Ok(moved)
    });
    moved.unwrap_or_else(|refusal| refuse("realloc", refusal))
}

pub(super) fn usable_size(block: *mut c_void) -> usize {
    heap::block_at(block.addr()).map_or(0, |block| block.size)
}
