//! What each process of a run has for itself, and the critical stretches that guard it.
//!
//! In a critical stretch no handler of the program runs: a signal that arrives is put off until the
//! stretch ends. So the engine's state is never seen half changed, and its locks are never re-entered.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};

use crate::layout::{self, table};
use crate::settings::{Stage, stage};

/// The calling thread, if it is one that the engine runs.
#[inline(always)]
pub fn current() -> Option<&'static Local> {
    (stage() == Stage::Running).then(local).filter(|local| local.slot.get().is_some())
}

table!(pub fn local() -> Local = layout::LOCAL);

/// Gives a part of the thread's state its initial value.
///
/// # Safety
///
/// No reference to that part may be in use.
pub unsafe fn renew<T: Default>(part: fn(&Local) -> &T) {
    let address = std::ptr::from_ref(part(local())).addr();
    // SAFETY: the place is mapped, and the caller vouches that it is not borrowed.
    unsafe { std::ptr::with_exposed_provenance_mut::<T>(address).write(T::default()) };
}

/// Each other part of the engine adds its own state of the thread, as a method.
#[derive(Default)]
pub struct Local {
    /// `None` in a child that is between `vfork` and `exec`.
    pub slot: Cell<Option<u32>>,
    /// The kernel's id of this process.
    pub pid: Cell<i32>,
    depth: AtomicU32,
    /// Something was put off during the current critical stretch.
    pub put_off: AtomicBool,
    /// Does what was put off. It is called when the outermost stretch ends.
    pub catch_up: Cell<Option<fn(&Local)>>,
    /// The word to clear when the thread ends, for `pthread_join`.
    pub clear_on_exit: Cell<usize>,
    /// How many ranges had been opened for a first write when a fault last looked for one in vain.
    pub openings_seen: Cell<u64>,
    /// The pages below the thread's stack, which only this process protects.
    pub guard: RefCell<Range<usize>>,
}

impl Local {
    /// Runs `work` as a critical stretch. It must not wait for the program, nor unwind.
    #[inline(always)]
    pub fn critical<R>(&self, work: impl FnOnce() -> R) -> R {
        self.enter();
        let result = work();
        self.leave();
        result
    }

    #[inline(always)]
    pub fn enter(&self) {
        self.depth.store(self.depth.load(Relaxed) + 1, Relaxed);
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    pub fn leave(&self) {
        compiler_fence(SeqCst);
        let depth = self.depth.load(Relaxed) - 1;
        self.depth.store(depth, Relaxed);
        compiler_fence(SeqCst);
        if self.put_off.load(Relaxed) && depth == 0 {
            self.catch_up.get().inspect(|catch_up| catch_up(self));
        }
    }

    /// Ends all critical stretches without catching up, in a process that takes no signals yet.
    pub fn abandon(&self) {
        self.depth.store(0, Relaxed);
    }

    pub fn is_critical(&self) -> bool {
        self.depth.load(Relaxed) > 0
    }
}
