//! The mirror: a copy of Rust's roots in volatile memory, which all threads see alike.
//!
//! Safe code can pass a reference to another thread in ways that the engine never learns of, so no
//! reference may point into a thread's own copy of persistent memory. Guards lend the mirror instead,
//! and what one has changed is written through before its lock is released. The pages of a large value
//! are watched, so that only those which were written are compared.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::{Mutex, OnceLock, PoisonError};

use pmo::PAGE;

use super::state::{Local, Use, world};
use super::tracking;
use super::volatile::Space;
use crate::layout::WORKING;
use crate::os::{Errno, Outcome, PRIVATE, READ_WRITE, mapping, stop};

/// A smaller value is compared whole.
const WATCHED_FROM: usize = 32 << 10;
/// Comparing this much in vain costs about what it does to watch pages again, and to open them.
const TOLERATED: usize = 4 << 20;
/// The most that Rust can align a type to.
const ALIGNMENT: usize = 1 << 29;

/// Where the mirror of persistent memory starts.
static START: OnceLock<usize> = OnceLock::new();
/// The addresses of the roots that it has.
static LOADED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

thread_local! {
    static COMPARED_IN_VAIN: Cell<usize> = const { Cell::new(0) };
}

#[inline]
pub fn contains(address: usize) -> bool {
    START.get().is_some_and(|&start| address.wrapping_sub(start) < WORKING.len())
}

/// The address at which the mirror has the persistent `object`.
pub fn load(local: &Local, object: Range<usize>) -> usize {
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    let start = START.get_or_init(|| {
        let room = mapping::arguments(&(0..WORKING.len() + ALIGNMENT), READ_WRITE, PRIVATE, -1, 0);
        in_space(local, |space| space.mmap(room)).next_multiple_of(ALIGNMENT)
    });
    let mirrored = |address: usize| address - WORKING.start + start;
    if loaded.insert(object.start) {
        for part in tracking::used_parts(local, &object) {
            // SAFETY: both are mapped, and nobody has a reference to the object yet.
            unsafe {
                pointer::<u8>(mirrored(part.start)).copy_from(pointer(part.start), part.len())
            };
        }
        watch(local, &(mirrored(object.start)..mirrored(object.end)));
    }
    mirrored(object.start)
}

/// Brings the changes to `value`, which is in the mirror, into persistent memory. If `is_still`, no
/// thread can be writing it.
#[inline]
pub fn write_through(local: &Local, value: &Range<usize>, is_still: bool) {
    if value.len() < WATCHED_FROM {
        copy_changes(value);
        return;
    }
    let (mut rest, mut in_vain) = (value.clone(), COMPARED_IN_VAIN.get());
    while let Some(part) = next_written(local, &rest) {
        in_vain += copy_changes(&part);
        rest.start = part.end;
    }
    if in_vain >= TOLERATED && is_still {
        watch(local, value);
        in_vain = 0;
    }
    COMPARED_IN_VAIN.set(in_vain);
}

fn next_written(local: &Local, range: &Range<usize>) -> Option<Range<usize>> {
    let is_written =
        |(part, usage): &(Range<usize>, Use)| *usage != Use::Watched && !part.is_empty();
    local.critical(|| world().with(|areas| areas.within(range).find(is_written))).map(|it| it.0)
}

/// Returns how many bytes were in pages without a change.
fn copy_changes(part: &Range<usize>) -> usize {
    let (mirror, mut at, mut unchanged) = (*START.get().expect("a root was loaded"), part.start, 0);
    while at < part.end {
        let length = part.end.min((at + 1).next_multiple_of(PAGE)) - at;
        let (from, to) = (pointer(at), pointer(at - mirror + WORKING.start));
        // SAFETY: both are mapped, and no reference points at the persistent bytes.
        unsafe {
            match libc::memcmp(from, to, length) {
                0 => unchanged += length,
                _ => _ = libc::memcpy(to, from, length),
            }
        }
        at += length;
    }
    unchanged
}

/// Pages that `value` shares with its neighbours stay as they are.
fn watch(local: &Local, value: &Range<usize>) {
    if value.len() >= WATCHED_FROM {
        let pages = value.start.next_multiple_of(PAGE)..value.end / PAGE * PAGE;
        in_space(local, |space| space.watch(&pages));
    }
}

fn in_space(local: &Local, work: impl FnOnce(&mut Space<'_>) -> Outcome) -> usize {
    local.critical(|| Space::with(local, work)).unwrap_or_else(|Errno(errno)| {
        stop(format_args!(
            "cannot map a root (errno {errno}): out of memory, or at vm.max_map_count"
        ))
    })
}
