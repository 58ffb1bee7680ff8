//! The parity of the pages of each leaf, from which any one of them is rebuilt.
//!
//! It lies in the spare of the seals, in the leaf's second slot. The second slot of the leaf's parent
//! has a checksum of it and of its pages' seals, which tells whether it is still theirs.

use std::sync::atomic::Ordering::Relaxed;

use zerocopy::IntoBytes;

use super::contents::Contents;
use super::header::Header;
use super::seal::{Seal, place};
use super::tree::{FANOUT, Node, Position};
use crate::diff::Page;
use crate::storage::spare::{is_unreadable, xor};
use crate::{Error, PAGE, Result, checksum};

const BYTES: u64 = PAGE as u64;

pub(super) struct Parity {
    /// Of the pages as they are stored, which may be encrypted.
    bytes: Page,
    /// Of the tags of their seals.
    tags: [u8; 8],
}

impl Parity {
    const EMPTY: Self = Self { bytes: [0; PAGE], tags: [0; 8] };

    /// Adds a page, or takes it out.
    pub fn toggle(&mut self, stored: &Page, seal: &Seal) {
        xor(&mut self.bytes, stored);
        xor(&mut self.tags, &seal.tag);
    }

    pub fn is_empty(&self) -> bool {
        self.tags == [0; 8]
    }

    fn checksum(&self) -> u64 {
        checksum::seeded(u64::from_le_bytes(self.tags), &self.bytes)
    }

    /// Where that of the leaf above `page` is, and where its checksum.
    fn places(page: u64) -> (u64, u64) {
        let [leaf, parent] = [1, 2].map(|level| Position::above(page, level));
        (leaf.offset(1), parent.offset(1) + leaf.index % FANOUT * 8)
    }
}

impl Contents {
    /// The parity in the spare, if it is that of `leaf`, whose pages begin at `first`.
    pub(super) fn stored_parity(&self, first: u64, leaf: &Node) -> Option<Parity> {
        let ((place, sum_place), mut parity, mut sum) =
            (Parity::places(first), Parity::EMPTY, 0u64);
        leaf.iter().for_each(|seal| xor(&mut parity.tags, &seal.tag));
        let is_read = self.tree.read_spare(place, &mut parity.bytes)
            && self.tree.read_spare(sum_place, sum.as_mut_bytes());
        (is_read && sum == parity.checksum()).then_some(parity)
    }

    pub(super) fn save_parity(&self, first: u64, parity: &Parity) {
        let (place, sum_place) = Parity::places(first);
        self.tree.change_spare(|spare| {
            spare.write_at(place, &parity.bytes)?;
            let sum = parity.checksum();
            spare.write_at(sum_place, sum.as_bytes()).or_else(|error| {
                // Only a whole page replaces a bad sector.
                let is_replaced = is_unreadable(&error)
                    && spare.write_at(sum_place - sum_place % BYTES, &[0; PAGE]).is_ok();
                if is_replaced { spare.write_at(sum_place, sum.as_bytes()) } else { Err(error) }
            })
        });
    }

    /// The parity of a leaf of the tree `root`, less the pages that are `leaving`. It reads either
    /// those or the others, whichever are fewer. `None` if a page that stays is lost or torn.
    pub(super) fn parity_without(
        &self,
        root: Seal,
        first: u64,
        leaving: impl Fn(u64) -> bool,
    ) -> Option<Parity> {
        let leaf = self.tree.leaf(root, first).ok().filter(|_| self.tree.spare.is_some())?;
        let stored = (first..).zip(leaf.iter()).filter(|(_, seal)| !seal.is_hole());
        let (going, staying): (Vec<_>, Vec<_>) = stored.partition(|&(page, _)| leaving(page));
        let mut opener = self.sealer.opener();
        let mut toggled = |mut parity: Parity, pages: &[(u64, &Seal)], may_mend: bool| {
            for &(number, seal) in pages {
                let mut page = [0; PAGE];
                let is_sound = self.image.read_at(number * BYTES, &mut page).is_ok()
                    && opener.open(&place(0, number), &mut { page }, seal);
                if !is_sound {
                    page = may_mend.then(|| self.rebuild_from_parity(number, seal))??;
                    // An interrupted checkpoint may have torn any page of the log, which is no damage.
                    if !self.index.written.contains(number) {
                        self.put_back(number, &page);
                    }
                }
                parity.toggle(&page, seal);
            }
            Some(parity)
        };
        let known = (going.len() < staying.len()).then(|| self.stored_parity(first, &leaf));
        (known.flatten().and_then(|parity| toggled(parity, &going, false)))
            .or_else(|| toggled(Parity::EMPTY, &staying, true))
    }

    /// Makes a bad page of the image readable again, and says whether that is news.
    pub(super) fn mend(&self, number: u64) -> Result<bool> {
        let seal = self.tree.leaf(self.header.root, number)?[(number % FANOUT) as usize];
        let Some(page) = self.rebuild_from_parity(number, &seal) else { return Ok(false) };
        self.put_back(number, &page);
        Ok(self.mended.lock().insert(number, Box::new(page)).is_none_or(|old| *old != page))
    }

    fn put_back(&self, number: u64, page: &Page) {
        let mender = &self.tree.mender;
        mender.report(&self.image.path(number * BYTES));
        mender.note(mender.write_back(|| self.image.write_at(number * BYTES, page)));
    }

    /// The stored bytes that `seal` vouches for, if the other pages of the leaf yield them.
    fn rebuild_from_parity(&self, number: u64, seal: &Seal) -> Option<Page> {
        let (first, mut page, mut other) = (number - number % FANOUT, [0; PAGE], [0; PAGE]);
        self.tree.read_spare(Parity::places(first).0, &mut page).then_some(())?;
        for sibling in (first..first + FANOUT).filter(|&sibling| sibling != number) {
            match self.image.read_at(sibling * BYTES, &mut other) {
                // The file ends before it.
                Err(Error::Damaged { .. }) => {}
                read => read.map(|()| xor(&mut page, &other)).ok()?,
            }
        }
        self.sealer.opener().open(&place(0, number), &mut { page }, seal).then_some(page)
    }

    /// Whether the disk gives the bytes of a page of the image, be they right or wrong.
    pub(crate) fn is_readable(&self, number: u64) -> bool {
        self.image.read_at(number * BYTES, &mut [0]).is_ok()
    }

    /// The pages of the image that read rightly only through this, in order.
    pub(crate) fn mended_pages(&self) -> Vec<u64> {
        self.mended.lock().keys().copied().collect()
    }

    /// Once the header is durable: completes the spares, makes them durable, and copies the header.
    /// That copy also says that they are complete, so the next writer goes on where this one stops.
    pub(super) fn settle_spares(&self, has_changed: bool) {
        let has_lapsed = self.tree.spare_has_lapsed.swap(false, Relaxed);
        if has_lapsed {
            self.tree.change_spare(|_| self.complete_spare());
        }
        if has_lapsed || has_changed {
            self.tree.change_spare(|spare| spare.sync());
        }
        let Some(spare) = &self.log.spare else { return };
        if self.tree.spare_has_lapsed.load(Relaxed)
            || !self.tree.mender.note(self.header.write_spare(&**spare))
        {
            // An old header must not pass for the last one. This works on a full disk too.
            let _ = spare.punch_hole(0..BYTES).and_then(|()| spare.sync());
        }
    }

    /// Whether the spares were settled for the present tree. Release 0.1.0 keeps none.
    pub(super) fn has_spares(&self) -> bool {
        let same =
            |it: Header| (it.generation, it.root) == (self.header.generation, self.header.root);
        Header::read_spare(&self.log).is_some_and(same)
    }

    /// Writes all of it again, since after a failed sync reads do not show what is on the disk.
    /// Only a parity that is missing or stale takes its pages to be read.
    fn complete_spare(&self) -> Result<()> {
        let (tree, root) = (&self.tree, self.header.root);
        tree.survey((Position::ROOT, root), &mut |at, seal, node| {
            let (Some(node), first) = (node, at.pages().start) else { return Ok(()) };
            let stored = tree.read_node(at, seal, &mut [0; PAGE])?;
            tree.change_spare(|spare| spare.write_at(at.offset(0), &stored));
            if at.level == 1 {
                let parity = self.stored_parity(first, node);
                let parity = parity.or_else(|| self.parity_without(root, first, |_| false));
                parity.inspect(|parity| self.save_parity(first, parity));
            }
            Ok(())
        })
    }
}
