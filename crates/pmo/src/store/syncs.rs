//! One sync for all the commits that were written before it.
//!
//! Each commit has its own frames in the log, so it fails or succeeds in being written by itself.
//! Its thread then waits here, without the store, and one of those who wait syncs for all.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::header::Counters;
use super::log::{Ending, Mark, SharedPage, Writer};
use super::seal::Sealer;
use crate::storage::SECTOR;
use crate::storage::spare::Striped;
use crate::{Error, Result};

/// Nobody waits longer for company, however slow the disk.
const LONGEST_GATHERING: Duration = Duration::from_millis(2);
/// If syncs take less than this, putting threads to sleep and waking them costs about as much.
const QUICK: Duration = Duration::from_micros(250);

pub(super) struct Syncs {
    log: Arc<Striped>,
    sealer: Sealer,
    /// Not parking_lot's, since threads sleep here while another may fork.
    state: Mutex<State>,
    synced: Condvar,
    /// The number of the last commit that is durable.
    durable: AtomicU64,
    pub failure: OnceLock<String>,
}

#[derive(Default)]
struct State {
    /// The number of the last commit that was written, and of the last whose sync has begun.
    written: u64,
    begun: u64,
    /// How many commits the last sync served or kept waiting. Their threads will likely be back.
    expected: u64,
    /// How long the last sync took.
    took: Duration,
    /// When to stop waiting for them.
    deadline: Option<Instant>,
    /// How many threads wait for another's sync. Not all have a commit of their own.
    sleepers: usize,
    page: SharedPage,
}

/// A commit that is written, and may not be durable yet.
#[derive(Clone)]
#[must_use]
pub(crate) struct Ticket {
    syncs: Arc<Syncs>,
    number: u64,
}

impl Syncs {
    pub fn new(log: Arc<Striped>, sealer: Sealer) -> Arc<Self> {
        let (state, synced, durable, failure) = Default::default();
        Arc::new(Self { log, sealer, state, synced, durable, failure })
    }

    /// Whether a commit that is written now needs a sync which no other is waiting for.
    pub fn needs_another(&self) -> bool {
        let state = self.state();
        state.begun == state.written
    }

    /// Writes the frame that `writer` has gathered. If it ends a commit that `gets_ticket`, and more
    /// are expected for the same sync, it leaves the rest of its page to those.
    pub fn write(
        &self,
        writer: &mut Writer,
        committed: u64,
        (ending, counters): (Ending, Counters),
        gets_ticket: bool,
    ) -> Result<()> {
        let mut state = self.state();
        if !gets_ticket {
            state.page.fill(&self.log, &self.sealer)?;
        }
        let shares = gets_ticket && state.written + 1 - state.begun < state.expected;
        let block = if shares { SECTOR } else { self.log.file.block_size() };
        writer.next = state.page.after(writer.next);
        writer.write((&self.log, &self.sealer), (committed, block), (ending, counters))?;
        if gets_ticket {
            state.page.note(writer.next, committed, counters);
        }
        Ok(())
    }

    /// Where the log ends, if its last commit ends at `mark`.
    pub fn end(&self, mark: Mark) -> Mark {
        self.state().page.after(mark)
    }

    /// Call this when a commit's frames are written.
    pub fn ticket(self: &Arc<Self>) -> Ticket {
        let mut state = self.state();
        state.written += 1;
        Ticket { syncs: self.clone(), number: state.written }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn sleep(&self, mut state: MutexGuard<'_, State>, longest: Option<Duration>) {
        state.sleepers += 1;
        let mut state = match longest {
            Some(time) => {
                self.synced.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.synced.wait(state).unwrap_or_else(PoisonError::into_inner),
        };
        state.sleepers -= 1;
    }

    fn sync(&self, mut state: MutexGuard<'_, State>) -> Result<()> {
        let (before, last, start) = (state.begun, state.written, Instant::now());
        (state.begun, state.deadline) = (last, None);
        let filled = state.page.fill(&self.log, &self.sealer);
        drop(state);
        let outcome = filled.and_then(|()| self.log.file.sync());
        let mut state = self.state();
        (state.expected, state.took) = (state.written - before, start.elapsed());
        match &outcome {
            Ok(()) => self.durable.store(last, Release),
            Err(error) => drop(self.failure.set(error.to_string())),
        }
        let others_wait = state.sleepers > 0;
        drop(state);
        if others_wait {
            self.synced.notify_all();
        }
        outcome
    }
}

impl Ticket {
    pub fn is_durable(&self) -> bool {
        self.syncs.durable.load(Acquire) >= self.number
    }

    /// Waits until the commit is durable. Others must be able to commit meanwhile.
    pub fn wait(&self) -> Result<()> {
        self.wait_for(true)
    }

    /// The same for whoever has the store, so that no other commit can come.
    pub(super) fn wait_alone(&self) -> Result<()> {
        self.wait_for(false)
    }

    fn wait_for(&self, company: bool) -> Result<()> {
        let (syncs, mut own_deadline, mut first_wait) = (&*self.syncs, None, None);
        while !self.is_durable() {
            let mut state = syncs.state();
            if self.is_durable() {
                break;
            } else if let Some(cause) = syncs.failure.get() {
                return Err(Error::Halted {
                    path: syncs.log.file.path().into(),
                    cause: cause.clone(),
                });
            }
            let is_idle = state.begun == syncs.durable.load(Acquire);
            if is_idle && (!company || state.written - state.begun >= state.expected) {
                return syncs.sync(state);
            } else if is_idle && state.deadline.is_none() {
                state.deadline = Some(Instant::now() + state.took.min(LONGEST_GATHERING));
                own_deadline = state.deadline;
            }
            let mut pause = |state: MutexGuard<'_, State>, longest| {
                let waited = first_wait.get_or_insert_with(Instant::now).elapsed();
                if state.took < QUICK && waited < 2 * QUICK {
                    drop(state);
                    std::thread::yield_now();
                } else {
                    syncs.sleep(state, longest);
                }
            };
            // One thread watches the time for all.
            match own_deadline.filter(|_| own_deadline == state.deadline) {
                Some(deadline) => match deadline.checked_duration_since(Instant::now()) {
                    Some(left) => pause(state, Some(left)),
                    None => return syncs.sync(state),
                },
                None => pause(state, None),
            }
        }
        Ok(())
    }
}
