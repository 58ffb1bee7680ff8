//! The engine's fixed addresses, which are the same in every process of a run.
//!
//! | From | What | Shared |
//! |---|---|---|
//! | `VIEW` | persistent memory as the program sees it | copy-on-write |
//! | `SHARED_VIEW` | what threads have published | yes |
//! | `FRAMES` | twins: owned pages as they were last published or refreshed | yes |
//! | `SHARED_TABLES` | control block, ring, versions of pages | yes, with the supervisor too |
//! | `PRIVATE_TABLES` | a thread's own state and the engine's stacks | no |
//! | `TOKENS` | tokens | as volatile memory |
//! | `DOMAIN_TABLES`, `DOMAINS` | the policy of views, and what domains allocate | as volatile memory |
//! | `ARENA` | the mappings that the program makes | as volatile memory |
//!
//! All of it is sparse. The accessors may be used only once `start` has mapped their tables.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use pmo::PAGE;
use pmo::heap::{BASE, BLOCK, CAPACITY};

use super::control::Control;
use super::local::Local;
use super::view::{Hot, PageState, Scratch};
use crate::commit::Ring;

const GIB: usize = 1 << 30;
const SIZE: usize = CAPACITY as usize;
pub const PAGES: usize = SIZE / PAGE;

/// Things that are used together lie at odd distances. At round ones they would fight for the same
/// entries of the first-level cache and of its way predictor, which doubles the cost of a diff.
const STAGGER: usize = 0x4b_7000;

const fn after(before: Range<usize>, size: usize) -> Range<usize> {
    before.end + STAGGER..before.end + STAGGER + size
}

pub const VIEW: Range<usize> = BASE as usize..BASE as usize + SIZE;
pub const SHARED_VIEW: Range<usize> = after(VIEW, SIZE);
pub const FRAMES: Range<usize> = after(SHARED_VIEW, SIZE);
pub const SHARED_TABLES: Range<usize> = after(FRAMES, 32 * GIB);
pub const PRIVATE_TABLES: Range<usize> = after(SHARED_TABLES, 16 * GIB);
pub const TOKENS: Range<usize> = after(PRIVATE_TABLES, 256 * GIB);
/// What the program must neither map nor unmap.
pub const ENGINE: Range<usize> = VIEW.start..DOMAINS.end;
pub const ARENA: Range<usize> = 0x3000_0000_0000..0x5000_0000_0000;
pub const DOMAINS: Range<usize> = ARENA.start - 4160 * GIB..ARENA.start - 64 * GIB;
pub const DOMAIN_TABLES: Range<usize> = DOMAINS.start - 128 * GIB..DOMAINS.start - 64 * GIB;
const _: () = assert!(TOKENS.end <= DOMAIN_TABLES.start);
/// The end of a process's addresses.
pub const TOP: usize = 1 << 47;

/// Where faults are handled, so that a thread whose stack is exhausted still gets its SIGSEGV.
pub const FAULT_STACK: Range<usize> = private(1) - (8 << 20)..private(1);
/// Where a thread stands while its own stack is being copied or shared.
pub const SIDE_STACK: Range<usize> = private(1) - (16 << 20)..FAULT_STACK.start;

/// Stored pages are read and verified this many at a time.
pub const CHUNK_PAGES: usize = 64;

const RING_WORDS: usize = 1 << 18;

#[inline(always)]
const fn shared(gib: usize) -> usize {
    SHARED_TABLES.start + gib * (GIB + STAGGER)
}

#[inline(always)]
const fn private(gib: usize) -> usize {
    PRIVATE_TABLES.start + gib * (GIB + STAGGER)
}

#[inline(always)]
fn table<T>(address: usize, count: usize) -> &'static [T] {
    // SAFETY: the tables are mapped for good and do not overlap, and their types, which change only
    // through cells and atomics, are valid as all zeros.
    unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), count) }
}

#[inline(always)]
pub fn control() -> &'static Control {
    const { assert!(size_of::<Control>() <= GIB) };
    &table(shared(0), 1)[0]
}

#[inline(always)]
pub fn ring() -> Ring<'static> {
    Ring { cursors: &control().cursors, words: table::<AtomicU64>(shared(1), RING_WORDS) }
}

/// By chunk, whether the shared view has been filled from the store.
pub fn filled() -> &'static [AtomicU8] {
    table(shared(2), PAGES / CHUNK_PAGES)
}

/// By block, whether the allocator has read what starts there.
#[inline(always)]
pub fn adopted() -> &'static [AtomicU8] {
    table(shared(3), (CAPACITY / BLOCK) as usize)
}

/// By block, whether a thread writes it directly in the shared view.
pub fn direct_blocks() -> &'static [AtomicU8] {
    table(shared(10), (CAPACITY / BLOCK) as usize)
}

#[inline(always)]
pub fn page_states() -> &'static [PageState] {
    table(shared(11), PAGES)
}

/// By free frame, the next one.
pub fn frame_links() -> &'static [AtomicU32] {
    table(shared(28), PAGES)
}

#[inline(always)]
pub fn local() -> &'static Local {
    &table(private(0), 1)[0]
}

/// Gives this process the state of a thread that has done nothing yet.
///
/// # Safety
///
/// No reference from [`local`] may be in use.
pub unsafe fn renew_local(local: Local) {
    // SAFETY: the place is mapped, and the caller vouches that it is not borrowed.
    unsafe { std::ptr::with_exposed_provenance_mut::<Local>(private(0)).write(local) };
}

/// The private tables that describe the view.
pub const VIEW_TABLES: Range<usize> = private(1)..PRIVATE_TABLES.end;

/// By chunk, whether this process may read it.
pub fn opened() -> &'static [AtomicU8] {
    table(private(1), PAGES / CHUNK_PAGES)
}

/// By page, whether this process owns it.
#[inline(always)]
pub fn ownership() -> &'static [AtomicU8] {
    table(private(2), PAGES)
}

/// By owned page, the version that its twin matches. For one that was given up, when it last changed.
#[inline(always)]
pub fn twin_versions() -> &'static [Cell<u32>] {
    table(private(3), PAGES)
}

/// By owned page that this thread has not claimed, the frame with its twin.
#[inline(always)]
pub fn twin_frames() -> &'static [Cell<u32>] {
    table(private(11), PAGES)
}

/// Room for the list of owned pages.
#[inline(always)]
pub fn hot_pages() -> &'static [Cell<Hot>] {
    table(private(5), PAGES)
}

#[inline(always)]
pub fn scratch() -> &'static Cell<Scratch> {
    &table(private(10), 1)[0]
}

/// Whether `address` is in persistent memory.
#[inline(always)]
pub fn is_persistent(address: usize) -> bool {
    VIEW.contains(&address)
}

/// Whether two ranges have a byte in common.
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}
