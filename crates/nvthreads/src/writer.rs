//! Hands windows to the store, on a thread of its own while nobody waits for them.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use pmo::Result;
use pmo::store::Store;

/// Diffs come in pieces of about this size.
pub const PIECE: usize = 1 << 18;

/// What a thread of the keeper does. If that fails, the program is to be stopped.
pub type Work = Box<dyn FnOnce() -> Result<Infallible> + Send>;

pub enum Job {
    Append(Vec<u8>),
    Discard(Range<u64>),
    /// Commit, counting this many regions.
    Commit(u64),
}

impl Job {
    fn run(&self, store: &mut Store) -> Result<()> {
        match self {
            Self::Append(diffs) => store.append(diffs),
            Self::Discard(pages) => store.discard(pages.clone()),
            Self::Commit(regions) => store.commit(*regions),
        }
    }
}

/// The lock is `std`'s. parking_lot has a global table, which another thread may have held when a
/// Rust program forked this process.
#[derive(Clone)]
pub struct SharedStore(Arc<Mutex<Option<Store>>>);

impl SharedStore {
    pub fn new(store: Store) -> Self {
        Self(Arc::new(Mutex::new(Some(store))))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Store>> {
        self.0.lock().unwrap_or_else(|_| rest_for_good())
    }

    /// Does nothing once the store is closed.
    pub fn with(&self, work: impl FnOnce(&mut Store) -> Result<()>) -> Result<()> {
        self.lock().as_mut().map_or(Ok(()), work)
    }

    pub fn take(&self) -> Option<Store> {
        self.lock().take()
    }
}

pub struct Writer {
    store: SharedStore,
    jobs: Sender<Job>,
    done: Receiver<Job>,
    /// The buffers of jobs that are done. Fresh ones would each cost their page faults.
    spare: Vec<Vec<u8>>,
    /// Counts of jobs: so far, those that are known to be done, and up to the last commit.
    submitted: usize,
    finished: usize,
    last_commit: usize,
}

impl Writer {
    /// Up to `queued` jobs may wait.
    pub fn start(store: SharedStore, queued: usize, spawn: fn(Work)) -> Self {
        let ((jobs, queue), (report, done)) = (bounded::<Job>(queued), unbounded());
        let shared = store.clone();
        spawn(Box::new(move || {
            for job in queue {
                shared.with(|store| job.run(store))?;
                let _ = report.send(job);
            }
            rest_for_good()
        }));
        Self { store, jobs, done, spare: Vec::new(), submitted: 0, finished: 0, last_commit: 0 }
    }

    pub fn submit(&mut self, job: Job) {
        self.submitted += 1;
        if let Job::Commit(_) = job {
            self.last_commit = self.submitted;
        }
        // If the writer has failed, it has already stopped the program.
        let _ = self.jobs.send(job);
    }

    /// Whether a commit that was submitted has yet to be made.
    pub fn has_commit_outstanding(&mut self) -> bool {
        self.note_done();
        self.finished < self.last_commit
    }

    /// An empty buffer for diffs.
    pub fn buffer(&mut self) -> Vec<u8> {
        self.note_done();
        self.spare.pop().unwrap_or_default()
    }

    fn note_done(&mut self) {
        while let Ok(job) = self.done.try_recv() {
            self.finished += 1;
            self.recycle(job);
        }
    }

    fn recycle(&mut self, job: Job) {
        if let Job::Append(mut buffer) = job {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    pub fn drain(&mut self) {
        while self.finished < self.submitted {
            let Ok(job) = self.done.recv() else { rest_for_good() };
            self.finished += 1;
            self.recycle(job);
        }
    }

    /// Runs `job` on this thread, after all that were submitted.
    pub fn run_now(&mut self, job: Job) -> Result<()> {
        self.drain();
        self.store.with(|store| job.run(store)).map(|()| self.recycle(job))
    }
}

/// For a thread whose work is over, or whose failure another reports.
pub fn rest_for_good() -> ! {
    loop {
        std::thread::park();
    }
}
