//! A sparse array of pages that changes only by atomic, durable commits.
//!
//! A [`Store`] appends changes to its `log` and commits them with one sync. A `checkpoint` moves
//! them into the image, whose pages the seal `tree` vouches for; the `header` ties the three files
//! together. From their spares and `parity` a bad sector is mended, and a [`Salvage`] gives up what
//! cannot be. [`Contents`] reads the result, for a store and for a read-only [`Snapshot`].
//! docs/format.md describes the files.

mod checkpoint;
mod commit;
mod contents;
mod copy;
mod follow;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod header;
mod log;
mod options;
mod parity;
mod restore;
mod room;
mod salvage;
mod seal;
#[cfg(test)]
mod sector_tests;
mod segments;
mod snapshot;
mod syncs;
#[cfg(test)]
mod tests;
mod tree;
mod verify;

use std::collections::VecDeque;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

pub use contents::Contents;
pub(crate) use follow::{Follower, Pages};
pub use header::{Counters, MAX_PAGES, SEGMENT_PAGES};
pub(crate) use header::{IMAGE, LOG, Label, Summary, summary};
pub(crate) use options::PoolOptions;
pub use options::{Options, Progress};
pub use salvage::Salvage;
pub use seal::Key;
pub use snapshot::{Snapshot, State};
pub(crate) use syncs::Ticket;

use self::commit::Batch;
use self::contents::Tail;
use self::header::{CLEAN, Header, SEALS, SEALS_SPARE, TIDY};
use self::log::{Ending, Writer};
use self::seal::Sealer;
use self::syncs::Syncs;
use crate::directory::{Directory, Kind};
use crate::storage::{Access, Packed, Recorder, Storage, spare};
use crate::{Error, Result};

/// A store, held for writing. Dropping it without [`close_clean`](Self::close_clean) is a crash.
///
/// It dereferences to its committed [`Contents`].
pub struct Store {
    directory: Directory,
    contents: Contents,
    writer: Writer,
    batch: Batch,
    /// A buffer for `append_bytes`.
    diffs: Vec<u8>,
    syncs: Arc<Syncs>,
    /// The commits that may not be durable yet, each with the offset at which it starts.
    unsynced: VecDeque<(Ticket, u64)>,
    log_limit: u64,
    /// After a checkpoint ran out of space, the length of log at which to try again.
    retry_at: u64,
    crashed: bool,
    /// The seals file is zero outside the tree.
    tidy: bool,
    /// Why nothing more may be written.
    halted: Option<String>,
}

impl Store {
    /// Makes or opens the store at `path`, locks it, recovers it and marks it as in use.
    pub fn open(path: &Path, kind: Kind, options: &Options) -> Result<Self> {
        let directory = Directory::open_through(path, kind, |disk| {
            Ok(match &options.trace {
                Some(trace) => Arc::new(Recorder::new(disk, trace)?),
                None => Arc::new(disk),
            })
        })?;
        Self::in_directory(directory, options, &PoolOptions::default())
    }

    /// Like `open`, on storage that needs no lock, such as a simulator.
    pub fn on(storage: Arc<dyn Storage>, kind: Kind, options: &Options) -> Result<Self> {
        Self::in_directory(Directory::on(storage, kind)?, options, &PoolOptions::default())
    }

    /// Turns the empty file at `path` into a pool's closed store, for at most `limit` bytes.
    pub(crate) fn format_packed(path: &Path, label: Label, limit: u64) -> Result<()> {
        // The longest log is one that is due for a checkpoint, and two commits of the whole pool.
        let log_spare = spare::room_for(Options::default().log_limit + 2 * limit);
        let room = [log_spare, tree::longest_file(limit / crate::PAGE as u64), limit];
        let log = Packed::format(path, &Kind::Pool.identity(), room)?.open(LOG, Access::Write)?;
        let sealer = Sealer::new(None);
        let mut header = Header::new(label, &sealer);
        header.flags |= CLEAN | TIDY;
        header.write(&*log, &sealer).and_then(|()| log.sync())
    }

    pub(crate) fn in_directory(
        directory: Directory,
        options: &Options,
        pool: &PoolOptions<'_>,
    ) -> Result<Self> {
        Self::after_a_look(directory, options, pool, |_| Ok(())).map(|(store, ())| store)
    }

    /// Lets `look` read an existing store, or refuse it, before anything in it is changed.
    pub(crate) fn after_a_look<T>(
        directory: Directory,
        options: &Options,
        pool: &PoolOptions<'_>,
        look: impl FnOnce(&Contents) -> Result<T>,
    ) -> Result<(Self, T)> {
        let new = directory.is_new();
        let (mut store, tail) = Self::unrecovered(directory, options, pool)?;
        let seen = look(&store.contents)?;
        if !new {
            store.recover(&tail)?;
            store.checkpoint_if_space(&options.progress)?;
        }
        Ok((store, seen))
    }

    fn unrecovered(
        mut directory: Directory,
        options: &Options,
        pool: &PoolOptions<'_>,
    ) -> Result<(Self, Tail)> {
        let (storage, new) = (directory.storage().clone(), directory.is_new());
        if new {
            let (log, sealer) = (storage.create(LOG)?, Sealer::new(pool.key));
            for name in [IMAGE, SEALS, SEALS_SPARE] {
                storage.create(name)?;
            }
            let mut header = Header::new(pool.label.unwrap_or([0; _]), &sealer);
            header.write(&*log, &sealer).and_then(|()| log.sync())?;
            header.write_spare(&*storage.create(&spare::name_for(LOG))?)?;
            if !pool.unpublished {
                directory.publish()?;
            }
        }
        let (mut contents, tail) =
            Contents::open(&storage, Access::Write, pool, &options.progress)?;
        *contents.tree.spare_has_lapsed.get_mut() = !contents.has_spares();
        let store = Self {
            directory,
            writer: Writer::new(contents.end, contents.header.log_len.max(contents.end.offset)),
            batch: Batch::Idle,
            diffs: Vec::new(),
            syncs: Syncs::new(contents.log.clone(), contents.sealer.clone()),
            unsynced: VecDeque::new(),
            log_limit: options.log_limit,
            retry_at: 0,
            crashed: !new && !contents.header.has(CLEAN),
            tidy: new || contents.header.has(CLEAN | TIDY),
            halted: None,
            contents,
        };
        Ok((store, tail))
    }

    fn recover(&mut self, tail: &Tail) -> Result<()> {
        let (log, end) = (self.contents.log.clone(), self.contents.end.offset);
        if self.crashed {
            // After a failed sync, the page cache shows frames that no later sync would write.
            let mut bytes = Vec::new();
            for offset in (tail.confirmed..end).step_by(1 << 20) {
                room::resize(&mut bytes, (end - offset).min(1 << 20) as usize)?;
                log.file.read_at(offset, &mut bytes)?;
                log.file.write_at(offset, &bytes)?;
            }
        }
        if (self.crashed || tail.is_cut) && !self.contents.end.ends_block(&*log.file) {
            let mut page = log::SharedPage::default();
            page.note(self.contents.end, tail.confirmed.min(end), self.contents.counters);
            page.fill(&log, &self.contents.sealer)?;
            self.contents.end = page.after(self.contents.end);
            self.writer.rewind(self.contents.end);
            self.writer.capacity = self.writer.capacity.max(self.contents.end.offset);
        }
        if self.crashed || tail.is_cut {
            log.file.sync()?;
        }
        let mut header = self.contents.header;
        header.flags &= !(CLEAN | TIDY);
        header.committed = self.contents.end.offset;
        self.write_header(header)?;
        if tail.decided {
            self.finish(Ending::Commit, self.contents.counters)?;
        }
        Ok(())
    }

    /// Whether the previous user ended without closing the store.
    pub fn crashed(&self) -> bool {
        self.crashed
    }

    /// Its directory.
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Drops what is not committed, and durably marks a clean end.
    pub fn close_clean(mut self) -> Result<()> {
        self.roll_back();
        self.refuse_if_halted()?;
        self.sync_earlier()?;
        let mut header = self.contents.header;
        header.flags |= if self.tidy { CLEAN | TIDY } else { CLEAN };
        (header.committed, header.log_len) = (self.contents.end.offset, self.contents.end.offset);
        self.write_header(header)?;
        self.shorten_log(header.log_len)
    }

    /// Like `close_clean`, but leaves an empty log and no byte that `verify` would not check.
    pub fn close_compact(mut self) -> Result<()> {
        self.roll_back();
        self.refuse_if_halted()?;
        self.checkpoint_if_space(&Progress::default())?;
        self.tidy_seals()?;
        self.close_clean()
    }

    fn tidy_seals(&mut self) -> Result<()> {
        if !self.tidy {
            self.contents.tree.tidy(self.contents.header.root)?;
            self.tidy = true;
        }
        Ok(())
    }

    /// Frees the caches of a store that may now be idle for long, and a buffer larger than `bytes`.
    pub(crate) fn rest_if_over(&mut self, bytes: u64) {
        self.writer.rest_if_over(bytes as usize);
        self.contents.tree.rest();
        if self.diffs.capacity() > 1024 {
            self.diffs = Vec::new();
        }
    }

    /// On tmpfs, lets small commits reach the log through a shared mapping.
    pub(crate) fn allow_mapping(&mut self) {
        self.writer.may_map = true;
    }

    pub(crate) fn relabel(&mut self, label: Label) -> Result<()> {
        let mut header = self.contents.header;
        header.label = label;
        self.write_header(header)
    }

    /// Refuses all further writes.
    pub(crate) fn halt(&mut self, cause: &Error) {
        self.halted.get_or_insert_with(|| cause.to_string());
    }

    /// Replaces the header durably. If that fails, either may be on the disk.
    fn write_header(&mut self, mut header: Header) -> Result<()> {
        self.sync_earlier()?;
        let log = self.contents.log.file.clone();
        let written = header.write(&*log, &self.contents.sealer).and_then(|()| log.sync());
        let old = std::mem::replace(&mut self.contents.header, header);
        self.halt_unless(written).map(|()| self.contents.settle_spares(old.root != header.root))
    }

    /// After a failed sync the kernel marks the pages clean, so a second one would prove nothing.
    fn halt_unless(&mut self, synced: Result<()>) -> Result<()> {
        synced.inspect_err(|error| self.halted = Some(error.to_string()))
    }

    fn shorten_log(&mut self, len: u64) -> Result<()> {
        if len < self.contents.log.file.size()? {
            self.writer.capacity = self.writer.capacity.min(len);
            self.contents.log.file.set_len(len)?;
            // Only room is at stake.
            let unused = spare::room_for(len.saturating_sub(crate::PAGE as u64))..1 << 40;
            self.contents.log.spare.iter().for_each(|spare| _ = spare.punch_hole(unused.clone()));
        }
        Ok(())
    }
}

fn beyond_the_end(page: u64) -> Error {
    Error::refused(libc::EINVAL, format!("page {page} is beyond the end of any store"))
}

impl Deref for Store {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.contents
    }
}
