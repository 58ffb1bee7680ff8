//! The door through which shared threads enter sections, and which a commit closes.
//!
//! A thread announces itself and then looks at the door; the closer shuts the door and then looks at
//! the threads. The fence between the two steps is free for the thread, and dear for the closer.

use crate::wait::{
    ALL, Acquire, AtomicU32, Notifier, Relaxed, Release, SeqCst, fence, heavy_fence, light_fence,
    sleep, wake,
};

const OPEN: u32 = 0;
const CLOSED: u32 = 1;
const AWAITED: u32 = 2;

/// | Word | Meaning |
/// |---|---|
/// | `OPEN` | threads come and go |
/// | `CLOSED` | only a thread that is inside may go deeper |
/// | `AWAITED` | closed, and a thread waits for it to open |
#[derive(Default)]
#[repr(align(128))]
pub struct Door {
    word: AtomicU32,
    /// Notified when a thread begins to wait.
    pub awaited: Notifier,
}

/// One thread's way in. It is inside while the two counts differ.
#[derive(Default)]
pub struct Pass {
    /// How often it has entered, less how often it has left. Only its thread changes this.
    depth: AtomicU32,
    /// How often another thread has left in its place, by unlocking its mutex.
    left_by_others: AtomicU32,
}

impl Pass {
    /// For its own thread.
    #[inline(always)]
    pub fn is_inside(&self) -> bool {
        self.depth.load(Relaxed) != self.left_by_others.load(Relaxed)
    }

    /// For the closer. Once this is true, the thread stays out until the door opens.
    pub fn is_out(&self) -> bool {
        let left_by_others = self.left_by_others.load(Acquire);
        // Pairs with the fence in `Door::wait`.
        fence(SeqCst);
        self.depth.load(Acquire) == left_by_others
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.depth.store(self.depth.load(Relaxed).wrapping_sub(1), Release);
    }

    /// Leaves once on behalf of its thread, which must be inside.
    pub fn leave_for(&self) {
        self.left_by_others.fetch_add(1, Release);
    }
}

impl Door {
    #[inline(always)]
    pub fn enter(&self, pass: &Pass) {
        let depth = pass.depth.load(Relaxed);
        loop {
            pass.depth.store(depth.wrapping_add(1), Relaxed);
            light_fence();
            if self.word.load(Acquire) == OPEN || !self.wait(pass, depth) {
                return;
            }
        }
    }

    /// Steps back and waits, unless the thread was inside already. Says whether it did.
    #[cold]
    fn wait(&self, pass: &Pass, depth: u32) -> bool {
        fence(SeqCst);
        if depth != pass.left_by_others.load(Relaxed) {
            return false;
        }
        pass.depth.store(depth, Release);
        if self.word.compare_exchange(CLOSED, AWAITED, Relaxed, Relaxed).is_ok() {
            self.awaited.notify();
        }
        sleep(&self.word, AWAITED);
        true
    }

    /// There must be one closer. It then waits until each pass [is out](Pass::is_out).
    pub fn close(&self) {
        self.word.swap(CLOSED, Relaxed);
        heavy_fence();
    }

    pub fn is_awaited(&self) -> bool {
        self.word.load(Relaxed) == AWAITED
    }

    pub fn open(&self) {
        if self.word.swap(OPEN, Release) == AWAITED {
            wake(&self.word, ALL);
        }
    }
}
