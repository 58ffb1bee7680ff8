//! Gathers a commit from the frozen job.

use std::io;
use std::time::{Instant, SystemTime};

use super::Supervisor;
use crate::commit::writer::{Closing, Writer};
use crate::error::Result;
use crate::files::survey::survey;
use crate::objects::save::{Files, Holdings};
use crate::store::encode;
use crate::tree::Hindrance;

impl Supervisor {
    /// Hands the writer a commit of the job, which has been stopping since `began`.
    pub(super) fn capture(&mut self, writer: &mut Writer, began: Instant) -> Result<(), Hindrance> {
        let (settled, feed) = (self.journal.settle(), &mut writer.feed);
        self.or_gap(settled);
        self.remove_agents()?;
        let (time, holdings) = (SystemTime::now(), Holdings::default());
        let Self { streams, journal, kept, .. } = self;
        let mut draft = self.tree.describe(Files { streams, journal, kept, holdings })?;
        let mut holdings = std::mem::take(&mut draft.holdings);
        draft.image.streams = self.streams.save(Some(&mut self.kept))?;
        let (mut written, unsynced) = survey(&self.journal, &holdings.writing)?;
        let written_through = || holdings.written_through.iter().map(|&file| (file, 0));

        let mut stock = Default::default();

        // Looking for written pages forgets them, so a failure from here on must be made up for.
        let mut copy = || -> Result<()> {
            self.tree.copy_pages(&mut draft, feed)?;
            self.journal.epoch.overwritten.extend(written_through());
            (draft.image.belongings, stock) =
                self.inventory.take(&self.journal, &holdings.writing, feed);
            self.kept.copy(&self.journal.epoch.overwritten, feed)?;
            Ok(self
                .tree
                .is_whole()
                .then_some(())
                .ok_or(io::Error::from_raw_os_error(libc::ESRCH))?)
        };
        let copied = copy();
        feed.everything = copied.is_err();
        copied?;

        let (mut epoch, journal) = self.journal.cut(&holdings.writing);
        self.journal.epoch.overwritten.extend(written_through());
        epoch.changes.append(&mut holdings.changes);
        epoch.changes.append(&mut written);
        let image = encode(&draft.image);
        self.commits.count += 1;
        self.commits.is_writing = true;
        let (number, changes, stashed, pause) =
            (self.commits.count, epoch.changes, epoch.stashed, began.elapsed());
        writer.close(Closing {
            number,
            time,
            pause,
            image,
            changes,
            unsynced,
            journal,
            stashed,
            stock,
        });
        Ok(())
    }
}
