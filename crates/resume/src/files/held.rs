//! Keeps files readable as they were at a commit, for a mirror that reads them later.
//!
//! Nothing is copied at the commit. A descriptor outlasts a removal or a rename, an append leaves the
//! old bytes alone, and [`before_overwrite`] saves those that the job is about to change.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::fingerprint::Stamp;
use super::found::{Inode, birth, despite_mode, inode};
use crate::name::Name;
use crate::store::room;
use crate::volume;

/// Old bytes are saved in pieces of this size.
const PIECE: u64 = 64 << 10;

static WATCHED: Mutex<BTreeMap<Inode, Watch>> = Mutex::new(BTreeMap::new());
static GENERATIONS: AtomicU64 = AtomicU64::new(0);
/// The descriptors that are held. They must leave the tracer enough for its work.
static DESCRIPTORS: AtomicU64 = AtomicU64::new(0);

/// Stands for a file's contents. Of two with the same generation, the longer begins with the shorter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    pub generation: u64,
    pub size: u64,
}

/// What is known of the ways in which a file can change.
#[derive(Clone, Copy, PartialEq)]
pub enum Changes {
    /// By appends, and by what [`before_overwrite`] is told.
    Announced,
    /// By appends, once it is longer than it was found.
    Appends,
    /// In any way that changes its times.
    Stamped,
    /// In any way.
    Unseen,
}

struct Watch {
    version: Version,
    stamp: Stamp,
    birth: Option<i64>,
    changes: Changes,
    first_size: u64,
    holders: Vec<Weak<Held>>,
}

/// A file as it was at a commit.
pub struct Held {
    name: Name,
    inode: Inode,
    version: Version,
    store: Name,
    /// `None` if it has to be found by its name.
    file: Option<File>,
    saved: Mutex<Saved>,
}

#[derive(Default)]
struct Saved {
    /// A nameless file with the saved pieces at their own offsets.
    copy: Option<File>,
    pieces: HashSet<u64>,
    is_spoilt: bool,
}

/// Before the job overwrites or cuts off `bytes` of `file`, also if the journal needs no record of
/// that. If they cannot be saved, only the mirror suffers: it waits for a later commit.
pub fn before_overwrite(file: &Metadata, bytes: &Range<u64>) {
    let mut watched = WATCHED.lock();
    let Some(watch) = watched.get_mut(&inode(file)) else { return };
    if bytes.start < watch.version.size {
        watch.version.generation = GENERATIONS.fetch_add(1, Relaxed);
    }
    for held in watch.holders.iter().filter_map(Weak::upgrade) {
        let mut saved = held.saved.lock();
        saved.is_spoilt = saved.is_spoilt || held.save(&mut saved, bytes).is_err();
    }
}

/// Whether [`before_overwrite`] has any bytes of `file` to save.
pub fn is_held(file: Inode) -> bool {
    let watched = WATCHED.lock();
    watched.get(&file).is_some_and(|it| it.holders.iter().any(|held| held.strong_count() > 0))
}

/// Forgets the files that nobody holds, and that are not `wanted`.
pub fn forget_others(wanted: impl Fn(&Inode) -> bool) {
    WATCHED.lock().retain(|file, watch| {
        wanted(file) || watch.holders.iter().any(|held| held.strong_count() > 0)
    });
}

/// At a commit: the version of the file `found` at `name`, and a hold on it unless it `is_sent`.
pub fn hold(
    (name, found): (&Name, &Metadata),
    changes: Changes,
    store: &Path,
    is_sent: impl FnOnce(Version) -> bool,
) -> (Version, Option<Arc<Held>>) {
    let (stamp, birth, size) = (Stamp::from(found), birth(found), found.len());
    let fresh = || Version { generation: GENERATIONS.fetch_add(1, Relaxed), size };
    let mut watched = WATCHED.lock();
    let watch = watched.entry(inode(found)).or_insert_with(|| Watch {
        version: fresh(),
        stamp,
        birth,
        changes,
        first_size: size,
        holders: Vec::new(),
    });
    let has_grown = size > watch.stamp.size && birth.is_some() && birth == watch.birth;
    let is_continued = match (watch.changes, changes) {
        (Changes::Unseen, _) | (_, Changes::Unseen) => false,
        _ if stamp == watch.stamp => true,
        (Changes::Announced, _) => {
            has_grown
                || birth.is_some()
                    && (birth, size, stamp.modified)
                        == (watch.birth, watch.stamp.size, watch.stamp.modified)
        }
        (Changes::Appends, _) => has_grown && watch.stamp.size > watch.first_size,
        (Changes::Stamped, _) => false,
    };
    let version = if is_continued { Version { size, ..watch.version } } else { fresh() };
    (watch.version, watch.stamp, watch.birth, watch.changes) = (version, stamp, birth, changes);
    watch.holders.retain(|held| held.strong_count() > 0);
    if is_sent(version) {
        return (version, None);
    }
    let is_same = |held: &Arc<Held>| held.version == version && held.name == *name;
    let held = watch.holders.iter().filter_map(Weak::upgrade).find(is_same).unwrap_or_else(|| {
        let held = Arc::new(Held::new(name, inode(found), version, store));
        watch.holders.push(Arc::downgrade(&held));
        held
    });
    (version, Some(held))
}

impl Held {
    fn new(name: &Name, inode: Inode, version: Version, store: &Path) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // NFS cannot remove a file that is open, nor then its directory.
        let may_hold = DESCRIPTORS.load(Relaxed) < limit / 4 && volume::is_local(name);
        let file = may_hold.then(|| despite_mode(name, || File::open(name)).ok()).flatten();
        DESCRIPTORS.fetch_add(file.is_some().into(), Relaxed);
        Self {
            name: name.clone(),
            inode,
            version,
            store: store.into(),
            file,
            saved: Mutex::default(),
        }
    }

    /// Fills `bytes` with what the file held at `offset`.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let saved = self.saved.lock();
        if saved.is_spoilt {
            return Err(io::Error::other(
                "the job has overwritten it, and the disk had no room for a copy",
            ));
        }
        self.with_file(|file| {
            let mut rest = &mut *bytes;
            let end = offset + rest.len() as u64;
            let mut at = offset;
            while at < end {
                let len = ((at / PIECE + 1) * PIECE).min(end) - at;
                let part = rest.split_off_mut(..len as usize).expect("it ends with the bytes");
                let copy = saved.copy.as_ref().filter(|_| saved.pieces.contains(&(at / PIECE)));
                copy.unwrap_or(file).read_exact_at(part, at)?;
                at += len;
            }
            Ok(())
        })
    }

    fn with_file(&self, read: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        if let Some(file) = &self.file {
            return read(file);
        }
        let by_name = volume::unless_removed(&self.name, || {
            let file = File::open(&self.name).ok()?;
            (inode(&file.metadata().ok()?) == self.inode).then(|| read(&file))
        });
        by_name.unwrap_or_else(|| Err(io::Error::other("it is no longer there")))
    }

    fn save(&self, saved: &mut Saved, bytes: &Range<u64>) -> io::Result<()> {
        let end = bytes.end.min(self.version.size);
        let pieces = (bytes.start < end).then(|| bytes.start / PIECE..end.div_ceil(PIECE));
        let wanted: Vec<_> =
            pieces.into_iter().flatten().filter(|piece| !saved.pieces.contains(piece)).collect();
        if wanted.is_empty() {
            return Ok(());
        }
        room::require(&self.store, 0, wanted.len() as u64 * PIECE, 0).map_err(io::Error::other)?;
        let copy = saved.copy.take().map_or_else(|| tempfile::tempfile_in(&*self.store), Ok)?;
        let (copy, mut buffer) = (saved.copy.insert(copy), vec![0; PIECE as usize]);
        self.with_file(|source| {
            for piece in wanted {
                let part = &mut buffer[..PIECE.min(self.version.size - piece * PIECE) as usize];
                source.read_exact_at(part, piece * PIECE)?;
                copy.write_all_at(part, piece * PIECE)?;
                saved.pieces.insert(piece);
            }
            Ok(())
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        DESCRIPTORS.fetch_sub(self.file.is_some().into(), Relaxed);
    }
}
