//! Judges by its times who changed a file last.
//!
//! | The file's inode last changed | The change is |
//! |---|---|
//! | while the job was surely alive | the job's |
//! | between the last sign of life and the latest possible end | in doubt |
//! | later, and so did its contents | another's |
//! | at any other time, with a time of modification that the job could have left | in doubt: a copy, or a `chmod` |
//! | at any other time | another's: an older file was put in its place |
//!
//! With no signs of life, or in a copy that lost the times, every change is in doubt.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use storage::Storage;

use super::signs::{self, Moment, SECOND, Signs};
use crate::volume;

/// For this long the kernel may keep the last sign of life from the disk, or from an NFS server.
const UNWRITTEN: Moment = 300 * SECOND;
/// How far the clocks of two machines may differ, and the step of the coarsest file system's.
const SKEW: Moment = 2 * SECOND;

/// Who changed a file last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    Job,
    Unknown,
    Other,
}

pub struct Lifetime {
    pub signs: Option<Signs>,
    /// The job changed no file before this that its journal knows of.
    since: Moment,
    store: PathBuf,
    /// Whether the store, and so perhaps each file, was copied after the job's end.
    is_copy: bool,
    has_lost_times: bool,
    /// For each device: `None` if it is local, or else how far its clock is ahead, and give or take what.
    clocks: RefCell<HashMap<u64, Option<(Moment, Moment)>>>,
}

/// The times of a file, by this machine's clock, each as the earliest and latest that it may stand for.
struct Times {
    modified: [Moment; 2],
    changed: [Moment; 2],
    /// The job changed nothing on that file system after this.
    end: Moment,
}

impl Lifetime {
    /// `commit` is the time of the last one.
    pub fn read(storage: &dyn Storage, commit: Option<SystemTime>) -> Self {
        let (signs, store) = (Signs::read(storage), storage.path().to_owned());
        let began = signs.map_or(0, |signs| signs.began);
        let since = commit.map_or(began, |commit| began.min(signs::moment(commit)));
        let mut lifetime = Self {
            signs,
            since,
            store,
            is_copy: false,
            has_lost_times: false,
            clocks: RefCell::default(),
        };
        // It was written when the store was made, and never since.
        let identity = lifetime.store.join("identity");
        if let (Some(signs), Ok(metadata)) = (signs, identity.metadata()) {
            let times = lifetime.times(&signs, &identity, &metadata);
            lifetime.is_copy = times.changed[0] > signs.latest;
            lifetime.has_lost_times = lifetime.is_copy && times.modified[0] > signs.latest;
        }
        lifetime
    }

    /// For how long its last run is known to have lived after `time`.
    pub fn lived_after(&self, time: SystemTime) -> Duration {
        let nanos = self.signs.map_or(0, |signs| signs.sure - signs.began.max(signs::moment(time)));
        Duration::from_nanos(nanos.max(0) as u64)
    }

    /// The table at the top. `is_as_old` tells whether the file's time of modification is one that
    /// it could have had before the job changed it.
    pub fn author(&self, path: &Path, file: &Metadata, is_as_old: bool) -> Author {
        let Some(signs) = self.signs else { return Author::Unknown };
        let Times { modified, changed, end } = self.times(&signs, path, file);
        let is_older = |time: [Moment; 2]| time[1] < self.since;
        match () {
            _ if changed[1] < signs.sure && (is_as_old || !is_older(changed)) => Author::Job,
            _ if changed[0] <= end && !is_older(changed) || self.has_lost_times => Author::Unknown,
            _ if is_as_old => Author::Unknown,
            _ if modified[0] > end => Author::Other,
            _ if self.is_copy || !is_older(modified) => Author::Unknown,
            _ => Author::Other,
        }
    }

    /// Whether the job may still have been alive when a local file was born at `time`.
    pub fn may_have_seen(&self, time: Moment) -> bool {
        !self.is_copy && self.signs.is_none_or(|signs| time <= latest_end(&signs, true))
    }

    /// Whether the file's contents are known to have changed after the job's end.
    pub fn is_newer(&self, path: &Path, file: &Metadata) -> bool {
        self.signs.filter(|_| !self.has_lost_times).is_some_and(|signs| {
            let Times { modified, changed, end } = self.times(&signs, path, file);
            modified[0].min(changed[0]) > end
        })
    }

    /// Whether the file was written, or put where it is, after the job's end.
    pub fn has_arrived_since(&self, path: &Path, file: &Metadata) -> bool {
        let is_later = |signs| {
            let Times { changed, end, .. } = self.times(&signs, path, file);
            changed[0] > end
        };
        if self.is_copy { self.is_newer(path, file) } else { self.signs.is_some_and(is_later) }
    }

    fn times(&self, signs: &Signs, path: &Path, file: &Metadata) -> Times {
        let clock = *self.clocks.borrow_mut().entry(file.dev()).or_insert_with(|| {
            let is_beside_store =
                self.store.metadata().is_ok_and(|store| store.dev() == file.dev());
            let directory =
                if is_beside_store { &self.store } else { path.parent().unwrap_or(path) };
            (!volume::is_local(directory)).then(|| clock_of(directory, signs))
        });
        let (ahead, slack) = clock.unwrap_or_default();
        let span = |seconds: i64, nanos: i64| {
            let time = seconds.clamp(-1 << 32, 1 << 32) * SECOND + nanos - ahead;
            [time - slack, time + slack + if nanos == 0 { SKEW } else { 0 }]
        };
        Times {
            modified: span(file.mtime(), file.mtime_nsec()),
            changed: span(file.ctime(), file.ctime_nsec()),
            end: latest_end(signs, clock.is_none()),
        }
    }
}

fn latest_end(signs: &Signs, is_local: bool) -> Moment {
    // A server stamps a file when it gets the data, which may be when the file is closed.
    let (seen, booted) = (if is_local { signs.stopped } else { signs.gone }, signs::booted());
    let unseen = signs.latest.max(signs.stopped);
    match seen {
        1.. => seen,
        // The witness was killed with the job.
        _ if is_local && signs.boot == signs::this_boot() => {
            unseen + SECOND / 10 + 2 * signs.longest_silence.min(UNWRITTEN)
        }
        _ if booted > unseen => booted.min(unseen + UNWRITTEN),
        _ => unseen + UNWRITTEN,
    }
}

/// How far the clock that stamps the files in `directory` is ahead of the job's, and give or take what.
fn clock_of(directory: &Path, signs: &Signs) -> (Moment, Moment) {
    let before = signs::coarse_now();
    let probe = tempfile::tempfile_in(directory).and_then(|file| file.metadata()?.modified());
    match probe.map(signs::moment) {
        Ok(stamp)
            if (before..=signs::now()).contains(&stamp) && signs.boot == signs::this_boot() =>
        {
            (0, 0)
        }
        Ok(stamp) => (stamp - before, SKEW),
        Err(_) => (0, UNWRITTEN),
    }
}
