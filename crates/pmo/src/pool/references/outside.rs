//! The ObjectIDs by which the rest of a home refers to some of its pools.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use domains::Rights;

use super::graph::{Graph, Ids};
use crate::heap::Fault;
use crate::pool::Home;
use crate::pool::memory::private_pages;
use crate::pool::resident::Resident;
use crate::store::{Key, Progress};
use crate::{PAGE, Result};

/// A pool that could not be searched, and so may refer to anything.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unread {
    /// Its name.
    pub name: String,
    /// What stood in the way, such as a missing key or permission.
    pub cause: String,
}

/// A pool that this process has attached.
pub(in crate::pool) trait Neighbour: Deref<Target = Resident> {
    /// `None` without a writer; else the count of its commits, unless the writer is busy.
    fn commits(&self) -> Option<Option<u64>>;
}

/// Finds one by its id.
pub(in crate::pool) type Find = fn(u32) -> Option<Arc<dyn Neighbour>>;

/// A pool's commits are the same for as long as this is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    /// The sequence number of its header.
    Closed(u64),
    /// The count of commits, of a pool that this process writes.
    Written(u64),
}

/// The findings of the last search, which spare the next one the pools that have not changed.
#[derive(Default)]
pub(in crate::pool) struct Outside {
    /// Sorted.
    pub oids: Vec<u64>,
    pub unread: Vec<Unread>,
    committed: BTreeMap<(u32, String), (Version, Vec<u64>)>,
}

impl Outside {
    /// Searches all pools but `targets`, which are names with their ids. An encrypted pool is read
    /// with the key that this process has attached it with, or else with `key`.
    pub fn search(
        &mut self,
        (home, find): (&Home, Find),
        targets: &BTreeMap<&str, u32>,
        key: Option<&Key>,
        progress: &Progress,
    ) -> Result<()> {
        (self.oids, self.unread) = (Vec::new(), Vec::new());
        let mut names = home.names()?;
        names.retain(|name| !targets.contains_key(name.as_str()));
        for (done, name) in (0..).zip(&names) {
            progress.report(done, names.len() as u64);
            match self.search_pool((home, find), name, targets, key) {
                Err(error) if error.errno() != libc::ENOENT => {
                    self.unread.push(Unread { name: name.clone(), cause: error.to_string() });
                }
                _ => {}
            }
        }
        self.oids.sort_unstable();
        Ok(())
    }

    fn search_pool(
        &mut self,
        (home, find): (&Home, Find),
        name: &str,
        targets: &BTreeMap<&str, u32>,
        key: Option<&Key>,
    ) -> Result<()> {
        let (label, summary) = home.peek(name)?;
        // In a snapshot or a copy, its original's id stands for itself.
        let mut foreign = targets.values().copied().filter(|&id| !label.answers_to(id)).peekable();
        if label.is_space() || foreign.peek().is_none() {
            return Ok(());
        }
        let ids = Ids::new(foreign);
        let attached = find(label.id).filter(|pool| pool.name == name && pool.home.is(home));
        let mut version = summary.clean.then_some(Version::Closed(summary.sequence));
        if let Some((pool, commits)) =
            attached.as_ref().and_then(|pool| Some((pool, pool.commits()?)))
        {
            version = commits.map(Version::Written);
            let _open = pool.mapping.reach(Rights::Read)?;
            self.search_uncommitted(pool, &ids).map_err(|fault| pool.fault(fault))?;
        }
        let place = (label.id, name.to_owned());
        let oids = match self.committed.remove(&place) {
            Some((seen, oids)) if Some(seen) == version => oids,
            _ => {
                let key = attached.as_ref().map_or(key, |pool| pool.key.as_ref());
                let graph = Graph::read(home, name, key.filter(|_| summary.encrypted), &ids)?;
                graph.references.iter().map(|it| it.oid).filter(|&oid| ids.covers(oid)).collect()
            }
        };
        self.oids.extend(&oids);
        self.committed.extend(version.map(|version| (place, (version, oids))));
        Ok(())
    }

    /// Other threads may be allocating there, so this takes free space for objects too.
    fn search_uncommitted(&mut self, pool: &Resident, ids: &Ids) -> Result<(), Fault> {
        let (mapping, mut buffer) = (&pool.mapping, Vec::new());
        let all = || Vec::from_iter(Some(0..mapping.size() / PAGE as u64));
        for pages in private_pages(mapping, false).unwrap_or_else(all) {
            let bytes = (pages.start * PAGE as u64).saturating_sub(7)
                ..mapping.size().min(pages.end * PAGE as u64 + 7);
            ids.scan(mapping, bytes, &mut buffer, |_, oid| self.oids.push(oid))?;
        }
        Ok(())
    }
}
