//! Frames: pages of shared memory for twins and other copies.
//!
//! They are reused, because getting a page from the kernel and giving it back costs ten times as
//! much as filling it. No lock is taken: the keeper frees frames too, after threads may have been killed.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use pmo::diff::Page;

use super::page::{at, within};
use crate::layout::{self, FRAMES, PAGES, table};
use crate::os::mapping;

/// How many free frames keep their memory for good.
const SPARE: u32 = 1024;

/// The number of a frame. None has 0.
pub(super) type Frame = u32;

table!(pub fn free_frames() -> Frames = layout::FREE_FRAMES);
// By free frame, the next one.
table!(fn frame_links() -> [AtomicU32; PAGES] = layout::FRAME_LINKS);

/// The top frame, and above it a count of changes, so that no stale link is ever installed.
struct Stack(AtomicU64);

impl Stack {
    fn replace_top(&self, new_top: impl Fn(Frame) -> Option<Frame>) -> Option<Frame> {
        let change = |old: u64| {
            Some((old | u64::from(u32::MAX)).wrapping_add(1) | u64::from(new_top(old as Frame)?))
        };
        self.0.fetch_update(AcqRel, Acquire, change).ok().map(|old| old as Frame)
    }

    fn push(&self, frame: Frame) {
        self.replace_top(|top| {
            frame_links()[frame as usize].store(top, Relaxed);
            Some(frame)
        });
    }

    fn pop(&self) -> Option<Frame> {
        self.replace_top(|top| (top != 0).then(|| frame_links()[top as usize].load(Relaxed)))
    }
}

#[repr(align(128))]
pub struct Frames {
    /// Free frames that have memory, about how many, and the fewest since they were last trimmed.
    warm: Stack,
    warm_count: AtomicU32,
    unneeded: AtomicU32,
    cold: Stack,
    /// The last frame that was ever used.
    last: AtomicU32,
}

impl Frames {
    /// Gives the kernel the memory of frames that were not needed since the last call.
    pub fn trim(&self) {
        let unneeded = self.unneeded.swap(self.warm_count.load(Relaxed), Relaxed);
        let mut frames: Vec<_> = (SPARE..unneeded).map_while(|_| self.take_warm()).collect();
        frames.sort_unstable();
        for run in frames.chunk_by(|a, b| a + 1 == *b) {
            let run = run[0] as usize..run[0] as usize + run.len();
            // SAFETY: the frames are free, and in neither stack.
            let _ = unsafe { mapping::advise(&within(FRAMES, &run), libc::MADV_REMOVE) };
        }
        frames.into_iter().rev().for_each(|frame| self.cold.push(frame));
    }

    fn take_warm(&self) -> Option<Frame> {
        let frame = self.warm.pop()?;
        let left = self.warm_count.fetch_sub(1, Relaxed) - 1;
        if left < self.unneeded.load(Relaxed) {
            self.unneeded.store(left, Relaxed);
        }
        Some(frame)
    }
}

#[inline(always)]
pub(super) fn pointer(frame: Frame) -> *mut Page {
    at(FRAMES, frame as usize)
}

/// A frame with a copy of `bytes`.
pub(super) fn copy_of(bytes: &Page) -> Frame {
    let frames = free_frames();
    let free = frames.take_warm().or_else(|| frames.cold.pop());
    let frame = free.unwrap_or_else(|| frames.last.fetch_add(1, Relaxed) + 1);
    // SAFETY: the frame is the caller's alone now.
    unsafe { pointer(frame).copy_from_nonoverlapping(bytes, 1) };
    frame
}

pub(super) fn free(frame: Frame) {
    let frames = free_frames();
    frames.warm_count.fetch_add(1, Relaxed);
    frames.warm.push(frame);
}
