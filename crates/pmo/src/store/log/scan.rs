//! Finding the last commit.
//!
//! The scan follows the chain of frames until it breaks at one that the spare cannot mend. Then:
//!
//! | The break is | Meaning |
//! |---|---|
//! | before the end that the header names | damage |
//! | before what a later frame names as committed | damage |
//! | before the end that the spare knows, and the header is lost too | damage |
//! | at a page that cannot be read, which may have held a commit | damage |
//! | anywhere else | the end, or a torn commit that nobody was told had succeeded |

use super::frame::{Frame, HEADER, MAX_FRAME, damaged, each_item};
use super::{Ending, Index, Item, Mark};
use crate::storage::spare::{Striped, is_unreadable, readable};
use crate::storage::{File, SECTOR, cut_short};
use crate::store::header::{CLEAN, Counters, Header};
use crate::store::seal::Sealer;
use crate::store::{PoolOptions, Progress, room};
use crate::{Error, PAGE, Result};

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
    /// Why later commits cannot be read, if there are any.
    pub broken: Option<Error>,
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
    /// Pages that cannot be read are zeros.
    fn at(&mut self, offset: u64, len: usize) -> Result<&mut [u8]> {
        if offset + len as u64 > self.start + self.buffer.len() as u64 {
            let len = self.len.saturating_sub(offset).min(len.max(16 * PAGE) as u64);
            self.start = offset;
            room::resize(&mut self.buffer, len as usize)?;
            if !readable(self.log.read_at(offset, &mut self.buffer))? {
                for piece in crate::ranges::pieces(offset..offset + len, PAGE as u64) {
                    let part = (piece.start - offset) as usize..(piece.end - offset) as usize;
                    if self.log.read_at(piece.start, &mut self.buffer[part.clone()]).is_err() {
                        self.buffer[part].fill(0);
                    }
                }
            }
        }
        Ok(&mut self.buffer[(offset - self.start) as usize..])
    }

    fn frame(&mut self, at: Mark, sealer: &Sealer) -> Result<Option<(Frame, &[u8])>> {
        match Frame::parse(self.at(at.offset, HEADER)?, at.generation, at.offset) {
            Some(frame) => Ok(Frame::open(self.at(at.offset, frame.size())?, at, sealer)),
            None => Ok(None),
        }
    }
}

pub(in crate::store) fn scan(
    (striped, sealer): (&Striped, &Sealer),
    (header, is_from_spare): (&Header, bool),
    &PoolOptions { whole_blocks, salvages, .. }: &PoolOptions<'_>,
    progress: &Progress,
) -> Result<Scan> {
    let log = &*striped.file;
    let (size, least) = (log.size()?, header.log_len.max(header.committed));
    if size < least {
        return Err(cut_short(log.path(), least));
    }
    let len = if header.has(CLEAN) { header.committed } else { size };

    let mut reader = Reader { log, len, start: 0, buffer: Vec::new() };
    let mut at = Mark::start(header.generation);
    let (index, counters, confirmed) = (Index::default(), header.counters, header.committed);
    let mut scan = Scan { index, end: at, counters, confirmed, prepared: None, broken: None };
    let (mut mended, mut first_mend) = (Vec::new(), None);
    let second_try = |at: Mark, broken: &mut Option<Error>| {
        striped.second_try(at.generation, |file| {
            file.may_guess = salvages;
            let frame = Frame::mend(file, (at, len), sealer);
            *broken = broken.take().or(file.has_guessed.then(|| damaged(log, at.offset)));
            frame
        })
    };
    while at.offset < len {
        let (frame, items) = match reader.frame(at, sealer)? {
            Some(whole) => whole,
            None => match second_try(at, &mut scan.broken) {
                Ok(Some(((frame, items), is_mended))) => {
                    first_mend = first_mend.or(is_mended.then_some(at.offset));
                    mended.clone_from(&items);
                    (frame, &mended[..])
                }
                Ok(None) => break,
                Err(error) if is_unreadable(&error) => {
                    scan.broken = Some(error);
                    break;
                }
                Err(error) => return Err(error),
            },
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
    let goes_on = || striped.was_written(at.generation, at.offset) == Some(true);
    if scan.confirmed > at.offset || is_from_spare && goes_on() {
        scan.broken.get_or_insert_with(|| damaged(log, at.offset));
    }
    // The last commit may only have been torn.
    if first_mend.is_some_and(|offset| offset < scan.confirmed) {
        striped.mender.report(log.path());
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
