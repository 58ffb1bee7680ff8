//! A page of the log that the frames of one sync share, so that the disk has less to write.
//!
//! No write may touch a page once it has been synced. So before the sync, an empty commit fills
//! what is left of it, and the next frame follows that.

use super::frame::{Frame, HEADER};
use super::{Ending, Mark};
use crate::storage::spare::Striped;
use crate::store::header::Counters;
use crate::store::seal::Sealer;
use crate::{PAGE, Result};

#[derive(Default)]
pub(in crate::store) struct SharedPage {
    /// Where the last commit ends, if that is within a page, and what its frame says.
    open: Option<(Mark, u64, Counters)>,
    /// The start and end of the last frame that filled a page.
    filler: Option<(Mark, Mark)>,
}

impl SharedPage {
    /// A commit has been written that ends at `end`, and that names `committed`.
    pub fn note(&mut self, end: Mark, committed: u64, counters: Counters) {
        self.open = (!end.offset.is_multiple_of(PAGE as u64)).then_some((end, committed, counters));
    }

    pub fn fill(&mut self, log: &Striped, sealer: &Sealer) -> Result<()> {
        let Some((at, committed, counters)) = self.open else { return Ok(()) };
        let (mut bytes, ending) = ([0; HEADER + PAGE], (Ending::Commit, counters));
        let end = Frame::seal(&mut bytes[..HEADER], (at, PAGE), committed, ending, sealer);
        let bytes = &bytes[..(end.offset - at.offset) as usize];
        log.file.write_at(at.offset, bytes)?;
        log.cover(at.generation, at.offset, bytes);
        (self.open, self.filler) = (None, Some((at, end)));
        Ok(())
    }

    /// Where a frame goes that was meant for `mark`.
    pub fn after(&self, mark: Mark) -> Mark {
        self.filler.filter(|filler| filler.0 == mark).map_or(mark, |filler| filler.1)
    }
}
