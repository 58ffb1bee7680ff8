//! What a killed run leaves behind until the next boot: processes that the kernel has not ended
//! yet, which can still write to files and hold locks and ports, and objects that outlast them.
//!
//! Nothing here matters after a reboot, so nothing is synced.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::mqueue::{MQ_OFlag, mq_close, mq_open, mq_unlink};
use storage::{Access, File, Storage};

use crate::intercept::ipc::Made;
use crate::store::encode;
use crate::sys::proc;
use crate::sys::task::Task;

const PROCESSES: &str = "state.process";
const OBJECTS: &str = "state.ipc";
const PATIENCE: Duration = Duration::from_secs(60);
/// Once the list of processes is this long, those that have ended are dropped from it.
const LONG: u64 = 256 << 10;

/// This run's notes for the next.
pub struct Legacy {
    processes: Arc<dyn File>,
    objects: Arc<dyn File>,
    len: u64,
    boot: String,
}

impl Legacy {
    pub fn new(storage: &dyn Storage) -> storage::Result<Self> {
        let (processes, objects) = (storage.create(PROCESSES)?, storage.create(OBJECTS)?);
        Ok(Self { processes, objects, len: 0, boot: proc::boot() })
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

    /// Notes the objects that the next run must remove.
    pub fn leave(&self, made: &[Made]) {
        let marked: Vec<_> = made.iter().filter_map(|made| Some((made, mark(made)?))).collect();
        let _ = self.objects.write_at(0, &encode(&(place(), marked)));
    }
}

/// Waits until the processes of the last run are gone, and removes its objects.
pub fn await_end(storage: &dyn Storage) -> storage::Result<()> {
    let read = |name| {
        storage.open(name, Access::Read).and_then(|file| file.read_all()).unwrap_or_default()
    };
    let (began, boot) = (Instant::now(), proc::boot());
    for noted in String::from_utf8_lossy(&read(PROCESSES)).split_inclusive('\n') {
        let Some(id) = noted.split(' ').next().and_then(|id| id.parse().ok()) else { continue };
        while identify(Task(id), &boot).is_some_and(|identity| identity == noted) {
            if began.elapsed() > PATIENCE {
                return Err(storage::Error::InUse { path: storage.path().into(), pid: Some(id) });
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    let (there, objects): (String, Vec<(Made, [u64; 3])>) =
        postcard::from_bytes(&read(OBJECTS)).unwrap_or_default();
    for (made, _) in
        objects.iter().filter(|(made, then)| there == place() && mark(made) == Some(*then))
    {
        // If one stays, making it again fails with its name.
        match made {
            Made::Object(object) => drop(object.remove()),
            Made::Queue(name) => drop(mq_unlink(&**name)),
        }
    }
    Ok(())
}

/// A line that tells a live process from any other that has had its id.
fn identify(process: Task, boot: &str) -> Option<String> {
    let stat = proc::stat(process).ok().filter(|stat| stat.state != 'Z' || stat.num_threads > 1)?;
    Some(format!("{} {} {}\n", process.0, stat.starttime, boot.trim_end()))
}

/// What tells an object from another that has got its id or name.
fn mark(made: &Made) -> Option<[u64; 3]> {
    match made {
        Made::Object(object) => object
            .status()
            .ok()
            .map(|status| [status.key as u64, status.creator.into(), status.size]),
        Made::Queue(name) => {
            let queue =
                mq_open(&**name, MQ_OFlag::O_RDONLY, nix::sys::stat::Mode::empty(), None).ok()?;
            let found = rustix::fs::fstat(queue.as_fd());
            mq_close(queue).ok()?;
            found.ok().map(|found| [found.st_ino, found.st_uid.into(), found.st_dev])
        }
    }
}

/// The boot and the namespace, in which ids and names mean what they did.
fn place() -> String {
    format!("{} {:?}", proc::boot(), std::fs::read_link("/proc/self/ns/ipc").ok())
}
