//! Lazy releases: a lock that no other thread wants is let go without comparing a page.
//!
//! The thread has a debt then, which it pays by publishing: when another thread takes one of those
//! locks, when it makes a system call, and at its first release in a new epoch. A payment between two
//! releases shows an unfinished region, which the next outermost unlock finishes. `arrears` is about
//! a thread that comes to no such unlock.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::Wait;
use super::credit::Credit;
use crate::commit::{Key, NO_NOTE, Note, Pledge, Trail, debtor_of};
use crate::isolated::state::{Local, Slot, control, ring, threads};
use crate::layout::{self, table};
use crate::os::signal::send_doorbell;
use crate::settings::settings;
use crate::wait::Park;

/// A thread that owns this many pages takes long to pay: about a microsecond for each.
const MANY_PAGES: u32 = 256;

#[derive(Default)]
pub struct Lazy {
    /// The open note, and the epoch in which tokens may still get it.
    note: Cell<Note>,
    epoch: Cell<Option<u64>>,
    /// How many releases have left that note.
    spared: Cell<u64>,
    /// How many of the commit points since the last commit were lazy.
    pub(super) passed: Cell<u64>,
    /// The next release must be eager.
    insists: Cell<bool>,
    /// It paid on demand while the keeper was congested, and incurs no debt until that is over. Two
    /// threads could else go on forever, each finishing a region that has seen the other's next one.
    is_barred: Cell<bool>,
    credit: Credit,
    pub(super) watch: super::arrears::Watch,
}

impl Local {
    table!(pub fn lazy(&self) -> Lazy = layout::LAZY);

    #[inline(always)]
    pub(super) fn has_debt(&self) -> bool {
        self.lazy().note.get() != NO_NOTE
    }

    /// A lock is about to be let go. Unless this returns true, the caller must release.
    #[inline(always)]
    pub(super) fn unlocks_lazily(&self, pledge: &Pledge) -> bool {
        self.critical(
            #[inline(always)]
            || {
                let (lazy, commits) = (self.lazy(), self.count_unlock());
                let is_lazy = (lazy.epoch.get() == Some(ring().epoch())
                    || self.incur_debt(commits))
                    && !(commits && self.has_shown())
                    && pledge.leave(lazy.note.get());
                if is_lazy {
                    lazy.spared.update(|releases| releases + 1);
                    if commits && lazy.passed.replace(lazy.passed.get() + 1) == 0 {
                        self.fall_behind();
                    }
                }
                is_lazy
            },
        )
    }

    /// Whether other threads may depend on the current region, and so wait for its end.
    #[inline(always)]
    fn has_shown(&self) -> bool {
        self.holdings().region.borrow().is_open()
    }

    #[inline(never)]
    fn incur_debt(&self, commits: bool) -> bool {
        let (lazy, holdings, epoch) = (self.lazy(), self.holdings(), ring().epoch());
        if !lazy.credit.earn(self.tracker().owned(), epoch) {
            return false;
        }
        lazy.is_barred.update(|is_barred| is_barred && control().congested.load(Relaxed));
        let must_publish = self.has_debt()
            || lazy.insists.get()
            || lazy.is_barred.get()
            || commits && self.has_shown()
            || holdings.sync_at_end.get()
            || holdings.after_loading.get().is_some()
            || control().auditors.load(SeqCst) > 0;
        let is_allowed = settings().allows_debts() && control().ready.load(Relaxed);
        let Some(slot) = self.slot.get().filter(|_| is_allowed && !must_publish) else {
            return false;
        };
        threads().slot(slot).owned.store(self.tracker().owned() as u32, Relaxed);
        lazy.note.set(threads().slot(slot).debt.incur(slot));
        lazy.epoch.set(Some(epoch));
        true
    }

    /// Makes the next release eager.
    pub fn insist(&self) {
        self.lazy().insists.set(true);
        self.lazy().epoch.set(None);
    }

    /// All that the thread has stored was published as region `key`.
    #[inline]
    pub(super) fn note_published(&self, key: Key) {
        let lazy = self.lazy();
        lazy.insists.set(false);
        if lazy.note.replace(NO_NOTE) != NO_NOTE {
            lazy.epoch.set(None);
            lazy.credit.save(lazy.spared.take(), self.tracker().owned());
            self.slot().inspect(|slot| slot.debt.pay(key));
        }
    }

    /// About how long another thread would take to pay `note`, if that is long and the caller can
    /// wait without holding anyone up.
    #[inline]
    pub(super) fn dear_payment(&self, note: Note) -> Option<Duration> {
        if note == self.lazy().note.get() || self.holds_locks() {
            return None;
        }
        let debtor = threads().slot(debtor_of(note));
        let owned = debtor.owned.load(Relaxed);
        let is_dear = owned >= MANY_PAGES && debtor.debt.open_note() == note;
        is_dear.then(|| Duration::from_micros(owned.into()))
    }

    /// Call with a token just taken, before reading its trail.
    #[inline]
    pub(super) fn redeem(&self, pledge: &Pledge, trail: &Trail) {
        let note = pledge.note();
        if note != NO_NOTE && note != self.lazy().note.get() {
            let key = collect(threads().slot(debtor_of(note)), note, &Wait::FOREVER);
            self.critical(|| pledge.redeem(note, key, &ring(), trail));
        }
    }

    /// A lock was taken that another thread held last.
    #[inline]
    pub(super) fn note_handover(&self) {
        self.critical(|| self.lazy().credit.hand_over(self.tracker().owned()));
    }

    /// For the gate, which must not have been entered from a critical stretch. A thread may stay in
    /// the kernel for long, where it cannot always be asked.
    #[inline]
    pub fn before_call(&self) {
        self.lazy().credit.call(self.tracker().owned());
        // A reminder must not end a direct mapping between readying a buffer and using it.
        if self.has_debt() || self.lazy().passed.get() > 0 && self.tracker().has_direct_pages() {
            self.pay();
        }
    }

    /// Does what the doorbell was sent for, in a critical stretch.
    pub fn answer_creditors(&self) {
        let Some(slot) = self.slot() else { return };
        if slot.debt.take_call() && self.has_debt() {
            self.pay();
            self.lazy().credit.call_in(self.tracker().owned());
            self.lazy().is_barred.set(control().congested.load(Relaxed));
        }
        if slot.arrears.is_reminded() {
            self.answer_reminder(slot);
        }
    }
}

#[inline(never)]
pub(super) fn collect(debtor: &Slot, note: Note, park: &impl Park) -> Key {
    debtor.debt.collect(note, park, || send_doorbell(debtor.pid.load(Relaxed)))
}
