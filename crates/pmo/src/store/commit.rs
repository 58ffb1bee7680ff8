//! Appending changes and committing them.

use std::ops::Range;

use super::header::Counters;
use super::log::{Ending, Item};
use super::{MAX_PAGES, Progress, Store, Ticket};
use crate::diff::{self, Page};
use crate::{Error, Result};

/// The state of the changes since the last commit.
#[derive(Clone, Copy)]
pub(super) enum Batch {
    /// There are none.
    Idle,
    /// This many bytes were appended.
    Open(u64),
    /// They are durable, and count once their transaction is decided.
    Prepared(Counters),
    /// Some were lost to an error, so the rest must not be committed.
    Failed,
}

impl Store {
    /// Appends encoded page diffs, which count from the next commit on.
    ///
    /// The first change after a commit runs a checkpoint if one is due. After an error here or in
    /// `commit`, nothing more is accepted until [`roll_back`](Self::roll_back).
    pub fn append(&mut self, diffs: &[u8]) -> Result<()> {
        self.guarded(|store| {
            diff::records(diffs).try_for_each(|record| {
                let record =
                    record.map_err(|cause| Error::refused(libc::EINVAL, cause.to_string()))?;
                store.add(&Item::Diff(record.page(), record.bytes()), record.bytes().len())
            })
        })
    }

    /// Appends new `bytes` for those from byte `offset` on.
    pub(crate) fn append_bytes(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut diffs = std::mem::take(&mut self.diffs);
        let appended =
            crate::ranges::pieces(offset..offset + bytes.len() as u64, crate::PAGE as u64)
                .try_for_each(|piece| {
                    diffs.clear();
                    diff::encode_bytes(
                        piece.start,
                        &bytes[(piece.start - offset) as usize..(piece.end - offset) as usize],
                        &mut diffs,
                    );
                    self.guarded(|store| {
                        store
                            .add(&Item::Diff(piece.start / crate::PAGE as u64, &diffs), diffs.len())
                    })
                });
        self.diffs = diffs;
        appended
    }

    /// Appends a whole page, which is cheaper than a diff that changes most of it.
    pub fn append_page(&mut self, number: u64, page: &Page) -> Result<()> {
        self.guarded(|store| store.add(&Item::Whole(number, page), page.len()))
    }

    /// Appends a change that makes `pages` zero. The next checkpoint frees their disk space.
    pub fn discard(&mut self, pages: Range<u64>) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        self.guarded(|store| store.add(&Item::Discard(pages), 0))
    }

    /// Makes all appended changes durable, atomically, with one sync, and counts `sections`.
    pub fn commit(&mut self, sections: u64) -> Result<()> {
        self.guarded(|store| {
            let counters = match store.batch {
                Batch::Prepared(counters) => counters,
                _ => store.counters_after(sections)?,
            };
            store.finish(Ending::Commit, counters.after_sync())?;
            store.batch = Batch::Idle;
            Ok(())
        })
    }

    /// Like `commit`, but may leave the sync to a ticket, so that threads can share it. The commit
    /// is part of the contents at once. If the sync fails, the store halts.
    pub(crate) fn commit_unsynced(&mut self, sections: u64) -> Result<()> {
        // In memory, a sync costs less than sharing it.
        if self.contents.log.file.block_size() < crate::PAGE {
            return self.commit(sections);
        }
        self.guarded(|store| {
            let mut counters = store.counters_after(sections)?;
            if store.syncs.needs_another() {
                counters = counters.after_sync();
            }
            store.write_frame(Ending::Commit, counters, true)?;
            store.unsynced.push_back((store.syncs.ticket(), store.contents.end.offset));
            if store.contents.header.log_len < store.writer.capacity {
                store.sync_earlier()?;
            }
            store.advance(Ending::Commit, counters);
            store.batch = Batch::Idle;
            Ok(())
        })
    }

    /// The last commit, unless it is known to be durable.
    pub(crate) fn last_ticket(&self) -> Option<Ticket> {
        self.unsynced.back().map(|(ticket, _)| ticket).filter(|it| !it.is_durable()).cloned()
    }

    /// Makes all commits durable.
    pub(crate) fn sync_earlier(&mut self) -> Result<()> {
        self.last_ticket().map_or(Ok(()), |ticket| self.halt_unless(ticket.wait_alone()))?;
        // The index has noted the items of an open batch at the old end.
        if self.writer.is_empty() && self.writer.next == self.contents.end && !self.has_changes() {
            self.contents.end = self.syncs.end(self.contents.end);
            self.writer.next = self.contents.end;
        }
        Ok(())
    }

    /// Makes all appended changes durable as a part of `transaction`. If the store is opened
    /// before `commit` follows, they count if the transaction was decided.
    pub(crate) fn prepare(&mut self, transaction: u64) -> Result<()> {
        self.guarded(|store| {
            let counters = store.counters_after(1)?.after_sync();
            store.finish(Ending::Prepare(transaction), counters)?;
            store.batch = Batch::Prepared(counters);
            Ok(())
        })
    }

    /// Moves all commits into the image now, and empties the log. No change may be pending.
    pub fn checkpoint(&mut self) -> Result<()> {
        assert!(matches!(self.batch, Batch::Idle | Batch::Failed), "a change is pending");
        self.guarded(|store| store.move_log_to_image(&Progress::default()))
    }

    /// Drops the changes since the last commit.
    pub fn roll_back(&mut self) {
        self.writer.rewind(self.contents.end);
        self.contents.index.truncate(self.contents.end.offset);
        self.batch = Batch::Idle;
    }

    fn guarded(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.refuse_if_halted()?;
        if let Batch::Failed = self.batch {
            let path = self.directory.path().display();
            let message = format!("{path}: a part of this commit was lost to an earlier error");
            return Err(Error::refused(libc::ECANCELED, message));
        }
        change(self).inspect_err(|error| {
            self.batch = Batch::Failed;
            if !error.is_full() && !matches!(error, Error::Refused { .. }) {
                self.halted = Some(error.to_string());
            }
        })
    }

    pub(crate) fn has_changes(&self) -> bool {
        !matches!(self.batch, Batch::Idle)
    }

    pub(crate) fn refuse_if_halted(&self) -> Result<()> {
        let halted = |cause: &String| Error::Halted {
            path: self.directory.path().into(),
            cause: cause.clone(),
        };
        self.halted.as_ref().or(self.syncs.failure.get()).map(halted).map_or(Ok(()), Err)
    }

    /// Opens a batch if need be, and returns its size.
    fn begin(&mut self) -> Result<u64> {
        match self.batch {
            Batch::Open(bytes) => return Ok(bytes),
            Batch::Idle => {}
            Batch::Prepared(_) | Batch::Failed => unreachable!("the batch is closed"),
        }
        if self.log_bytes() >= self.log_allowance().max(self.retry_at) {
            self.checkpoint_if_space(&Progress::default())?;
        }
        Ok(0)
    }

    /// On a full disk the log stays, and reads go on laying it over the image.
    pub(super) fn checkpoint_if_space(&mut self, progress: &Progress) -> Result<()> {
        self.retry_at = 0;
        match self.move_log_to_image(progress) {
            Err(error) if error.is_full() && self.halted.is_none() => {
                self.roll_back();
                self.retry_at = self.log_bytes() + self.log_bytes() / 4;
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn counters_after(&mut self, sections: u64) -> Result<Counters> {
        let (bytes, mut counters) = (self.begin()?, self.contents.counters);
        counters.commits = counters.commits.saturating_add(sections);
        counters.logged_bytes = counters.logged_bytes.saturating_add(bytes);
        Ok(counters)
    }

    fn add(&mut self, item: &Item<'_>, bytes: usize) -> Result<()> {
        if item.pages().end > MAX_PAGES {
            return Err(super::beyond_the_end(item.pages().end - 1));
        }
        self.batch = Batch::Open(self.begin()? + bytes as u64);
        self.push(item)
    }

    pub(super) fn push(&mut self, item: &Item<'_>) -> Result<()> {
        if !self.writer.has_room_for(item) {
            self.write_frame(Ending::More, self.contents.counters, false)?;
        }
        self.contents.index.add(self.writer.next, item);
        self.writer.push(item)
    }

    fn write_frame(&mut self, ending: Ending, counters: Counters, gets_ticket: bool) -> Result<()> {
        while self.unsynced.front().is_some_and(|(ticket, _)| ticket.is_durable()) {
            self.unsynced.pop_front();
        }
        let committed = self.unsynced.front().map_or(self.contents.end.offset, |&(_, start)| start);
        self.syncs.write(&mut self.writer, committed, (ending, counters), gets_ticket)
    }

    /// Writes the last frame of a batch and syncs.
    pub(super) fn finish(&mut self, ending: Ending, counters: Counters) -> Result<()> {
        // Of two syncs at once, only one would hear of a failure.
        self.sync_earlier()?;
        self.write_frame(ending, counters, false)?;
        if !self.writer.has_mapped {
            self.halt_unless(self.contents.log.file.sync())?;
        }
        self.advance(ending, counters);
        Ok(())
    }

    /// Takes note of the frame just written. If the log has grown, that must be synced.
    fn advance(&mut self, ending: Ending, counters: Counters) {
        let contents = &mut self.contents;
        if ending == Ending::Commit {
            (contents.end, contents.counters) = (self.writer.next, counters);
        }
        if contents.header.log_len < self.writer.capacity {
            // So that a log cut short is told from one that ends there. It needs no sync, and the
            // commit stands even if it fails.
            (contents.header.log_len, contents.header.committed) =
                (self.writer.capacity, contents.end.offset);
            let written = contents.header.write(&*contents.log.file, &contents.sealer);
            self.halted =
                written.err().filter(|error| !error.is_full()).map(|error| error.to_string());
        }
    }
}
