//! A process that notes in the store that the job is alive, and when it has died.
//!
//! The job outlives a killed tracer by a moment, in which it can still write, and the next command
//! of a script starts just as soon. Only a third process can see where the one ends. It has a
//! session of its own, so that a signal to the job's group spares it, and it ends with the job.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use procfs_core::process::StatFlags;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, WaitOptions};

use super::signs::{self, Signs, coarse_now, now};
use crate::error::{Context, Result};
use crate::sys::companion::{self, SharedWords};
use crate::sys::task::Task;
use crate::sys::{proc, rights};

const BEAT: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// How long a killed process may take to go.
const PATIENCE: Duration = Duration::from_secs(60);
/// The kernel has no more process ids than this.
const MOST_PROCESSES: usize = 1 << 22;

/// What the tracer writes to the witness.
const JOB_RUNS: u8 = 1;
const DISMISSED: u8 = 2;

/// The tracer's end. Dropping it has the witness wait for the job's death.
pub struct Witness {
    process: Task,
    orders: PipeWriter,
    /// What is sent here is never received, and so stays open until the witness ends.
    deposit: UnixStream,
    file: File,
    signs: Signs,
    began: signs::Moment,
    pub roll: Roll,
}

/// The job's live processes, in memory that the witness shares: a count, and then that many ids.
#[derive(Clone)]
pub struct Roll(Arc<SharedWords>);

impl Roll {
    pub fn add(&self, process: Task) {
        let free = self.ids().iter().position(|id| id.load(SeqCst) == 0);
        let index = free.unwrap_or_else(|| self.0[0].fetch_add(1, SeqCst) as usize);
        self.ids()[index].store(process.0, SeqCst);
    }

    pub fn remove(&self, process: Task) {
        self.ids()
            .iter()
            .filter(|id| id.load(SeqCst) == process.0)
            .for_each(|id| id.store(0, SeqCst));
    }

    fn ids(&self) -> &[AtomicI32] {
        &self.0[1..][..self.0[0].load(SeqCst) as usize]
    }

    /// Waits until `is_over` holds for each thread, and returns whether it came to that.
    fn await_all(&self, is_over: impl Fn(&procfs_core::process::Stat) -> bool) -> bool {
        let began = Instant::now();
        for process in self.ids().iter().map(|id| Task(id.load(SeqCst))) {
            for thread in fs::read_dir(proc::path(process, "task")).into_iter().flatten().flatten()
            {
                let Some(thread) = thread.file_name().to_str().and_then(|id| id.parse().ok())
                else {
                    continue;
                };
                while proc::stat(Task(thread)).is_ok_and(|stat| !is_over(&stat)) {
                    if began.elapsed() > PATIENCE {
                        return false;
                    }
                    std::thread::sleep(began.elapsed() / 8);
                }
            }
        }
        true
    }
}

impl Witness {
    /// Waits until the witness of an earlier run has written its last word.
    pub fn await_earlier(store: &Path) {
        let _ = open(store, false).and_then(|file| file.lock());
    }

    /// Starts one before the files are rolled back. Until [`Witness::job_runs`], whatever was in
    /// doubt after the `earlier` run stays in doubt, in case the rollback has to be repeated.
    pub fn start(store: &Path, earlier: Option<Signs>) -> Result<Self> {
        let (path, Signs { began, sure, .. }) =
            (store.join(signs::NAME), earlier.unwrap_or_default());
        let signs =
            Signs { boot: signs::this_boot(), began, sure, latest: now(), ..Signs::default() };
        let file = open(store, true).on(&path, "open")?;
        // Or else, after a power cut, the earlier end would make this run's changes a stranger's.
        file.write_all_at(&signs.encode(), 0).and_then(|()| file.sync_data()).on(&path, "write")?;
        let locked = open(store, true).on(&path, "open")?;
        // The store's own lock keeps others out, so a file system without this kind can do without.
        let _ = locked.lock();
        let (roll, began) = (Roll(Arc::new(SharedWords::new(1 + MOST_PROCESSES)?)), coarse_now());
        let (tracer, orders) = io::pipe()?;
        let (holder, deposit) = UnixStream::pair()?;
        let kept = [locked.as_raw_fd(), tracer.as_raw_fd(), holder.as_raw_fd()];
        let process = companion::start(&kept, || watch(&locked, &tracer, &roll, signs, began))
            .to("start a process")?;
        Ok(Self { process, orders, deposit, file, signs, began, roll })
    }

    /// From now on, what changes is the job's. Its `listener` outlasts it: without one, its calls
    /// would fail in the moment by which it outlives a killed tracer, and it might act on that.
    pub fn job_runs(&mut self, listener: Option<BorrowedFd>) {
        let _ = rights::send(&self.deposit, &[0], listener.as_slice());
        self.signs.began = self.began;
        let _ = self.orders.write_all(&[JOB_RUNS]);
    }

    /// Once no process of the job is left. If the store `is_unfinished`, notes this very moment,
    /// and returns when all later changes are sure to get later times.
    pub fn dismiss(mut self, is_unfinished: bool) {
        let _ = self.orders.write_all(&[DISMISSED]);
        let _ = rustix::process::waitpid(Pid::from_raw(self.process.0), WaitOptions::empty());
        if is_unfinished {
            let end = now();
            let signs = Signs { sure: end + 1, latest: end, stopped: end, gone: end, ..self.signs };
            // On failure the last beat stands, which leaves more in doubt.
            let _ = self.file.write_all_at(&signs.encode(), 0).and_then(|()| self.file.sync_data());
            while (0..signs::SECOND).contains(&(end - coarse_now())) {
                std::thread::sleep(Duration::from_micros(500));
            }
        }
    }
}

fn open(store: &Path, create: bool) -> io::Result<File> {
    let mut options = File::options();
    options
        .write(true)
        .create(create)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options.open(store.join(signs::NAME))
}

/// All that the witness does.
fn watch(file: &File, tracer: &PipeReader, roll: &Roll, mut signs: Signs, began: signs::Moment) {
    let write = |signs: &Signs| drop(file.write_all_at(&signs.encode(), 0));
    let is_ready =
        |patience| poll(&mut [PollFd::new(&tracer, PollFlags::IN)], Some(&patience)) != Ok(0);
    let mut job_runs = false;
    loop {
        is_ready(BEAT);
        let before = coarse_now();
        if is_ready(Timespec::default()) {
            let mut order = [0];
            match (&mut &*tracer).read(&mut order).map(|_| order[0]) {
                Ok(JOB_RUNS) => (job_runs, signs.began) = (true, began),
                Ok(DISMISSED) => return,
                _ => break,
            }
        } else if job_runs {
            signs.sure = before;
        }
        let silence = now() - std::mem::replace(&mut signs.latest, now());
        signs.longest_silence = signs.longest_silence.max(silence);
        write(&signs);
    }
    if roll.await_all(|thread| thread.flags & StatFlags::PF_EXITING.bits() != 0) {
        signs.stopped = now();
        // Since Linux 6.13, changing a file whose time was just asked for moves the clock of all files
        // up to the present. Without that, a change in the rest of this tick is in doubt.
        for _ in 0..2 {
            let _ = file.metadata();
            write(&signs);
        }
        if roll.await_all(|thread| thread.state == 'Z') {
            signs.gone = now();
            write(&signs);
        }
    }
}
