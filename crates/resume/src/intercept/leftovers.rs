//! System V objects and message queues outlast the processes of a killed run, and would be in the
//! way of the next. Each run therefore lists those that it makes, and the next removes them.
//!
//! Nothing here matters after a reboot, so nothing is synced.

use std::ffi::{CStr, CString};
use std::os::fd::AsFd;
use std::sync::Arc;

use nix::mqueue::{MQ_OFlag, mq_close, mq_open, mq_unlink};
use rustix::fs::Stat;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use storage::{Access, File, Storage};

use crate::store::encode;
use crate::sys::ipc::{Kind, Object};
use crate::sys::proc;

const FILE: &str = "state.ipc";
/// The most seconds between the note that something will be made and its making.
const SOON: i64 = 5;

/// Something that the job has made, and that outlasts it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Made {
    Object(Object),
    Queue(CString),
}

/// What an object can be found by before its id is known.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Key {
    Object(Kind, i32),
    Queue(CString),
}

/// What tells an object from another that has got its id or name.
type Mark = [u64; 3];
/// The boot and namespace; what has been made; and what was about to be, with the second.
type List = (String, Vec<(Made, Mark)>, Vec<(Key, i64)>);

/// This run's list. One that was not [created](Ledger::create) writes nothing.
#[derive(Default)]
pub struct Ledger {
    file: Option<Arc<dyn File>>,
    planned: Vec<(Key, i64)>,
}

impl Ledger {
    pub fn create(storage: &dyn Storage) -> storage::Result<Self> {
        Ok(Self { file: Some(storage.create(FILE)?), planned: Vec::new() })
    }

    /// Before something is made under a `key` that is free, since a kill can come right afterwards.
    pub fn plan(&mut self, key: Key, made: &[Made]) {
        self.planned.push((key, now()));
        self.write(made);
    }

    pub fn drop_plan(&mut self, key: &Key, made: &[Made]) {
        if let Some(at) = self.planned.iter().position(|plan| plan.0 == *key) {
            self.planned.remove(at);
            self.write(made);
        }
    }

    /// Lists all that has been `made`.
    pub fn write(&mut self, made: &[Made]) {
        let is_pending = |key: &Key| key.find().is_none_or(|found| !made.contains(&found));
        self.planned.retain(|(key, time)| now() <= time + SOON && is_pending(key));
        let marked = made.iter().filter_map(|made| Some((made.clone(), made.mark()?))).collect();
        let list: List = (place(), marked, self.planned.clone());
        self.file.iter().for_each(|file| drop(file.write_at(0, &encode(&list))));
    }

    /// Lets everything stay.
    pub fn clear(&mut self) {
        self.planned.clear();
        self.write(&[]);
    }
}

/// Removes what the last run has listed. If something stays, making it again fails with its name.
pub fn remove(storage: &dyn Storage) {
    let bytes = storage.open(FILE, Access::Read).and_then(|file| file.read_all());
    let (there, made, planned): List =
        postcard::from_bytes(&bytes.unwrap_or_default()).unwrap_or_default();
    let made = made.into_iter().filter(|(made, then)| made.mark() == Some(*then)).map(|it| it.0);
    let planned = planned.into_iter().filter_map(|(key, time)| {
        key.find()
            .filter(|found| found.own_since().is_some_and(|t| (time..=time + SOON).contains(&t)))
    });
    for leftover in made.chain(planned).filter(|_| there == place()) {
        match leftover {
            Made::Object(object) => drop(object.remove()),
            Made::Queue(name) => drop(mq_unlink(&*name)),
        }
    }
}

impl Key {
    pub fn find(&self) -> Option<Made> {
        match self {
            // Looking for a private one would make one.
            Self::Object(_, libc::IPC_PRIVATE) => None,
            Self::Object(kind, key) => Object::get(*kind, *key, 0, 0).ok().map(Made::Object),
            Self::Queue(name) => examine(name).map(|_| Made::Queue(name.clone())),
        }
    }
}

impl Made {
    fn mark(&self) -> Option<Mark> {
        match self {
            Self::Object(object) => {
                object.status().ok().map(|it| [it.key as u64, it.creator.into(), it.size])
            }
            Self::Queue(name) => examine(name).map(|it| [it.st_ino, it.st_uid.into(), it.st_dev]),
        }
    }

    /// The second of its last change, if this user has made it.
    fn own_since(&self) -> Option<i64> {
        let (owner, time) = match self {
            Self::Object(object) => (object.status().ok()?.creator, object.changed().ok()?),
            Self::Queue(name) => examine(name).map(|found| (found.st_uid, found.st_ctime))?,
        };
        (owner == rustix::process::geteuid().as_raw()).then_some(time)
    }
}

fn examine(queue: &CStr) -> Option<Stat> {
    let queue = mq_open(queue, MQ_OFlag::O_RDONLY, nix::sys::stat::Mode::empty(), None).ok()?;
    let found = rustix::fs::fstat(queue.as_fd());
    mq_close(queue).ok().and(found.ok())
}

/// By the clock that dates the objects.
fn now() -> i64 {
    clock_gettime(ClockId::RealtimeCoarse).tv_sec
}

/// The boot and the namespace, in which ids and names mean what they did.
fn place() -> String {
    format!("{} {:?}", proc::boot(), std::fs::read_link("/proc/self/ns/ipc").ok())
}

#[cfg(test)]
mod tests {
    use storage::Disk;

    use super::*;

    /// Plans an object `age` seconds before it makes it. Returns whether the next run removes it.
    fn is_removed(kind: Kind, age: i64) -> bool {
        let directory = tempfile::tempdir().unwrap();
        let (disk, number) = (Disk::new(directory.path()).unwrap(), fastrand::i32(1..));
        let list: List = (place(), Vec::new(), vec![(Key::Object(kind, number), now() - age)]);
        disk.create(FILE).unwrap().write_at(0, &encode(&list)).unwrap();
        let flags = libc::IPC_CREAT | libc::IPC_EXCL | 0o600;
        let object = Object::get(kind, number, 1, flags).unwrap();
        remove(&disk);
        object.remove().is_err()
    }

    #[test]
    fn an_object_that_was_only_planned_goes_unless_it_is_much_younger() {
        for kind in [Kind::Memory, Kind::Semaphores, Kind::Queue] {
            assert!(is_removed(kind, 0));
            assert!(!is_removed(kind, 60));
        }
    }
}
