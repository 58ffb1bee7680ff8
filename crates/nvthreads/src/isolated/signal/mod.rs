//! Signals, for threads that the kernel takes for processes.
//!
//! The engine's handler is installed for every signal, and looks the program's action up in a shared
//! table. A signal for the whole program goes to the supervisor, whose id is the program's; from
//! there it goes into a shared queue, and a thread that accepts it gets the doorbell. The program's mask is
//! kept in [`State`]: the kernel's never has the three signals that the engine needs.

#![allow(unsafe_code)]

mod pending;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use pending::Pending;

use super::state::Local;
use crate::commit::Key;
use crate::layout::{self, table};
use crate::os::signal::{Action, Info, UNBLOCKABLE, catchable, set_action};
use crate::token::Locked;

/// The program's actions, by signal.
#[derive(Clone, Copy)]
pub struct Actions(pub [Action; 65]);

pub struct Table {
    pub actions: Locked<Actions>,
    pub pending: Pending,
}

table!(pub fn signal_table() -> Table = layout::SIGNALS);

/// One thread's signal state, as the program sees it.
#[derive(Default)]
pub struct State {
    pub mask: AtomicU64,
    /// The alternate stack that it asked for: base, flags and size. Handlers do not run on it.
    pub stack: Cell<[usize; 3]>,
    /// Signals that it reads from a `signalfd`.
    pub watched: Cell<u64>,
    /// A child of `vfork` has actions of its own.
    pub own_actions: Cell<Option<Actions>>,
    /// glibc's request to change the thread's identity, if it came in a critical stretch.
    pub from_glibc: Cell<Option<Info>>,
    /// How many handlers have run, and how many of those without `SA_RESTART`.
    pub handled: AtomicU32,
    pub unrestarted: AtomicU32,
    /// How many signals have arrived, the engine's and ignored ones too.
    pub arrivals: AtomicU32,
    /// Regions that the thread was ordered to see. More than one can arrive before it can obey.
    pub refreshes: [AtomicU64; 8],
    pub refresh_due: AtomicBool,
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
    pub fn arrivals(&self) -> u32 {
        self.arrivals.load(Relaxed)
    }

    /// Has the thread acquire as soon as it is outside any critical stretch.
    pub fn ask_refresh(&self, key: Key) {
        let oldest = self.refreshes.iter().min_by_key(|known| known.load(Relaxed));
        oldest.inspect(|place| place.store(key, Relaxed));
        self.refresh_due.store(true, Relaxed);
    }
}

impl Local {
    table!(pub fn signals(&self) -> State = layout::OWN_SIGNALS);

    /// Lends the actions that hold for this thread.
    pub fn with_actions<R>(&self, work: impl FnOnce(&mut Actions) -> R) -> R {
        if self.slot.get().is_some() {
            return signal_table().actions.with(work);
        }
        let mut actions = self.signals().own_actions.get().expect("a child of vfork has actions");
        let result = work(&mut actions);
        self.signals().own_actions.set(Some(actions));
        result
    }

    /// Changes the program's mask. The caller sees to the kernel's.
    pub fn note_mask(&self, mask: u64) {
        self.signals().mask.store(mask & !UNBLOCKABLE, Relaxed);
        self.accept(!mask | self.signals().watched.get());
    }

    /// Says which of the whole program's signals this thread takes now, and takes one that waits.
    pub fn accept(&self, signals: u64) {
        if let Some(slot) = self.slot() {
            slot.accepts.store(signals, SeqCst);
            signal_table().pending.reconsider(self, signals);
        }
    }
}

/// Gives the kernel those of the program's actions that `wanted` selects.
pub fn uninstall(actions: &Actions, wanted: impl Fn(i32, &Action) -> bool) {
    for signal in catchable().filter(|&signal| wanted(signal, &actions.0[signal as usize])) {
        // SAFETY: the program asked for this action.
        unsafe { set_action(signal, Some(&actions.0[signal as usize])) };
    }
}
