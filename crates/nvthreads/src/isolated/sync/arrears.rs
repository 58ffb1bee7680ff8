//! Committing for a thread that has passed commit points lazily, and comes to no other.
//!
//! Nothing tells the stores before its last unlock from those after it. While it goes on storing, it
//! may be half way through a step, so its region stays unfinished. Once it has come to rest with no
//! lock held, the region ends there.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::lazy::collect;
use crate::commit::{NO_NOTE, NONE};
use crate::isolated::state::{Local, Slot, control, ring, threads};
use crate::os::signal::send_doorbell;
use crate::os::sys;
use crate::wait::Forever;
use crate::wait::futex::{self, Deadline};

/// A thread is at rest when it has waited, or has run, for this long without a store. Time in which
/// it only lacked a processor does not count.
const REST: Duration = Duration::from_millis(20);
const CLOCKS: [fn() -> Duration; 2] = [|| sys::now(libc::CLOCK_MONOTONIC), sys::processor_time];

/// For each so many owned pages, the first reminder comes an epoch later: answering it compares them.
const PAGES_PER_EPOCH: usize = 4096;

/// How long a checkpoint waits for threads that it does not depend on.
const COURTESY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Watch {
    /// By each of the clocks, when changes were last found.
    changed: Cell<[Duration; 2]>,
    /// How many epochs pass before the next reminder. It doubles while the thread is busy.
    respite: Cell<u64>,
    is_waiting: Cell<bool>,
}

impl Local {
    /// The first commit point since the last commit was passed lazily.
    #[inline(never)]
    pub(super) fn fall_behind(&self) {
        let (epoch, delay) = (ring().epoch(), self.tracker().owned() / PAGES_PER_EPOCH);
        self.lazy().watch.respite.set(0);
        // A jump out of a signal handler may have left this set.
        self.note_waiting(false);
        self.slot().inspect(|slot| slot.arrears.begin(epoch, epoch + 1 + delay as u64));
    }

    /// Says whether the thread is in a system call, or asleep on a token.
    #[inline]
    pub fn note_waiting(&self, is_waiting: bool) {
        self.lazy().watch.is_waiting.set(is_waiting);
    }

    /// Publishes, wherever the program was interrupted.
    pub(super) fn pay(&self) {
        if self.slot().is_some() {
            self.publish_in_passing(false);
            self.lazy().watch.changed.set(CLOCKS.map(|now| now()));
        }
    }

    pub(super) fn answer_reminder(&self, slot: &Slot) {
        let (watch, epoch) = (&self.lazy().watch, ring().epoch());
        if self.holds_locks() || self.has_debt() || self.tracker().has_changes() {
            if !self.holds_locks() {
                self.pay();
            }
            let respite = watch.respite.replace((2 * watch.respite.get()).clamp(1, 1 << 32));
            return slot.arrears.put_off(epoch + respite);
        }
        let clock = usize::from(!watch.is_waiting.get());
        if CLOCKS[clock]().saturating_sub(watch.changed.get()[clock]) < REST {
            return slot.arrears.put_off(epoch);
        }
        self.publish_in_passing(true);
        ring().hurry();
    }

    /// For a thread that has just committed: has the others commit what they have passed lazily.
    /// False if its own region is still held back after `patience`, and one of them is behind.
    pub(super) fn await_arrears(&self, patience: Duration) -> bool {
        const NAP: Duration = Duration::from_micros(500);
        let behind = || threads().live().filter(|(_, slot)| slot.arrears.since().is_some());
        let Some(own) = self.slot().filter(|_| behind().next().is_some()) else { return true };
        let (courtesy, deadline) = (Deadline::after(COURTESY), Deadline::after(patience));
        // One that has been behind for longer is busy, or inside a long section.
        let recent = Some(ring().epoch().saturating_sub(3));
        let audit = Audit::begin();
        ring().end_epoch();
        own.arrears.await_region(self.holdings().finished.get().1);
        let waits_for = |slot: &Slot| {
            slot.arrears.since() >= recent && !courtesy.remaining().is_zero()
                || own.arrears.awaits_region()
        };
        let mut naps = 0;
        while behind().any(|(_, slot)| waits_for(slot)) && !deadline.remaining().is_zero() {
            ring().hurry();
            futex::nap(&AtomicU32::new(0), 0, NAP);
            if naps % 20 == 1 {
                let reminded = behind().filter(|(_, slot)| slot.arrears.remind(u64::MAX));
                reminded.for_each(|(pid, _)| send_doorbell(pid));
            }
            naps += 1;
        }
        let is_held = own.arrears.awaits_region() && behind().next().is_some();
        own.arrears.await_region(NONE);
        audit.end();
        !is_held
    }
}

/// A time in which no thread incurs a debt. It has no destructor, since a forked child leaves it too.
#[must_use]
pub struct Audit(());

impl Audit {
    pub fn begin() -> Self {
        control().auditors.fetch_add(1, SeqCst);
        Self(())
    }

    /// Has all threads pay. The caller must have no debt, and hold no lock of the engine.
    pub fn collect(&self) {
        threads().live().for_each(|(_, slot)| _ = collect(slot, slot.debt.open_note(), &Forever));
    }

    /// A thread that was about to incur a debt as the audit began may still have done so.
    pub fn is_clear(&self) -> bool {
        threads().live().all(|(_, slot)| slot.debt.open_note() == NO_NOTE)
    }

    pub fn end(self) {
        control().auditors.fetch_sub(1, SeqCst);
    }
}
