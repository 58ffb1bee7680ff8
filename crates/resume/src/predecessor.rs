//! Waits for the program of a killed run. The kernel ends it only after the tracer has let go of
//! the store, and until then it can write to files and holds its locks and ports.

use std::time::{Duration, Instant};

use storage::{Access, Storage};

use super::sys::proc;
use super::sys::task::Task;

const NAME: &str = "state.process";
const PATIENCE: Duration = Duration::from_secs(60);

/// Notes the process of this run. It matters only until a reboot, so it is not synced.
pub fn record(storage: &dyn Storage, program: Task) {
    if let (Some(identity), Ok(file)) = (identify(program), storage.create(NAME)) {
        let _ = file.write_at(0, identity.as_bytes());
    }
}

pub fn await_end(storage: &dyn Storage) -> storage::Result<()> {
    let Ok(noted) = storage.open(NAME, Access::Read).and_then(|file| file.read_all()) else {
        return Ok(());
    };
    let noted = String::from_utf8_lossy(&noted);
    let Some(id) = noted.split(' ').next().and_then(|id| id.parse().ok()) else { return Ok(()) };
    let began = Instant::now();
    while identify(Task(id)).is_some_and(|identity| identity == noted) {
        if began.elapsed() > PATIENCE {
            return Err(storage::Error::InUse { path: storage.path().into(), pid: Some(id) });
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// What tells a live process from any other that has had its id.
fn identify(process: Task) -> Option<String> {
    let stat = proc::stat(process).ok().filter(|stat| stat.state != 'Z' || stat.num_threads > 1)?;
    Some(format!("{} {} {}", process.0, stat.starttime, proc::boot()))
}
