//! Keeping a copy of a store's pages up to date, without a lock, while its writer goes on.
//!
//! New commits are read from the end of the log. Once a checkpoint has emptied the log, the seals
//! tell which pages of the image differ from the copy.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::contents::Contents;
use super::copy::{Held, Leaf};
use super::header::Header;
use super::log::{Item, Mark, commits_after};
use super::seal::{Seal, Sealer};
use super::tree::FANOUT;
use super::{PoolOptions, Snapshot};
use crate::diff::Page;
use crate::storage::spare::Striped;
use crate::{Error, PAGE, Result, ranges};

/// Where the copy is kept. It starts as zeros.
pub(crate) trait Pages {
    /// Lets `edit` change one page.
    fn edit(&mut self, number: u64, edit: &mut dyn FnMut(&mut Page) -> Result<()>) -> Result<()>;
}

pub(crate) struct Follower {
    path: PathBuf,
    /// The end of the commit that the copy shows; `None` while it shows parts of several.
    place: Option<(Arc<Striped>, Sealer, Mark)>,
    /// What the copy holds, by the first page of a leaf of the tree.
    leaves: BTreeMap<u64, Leaf>,
}

impl Follower {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), place: None, leaves: BTreeMap::new() }
    }

    /// Makes `pages` show a durable commit no older than the last at the time of the call. After an
    /// error they may show none, until a later call succeeds.
    pub fn catch_up(&mut self, pool: &PoolOptions<'_>, pages: &mut dyn Pages) -> Result<()> {
        let before = self.place.take();
        let tailed = before.clone().and_then(|(log, sealer, start)| {
            let end = commits_after((&*log.file, &sealer), start, |item| self.apply(&item, pages))
                .ok()?;
            let is_same_log = Header::read(&log).ok()?.0.generation == start.generation;
            is_same_log.then_some((log, sealer, end))
        });
        let place = match tailed {
            Some(place) => place,
            None => Snapshot::retry_patiently(&self.path.clone(), &self.options(pool)?, |from| {
                self.copy_image(&from, pages)?;
                from.each_logged_page(|number, page| {
                    self.apply(&Item::Whole(number, page), pages)
                })?;
                Ok((from.log.clone(), from.sealer.clone(), from.end))
            })?,
        };
        // The writer may not have synced yet, and nobody may see what a power cut can take back.
        if before.is_none_or(|(.., start)| start != place.2) {
            let is_never_written =
                |error: &Error| [libc::EINVAL, libc::EROFS].contains(&error.errno());
            place
                .0
                .file
                .sync()
                .or_else(|error| if is_never_written(&error) { Ok(()) } else { Err(error) })?;
        }
        self.place = Some(place);
        Ok(())
    }

    fn options<'a>(&self, pool: &PoolOptions<'a>) -> Result<PoolOptions<'a>> {
        Ok(PoolOptions { whole_blocks: crate::directory::is_running(&self.path)?, ..*pool })
    }

    fn apply(&mut self, item: &Item<'_>, pages: &mut dyn Pages) -> Result<()> {
        let numbers = match item {
            Item::Discard(range) => self.held_within(range),
            _ => vec![item.pages().start],
        };
        for number in numbers {
            let leaf = self.leaves.entry(number - number % FANOUT).or_default();
            leaf.whole = None;
            leaf.pages[(number % FANOUT) as usize] = Held::Logged;
            pages.edit(number, &mut |page| {
                item.apply(page).map_err(|cause| Error::damaged(&self.path, cause.to_string()))
            })?;
        }
        Ok(())
    }

    fn held_within(&self, range: &Range<u64>) -> Vec<u64> {
        let leaves = self.leaves.range(range.start - range.start % FANOUT..range.end);
        let all = leaves.flat_map(|(&first, leaf)| (first..).zip(leaf.pages.iter()));
        all.filter(|(page, held)| range.contains(page) && **held != Held::Nothing)
            .map(|(page, _)| page)
            .collect()
    }

    /// Brings up to date all pages that the log does not write.
    fn copy_image(&mut self, from: &Contents, pages: &mut dyn Pages) -> Result<()> {
        let discarded = from.discarded();
        let mut buffer = super::room::zeroed::<Page>(FANOUT as usize)?;
        for (first, seal) in from.leaf_seals(self.leaves.keys().copied())? {
            let (leaf, range) = (self.leaves.entry(first).or_default(), first..first + FANOUT);
            let is_cut = ranges::meets(&discarded, &range);
            if !is_cut && leaf.whole == Some(seal) {
                continue;
            }
            leaf.whole = None;
            let seals = from.tree.leaf(from.header.root, first)?;
            let wanted = |page: u64| match ranges::contains(&discarded, page) {
                true => Held::of(&Seal::hole()),
                false => Held::of(&seals[(page - first) as usize]),
            };
            let is_logged = |page: &u64| from.index.written.contains(*page);
            let differs = |page: &u64| leaf.pages[(page - first) as usize] != wanted(*page);
            let changed = range.clone().filter(|page| !is_logged(page)).filter(differs);
            let (gone, stored): (Vec<u64>, Vec<u64>) =
                changed.partition(|&page| wanted(page) == Held::Nothing);
            from.read_image(&stored, &mut buffer[..stored.len()])?;
            let new =
                stored.iter().zip(&buffer).chain(gone.iter().zip(std::iter::repeat(&[0; PAGE])));
            for (&number, bytes) in new {
                pages.edit(number, &mut |page| {
                    *page = *bytes;
                    Ok(())
                })?;
                leaf.pages[(number - first) as usize] = wanted(number);
            }
            leaf.whole = (!is_cut && !range.clone().any(|page| is_logged(&page))).then_some(seal);
        }
        Ok(())
    }
}
