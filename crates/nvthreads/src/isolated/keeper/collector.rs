//! Reads the ring, and commits what is kept: on time, and at once when a thread waits for it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pmo::Result;
use pmo::store::Store;
use zerocopy::IntoBytes;

use super::files::Files;
use super::held::{Held, Part};
use super::window::Window;
use super::{END, filler};
use crate::commit::{Dependence, Entry, Kept, Key, Kind};
use crate::heap;
use crate::isolated::files;
use crate::isolated::state::{control, ring, threads};
use crate::isolated::tracking::{free_frames, stored};
use crate::journal::{self, Original};
use crate::os::signal::send_doorbell;
use crate::os::{explain_end, say, sys};
use crate::settings::{End, settings};
use crate::wait::futex::Deadline;
use crate::wait::spin::Spinner;
use crate::writer::{SharedStore, Writer};

/// The longest between two looks at the ring. Freed memory waits for the next look.
const LONGEST_REST: Duration = Duration::from_millis(50);

/// Freed memory also waits for a thread's arrears, so epochs end this soon however rare commits are.
const LONGEST_EPOCH: Duration = Duration::from_millis(100);

/// How many jobs may wait for the writer.
const QUEUED: usize = 32;

/// How many words of the ring are read before writers get them back.
const STRIDE: u64 = 1 << 16;

/// A region that has held others back for this long, or this many of them, earns a warning.
const SUSPICIOUS_TIME: Duration = Duration::from_secs(10);
const SUSPICIOUS_COUNT: usize = 1 << 20;

struct Collector {
    position: u64,
    dependence: Dependence<Part>,
    held: Held,
    window: Window,
    /// The oldest region that is held back, since when it has been that, and whether that was said.
    oldest: Option<(Key, Instant, bool)>,
    /// The oldest region when the last epoch ended.
    oldest_of_epoch: Option<Key>,
}

pub fn run(store: Store, originals: Vec<Original>, position: u64) -> Result<()> {
    // A window is closed after half the time, and has the other half to reach the disk.
    let period = settings().sync / 2;
    let held = Held::new(store.directory().path().into());
    let store = SharedStore::new(store);
    if stored().unfilled.load(Relaxed) > 0 {
        let (store, originals) = (store.clone(), originals.clone());
        super::spawn(Box::new(move || filler::serve(&store, &originals)));
    }
    let window = Window::new(
        Writer::start(store.clone(), QUEUED, super::spawn),
        Files::new(originals),
        period,
    );
    let mut collector = Collector {
        position,
        dependence: Dependence::default(),
        held,
        window,
        oldest: None,
        oldest_of_epoch: None,
    };
    let end = collector.collect(period)?;
    let whole = !collector.dependence.holds(control().last_region.load(Relaxed));
    if end != End::Crash && !whole {
        explain_end(format_args!(
            "the program's last changes are not kept: they depend on a section that another thread \
             had not finished when the program ended"
        ));
    }
    if end != End::Exec {
        heap::warn_if_nameless();
    }
    let clean =
        whole && (end == End::Clean || end == End::Exec && !control().crashed.load(Relaxed));
    for file in files::all().filter(|file| end == End::Clean && !file.was_mapped()) {
        say(format_args!(
            "the program never mapped {} shared, although --file names it",
            file.path().display()
        ));
    }
    let Some(mut store) = store.take().filter(|_| clean) else { return Ok(()) };
    store.roll_back();
    journal::write_back(&mut store)?;
    store.close_clean()
}

impl Collector {
    fn collect(&mut self, period: Duration) -> Result<End> {
        let (ring, explicit, mut buffer) = (ring(), settings().explicit, Vec::new());
        let (mut due, spinner) = (Deadline::after(period), Spinner::default());
        // An epoch ends in the middle of a window, which so has what threads then publish.
        let half_window = || Deadline::after(LONGEST_EPOCH.min(period / 2));
        let mut epoch_ends = half_window();
        loop {
            let (end, awaited) = (END.get().copied(), ring.is_awaited());
            let (is_due, head) = (due.remaining().is_zero(), ring.head());
            self.catch_up(&mut buffer)?;
            self.follow_debts(is_due, &mut epoch_ends);
            let whole = head.min(self.position);
            if awaited || end.is_some() {
                if explicit {
                    self.window.writer().drain()
                } else {
                    self.window.commit()?
                }
                ring.report_stable(whole);
            } else if is_due {
                if !explicit {
                    self.close_window();
                }
                self.watch_oldest();
                free_frames().trim();
                (due, epoch_ends) = (Deadline::after(period), half_window());
            }
            if let Some(end) = end {
                return Ok(end);
            }
            let rest =
                Deadline::after(due.remaining().min(epoch_ends.remaining()).min(LONGEST_REST));
            let rest = || ring.rest(self.position, &rest, || END.get().is_some());
            if awaited {
                spinner.wait(|| ring.is_urgent(self.position), rest)
            } else {
                Some(rest())
            };
        }
    }

    /// Reads what is in the ring. It stops there, so that a busy program cannot put a commit off.
    fn catch_up(&mut self, buffer: &mut Vec<u64>) -> Result<()> {
        let (ring, start) = (ring(), self.position);
        let (head, mut freed) = (ring.head(), start);
        while self.position < head
            && let Some(entry) = ring.pop(&mut self.position, buffer)
        {
            self.read(&entry)?;
            if self.position - freed >= STRIDE {
                freed = self.position;
                ring.free(freed);
            }
        }
        ring.free(self.position);
        let kept = self.dependence.settle();
        self.keep(kept)?;
        ring.report_kept(self.dependence.oldest().map_or(self.position, |key| key - 1));
        if self.position == start && self.position < head {
            // A thread is in the middle of its entry.
            sys::yield_now();
        }
        Ok(())
    }

    /// Reminds the threads that are in arrears, and ends the epoch if that is due.
    fn follow_debts(&mut self, closes_window: bool, epoch_ends: &mut Deadline) {
        let (control, ends_epoch) = (control(), epoch_ends.remaining().is_zero());
        if ends_epoch {
            *epoch_ends = Deadline::after(LONGEST_EPOCH);
        }
        if !settings().allows_debts() {
            return;
        }
        if control.auditors.load(Relaxed) > 0 {
            let is_kept = |key| key <= self.position && !self.dependence.holds(key);
            threads().live().for_each(|(_, slot)| slot.arrears.report(is_kept));
        }
        if closes_window || ends_epoch {
            let reminded = threads().live().filter(|(_, slot)| slot.arrears.remind(ring().epoch()));
            reminded.for_each(|(pid, _)| send_doorbell(pid));
        }
        let oldest = self.dependence.oldest();
        let is_stuck = oldest == self.oldest_of_epoch
            && oldest.is_some_and(|key| self.dependence.is_blocked(key));
        if ends_epoch || !is_stuck && control.congested.load(Relaxed) {
            control.congested.store(is_stuck, Relaxed);
        }
        if ends_epoch {
            self.oldest_of_epoch = oldest;
            ring().end_epoch();
        }
    }

    fn read(&mut self, entry: &Entry<'_>) -> Result<()> {
        let diffs = entry.payload.as_bytes();
        match entry.kind {
            Kind::Structure => self.window.add(diffs, 0)?,
            Kind::Discard => self.window.discard(entry.payload[0]..entry.payload[1]),
            Kind::Checkpoint => self.window.commit()?,
            _ if self.dependence.passes(entry) => {
                self.window.add(diffs, u64::from(!diffs.is_empty()))?
            }
            Kind::Part | Kind::Last | Kind::Count => {
                let part = match entry.kind {
                    Kind::Count => Some(Part::Count(entry.payload[0])),
                    _ => (!diffs.is_empty()).then(|| self.held.put(diffs)).transpose()?,
                };
                let kept = self.dependence.add(entry, part);
                self.keep(kept)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, kept: Kept<Part>) -> Result<()> {
        for (_, part) in kept.parts {
            let regions = if let Part::Count(regions) = part { regions } else { 0 };
            self.window.add(&self.held.take(part)?, regions)?;
        }
        self.window.add(&[], kept.regions)
    }

    fn close_window(&mut self) {
        if !self.window.is_empty() {
            if self.window.writer().has_commit_outstanding() {
                control().overdue.store(true, Relaxed);
                self.window.writer().drain();
            }
            self.window.close();
        }
    }

    fn watch_oldest(&mut self) {
        let Some(key) = self.dependence.oldest() else { return };
        self.oldest.take_if(|(old, ..)| *old != key);
        let (_, since, said) = self.oldest.get_or_insert((key, Instant::now(), false));
        let count = self.dependence.count();
        let long =
            since.elapsed() >= SUSPICIOUS_TIME && (count > 1 || self.held.bytes() > 64 << 20);
        if (long || count >= SUSPICIOUS_COUNT) && !std::mem::replace(said, true) {
            say(format_args!(
                "a thread has held a lock for {} s. Until it holds none, {count} regions ({} MiB) cannot \
                 be committed, and take memory and disk. A crash now would lose them",
                since.elapsed().as_secs(),
                self.held.bytes() >> 20
            ));
        }
    }
}
