//! Giving up what the spares cannot mend, so that the rest of a store can be used again.
//!
//! A lost page keeps whatever bytes it has, and gets a new seal. The log is given up from its first
//! lost commit on. Nothing but mends is written before `apply`, whose changes are one commit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::contents::{Source, Tail, WINDOW};
use super::tree::Position;
use super::{Options, PoolOptions, Progress, Store, room};
use crate::diff::Page;
use crate::directory::Directory;
use crate::{Error, PAGE, Result, ranges};

/// A damaged store, held for writing, and what is lost of it.
pub struct Salvage {
    store: Store,
    tail: Tail,
    /// The pages that nothing vouches for, sorted.
    lost: Vec<u64>,
    /// The pages below lost nodes, and those that should be holes and are not.
    dropped: Vec<Range<u64>>,
}

impl Salvage {
    /// Reads all of the store, and mends what its spares allow.
    pub(crate) fn of(
        directory: Directory,
        options: &Options,
        pool: &PoolOptions<'_>,
    ) -> Result<Self> {
        let (store, tail) =
            Store::unrecovered(directory, options, &PoolOptions { salvages: true, ..*pool })?;
        let (mut used, mut dropped) = (Vec::new(), Vec::new());
        store.index.written.from(0).for_each(|page| ranges::push(&mut used, page));
        store.tree.survey((Position::ROOT, store.header.root), &mut |at, _, node| {
            let stored = at.pages().zip(node.into_iter().flatten()).filter(|it| !it.1.is_hole());
            stored.filter(|_| at.level == 1).for_each(|(page, _)| ranges::push(&mut used, page));
            dropped.extend(node.is_none().then(|| at.pages()));
            Ok(())
        })?;
        let (below_lost_nodes, mut next) = (dropped.clone(), 0);
        while let Some(data) = store.image.next_data(next)? {
            let pages = data.start / PAGE as u64..data.end.div_ceil(PAGE as u64);
            let both = |lost: &Range<u64>| lost.start.max(pages.start)..lost.end.min(pages.end);
            used.extend(below_lost_nodes.iter().map(both).filter(|pages| !pages.is_empty()));
            next = data.end;
        }
        store.each_stray_page(|page| {
            dropped.push(page..page + 1);
            Ok(())
        })?;
        let mut salvage = Self { store, tail, lost: Vec::new(), dropped: ranges::joined(dropped) };
        salvage.find_lost(&ranges::joined(used), &options.progress).map(|()| salvage)
    }

    fn find_lost(&mut self, used: &[Range<u64>], progress: &Progress) -> Result<()> {
        let total: u64 = used.iter().map(|pages| pages.end - pages.start).sum();
        let (mut all, mut pages) =
            (used.iter().cloned().flatten(), room::zeroed(WINDOW.min(total as usize))?);
        for done in (0..total).step_by(WINDOW) {
            progress.report(done, total);
            let numbers: Vec<u64> = all.by_ref().take(WINDOW).collect();
            let sources = self.store.rebuild_as_found(&numbers, &mut pages[..numbers.len()])?;
            for (page, _) in numbers.into_iter().zip(sources).filter(|it| it.1 == Source::Broken) {
                match self.store.mend(page) {
                    Ok(true) => {}
                    Ok(false) | Err(Error::Damaged { .. }) => self.lost.push(page),
                    Err(error) => return Err(error),
                }
            }
        }
        progress.report(total, total);
        Ok(())
    }

    /// The pages whose bytes may be wrong, sorted.
    pub fn lost_pages(&self) -> &[u64] {
        &self.lost
    }

    /// If the last commits are lost, how many are left.
    pub fn commits_left(&self) -> Option<u64> {
        self.tail.is_cut.then_some(self.store.counters.commits)
    }

    /// The number of a page from which on all of the first segment are zero.
    pub fn extent(&self) -> u64 {
        self.store.extent()
    }

    /// Fills `buffer`, which has whole pages, as they will be.
    pub fn read(&self, first: u64, buffer: &mut [u8]) -> Result<()> {
        let numbers: Vec<u64> = (first..).take(buffer.len() / PAGE).collect();
        self.store.rebuild_as_found(&numbers, buffer.as_chunks_mut().0).map(drop)
    }

    /// Makes the store sound, with `changes` in place of some pages, and with complete spares.
    pub fn apply(self, changes: &BTreeMap<u64, Box<Page>>) -> Result<Store> {
        let Self { mut store, tail, lost, dropped } = self;
        store.recover(&tail)?;
        if tail.is_cut || !lost.is_empty() || !dropped.is_empty() || !changes.is_empty() {
            let logged =
                store.index.written.from(0).filter(|&page| ranges::contains(&dropped, page));
            let rewritten = Vec::from_iter(BTreeSet::from_iter(logged.chain(lost)));
            // No checkpoint could run before this commit.
            store.retry_at = u64::MAX;
            dropped.into_iter().try_for_each(|pages| store.discard(pages))?;
            let mut pages = room::zeroed(WINDOW.min(rewritten.len()))?;
            for numbers in rewritten.chunks(WINDOW) {
                store.rebuild_as_found(numbers, &mut pages[..numbers.len()])?;
                numbers
                    .iter()
                    .zip(&pages)
                    .try_for_each(|(&at, page)| store.append_page(at, page))?;
            }
            changes.iter().try_for_each(|(&number, page)| store.append_page(number, page))?;
            store.commit(0)?;
            store.checkpoint()?;
        }
        store.crashed |= tail.is_cut;
        store.checkpoint_if_space(&Progress::default())?;
        store.tidy = false;
        store.tidy_seals()?;
        *store.contents.tree.spare_has_lapsed.get_mut() = true;
        store.contents.settle_spares(true);
        Ok(store)
    }
}
