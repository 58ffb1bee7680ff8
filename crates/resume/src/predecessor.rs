//! What a killed run leaves behind until the next boot: processes that the kernel has not ended
//! yet, which can still write to files and hold locks and ports, and objects that outlast them.
//!
//! Nothing here matters after a reboot, so nothing is synced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use storage::{Access, File, Storage};

use crate::intercept::leftovers;
use crate::sys::proc;
use crate::sys::task::Task;

const PROCESSES: &str = "state.process";
const PATIENCE: Duration = Duration::from_secs(60);
/// Once the list of processes is this long, those that have ended are dropped from it.
const LONG: u64 = 256 << 10;

/// This run's list of processes, for the next.
pub struct Legacy {
    processes: Arc<dyn File>,
    len: u64,
    boot: String,
}

impl Legacy {
    pub fn new(storage: &dyn Storage) -> storage::Result<Self> {
        Ok(Self { processes: storage.create(PROCESSES)?, len: 0, boot: proc::boot() })
    }

    /// Notes a new process, of which `live` are all.
    pub fn add(&mut self, process: Task, live: impl Iterator<Item = Task>) {
        let is_long = self.len > LONG;
        let tasks = live.filter(|_| is_long).chain([process]);
        let lines: String = tasks.filter_map(|task| identify(task, &self.boot)).collect();
        let start = if is_long { 0 } else { self.len };
        // What stays of a longer list behind it names processes that have ended.
        let _ = self.processes.write_at(start, lines.as_bytes());
        self.len = start + lines.len() as u64;
    }
}

/// Waits until the processes of the last run are gone, and removes its objects.
pub fn await_end(storage: &dyn Storage) -> storage::Result<()> {
    let list = storage.open(PROCESSES, Access::Read).and_then(|file| file.read_all());
    let (began, boot) = (Instant::now(), proc::boot());
    for noted in String::from_utf8_lossy(&list.unwrap_or_default()).split_inclusive('\n') {
        let Some(id) = noted.split(' ').next().and_then(|id| id.parse().ok()) else { continue };
        while identify(Task(id), &boot).is_some_and(|identity| identity == noted) {
            if began.elapsed() > PATIENCE {
                return Err(storage::Error::InUse { path: storage.path().into(), pid: Some(id) });
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    leftovers::remove(storage);
    Ok(())
}

/// A line that tells a live process from any other that has had its id.
fn identify(process: Task, boot: &str) -> Option<String> {
    let stat = proc::stat(process).ok().filter(|stat| stat.state != 'Z' || stat.num_threads > 1)?;
    Some(format!("{} {} {}\n", process.0, stat.starttime, boot.trim_end()))
}
