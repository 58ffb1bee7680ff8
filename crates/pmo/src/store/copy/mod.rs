//! Copying a store's last commit, while its writer goes on undisturbed.
//!
//! A checkpoint of the original makes reads fail, though never return wrong bytes. The copy then
//! starts another round from the newer commit, and copies only the pages whose seals have changed,
//! so rounds get shorter until one fits between two checkpoints.
//!
//! Pages that are written get new seals with new salts. Pages that are shared by a reflink keep
//! theirs, which go on vouching for the very same bytes. So no nonce ever covers two plaintexts.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use super::contents::{Contents, WINDOW};
use super::seal::Seal;
use super::tree::{Edit, FANOUT};
use super::{IMAGE, MAX_PAGES, Options, PoolOptions, Progress, SEGMENT_PAGES, Snapshot, Store};
use crate::diff::Page;
use crate::directory::Directory;
use crate::{Error, PAGE, Result};

/// A store that is being filled. Until it is published, a crash leaves nothing.
pub(super) struct Replica {
    store: Store,
    root: Seal,
    /// What the copy holds, by the first page of a leaf of the tree.
    leaves: BTreeMap<u64, Leaf>,
    /// Whether its image began as a reflink; `None` before that was tried.
    shared: Option<bool>,
}

pub(super) struct Leaf {
    /// The original's seal of the leaf, if the copy has exactly the pages that this vouches for.
    pub whole: Option<Seal>,
    pub pages: Box<[Held; FANOUT as usize]>,
}

impl Default for Leaf {
    fn default() -> Self {
        Self { whole: None, pages: Box::new([Held::Nothing; _]) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Held {
    Nothing,
    /// The page that has a seal with this tag in the original.
    Stored([u8; 16]),
    /// What the original's log made of the page.
    Logged,
}

impl Held {
    pub fn of(seal: &Seal) -> Self {
        if seal.is_hole() { Self::Nothing } else { Self::Stored(seal.tag) }
    }
}

impl Contents {
    /// The seal of each leaf of the tree, and of the leaves `known`, by their first pages.
    pub(super) fn leaf_seals(
        &self,
        known: impl Iterator<Item = u64>,
    ) -> Result<BTreeMap<u64, Seal>> {
        let mut seals: BTreeMap<u64, Seal> = known.map(|first| (first, Seal::hole())).collect();
        self.tree.walk(self.header.root, &mut |at, seal| {
            seals.extend((at.level == 1).then_some((at.pages().start, seal)));
            Ok(())
        })?;
        Ok(seals)
    }
}

impl Store {
    /// Makes the new `directory` a copy of the store at `source`, as of a commit that was its last
    /// at some moment during the call. Both have the key in `pool`, and the copy gets its label.
    pub(crate) fn copy(
        source: &Path,
        directory: Directory,
        pool: &PoolOptions<'_>,
        progress: &Progress,
    ) -> Result<Self> {
        let mut copy = Replica::begin(directory, pool)?;
        while !Snapshot::retry_patiently(source, pool, |from| copy.catch_up(&from, progress))? {}
        copy.publish()
    }
}

impl Replica {
    pub fn begin(directory: Directory, pool: &PoolOptions<'_>) -> Result<Self> {
        let pool = PoolOptions { unpublished: true, ..*pool };
        let store = Store::in_directory(directory, &Options::default(), &pool)?;
        Ok(Self { store, root: Seal::hole(), leaves: BTreeMap::new(), shared: None })
    }

    /// One round, which says whether it was the last. After an error, the next keeps its work.
    pub fn catch_up(&mut self, from: &Contents, progress: &Progress) -> Result<bool> {
        if self.shared.is_none() {
            self.share(from)?;
            // Only a log that is read after the reflink names all pages that were being overwritten.
            if self.shared == Some(true) {
                return Ok(false);
            }
        }
        self.store.contents.counters = from.counters;
        self.copy_image(from, progress)?;
        self.copy_log(from).map(|()| true)
    }

    /// Shares the blocks of the original's first image file, if the file system can.
    fn share(&mut self, from: &Contents) -> Result<()> {
        let (storage, image) = (self.store.directory.storage().clone(), from.image.path(0));
        if !storage.clone_file(&image, IMAGE)? {
            self.shared = Some(false);
            return Ok(());
        }
        // The tree was fixed before the reflink was made. Leaves that it loses meanwhile are copied.
        self.shared = Some(true);
        let adopted = from.tree.walk(from.header.root, &mut |at, seal| {
            if at.level == 1 && at.pages().start < SEGMENT_PAGES {
                let leaf = from.tree.leaf(from.header.root, at.pages().start)?;
                let edits = at.pages().zip(leaf.iter()).map(|(page, &seal)| (page..page + 1, seal));
                self.edit(&edits.collect::<Vec<_>>())?;
                let parity = from.stored_parity(at.pages().start, &leaf);
                parity.inspect(|it| self.store.contents.save_parity(at.pages().start, it));
                let pages = Box::new(leaf.each_ref().map(Held::of));
                self.leaves.insert(at.pages().start, Leaf { whole: Some(seal), pages });
            }
            Ok(())
        });
        match adopted {
            Err(Error::Damaged { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// Brings up to date all pages that the original's log does not write.
    fn copy_image(&mut self, from: &Contents, progress: &Progress) -> Result<()> {
        let seals = from.leaf_seals(self.leaves.keys().copied())?;
        let (discarded, total) = (from.discarded(), seals.len() as u64);
        let mut buffer = vec![[0; PAGE]; FANOUT as usize];
        for (done, (first, seal)) in (0..).zip(seals) {
            progress.report(done, total);
            let range = first..first + FANOUT;
            let cut = crate::ranges::meets(&discarded, &range);
            if !cut && self.leaf(first).whole == Some(seal) {
                continue;
            }
            let (stored, mut held) =
                (from.tree.leaf(from.header.root, first)?, *self.leaf(first).pages);
            let (mut numbers, mut holes, mut whole) = (Vec::new(), Vec::new(), !cut);
            for ((page, seal), held) in range.zip(stored.iter()).zip(&mut held) {
                let gone = cut && crate::ranges::contains(&discarded, page);
                let wanted = if gone { Held::Nothing } else { Held::of(seal) };
                if from.index.written.contains(page) {
                    whole = false;
                } else if std::mem::replace(held, wanted) != wanted {
                    if gone { &mut holes } else { &mut numbers }.push(page);
                }
            }
            from.read_image(&numbers, &mut buffer[..numbers.len()])?;
            self.write(&numbers, &mut buffer)?;
            buffer[..holes.len()].fill([0; PAGE]);
            self.write(&holes, &mut buffer)?;
            *self.leaf(first) = Leaf { whole: whole.then_some(seal), pages: Box::new(held) };
        }
        Ok(())
    }

    fn copy_log(&mut self, from: &Contents) -> Result<()> {
        let written: Vec<u64> = from.index.written.from(0).collect();
        let mut buffer = vec![[0; PAGE]; WINDOW.min(written.len())];
        for numbers in written.chunks(WINDOW) {
            from.rebuild(numbers, &mut buffer[..numbers.len()])?;
            for &page in numbers {
                let leaf = self.leaf(page - page % FANOUT);
                (leaf.whole, leaf.pages[(page % FANOUT) as usize]) = (None, Held::Logged);
            }
            self.write(numbers, &mut buffer)?;
        }
        Ok(())
    }

    /// Makes the copy a store, atomically.
    pub fn publish(self) -> Result<Store> {
        let Self { mut store, root, leaves, shared } = self;
        let (contents, mut extent, mut end) = (&mut store.contents, 0, 0);
        for &first in leaves.keys() {
            let leaf = contents.tree.leaf(root, first)?;
            for (page, _) in (first..).zip(leaf.iter()).filter(|(_, seal)| !seal.is_hole()) {
                // A reflink also brings what a checkpoint had begun to write into holes.
                if shared == Some(true) && end < page {
                    contents.image.punch_hole(end * PAGE as u64..page * PAGE as u64)?;
                }
                end = page + 1;
                extent = if page < SEGMENT_PAGES { end } else { extent };
            }
        }
        contents.image.punch_hole(end * PAGE as u64..MAX_PAGES * PAGE as u64)?;
        contents.image.first().set_len(extent * PAGE as u64)?;
        contents.image.sync()?;
        contents.tree.file.sync()?;
        let mut header = contents.header;
        (header.root, header.extent, header.counters) = (root, extent, contents.counters);
        *contents.tree.spare_has_lapsed.get_mut() = true;
        store.write_header(header)?;
        store.tidy = false;
        store.directory.publish().map(|()| store)
    }

    fn leaf(&mut self, first: u64) -> &mut Leaf {
        self.leaves.entry(first).or_default()
    }

    fn write(&mut self, numbers: &[u64], buffer: &mut [Page]) -> Result<()> {
        let edits = self.store.write_image(self.root, numbers, &mut buffer[..numbers.len()])?;
        self.edit(&edits)
    }

    fn edit(&mut self, edits: &[Edit]) -> Result<()> {
        self.root = self.store.contents.tree.update(Seal::hole(), self.root, edits)?;
        Ok(())
    }
}
