//! Signals, for threads that the kernel takes for processes.
//!
//! The engine's handler is installed for every signal, and looks the program's action up in a shared
//! table. A signal for the whole program goes to the supervisor, whose id is the program's; from
//! there it goes into a shared queue, and a thread that accepts it is rung. The program's mask is
//! kept in [`State`]: the kernel's never has the three signals that the engine needs.

mod handler;
mod kernel;
mod pending;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub use handler::{Context, install, uninstall};
pub use kernel::{
    Action, Info, deaf, die_of, ring_doorbell, set_action, set_mask, set_stack, wait_for,
};
pub use pending::Pending;

use super::layout::{SIDE_STACK, control};
use super::local::Local;
use super::sys::input;
use crate::commit::Key;

/// glibc reserves this signal for having all threads make a system call, so programs leave it alone.
pub const DOORBELL: i32 = 33;
/// The signal of `pthread_cancel`.
const CANCEL: i32 = 32;

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The signals that are never really blocked.
pub const RESERVED: u64 = bit(libc::SIGSEGV) | bit(libc::SIGSYS) | bit(DOORBELL);
pub const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

/// The signals that can have an action.
pub fn catchable() -> impl Iterator<Item = i32> {
    (1..=64).filter(|&signal| bit(signal) & UNBLOCKABLE == 0)
}

/// The program's actions, by signal.
#[derive(Clone, Copy)]
pub struct Actions(pub [Action; 65]);

/// One thread's signal state, as the program sees it.
#[derive(Default)]
pub struct State {
    mask: AtomicU64,
    /// The alternate stack that it asked for: base, flags and size. Handlers do not run on it.
    pub stack: Cell<[usize; 3]>,
    /// Signals that it reads from a `signalfd`.
    pub watched: Cell<u64>,
    /// A child of `vfork` has actions of its own.
    pub own_actions: Cell<Option<Actions>>,
    /// glibc's request to change the thread's identity, if it came in a critical stretch.
    from_glibc: Cell<Option<Info>>,
    /// How many handlers have run, and how many of those without `SA_RESTART`.
    handled: AtomicU32,
    unrestarted: AtomicU32,
    /// How many signals have arrived, the engine's and ignored ones too.
    rings: AtomicU32,
    /// Regions that the thread was ordered to see. More than one can arrive before it can obey.
    refreshes: [AtomicU64; 8],
    refresh_due: AtomicBool,
}

impl State {
    pub fn mask(&self) -> u64 {
        self.mask.load(Relaxed)
    }

    /// For a new thread, whose slot already says what it accepts.
    pub fn inherit_mask(&self, mask: u64) {
        self.mask.store(mask, Relaxed);
    }

    /// A count that changes when a handler interrupts a call, which may be a `restartable` one.
    pub fn interruptions(&self, restartable: bool) -> u32 {
        if restartable { &self.unrestarted } else { &self.handled }.load(Relaxed)
    }

    /// A count that changes when any signal arrives.
    pub fn rings(&self) -> u32 {
        self.rings.load(Relaxed)
    }

    /// Has the thread acquire as soon as it is outside any critical stretch.
    pub fn ask_refresh(&self, key: Key) {
        let oldest = self.refreshes.iter().min_by_key(|known| known.load(Relaxed));
        oldest.inspect(|place| place.store(key, Relaxed));
        self.refresh_due.store(true, Relaxed);
    }
}

impl Local {
    /// Lends the actions that hold for this thread.
    pub fn with_actions<R>(&self, work: impl FnOnce(&mut Actions) -> R) -> R {
        if self.slot.get().is_some() {
            return control().actions.with(work);
        }
        let mut actions = self.signals.own_actions.get().expect("a child of vfork has actions");
        let result = work(&mut actions);
        self.signals.own_actions.set(Some(actions));
        result
    }

    /// Changes the program's mask. The caller sees to the kernel's.
    pub fn note_mask(&self, mask: u64) {
        self.signals.mask.store(mask & !UNBLOCKABLE, Relaxed);
        self.accept(!mask | self.signals.watched.get());
    }

    /// Says which of the whole program's signals this thread takes now, and takes one that waits.
    pub fn accept(&self, signals: u64) {
        if let Some(slot) = self.slot() {
            slot.accepts.store(signals, SeqCst);
            control().pending.reconsider(self, signals);
        }
    }
}

/// Does what was put off during a critical stretch that has just ended.
#[cold]
#[inline(never)]
pub fn catch_up(local: &Local) {
    attend(local);
    // No handler of the program may run on the side stack, which is left by restoring a mask.
    if !SIDE_STACK.contains(&input(&local)) {
        set_mask(local.signals.mask() & !RESERVED);
    }
}

/// Does what the doorbell asks for and cannot do in a critical stretch.
fn attend(local: &Local) {
    local.put_off.store(false, Relaxed);
    local.enter();
    local.close_due_batch();
    // A child between `vfork` and `exec` may have inherited the flag, but the twins are its parent's.
    if local.signals.refresh_due.swap(false, Relaxed) && local.slot().is_some() {
        local.signals.refreshes.iter().for_each(|key| local.acquire(key.swap(0, Relaxed)));
    }
    if let Some(slot) = local.slot() {
        control().pending.reconsider(local, slot.accepts.load(Relaxed));
    }
    local.leave();
    local.signals.from_glibc.take().inspect(|info| info.queue_here(local.pid.get()));
}
