//! Describing and checking a pool without attaching it.

use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use super::Home;
use crate::heap::Map;
use crate::pool::header::Header;
use crate::pool::layout::Layouts;
use crate::storage::notice;
use crate::store::{Counters, Key, Progress, Snapshot, State};
use crate::{Error, Result, directory};

/// What can be known of a pool without its key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// The upper half of its ObjectIDs.
    pub id: u32,
    /// `Running` while a writer has it attached.
    pub state: State,
    /// Whether it needs a key.
    pub encrypted: bool,
    /// Whether it is one of the [`Spaces`](crate::Spaces), which cannot be attached as a pool.
    pub is_space: bool,
    /// The size that it can grow to.
    pub limit: u64,
    /// Its permission bits.
    pub mode: u32,
    /// Its owner's user id.
    pub owner: u32,
    /// Its group id.
    pub group: u32,
    /// The disk space of its files.
    pub disk_bytes: u64,
    /// The pool that it was copied from, while they have the same id.
    pub copy_of: Option<String>,
    /// For a snapshot, when it was taken.
    pub taken: Option<SystemTime>,
    /// For a snapshot, the pool that it was taken of, while that exists.
    pub snapshot_of: Option<String>,
}

/// What a pool holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// The size that it has grown to.
    pub size: u64,
    /// The number of live objects.
    pub objects: u64,
    /// Their bytes.
    pub live_bytes: u64,
    /// Its commits since it was made.
    pub commits: u64,
    /// The bytes that they logged.
    pub logged_bytes: u64,
}

impl Home {
    /// Describes a pool, and mends its entry in the registry if that is missing.
    pub fn info(&self, name: &str) -> Result<Info> {
        let (path, (label, summary)) = (self.directory(name)?, self.peek(name)?);
        let (log, files) = match self.only {
            Some(_) => (path.clone(), vec![path.clone()]),
            None => {
                let names = self.files(name)?.list()?;
                (path.join(crate::store::LOG), names.iter().map(|name| path.join(name)).collect())
            }
        };
        let log = log.metadata().map_err(Error::io(&path, "inspect"))?;
        let blocks = files.iter().flat_map(|file| file.metadata()).map(|file| file.blocks());
        let state = match (directory::is_running(&path)?, summary.clean) {
            (true, _) => State::Running,
            (false, true) => State::Clean,
            (false, false) => State::Crashed,
        };
        Ok(Info {
            id: label.id,
            state,
            encrypted: summary.encrypted,
            is_space: label.is_space(),
            limit: label.limit,
            mode: log.mode() & 0o777,
            owner: log.uid(),
            group: log.gid(),
            disk_bytes: blocks.sum::<u64>() * 512,
            taken: label.taken(),
            snapshot_of: label.snapshot_of().and_then(|id| self.name_of(id).ok()),
            copy_of: self
                .refuse_copy(name, label.id)
                .err()
                .and_then(|_| self.name_of(label.id).ok()),
        })
    }

    /// Counts a pool's committed objects.
    pub fn usage(&self, name: &str, key: Option<&Key>) -> Result<Usage> {
        self.examine(name, key, |_| Ok(()))
    }

    /// Verifies every checksum and the allocator's records. Changes nothing. Damage is an error even
    /// if it can be mended.
    pub fn check(&self, name: &str, key: Option<&Key>, progress: &Progress) -> Result<Usage> {
        let check = || {
            self.examine(name, key, |it| it.verify(progress).and_then(|()| it.require_unmended()))
        };
        notice::strictly(&self.directory(name)?, "nvthreads pool repair", check)
    }

    fn examine(
        &self,
        name: &str,
        key: Option<&Key>,
        first: impl Fn(&Snapshot) -> Result<()>,
    ) -> Result<Usage> {
        self.read_heap(name, key, |snapshot, label, pages| {
            first(snapshot)?;
            let size = Header::size(pages, label.limit)?;
            let Counters { commits, logged_bytes, .. } = snapshot.counters();
            let mut usage = Usage { size, objects: 0, live_bytes: 0, commits, logged_bytes };
            for object in Map::load(pages)?.objects(pages) {
                usage.objects += 1;
                usage.live_bytes += Header::within(object?, size)?.size;
            }
            Header::root(pages)?;
            Layouts::load(pages)?;
            Ok(usage)
        })
    }
}
