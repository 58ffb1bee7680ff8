//! The points at which a thread exchanges changes with the others, and those at which it commits.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;

use super::mutex::Robust;
use crate::commit::{Batch, Key, Kind, NONE, Region, Trail};
use crate::isolated::state::{Local, control, local, ring, threads};
use crate::layout::{self, table};
use crate::settings::settings;
use crate::wait::spin::Spinner;

/// The locks that a thread holds, and the region that it is in.
#[derive(Default)]
pub struct Holdings {
    pub(super) region: RefCell<Region>,
    /// How many regions the thread has finished, and what the last one left as its trail.
    pub finished: Cell<(u64, Key)>,
    /// Work to do once, before the next release compares the pages.
    pub before_release: Cell<Option<fn(&Local)>>,
    /// The same, for a thread that has called `dlopen` since its last release.
    pub after_loading: Cell<Option<fn(&'static Local)>>,
    count: Cell<u32>,
    pub(super) robust: Robust,
    /// The program asked for a sync inside the current region.
    sync_at_end: Cell<bool>,
    pub(super) for_tokens: Spinner,
    for_keeper: Spinner,
}

impl Local {
    table!(pub fn holdings(&self) -> Holdings = layout::HOLDINGS);

    /// Whether the thread is inside a section.
    #[inline]
    pub fn holds_locks(&self) -> bool {
        let count = self.holdings().count.get();
        count != 0 && self.slot().is_some_and(|slot| slot.unlocked_by_others.load(Relaxed) != count)
    }

    /// Takes in what others have published, and depends on region `key`.
    #[inline]
    pub fn acquire(&self, key: Key) {
        self.critical(|| {
            self.holdings().region.borrow_mut().see(&ring(), key);
            self.tracker().refresh();
        });
    }

    /// Publishes, and commits unless a lock is held. Returns what a thread that sees this depends on.
    #[inline]
    pub fn release(&self) -> Key {
        self.publish(!self.holds_locks())
    }

    /// Publishes without committing.
    pub fn show(&self) -> Key {
        self.publish(false)
    }

    /// Releases what other threads may use without calling anything that the program would know to
    /// acquire. Left unfinished, the region could hold them back for good. A lone thread need not
    /// publish: it will when it starts another.
    pub fn release_in_company(&self) -> Option<Key> {
        threads().live().nth(1).map(|_| self.release())
    }

    /// Publishes and commits, whatever is held.
    pub fn finish(&self) -> Key {
        self.publish(true)
    }

    #[inline]
    fn publish(&self, finish: bool) -> Key {
        // Under `--commit explicit` a checkpoint takes all that is published, so nothing is held back.
        let finish = finish || settings().explicit;
        self.critical(|| {
            self.holdings().after_loading.take().inspect(|work| work(local()));
            self.holdings().before_release.take().inspect(|work| work(self));
            let (ring, mut region) = (ring(), self.holdings().region.borrow_mut());
            let may_join = finish && !region.is_open();
            let batch = self.tracker().wants_batch().then(|| self.batch(may_join)).flatten();
            let key = self.tracker().publish(batch, |diffs, last| match batch {
                Some(batch) => region.add_to_batch(&ring, batch.key(), diffs, last),
                None if last && finish => region.finish(&ring, diffs),
                None => region.publish(&ring, diffs),
            });
            if finish {
                self.note_finished(key);
            } else {
                ring.note_shown(key);
            }
            key
        })
    }

    #[inline]
    fn note_finished(&self, key: Key) {
        self.holdings().finished.set((self.holdings().finished.get().0 + 1, key));
    }

    /// The batch that takes the current region.
    #[inline(never)]
    fn batch(&self, may_join: bool) -> Option<&'static Batch> {
        let batch = &self.slot()?.batch;
        self.close_due_batch();
        let is_wanted = may_join && self.tracker().wants_batch();
        (is_wanted && batch.admit(&ring())).then_some(batch)
    }

    /// Call before anything that may wait within a critical stretch, where no doorbell is answered.
    #[inline]
    pub fn close_batch(&self) {
        if let Some(slot) = self.slot().filter(|_| self.tracker().wants_batch()) {
            self.critical(|| {
                self.tracker().send_all_deferred();
                slot.batch.close(&ring());
            });
        }
    }

    pub fn close_due_batch(&self) {
        if self.slot().is_some_and(|slot| slot.batch.is_due(&ring())) {
            self.close_batch();
        }
    }

    /// Waits until all that is published is stable, unless it is held back.
    pub fn await_stable(&self) {
        self.close_batch();
        let position = ring().want_stable();
        self.holdings()
            .for_keeper
            .wait(|| ring().is_stable(position), || ring().await_stable(position));
    }

    /// Commits, and returns a trail that names this thread's own region, which is finished.
    pub(super) fn finish_alone(&self) -> Key {
        self.show();
        self.finish()
    }

    /// Commits a region to which nothing was stored since [`Local::show`].
    pub(super) fn finish_shown(&self) {
        let key = self.holdings().region.borrow_mut().finish(&ring(), &[]);
        self.note_finished(key);
    }

    /// A lock was taken.
    #[inline]
    pub(super) fn locked(&self, key: Key) {
        self.holdings().count.set(self.holdings().count.get().wrapping_add(1));
        self.acquire(key);
    }

    /// A lock is about to be released.
    #[inline]
    pub(super) fn unlocking(&self) -> Key {
        self.holdings()
            .count
            .set(self.holdings().count.get().wrapping_sub(u32::from(self.holds_locks())));
        self.release()
    }

    /// Releases to a token that several threads may release to at once.
    pub fn release_to(&self, trail: &Trail) {
        self.critical(|| trail.add(&ring(), self.release()));
    }

    /// Runs `exchange`, which releases and may acquire, and stores nothing to persistent memory. Unless a
    /// handler of the program has run meanwhile, no page has a change then, and they may be latched.
    #[inline(always)]
    pub(super) fn latching<R>(&self, exchange: impl FnOnce() -> R) -> R {
        let handlers = self.signals().interruptions(false);
        let result = exchange();
        if self.tracker().may_latch() {
            self.critical(|| {
                if self.signals().interruptions(false) == handlers {
                    self.tracker().latch();
                }
            });
        }
        result
    }

    /// After a commit, and with the token let go: waits for stable storage if that was asked for.
    #[inline]
    pub fn settle(&self) {
        if self.tracker().has_expired_pages() && !self.holds_locks() {
            self.critical(|| self.tracker().drop_expired());
        }
        let asked = settings().always || self.holdings().sync_at_end.get();
        if (asked || control().overdue.load(Relaxed)) && !self.holds_locks() {
            self.holdings().sync_at_end.set(false);
            self.await_stable();
        }
    }

    /// Commits and waits for stable storage. Inside a section it returns false, and the outermost
    /// unlock does so instead.
    pub fn checkpoint(&self) -> bool {
        if self.holds_locks() && !settings().explicit {
            self.holdings().sync_at_end.set(true);
            return false;
        }
        self.critical(|| {
            self.finish();
            if settings().explicit {
                ring().push(Kind::Checkpoint, NONE, &[], &[]);
            }
        });
        self.await_stable();
        true
    }
}
