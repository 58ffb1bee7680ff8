//! Debts: releases that publish nothing until another thread wants the token.
//!
//! The releasing thread leaves a note in the token. Whoever takes the token next, and finds another
//! thread's note, has that thread publish first. One publication pays all of a thread's notes.

use super::{Key, Ring, Trail};
use crate::wait::{AcqRel, Acquire, AtomicU32, Notifier, Park, Relaxed, Release};

/// The debtor's slot, above a serial number that is never 0. When that comes round again an old note
/// passes for an open one, which costs a needless publication.
pub type Note = u32;

pub const NO_NOTE: Note = 0;
const SERIAL_BITS: u32 = 17;

pub fn debtor_of(note: Note) -> u32 {
    note >> SERIAL_BITS
}

/// One thread's debt. The next thread in its slot carries it on.
#[derive(Default)]
pub struct Debt {
    /// The note that has yet to be paid, if any.
    open: AtomicU32,
    serial: AtomicU32,
    is_called_in: AtomicU32,
    /// The region of the last payment, which depends on those of all before.
    trail: Trail,
    paid: Notifier,
}

impl Debt {
    /// For the thread in `slot`, which has no open note.
    pub fn incur(&self, slot: u32) -> Note {
        let serial = self.serial.load(Relaxed) % ((1 << SERIAL_BITS) - 1) + 1;
        self.serial.store(serial, Relaxed);
        let note = slot << SERIAL_BITS | serial;
        self.open.store(note, Release);
        note
    }

    /// For the debtor, which has published all as region `key`.
    pub fn pay(&self, key: Key) {
        self.trail.set(key);
        self.open.store(NO_NOTE, Release);
        self.paid.notify();
    }

    /// For the debtor: whether someone has asked it to pay since the last call.
    pub fn take_call(&self) -> bool {
        self.is_called_in.swap(0, AcqRel) != 0
    }

    pub fn last_payment(&self) -> Key {
        self.trail.get()
    }

    pub fn open_note(&self) -> Note {
        self.open.load(Acquire)
    }

    /// Waits until `note` is paid, and returns what its holder depends on. `ask` alerts the debtor.
    pub fn collect(&self, note: Note, park: &impl Park, ask: impl FnOnce()) -> Key {
        if note != NO_NOTE && self.open_note() == note {
            self.is_called_in.swap(1, AcqRel);
            ask();
            let _ = self.paid.until(park, || self.open_note() != note);
        }
        self.last_payment()
    }
}

/// A token's place for a note, beside its trail.
#[derive(Default)]
pub struct Pledge(AtomicU32);

impl Pledge {
    #[inline(always)]
    pub fn note(&self) -> Note {
        self.0.load(Acquire)
    }

    /// Fails if another thread's note is here, as that of a second reader may be.
    #[inline(always)]
    pub fn leave(&self, note: Note) -> bool {
        let old = self.note();
        old == note
            || (old == NO_NOTE || debtor_of(old) == debtor_of(note))
                && self.0.compare_exchange(old, note, AcqRel, Acquire).is_ok()
    }

    /// Exchanges `note`, which was paid by region `key`, for a place in the token's trail.
    pub fn redeem(&self, note: Note, key: Key, ring: &Ring<'_>, trail: &Trail) {
        trail.add(ring, key);
        let _ = self.0.compare_exchange(note, NO_NOTE, Release, Relaxed);
    }
}
