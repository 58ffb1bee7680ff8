//! Reads the head of version 1. The records that it leads to stay as they are until they are replaced.

use super::head::{Commit, Figures, FinalOutput, Gap, Head, Phase};
use super::log::Position;
use super::table::Extent;
use crate::format::v1::head as v1;

impl From<v1::Head> for Head {
    fn from(old: v1::Head) -> Self {
        let v1::Head { sequence, command, still_to_undo, last_failure, .. } = old;
        let phase = match old.phase {
            v1::Phase::Unused => Phase::Unused,
            v1::Phase::Unfinished => Phase::Unfinished,
            v1::Phase::Finished { status, outputs } => {
                let output = |(fd, len, copy)| FinalOutput { fd, len, copy, modified: None };
                Phase::Finished { status, outputs: outputs.into_iter().map(output).collect() }
            }
        };
        let commit = old.commit.map(|v1::Commit { table: (file, len, checksum), time, size }| {
            Commit { version: 1, table: Extent { file, len, checksum }, time, size }
        });
        let ((file, offset, seed), [last_pause, longest_pause, total_pause]) =
            (old.journal, old.pauses);
        let (commits, logged_bytes) = (old.commits, old.logged_bytes);
        Self {
            sequence,
            phase,
            command,
            command_version: 1,
            commit,
            journal: Position { file, offset, seed, follows_loose: false },
            journal_version: 1,
            still_to_undo,
            gap: old.gap.map(|(after, cause)| Gap { after, cause }),
            last_failure,
            figures: Figures { commits, logged_bytes, last_pause, longest_pause, total_pause },
            waiting: None,
            result: None,
        }
    }
}
