//! Compaction: moving objects down, and giving the pages that are then free to the file system.
//!
//! A *pass* goes through three stages in slices, each at most one ordinary commit:
//!
//! | Stage | Does |
//! |---|---|
//! | scan | notes every place that holds the pool's own id, in the `index` |
//! | move | goes from the top down, and moves each movable object to the lowest room (`moves`) |
//! | trim | discards each page on which nothing lives, and empties the log |
//!
//! Nothing of a pass is stored, so after a crash the next one simply starts afresh.

use super::Locked;
use super::index::Index;
use crate::heap::{self, BLOCK, Object, Write};
use crate::pool::header::Header;
use crate::pool::references::{Find, Outside, Unread};
use crate::store::Progress;
use crate::{PAGE, Result, ranges};

/// The slices of a pass that runs to its end.
pub(super) const LONG_SLICE: u64 = 16 << 20;
/// What it counts for to look at an object or a block, in bytes.
pub(super) const LOOK: u64 = 64;

/// Options for [`Pool::compact_with`](crate::Pool::compact_with).
#[derive(Clone, Default)]
#[must_use]
pub struct CompactOptions {
    slice: Option<u64>,
    ignore_unread: bool,
    progress: Progress,
}

impl CompactOptions {
    /// Stops after reading or moving about this many bytes. The next call goes on from there.
    pub fn slice(self, bytes: impl Into<Option<u64>>) -> Self {
        Self { slice: bytes.into(), ..self }
    }

    /// Moves objects even though some other pool cannot be read: it is known not to refer to them.
    pub fn ignore_unread(self, ignore_unread: bool) -> Self {
        Self { ignore_unread, ..self }
    }

    /// Tells `progress` how far the pass has come.
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }
}

/// What a pass of compaction has done so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Compaction {
    /// Whether the pass is over. The next call begins another.
    pub finished: bool,
    /// How often it moved an object.
    pub moved_objects: u64,
    /// Their bytes.
    pub moved_bytes: u64,
    /// The pools that could not be searched for ObjectIDs. Unless they are ignored, nothing moves.
    pub unread: Vec<Unread>,
}

/// Each with the offset at which to go on.
#[derive(Clone, Copy)]
enum Stage {
    Scan(u64),
    Move(u64),
    Trim(u64),
}

pub(super) struct Pass {
    stage: Stage,
    pub index: Index,
    pub outside: Outside,
    /// Free space that dangling ObjectIDs name. It stays reserved, so that they go on dangling.
    pub avoided: Vec<Object>,
    pub report: Compaction,
}

impl Locked<'_> {
    /// Runs a slice or a whole pass. With `psync`, plain stores are committed first; without,
    /// there must be none.
    pub fn compact(
        &mut self,
        options: &CompactOptions,
        psync: bool,
        find: Find,
    ) -> Result<Compaction> {
        self.pool.label.refuse_space(&self.pool.name)?;
        if self.writer.has_open_transactions() {
            return Err(self.pool.refuse(libc::EBUSY, "a transaction on it is still open"));
        }
        self.writer.store.refuse_if_halted()?;
        if psync {
            self.psync()?;
        }
        self.outlast_readers()?;
        let mut pass = match self.writer.pass.take() {
            Some(pass) if options.slice.is_some() => pass,
            earlier => {
                earlier.into_iter().for_each(|mut pass| self.end_moves(&mut pass));
                self.begin_pass()?
            }
        };
        self.advance(&mut pass, options, find).inspect_err(|_| self.end_moves(&mut pass))?;
        let report = Compaction { unread: pass.outside.unread.clone(), ..pass.report.clone() };
        self.writer.pass = (!report.finished).then_some(pass);
        Ok(report)
    }

    /// Shows readers all commits, and waits for those that still need what these have freed.
    pub(super) fn outlast_readers(&mut self) -> Result<()> {
        self.writer.store.sync_earlier()?;
        let history = &self.pool.mapping.history;
        if history.writing() != 0 {
            history.publish(history.end());
            history.begin(self.pool.label.limit);
            self.reclaim();
            while !self.writer.retired.is_empty() {
                std::thread::sleep(std::time::Duration::from_micros(200));
                self.reclaim();
            }
        }
        Ok(())
    }

    fn begin_pass(&mut self) -> Result<Box<Pass>> {
        if self.pool.mapping.history.is_used() {
            self.sweep()?;
        }
        let typed = self.change(None, |_, memory| Header::layout(memory, 1))? != 0;
        Ok(Box::new(Pass {
            stage: if typed { Stage::Scan(BLOCK) } else { Stage::Trim(BLOCK) },
            index: Index::new(&self.pool.label),
            outside: Outside::default(),
            avoided: Vec::new(),
            report: Compaction::default(),
        }))
    }

    fn advance(&mut self, pass: &mut Pass, options: &CompactOptions, find: Find) -> Result<()> {
        let (pool, budget, mut searched) = (self.pool, options.slice.unwrap_or(LONG_SLICE), false);
        pass.index.catch_up(&pool.mapping).map_err(|fault| pool.fault(fault))?;
        loop {
            let size = pool.mapping.size();
            let done = match pass.stage {
                Stage::Scan(at) => self.scan(pass, at, budget).map(|()| at)?,
                Stage::Move(at) => {
                    if !std::mem::replace(&mut searched, true) {
                        let own = [(pool.name.as_str(), pool.id())].into();
                        pass.outside.search(
                            (&pool.home, find),
                            &own,
                            pool.key.as_ref(),
                            &Progress::default(),
                        )?;
                    }
                    let blind = !pass.outside.unread.is_empty() && !options.ignore_unread;
                    pass.stage =
                        Stage::Move(if blind { BLOCK } else { self.move_down(pass, at, budget)? });
                    if let Stage::Move(BLOCK) = pass.stage {
                        self.end_moves(pass);
                        pass.stage = Stage::Trim(BLOCK);
                    }
                    2 * size - at
                }
                Stage::Trim(at) => self.trim(pass, at, budget).map(|()| 2 * size + at)?,
            };
            options.progress.report(done, 3 * size);
            if pass.report.finished || options.slice.is_some() {
                return Ok(());
            }
        }
    }

    fn scan(&mut self, pass: &mut Pass, mut at: u64, budget: u64) -> Result<()> {
        let (size, mut spent) = (self.pool.mapping.size(), 0);
        self.change(None, |heap, memory| {
            while at < size && spent <= budget {
                let is_free = heap.allocator.is_free(at);
                if !is_free {
                    pass.index.scan(&memory.pool.mapping, at..at + BLOCK)?;
                }
                (at, spent) = (at + BLOCK, spent + if is_free { LOOK } else { BLOCK });
            }
            Ok(())
        })?;
        pass.stage = if at < size { Stage::Scan(at) } else { Stage::Move(size) };
        Ok(())
    }

    fn end_moves(&mut self, pass: &mut Pass) {
        pass.index = Index::new(&self.pool.label);
        pass.avoided.drain(..).for_each(|space| self.give_back_space(space.shape, space.offset));
    }

    /// The mapping shows the last commit here, so a page that is idle in one is idle in the other.
    fn trim(&mut self, pass: &mut Pass, start: u64, budget: u64) -> Result<()> {
        let size = self.pool.mapping.size();
        let end = size.min(start + (budget / PAGE as u64 + 1).min(1 << 16) * BLOCK);
        let mut idle = self.change(None, |heap, memory| {
            let mut idle = Vec::new();
            for block in (start..end).step_by(BLOCK as usize) {
                match heap.allocator.is_free(block) {
                    true => idle.push(block..block + BLOCK),
                    false => idle.extend(heap::idle_pages(memory, block)?),
                }
            }
            Ok(ranges::joined(idle))
        })?;
        idle.retain(|bytes| {
            let stored = self.writer.store.next_used(bytes.start / PAGE as u64);
            stored.is_some_and(|page| page < bytes.end / PAGE as u64)
        });
        self.change(None, |_, memory| {
            idle.into_iter().try_for_each(|bytes| memory.discard(bytes))
        })?;
        self.writer.commit_structure()?;
        pass.stage = Stage::Trim(end);
        if end == size {
            self.writer.store.trim()?;
            pass.report.finished = true;
        }
        self.writer.store.rest_if_over(0);
        Ok(())
    }
}
