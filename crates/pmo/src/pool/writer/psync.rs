//! Committing plain stores: every page that differs from its last commit, less open transactions.

use std::collections::BTreeMap;
use std::ops::Range;

use super::commit::Log;
use super::{Locked, undo};
use crate::heap::BLOCK;
use crate::pool::memory::{Protector, private_pages};
use crate::store::Progress;
use crate::{PAGE, Result, ranges};

const BYTES: u64 = PAGE as u64;
/// Comparing fewer unchanged pages than this is not worth avoiding.
const MANY_COLD: u64 = 256;

/// What is known about pages that were written once and then left alone.
#[derive(Default)]
pub(super) struct Cold {
    /// Some are write-protected.
    protected: bool,
    /// These were protected after they were compared, so they need one more look.
    recheck: Vec<Range<u64>>,
    /// These were unchanged at the last `psync`.
    resting: Vec<Range<u64>>,
    /// The page map failed, and the digests of all committed pages were taken.
    all_digested: bool,
}

#[derive(Default)]
struct Comparison {
    changed: Vec<(u64, u128)>,
    unchanged: Vec<Range<u64>>,
}

impl Locked<'_> {
    pub fn psync(&mut self) -> Result<()> {
        let (candidates, tracked) = self.candidates()?;
        let outcome = self.stage_pages(candidates).and_then(|comparison| {
            let store = &mut self.writer.store;
            match store.has_changes() {
                true => store.commit(1),
                false => store.refuse_if_halted().and_then(|()| store.sync_earlier()),
            }
            .map(|()| comparison)
        });
        let comparison = outcome.inspect_err(|_| self.writer.store.roll_back())?;
        for (page, digest) in comparison.changed {
            self.writer.digests.set(page, digest);
            if let Some(pass) = &mut self.writer.pass {
                pass.index.note_change(&(page * BYTES..(page + 1) * BYTES));
            }
        }
        self.writer.cold.recheck.clear();
        // Linux 6.12 hangs on touching a hole of a DAX file that is registered for protection.
        // Moving a space would end the kernel's watch.
        if tracked
            && !self.pool.label.is_space()
            && !self.writer.store.is_in_persistent_memory()
            && !self.pool.mapping.keeps_huge_pages()
        {
            self.protect(comparison.unchanged);
        }
        let freed = std::mem::take(&mut self.writer.freed);
        self.after_commit(freed);
        Ok(())
    }

    /// Whether a `psync` would store anything.
    pub fn has_changes(&mut self) -> Result<bool> {
        let (mut page, mut committed) = ([0; PAGE], [0; PAGE]);
        for number in self.candidates()?.0.into_iter().flatten() {
            self.pool.mapping.get(number * BYTES, &mut page);
            if !self.writer.digests.matches(number, self.writer.digests.of(&page)) {
                // A page that was only read has no digest.
                self.writer.store.read(number, &mut committed)?;
                if page != committed {
                    return Ok(true);
                }
            }
        }
        Ok(!self.writer.unsaved.is_empty() || !self.writer.freed.is_empty())
    }

    /// The pages that may have changed, and whether the kernel told them.
    fn candidates(&mut self) -> Result<(Vec<Range<u64>>, bool)> {
        let (mapping, writer) = (&self.pool.mapping, &mut *self.writer);
        if let Some(mut pages) = private_pages(mapping, writer.cold.protected) {
            pages.extend_from_slice(&writer.cold.recheck);
            return Ok((ranges::joined(pages), true));
        }
        if !writer.cold.all_digested {
            writer.store.each_page(&Progress::default(), |number, page| {
                writer.digests.set(number, writer.digests.of(page));
                Ok(())
            })?;
            writer.cold.all_digested = true;
        }
        if let Some(pages) = mapping.touched() {
            return Ok((pages, false));
        }
        let blocks = (0..mapping.size()).step_by(BLOCK as usize);
        let used = self.change(None, |heap, _| {
            Ok(blocks.filter(|&block| !heap.allocator.is_free(block)).collect::<Vec<_>>())
        })?;
        Ok((used.into_iter().map(|block| block / BYTES..(block + BLOCK) / BYTES).collect(), false))
    }

    fn stage_pages(&mut self, candidates: Vec<Range<u64>>) -> Result<Comparison> {
        self.writer.stage_common()?;
        let writer = &mut *self.writer;
        let mut log = Log { store: &mut writer.store, digests: &mut writer.digests };
        // Freed blocks are dropped from the mapping after the commit, so they need no look.
        let mut skipped = Vec::new();
        for object in &writer.freed {
            if log.discard_blocks(object)? {
                skipped.push(object.offset / BYTES..(object.offset + object.shape.size()) / BYTES);
            }
        }
        let skipped = ranges::joined(skipped);

        let mut old_bytes = BTreeMap::<u64, Vec<_>>::new();
        for entry @ (offset, old) in
            writer.parts.values().rev().flat_map(|part| part.undo.entries())
        {
            let pages = offset / BYTES..(offset + old.len() as u64).div_ceil(BYTES);
            pages.for_each(|page| old_bytes.entry(page).or_default().push(entry));
        }

        let (mut comparison, mut zeroed, mut page) = (Comparison::default(), Vec::new(), [0; PAGE]);
        let zero = log.digests.of(&page);
        for number in
            candidates.into_iter().flatten().filter(|&page| !ranges::contains(&skipped, page))
        {
            self.pool.mapping.get(number * BYTES, &mut page);
            self.pool.mapping.prefetch((number + 1) * BYTES..(number + 1) * BYTES + BYTES / 2);
            let entries = old_bytes.get(&number).into_iter().flatten();
            entries.for_each(|&entry| undo::overlay(entry, number * BYTES, &mut page));
            let digest = log.digests.of(&page);
            self.pool.mapping.prefetch((number + 1) * BYTES + BYTES / 2..(number + 2) * BYTES);
            if log.digests.matches(number, digest) {
                ranges::push(&mut comparison.unchanged, number);
                continue;
            }
            comparison.changed.push((number, digest));
            if digest == zero {
                ranges::push(&mut zeroed, number);
            } else {
                log.store.append_page(number, &page)?;
            }
        }
        zeroed.into_iter().try_for_each(|pages| log.store.discard(pages))?;
        Ok(comparison)
    }

    /// Protects the pages that two `psync`s in a row found unchanged. Lifting the protection costs
    /// a fault, which is worth several comparisons.
    fn protect(&mut self, unchanged: Vec<Range<u64>>) {
        let (cold, mut pages) = (&mut self.writer.cold, Vec::new());
        let twice = unchanged
            .iter()
            .cloned()
            .flatten()
            .filter(|&page| page != 0 && ranges::contains(&cold.resting, page));
        let count = twice.map(|page| ranges::push(&mut pages, page)).count() as u64;
        cold.resting = unchanged;
        if count < MANY_COLD {
            return;
        }
        if let Some(protector) = Protector::shared() {
            cold.protected |= protector.protect(&self.pool.mapping, &pages).is_ok();
            cold.resting.clear();
            cold.recheck = pages;
        }
    }
}
