//! The thread that commits: by the clock, for a checkpoint, and at the end.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pmo::store::Store;
use pmo::{Error, Result};

use super::changes::Changes;
use super::thread::{self, DOOR, are_all_out};
use crate::os::{explain_end, say, stop};
use crate::settings::{End, settings};
use crate::token::Mailbox;
use crate::wait::Forever;
use crate::wait::futex::Deadline;
use crate::writer::{Job, SharedStore, Work, Writer};
use crate::{code, heap};

/// For how long threads wait at the door for others to leave: at first, and at most unless `--sync`
/// is longer. The time doubles with each failure.
const PATIENCE: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];
/// After a failure, the threads run this many times as long as they waited.
const RESPITE: u32 = 4;

/// How many pieces may wait for the writer, so that the door opens before they are logged.
const QUEUED: usize = 256;

/// How long an exit, and a checkpoint, wait for a moment at which no lock is held.
const GRACE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Stores that no commit point follows are committed once this time has passed for each written
/// page, which keeps their cost near a twentieth.
const TIME_PER_PAGE: Duration = Duration::from_micros(100);

#[derive(Clone, Copy)]
pub enum Request {
    Checkpoint,
    End(End),
}

/// The answer says whether all changes are stable.
pub type Requests = Mailbox<Request, bool>;

static HAS_LOADED: AtomicBool = AtomicBool::new(false);

/// The program calls `dlopen`.
pub fn note_loading() {
    HAS_LOADED.store(true, Relaxed);
}

pub struct Committer {
    store: SharedStore,
    writer: Writer,
    changes: Changes,
    /// When the last commit ended, and how many locks had been let go by then.
    last: (Instant, u64),
    /// Since when a commit has been wanted.
    wanted: Option<Instant>,
    patience: Duration,
    has_warned: bool,
    had_crashed: bool,
}

impl Committer {
    pub fn new(store: Store, spawn: fn(Work)) -> Result<Self> {
        let mut changes = Changes::new().map_err(cannot_track)?;
        changes.load(&store)?;
        changes.written(true).map_err(cannot_track)?;
        let (had_crashed, store) = (store.crashed(), SharedStore::new(store));
        let (writer, last) = (Writer::start(store.clone(), QUEUED, spawn), (Instant::now(), 0));
        let patience = PATIENCE[0];
        Ok(Self {
            store,
            writer,
            changes,
            last,
            wanted: None,
            patience,
            has_warned: false,
            had_crashed,
        })
    }

    pub fn run(mut self, requests: &Requests) -> Result<Infallible> {
        let (mut due, mut has_ended) = (Deadline::after(settings().sync / 2), false);
        loop {
            let is_asked = match settings().explicit || has_ended {
                true => requests.await_question(&Forever),
                false => requests.await_question(&due),
            };
            if !is_asked {
                due = Deadline::after(self.tick()?);
                continue;
            }
            // The asker must not go on after a failure, so that gets no answer.
            requests.serve(|request| {
                let answer = match request {
                    _ if has_ended => Ok(false),
                    Request::Checkpoint => self.commit_within(LONGEST_WAIT),
                    Request::End(end) => self.end(end),
                };
                has_ended |= matches!(request, Request::End(_));
                answer.unwrap_or_else(|error| fail(&error))
            });
        }
    }

    /// Commits if that is worth it, and says how long to rest.
    fn tick(&mut self) -> Result<Duration> {
        let (period, began) = (settings().sync / 2, Instant::now());
        let has_news = thread::take_commit_point() || thread::sections() != self.last.1;
        if !has_news && self.wanted.is_none() {
            let written = self.changes.written(false).map_err(cannot_track)?;
            let pages = written.iter().map(|run| run.len() as u64).sum::<u64>();
            // Looking costs time too, in a large heap.
            let rest = TIME_PER_PAGE.mul_f64(pages as f64) + 20 * began.elapsed();
            if pages == 0 || self.last.0.elapsed() < rest {
                return Ok(period);
            }
        }
        let wanted = *self.wanted.get_or_insert(began);
        if self.attempt(Deadline::after(period.min(PATIENCE[1])))? {
            // The next commit is left as long for the disk as this one took, and a margin.
            let copied = Instant::now();
            self.writer.drain();
            let (disk, usable) = (copied.elapsed(), settings().sync - settings().sync / 5);
            return Ok(usable.saturating_sub(2 * disk).max(period.saturating_sub(disk)));
        } else if wanted.elapsed() >= LONGEST_WAIT
            && thread::sections() != self.last.1
            && !std::mem::replace(&mut self.has_warned, true)
        {
            say(format_args!(
                "for {} s there has been no moment at which no thread holds a lock, so nothing could \
                 be committed. A crash now would lose that time. --threads isolated needs no such moment",
                wanted.elapsed().as_secs()
            ));
        }
        Ok(self.respite())
    }

    fn respite(&self) -> Duration {
        if self.patience > PATIENCE[0] { RESPITE * self.patience / 2 } else { Duration::ZERO }
    }

    /// Commits and waits for the disk, unless locks are held throughout `time`.
    fn commit_within(&mut self, time: Duration) -> Result<bool> {
        let deadline = Deadline::after(time);
        while !self.attempt(deadline)? {
            if deadline.remaining().is_zero() {
                return Ok(false);
            }
            // A thread that is inside may be waiting for one that was at the door.
            std::thread::sleep((self.patience / 2).min(deadline.remaining()));
        }
        self.writer.drain();
        Ok(true)
    }

    /// Closes the door, and starts a commit if all threads leave in time.
    fn attempt(&mut self, deadline: Deadline) -> Result<bool> {
        if let Some(own) =
            thread::current().filter(|_| HAS_LOADED.load(Relaxed) && code::is_mended())
        {
            code::note_loaded(own);
        }
        DOOR.close();
        if !self.await_threads(deadline) {
            DOOR.open();
            return Ok(false);
        }
        // If the disk has fallen behind, the threads wait for it.
        self.writer.drain();
        thread::take_commit_point();
        let (collected, sections) = (self.changes.collect(&mut self.writer), thread::sections());
        DOOR.open();
        if collected.map_err(cannot_track)? {
            self.writer.submit(Job::Commit((sections - self.last.1).max(1)));
        }
        (self.last, self.wanted, self.has_warned) = ((Instant::now(), sections), None, false);
        self.patience = PATIENCE[0].max(self.patience / 2);
        Ok(true)
    }

    /// A closed door costs nothing until a thread waits at it. From then on patience runs, and
    /// not the deadline.
    fn await_threads(&mut self, deadline: Deadline) -> bool {
        let (mut nap, mut limit) = (Duration::from_micros(20), None);
        while !are_all_out() {
            if limit.is_none() && DOOR.is_awaited() {
                (nap, limit) = (Duration::from_micros(20), Some(Deadline::after(self.patience)));
            }
            if limit.unwrap_or(deadline).remaining().is_zero() {
                let most = PATIENCE[1].max(settings().sync);
                self.patience = limit.map_or(self.patience, |_| most.min(2 * self.patience));
                return false;
            }
            let _ =
                DOOR.awaited.until(&Deadline::after(nap), || limit.is_none() && DOOR.is_awaited());
            nap = (2 * nap).min(Duration::from_millis(if limit.is_some() { 1 } else { 10 }));
        }
        true
    }

    fn end(&mut self, end: End) -> Result<bool> {
        let is_whole = (end != End::Crash || !settings().explicit) && self.commit_within(GRACE)?;
        if end != End::Crash && !is_whole {
            explain_end(format_args!(
                "the program's last changes are not kept: another thread held a lock when it ended"
            ));
        }
        if end != End::Exec {
            heap::warn_if_nameless();
        }
        self.writer.drain();
        let is_clean = is_whole && (end == End::Clean || end == End::Exec && !self.had_crashed);
        if let Some(mut store) = self.store.take().filter(|_| is_clean) {
            store.roll_back();
            store.close_clean()?;
        }
        Ok(is_whole)
    }
}

fn cannot_track(cause: std::io::Error) -> Error {
    Error::io("/proc/self/pagemap".as_ref(), "find the written pages")(cause)
}

/// Stops the program: it must not go on believing that its work is kept.
pub fn fail(cause: &dyn std::fmt::Display) -> ! {
    stop(format_args!("{cause}; the program is stopped, and the store keeps its last commit"))
}
