//! The seal of every page of the image, in a radix tree whose root the header holds.
//!
//! A node is a page of 128 seals. Each has two fixed slots in the `seals` file, and a checkpoint
//! writes to the one that the durable tree does not use, so the old tree stays whole until the
//! header moves on. Nodes lie in pre-order, which keeps the file of a small store short.
//! The file's spare has the same layout, with a copy of each node in its first slot.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::seal::{Batch, Seal, Sealer, place};
use super::segments::Segments;
use crate::storage::spare::{Mender, readable};
use crate::{Error, PAGE, Result};

pub(super) const FANOUT: u64 = (PAGE / size_of::<Seal>()) as u64;
const HEIGHT: u32 = 5;
/// The bytes of the nodes for one segment of the image: two subtrees of the root, in two slots.
pub(super) const SEGMENT_BYTES: u64 = 2 * (FANOUT.pow(4) - 1) / (FANOUT - 1) * 2 * PAGE as u64;
const _: () =
    assert!(2 * FANOUT.pow(4) == super::SEGMENT_PAGES && FANOUT.pow(HEIGHT) == super::MAX_PAGES);

pub(super) type Node = [Seal; FANOUT as usize];
type Cached = (Position, Seal, Arc<Node>);
/// Gives all pages of a range one seal. Only a hole's range has several pages.
pub(super) type Edit = (Range<u64>, Seal);

/// Where a node or page is: level 0 is the pages, level 1 the leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Position {
    pub level: u32,
    pub index: u64,
}

impl Position {
    pub const ROOT: Self = Self { level: HEIGHT, index: 0 };

    pub fn pages(self) -> Range<u64> {
        let span = FANOUT.pow(self.level);
        self.index * span..(self.index + 1) * span
    }

    /// The node of `level` that is above `page`.
    pub fn above(page: u64, level: u32) -> Self {
        Self { level, index: page / FANOUT.pow(level) }
    }

    pub fn child(self, child: usize) -> Self {
        Self { level: self.level - 1, index: self.index * FANOUT + child as u64 }
    }

    /// The node's place in the file.
    pub fn offset(self, slot: u64) -> u64 {
        let first = self.pages().start;
        let earlier = |level| first / FANOUT.pow(level) + u64::from(level > self.level);
        (2 * (1..=HEIGHT).map(earlier).sum::<u64>() + slot) * PAGE as u64
    }
}

/// How long the file can get for an image of `pages`, which is not 0.
pub(super) fn longest_file(pages: u64) -> u64 {
    Position { level: 1, index: (pages - 1) / FANOUT }.offset(1) + PAGE as u64
}

pub(super) struct Tree {
    pub file: Segments,
    pub spare: Option<Segments>,
    /// Whether the spare may lack something, as after a write to it has failed.
    pub spare_has_lapsed: AtomicBool,
    pub mender: Mender,
    /// Whether a repair may have given nodes up.
    pub is_salvaged: bool,
    sealer: Sealer,
    /// The node last read at each level.
    recent: Mutex<[Option<Cached>; HEIGHT as usize]>,
}

impl Tree {
    pub fn new(file: Segments, spare: Option<Segments>, mender: Mender, sealer: Sealer) -> Self {
        let (spare_has_lapsed, recent) = Default::default();
        Self { file, spare, spare_has_lapsed, mender, is_salvaged: false, sealer, recent }
    }

    /// Whether `buffer` could be filled from the spare.
    pub fn read_spare(&self, offset: u64, buffer: &mut [u8]) -> bool {
        self.spare.as_ref().is_some_and(|spare| spare.read_at(offset, buffer).is_ok())
    }

    pub fn change_spare(&self, change: impl FnOnce(&Segments) -> Result<()>) {
        if !self.spare.as_ref().is_some_and(|spare| self.mender.note(change(spare))) {
            self.spare_has_lapsed.store(true, Relaxed);
        }
    }

    /// Frees the cache.
    pub fn rest(&mut self) {
        self.recent = Mutex::default();
    }

    /// The seals of the 128 pages around `page`.
    pub fn leaf(&self, root: Seal, page: u64) -> Result<Arc<Node>> {
        (1..HEIGHT).rev().try_fold(self.node(Position::ROOT, root)?, |parent, level| {
            let index = page / FANOUT.pow(level);
            self.node(Position { level, index }, parent[(index % FANOUT) as usize])
        })
    }

    /// The first page from `page` on that is not a hole.
    pub fn next_stored(&self, root: Seal, page: u64) -> Result<Option<u64>> {
        self.next_below(Position::ROOT, root, page)
    }

    fn next_below(&self, at: Position, seal: Seal, page: u64) -> Result<Option<u64>> {
        if seal.is_hole() || at.pages().end <= page {
            return Ok(None);
        }
        if at.level == 0 {
            return Ok(Some(at.index));
        }
        let node = self.node(at, seal)?;
        let below = |(child, &seal)| self.next_below(at.child(child), seal, page).transpose();
        node.iter().enumerate().find_map(below).transpose()
    }

    /// Calls `visit` for every node, in the order of the file.
    pub fn walk(
        &self,
        root: Seal,
        visit: &mut dyn FnMut(Position, Seal) -> Result<()>,
    ) -> Result<()> {
        self.walk_from(Position::ROOT, root, visit)
    }

    fn walk_from(
        &self,
        at: Position,
        seal: Seal,
        visit: &mut dyn FnMut(Position, Seal) -> Result<()>,
    ) -> Result<()> {
        if seal.is_hole() {
            return Ok(());
        }
        visit(at, seal)?;
        if at.level > 1 {
            for (child, &seal) in self.node(at, seal)?.iter().enumerate() {
                self.walk_from(at.child(child), seal, visit)?;
            }
        }
        Ok(())
    }

    /// Like `walk`, but goes round a node that cannot be read, for which `visit` gets `None`.
    pub fn survey(
        &self,
        (at, seal): (Position, Seal),
        visit: &mut impl FnMut(Position, Seal, Option<&Node>) -> Result<()>,
    ) -> Result<()> {
        let node = match self.node(at, seal) {
            _ if seal.is_hole() => return Ok(()),
            Err(Error::Damaged { .. }) => return visit(at, seal, None),
            node => node?,
        };
        visit(at, seal, Some(&node))?;
        let mut children = node.iter().enumerate().filter(|_| at.level > 1);
        children.try_for_each(|(child, &seal)| self.survey((at.child(child), seal), visit))
    }

    /// Frees what neither the file nor its spare needs.
    pub fn tidy(&self, root: Seal) -> Result<()> {
        self.gaps(root, |gap| self.file.punch_hole(gap))?;
        self.change_spare(|spare| {
            let mut start = 0;
            self.walk(root, &mut |at, _| {
                let end = at.offset(1) + PAGE as u64;
                spare.punch_hole(std::mem::replace(&mut start, end)..at.offset(0))
            })?;
            spare.punch_hole(start..u64::MAX)
        });
        self.file.sync()
    }

    /// Calls `visit` for each part of the file that the tree does not use.
    pub fn gaps(&self, root: Seal, mut visit: impl FnMut(Range<u64>) -> Result<()>) -> Result<()> {
        let mut start = 0;
        self.walk(root, &mut |at, seal| {
            let offset = at.offset(seal.slot());
            visit(std::mem::replace(&mut start, offset + PAGE as u64)..offset)
        })?;
        visit(start..u64::MAX)
    }

    /// Applies sorted, disjoint `edits` to the tree under `working` and returns its new root,
    /// leaving the tree under `durable` untouched.
    pub fn update(&self, durable: Seal, working: Seal, edits: &[Edit]) -> Result<Seal> {
        self.update_node(Position::ROOT, durable, working, edits, &mut self.sealer.batch())
    }

    fn update_node(
        &self,
        at: Position,
        durable: Seal,
        working: Seal,
        edits: &[Edit],
        batch: &mut Batch<'_>,
    ) -> Result<Seal> {
        let pages = at.pages();
        let edits = &edits[edits.partition_point(|(range, _)| range.end <= pages.start)..];
        let edits = &edits[..edits.partition_point(|(range, _)| range.start < pages.end)];
        match edits {
            [] => return Ok(working),
            [(range, seal)] if range.start <= pages.start && pages.end <= range.end => {
                return Ok(*seal);
            }
            _ if working.is_hole() && edits.iter().all(|(_, seal)| seal.is_hole()) => {
                return Ok(working);
            }
            _ => {}
        }
        let old = match self.node(at, durable) {
            // A repair has given this node up, and with it all that lay below.
            Err(Error::Damaged { .. }) if self.is_salvaged && working != durable => {
                self.node(at, Seal::hole())
            }
            old => old,
        }?;
        let mut node = *self.node(at, working)?;
        for (child, seal) in node.iter_mut().enumerate() {
            *seal = self.update_node(at.child(child), old[child], *seal, edits, batch)?;
        }
        if node.iter().all(Seal::is_hole) {
            return Ok(Seal::hole());
        }
        let slot = if durable.is_hole() { 0 } else { 1 - durable.slot() };
        let seal = batch.seal(&place(at.level, at.index), node.as_mut_bytes()).in_slot(slot);
        self.file.write_at(at.offset(slot), node.as_bytes())?;
        self.change_spare(|spare| spare.write_at(at.offset(0), node.as_bytes()));
        Ok(seal)
    }

    fn node(&self, at: Position, seal: Seal) -> Result<Arc<Node>> {
        let mut recent = self.recent.lock();
        let recent = &mut recent[at.level as usize - 1];
        if let Some((_, _, node)) = recent.as_ref().filter(|node| (node.0, node.1) == (at, seal)) {
            return Ok(node.clone());
        }
        let mut node = [Seal::hole(); FANOUT as usize];
        if !seal.is_hole() {
            self.read_node(at, seal, node.as_mut_bytes())?;
        }
        Ok(recent.insert((at, seal, Arc::new(node))).2.clone())
    }

    /// Fills `bytes` with a node, and returns it as it is stored.
    pub fn read_node(&self, at: Position, seal: Seal, bytes: &mut [u8]) -> Result<[u8; PAGE]> {
        let (offset, mut stored) = (at.offset(seal.slot()), [0; PAGE]);
        let mut open = |stored: &[u8]| {
            bytes.copy_from_slice(stored);
            self.sealer.opener().open(&place(at.level, at.index), bytes, &seal)
        };
        if readable(self.file.read_at(offset, &mut stored))? && open(&stored) {
            return Ok(stored);
        } else if !(self.read_spare(at.offset(0), &mut stored) && open(&stored)) {
            let at = offset % SEGMENT_BYTES;
            let cause = format!("the block at byte {at} fails its integrity check");
            return Err(Error::damaged(self.file.path(offset), cause));
        }
        self.mender.report(&self.file.path(offset));
        self.mender.note(self.mender.write_back(|| self.file.write_at(offset, &stored)));
        Ok(stored)
    }
}
