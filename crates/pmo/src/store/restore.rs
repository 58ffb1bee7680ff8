//! Going back to the contents of another store, and giving free space back.

use std::collections::BTreeSet;

use super::contents::Contents;
use super::tree::FANOUT;
use super::{Progress, Store};
use crate::{Error, PAGE, Result, ranges};

impl Store {
    /// Takes on the pages of `from`, in one commit of those that differ or are damaged.
    pub(crate) fn restore(&mut self, from: &Contents, progress: &Progress) -> Result<()> {
        self.stage_differences(from, progress)
            .and_then(|()| self.commit(1))
            .inspect_err(|_| self.roll_back())
    }

    fn stage_differences(&mut self, from: &Contents, progress: &Progress) -> Result<()> {
        let leaves = &self.leaves()? | &from.leaves()?;
        let (mut old, mut new) =
            (vec![[0; PAGE]; FANOUT as usize], vec![[0; PAGE]; FANOUT as usize]);
        let mut zeroed = Vec::new();
        for (done, &first) in (0..).zip(&leaves) {
            progress.report(done, leaves.len() as u64);
            from.read(first, new.as_flattened_mut())?;
            let sound = match self.read(first, old.as_flattened_mut()) {
                Err(Error::Damaged { .. }) => false,
                outcome => outcome.map(|()| true)?,
            };
            for (number, (old, new)) in (first..).zip(old.iter().zip(&new)) {
                if sound && old == new {
                    continue;
                } else if *new == [0; PAGE] {
                    ranges::push(&mut zeroed, number);
                } else {
                    self.append_page(number, new)?;
                }
            }
        }
        zeroed.into_iter().try_for_each(|pages| self.discard(pages))
    }

    /// Leaves the files no larger than the contents need, and stays open. No change may be pending.
    pub(crate) fn trim(&mut self) -> Result<()> {
        self.checkpoint().inspect_err(|_| self.roll_back())?;
        let mut header = self.contents.header;
        header.log_len = self.contents.end.offset;
        self.write_header(header)?;
        self.shorten_log(header.log_len)?;
        self.tidy_seals()
    }
}

impl Contents {
    /// The first pages of the leaves whose pages may be other than zero. Each leaf is verified.
    fn leaves(&self) -> Result<BTreeSet<u64>> {
        let mut leaves: BTreeSet<u64> =
            self.index.written.from(0).map(|page| page - page % FANOUT).collect();
        self.tree.walk(self.header.root, &mut |at, _| {
            if at.level == 1 {
                self.tree.leaf(self.header.root, at.pages().start)?;
                leaves.insert(at.pages().start);
            }
            Ok(())
        })?;
        Ok(leaves)
    }
}
