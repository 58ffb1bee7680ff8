//! Says where a store is being run, and keeps a second node out where locks do not.
//!
//! NFS with `nolock`, Lustre with `localflock` and most FUSE file systems grant a lock on each node.
//! So on any file system that is not local, a run rewrites its presence at every [`BEAT`].

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::{directory, post};
use crate::store::encode;
use crate::sys::proc;
use crate::sys::task::Task;
use crate::volume;

pub const BEAT: Duration = Duration::from_secs(1);
/// A run that misses this many beats is taken for dead.
const SILENCE: u32 = 3;
/// An older beat is of a dead run, however the clocks of the nodes differ.
const STALE: Duration = Duration::from_secs(600);

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub host: String,
    pub process: i32,
    /// The boot and the namespace in which that id counts.
    place: String,
    beat: SystemTime,
}

impl Presence {
    /// Notes that this process runs `store` now.
    pub fn announce(store: &Path) -> io::Result<()> {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let (host, process) = (host.trim().into(), proc::own().0);
        post(
            &path(store),
            &encode(&Self { host, process, place: place(), beat: SystemTime::now() }),
        )
    }

    pub fn withdraw(store: &Path) {
        // One that stays only delays the next run.
        let _ = fs::remove_file(path(store));
    }

    /// That of the last run, unless it has ended in order.
    pub fn read(store: &Path) -> Option<Self> {
        postcard::from_bytes(&fs::read(path(store)).ok()?).ok()
    }

    /// The letter for the state of its process, or `X` if that is gone. `None` on another node.
    pub fn state(&self) -> Option<char> {
        let state = || proc::stat(Task(self.process)).map_or('X', |stat| stat.state);
        (self.place == place()).then(state)
    }

    /// Fails if a run that may not share this node's locks is alive in `store`.
    pub fn require_none(store: &Path) -> storage::Result<()> {
        let may_live = |run: &Self| {
            !matches!(run.state(), Some('X' | 'Z'))
                && !run.beat.elapsed().is_ok_and(|age| age > STALE)
        };
        let Some(first) = Self::read(store).filter(|run| !volume::is_local(store) && may_live(run))
        else {
            return Ok(());
        };
        let began = Instant::now();
        while began.elapsed() < BEAT * SILENCE {
            std::thread::sleep(BEAT / 10);
            if let Some(Self { host, process, .. }) = Self::read(store).filter(|now| *now != first)
            {
                let message = format!("{}: in use by process {process} on {host}", store.display());
                return Err(storage::Error::refused(libc::EBUSY, message));
            }
        }
        Ok(())
    }
}

fn path(store: &Path) -> PathBuf {
    directory(store).join("run")
}

fn place() -> String {
    format!("{} {:?}", proc::boot(), fs::read_link("/proc/self/ns/pid").ok())
}
