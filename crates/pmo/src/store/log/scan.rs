//! Finding the last commit.
//!
//! The scan follows the chain of frames until it breaks. Then:
//!
//! | The break is | Meaning |
//! |---|---|
//! | before the end that the header names | damage |
//! | before what a later frame names as committed | damage |
//! | anywhere else | the end, or a torn commit that nobody was told had succeeded |

use super::frame::{Frame, HEADER, MAX_FRAME, damaged, each_item};
use super::{Ending, Index, Item, Mark};
use crate::storage::{File, SECTOR, cut_short};
use crate::store::header::{CLEAN, Counters, Header};
use crate::store::seal::Sealer;
use crate::store::{Progress, room};
use crate::{PAGE, Result};

/// What a log holds.
pub(in crate::store) struct Scan {
    pub index: Index,
    /// The end of the last commit.
    pub end: Mark,
    pub counters: Counters,
    /// Up to here, the log is known to have been synced.
    pub confirmed: u64,
    /// A transaction that is prepared after the last commit, with its end and its counters.
    pub prepared: Option<(u64, Mark, Counters)>,
}

/// Reads ahead in a log.
struct Reader<'a> {
    log: &'a dyn File,
    len: u64,
    start: u64,
    buffer: Vec<u8>,
}

impl Reader<'_> {
    /// At least `len` bytes at `offset`, unless the log ends first. Offsets must not decrease.
    fn at(&mut self, offset: u64, len: usize) -> Result<&mut [u8]> {
        if offset + len as u64 > self.start + self.buffer.len() as u64 {
            let len = self.len.saturating_sub(offset).min(len.max(16 * PAGE) as u64);
            self.start = offset;
            room::resize(&mut self.buffer, len as usize)?;
            self.log.read_at(offset, &mut self.buffer)?;
        }
        Ok(&mut self.buffer[(offset - self.start) as usize..])
    }
}

pub(in crate::store) fn scan(
    log: &dyn File,
    header: &Header,
    sealer: &Sealer,
    whole_blocks: bool,
    progress: &Progress,
) -> Result<Scan> {
    let (size, least) = (log.size()?, header.log_len.max(header.committed));
    if size < least {
        return Err(cut_short(log.path(), least));
    }
    let len = if header.has(CLEAN) { header.committed } else { size };

    let mut reader = Reader { log, len, start: 0, buffer: Vec::new() };
    let mut at = Mark::start(header.generation);
    let (index, counters, confirmed) = (Index::default(), header.counters, header.committed);
    let mut scan = Scan { index, end: at, counters, confirmed, prepared: None };
    while let Some(frame) = Frame::parse(reader.at(at.offset, HEADER)?, at.generation, at.offset) {
        let Some((_, items)) = Frame::open(reader.at(at.offset, frame.size())?, at, sealer) else {
            break;
        };
        each_item(items, log, at.offset, |item| {
            scan.index.add(at, &item);
            Ok(())
        })?;
        let ending = frame.ending().ok_or_else(|| damaged(log, at.offset))?;
        at = frame.end();
        scan.confirmed = scan.confirmed.max(frame.committed);
        match ending {
            Ending::More => {}
            Ending::Commit if whole_blocks && !at.ends_block(log) => {}
            Ending::Commit => (scan.end, scan.counters, scan.prepared) = (at, frame.counters, None),
            Ending::Prepare(transaction) => scan.prepared = Some((transaction, at, frame.counters)),
        }
        if frame.size() > MAX_FRAME / 2 || at.offset.is_multiple_of(MAX_FRAME as u64) {
            progress.report(at.offset, 2 * len);
        }
    }
    for offset in (at.offset + SECTOR as u64..len).step_by(SECTOR) {
        if let Some(later) = Frame::parse(reader.at(offset, HEADER)?, at.generation, offset) {
            scan.confirmed = scan.confirmed.max(later.committed);
        }
    }
    if scan.confirmed > at.offset {
        return Err(damaged(log, at.offset));
    }
    // Only a decided transaction is ever named as committed.
    if let Some((_, end, counters)) =
        scan.prepared.take_if(|(_, end, _)| end.offset <= scan.confirmed)
    {
        (scan.end, scan.counters) = (end, counters);
    }
    Ok(scan)
}

/// Calls `visit` for the items of the whole commits that follow `start` in a log that is being
/// written, and returns the end of the last. Those in a page that is not yet full are left out.
pub(in crate::store) fn commits_after(
    (log, sealer): (&dyn File, &Sealer),
    start: Mark,
    mut visit: impl FnMut(Item<'_>) -> Result<()>,
) -> Result<Mark> {
    let (size, mut end, mut at, mut pending) = (log.size()?, start, start, Vec::new());
    while at.offset + HEADER as u64 <= size {
        let mut bytes = vec![0; HEADER];
        log.read_at(at.offset, &mut bytes)?;
        let frame = Frame::parse(&bytes, at.generation, at.offset);
        let Some(frame) = frame.filter(|frame| frame.end().offset <= size) else { break };
        room::resize(&mut bytes, frame.size())?;
        log.read_at(at.offset, &mut bytes)?;
        let Some((frame, items)) = Frame::open(&mut bytes, at, sealer) else { break };
        pending.try_reserve(items.len()).map_err(|_| room::lacking(items.len()))?;
        pending.extend_from_slice(items);
        at = frame.end();
        if frame.ending() == Some(Ending::Commit) && at.ends_block(log) {
            each_item(&pending, log, end.offset, &mut visit)?;
            pending.clear();
            end = at;
        }
    }
    Ok(end)
}
