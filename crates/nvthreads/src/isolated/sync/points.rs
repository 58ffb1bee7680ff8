//! The points at which a thread exchanges changes with the others, and those at which it commits.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::mutex::Robust;
use crate::commit::{Key, Kind, NONE, Region, Trail};
use crate::isolated::state::{Local, control, local, ring, threads};
use crate::layout::{self, table};
use crate::os::say;
use crate::settings::settings;
use crate::wait::spin::Spinner;

/// How long a checkpoint waits for a thread that has passed commit points lazily.
const PATIENCE: Duration = Duration::from_secs(10);
const HELD_BACK: &str = "it depends on another thread, which has been in one region for 10 s";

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
    pub(super) sync_at_end: Cell<bool>,
    /// Where the ring ended when the owned pages were last refreshed.
    refreshed_at: Cell<u64>,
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
            // Each publication adds to the ring. Its end is dear to read, as all threads write there.
            let is_current = self.tracker().owned() > 32 && {
                let head = ring().head();
                self.holdings().refreshed_at.replace(head) == head
            };
            if !is_current {
                self.tracker().refresh();
            }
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
            self.tracker().drop_expired_if_due();
            self.publish_in_passing(finish)
        })
    }

    /// The part of a release that may interrupt the program anywhere: it allocates nothing, and
    /// gives up no page. Only in a critical stretch.
    #[inline]
    pub(super) fn publish_in_passing(&self, finish: bool) -> Key {
        let key = self.tracker().publish(|diffs, last| match last && finish {
            true => self.finish_region(diffs),
            false => self.holdings().region.borrow_mut().publish(&ring(), diffs),
        });
        self.note_published(key);
        key
    }

    #[inline]
    fn finish_region(&self, diffs: &[u8]) -> Key {
        let (holdings, passed) = (self.holdings(), self.lazy().passed.take());
        let mut region = holdings.region.borrow_mut();
        if passed > 0 && (region.is_open() || !diffs.is_empty()) {
            region.count_for(&ring(), passed);
        }
        let key = region.finish(&ring(), diffs);
        holdings.finished.set((holdings.finished.get().0 + 1, key));
        self.slot().filter(|_| passed > 0).inspect(|slot| slot.arrears.end());
        key
    }

    /// Waits until all that is published is stable, unless it is held back.
    pub fn await_stable(&self) {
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
        self.finish_region(&[]);
    }

    /// A lock was taken.
    #[inline]
    pub(super) fn locked(&self, key: Key) {
        self.count_lock();
        self.acquire(key);
    }

    #[inline(always)]
    pub(super) fn count_lock(&self) {
        self.holdings().count.update(|count| count.wrapping_add(1));
    }

    /// Says whether it was the last lock.
    #[inline(always)]
    pub(super) fn count_unlock(&self) -> bool {
        self.holdings().count.update(|count| count.wrapping_sub(self.holds_locks().into()));
        !self.holds_locks()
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
        let is_due = self.tracker().has_expired_pages()
            || self.holdings().sync_at_end.get()
            || control().overdue.load(Relaxed)
            || settings().always;
        if is_due && !self.holds_locks() {
            self.settle_now();
        }
    }

    #[inline(never)]
    fn settle_now(&self) {
        self.critical(|| self.tracker().drop_expired_if_due());
        let is_asked = self.holdings().sync_at_end.take();
        if is_asked && !self.await_arrears(PATIENCE) {
            say(format_args!("a checkpoint cannot commit while {HELD_BACK}"));
        }
        if is_asked || settings().always || control().overdue.load(Relaxed) {
            self.await_stable();
        }
    }

    /// Commits and waits for stable storage, or says why not.
    pub fn checkpoint(&self) -> Result<(), &'static str> {
        match self.checkpoint_within(PATIENCE) {
            Some(true) => Ok(()),
            Some(false) => Err(HELD_BACK),
            None => Err("the thread holds a lock; its outermost unlock will"),
        }
    }

    /// Says whether the threads that it had to wait for came in time. Inside a section it returns
    /// `None`, and the outermost unlock makes the checkpoint instead.
    pub fn checkpoint_within(&self, patience: Duration) -> Option<bool> {
        if self.holds_locks() && !settings().explicit {
            self.holdings().sync_at_end.set(true);
            self.insist();
            return None;
        }
        self.critical(|| {
            self.finish();
            if settings().explicit {
                ring().push(Kind::Checkpoint, NONE, &[], &[]);
            }
        });
        let is_in_time = self.await_arrears(patience);
        self.await_stable();
        Some(is_in_time)
    }
}
