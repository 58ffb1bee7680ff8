//! The record that says which commit is the last. It is stored twice, one copy after the other, so
//! that neither a torn write nor damage to one copy can bring back an older commit.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use storage::{Access, File, Storage};
use storage::{Error, PAGE, Result, checksum, spare};

use super::log::Position;
use super::table::Extent;
use super::{decode, encode};
use crate::format::v1;

const NAME: &str = "state";
/// The version of the records that this release writes. The head says which ones are older.
pub const VERSION: u32 = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Head {
    /// Rises with every write.
    pub sequence: u64,
    pub phase: Phase,
    /// The checksum of the command.
    pub command: u64,
    pub command_version: u32,
    pub commit: Option<Commit>,
    /// Where the records since that commit begin.
    pub journal: Position,
    pub journal_version: u32,
    /// How many of them an interrupted rollback has left.
    pub still_to_undo: Option<usize>,
    /// A change that the journal lacks. The commit cannot be resumed.
    pub gap: Option<Gap>,
    /// The wait status of the last end that the program brought on itself.
    pub last_failure: Option<i32>,
    pub figures: Figures,
    /// Why no commit has followed the last one.
    pub waiting: Option<Waiting>,
    /// The checksum of what a finished run left for `--once`.
    pub result: Option<u64>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Unused,
    Unfinished,
    Finished {
        status: i32,
        outputs: Vec<FinalOutput>,
    },
}

/// What a finished run wrote to a descriptor that the shell empties at each start.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FinalOutput {
    pub fd: i32,
    pub len: u64,
    /// The checksum of the store's copy, if it has one.
    pub copy: Option<u64>,
    /// The file's time of modification, by which later jobs may know it.
    pub modified: Option<(i64, i64)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Commit {
    /// Of its image and manifest.
    pub version: u32,
    pub table: Extent,
    pub time: SystemTime,
    /// The bytes of all its pages.
    pub size: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gap {
    /// Any commit with a higher number closes it.
    pub after: u64,
    pub cause: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Waiting {
    /// Any commit with a higher number ends it.
    pub after: u64,
    pub cause: String,
    /// If the job lived for longer than this without a commit, its files are not rolled back unasked.
    pub patience: Duration,
}

impl Waiting {
    /// For something that cannot be saved. Such a job is likely to keep checkpoints of its own.
    pub const OBSTACLE: Duration = Duration::from_millis(2500);
    /// For a full or failing disk.
    pub const FAILURE: Duration = Duration::from_secs(60);
    /// For a job that can change files unseen.
    pub const UNSEEN: Duration = Duration::ZERO;
}

/// Totals since the store was made.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Figures {
    pub commits: u64,
    pub logged_bytes: u64,
    pub last_pause: Duration,
    pub longest_pause: Duration,
    pub total_pause: Duration,
}

impl Head {
    /// The head has room for no more outputs, and for no longer cause of a gap or of waiting.
    pub const MOST_OUTPUTS: usize = 32;
    pub const LONGEST_CAUSE: usize = 400;

    pub fn is_sound(&self) -> bool {
        const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
        let Figures { commits, logged_bytes, total_pause, .. } = self.figures;
        let outputs =
            if let Phase::Finished { outputs, .. } = &self.phase { outputs.len() } else { 0 };
        [self.sequence, commits, logged_bytes, total_pause.as_secs()].iter().all(|n| n >> 62 == 0)
            && self.journal.is_sound()
            && self.commit.is_none_or(|commit| commit.time < SystemTime::UNIX_EPOCH + YEAR_10000)
            && outputs <= Self::MOST_OUTPUTS
            && self.waiting.as_ref().is_none_or(|w| w.cause.chars().count() <= Self::LONGEST_CAUSE)
            && self.gap.as_ref().is_none_or(|gap| gap.cause.chars().count() <= Self::LONGEST_CAUSE)
    }
}

/// The head and its file.
pub struct HeadFile {
    file: Arc<dyn File>,
    head: Mutex<Head>,
}

impl HeadFile {
    pub fn create(storage: &dyn Storage) -> Result<()> {
        write(&*storage.create(NAME)?, &Head::default())
    }

    pub fn open(storage: &dyn Storage, access: Access) -> Result<Self> {
        let file = storage.require(NAME, access)?;
        let mut copies = [0; 2 * PAGE];
        for (offset, copy) in (0..).step_by(PAGE).zip(copies.chunks_mut(PAGE)) {
            // One that cannot be read fails its checksum.
            spare::readable(file.read_at(offset, copy))?;
        }
        let mut heads = Vec::new();
        for copy in copies.chunks(PAGE) {
            let (sum, body) = copy.split_at(8);
            if sum == checksum::of(body).to_le_bytes() {
                let found: u32 = decode(file.path(), body)?;
                if found > VERSION {
                    return Err(Error::Newer {
                        path: file.path().into(),
                        found,
                        supported: VERSION,
                    });
                }
                let head = match found {
                    1 => decode::<(u32, v1::head::Head)>(file.path(), body)?.1.into(),
                    _ => decode::<(u32, Head)>(file.path(), body)?.1,
                };
                heads.push((head, copy));
            }
        }
        // A power cut can tear a copy, but leaves it a version.
        if heads.len() == 1 && copies.chunks(PAGE).any(|it| !(1..=VERSION).contains(&it[8].into()))
        {
            spare::Mender::new(storage, access).report(file.path());
        }
        let newest = heads.into_iter().max_by_key(|(head, _)| head.sequence);
        let (head, copy) =
            newest.ok_or_else(|| Error::damaged(file.path(), "it fails its checksum"))?;
        if !head.is_sound() {
            return Err(Error::damaged(file.path(), "it makes no sense"));
        }
        if access == Access::Write {
            // An older copy must not come back. After a failed sync, reads do not show what is on
            // the disk, so even copies that agree are written again. They keep their version,
            // so that a refusal leaves the store to the release that made it.
            write_twice(&*file, copy)?;
        }
        Ok(Self { file, head: Mutex::new(head) })
    }

    pub fn get(&self) -> Head {
        self.head.lock().clone()
    }

    /// Notes why no commit follows number `after` of this run, unless a graver cause is noted.
    pub fn note_waiting(&self, after: u64, cause: &str, patience: Duration) {
        let cause: String = cause.chars().take(Head::LONGEST_CAUSE).collect();
        let is_noted = |old: Waiting| {
            patience == Waiting::FAILURE
                || old.after >= after && (old.patience < patience || old.cause == cause)
        };
        if !self.get().waiting.is_some_and(is_noted) {
            // Without it, the files are rolled back like any others.
            let _ = self.update(|head| head.waiting = Some(Waiting { after, cause, patience }));
        }
    }

    /// Changes it durably. After a failure the disk may hold either version.
    pub fn update(&self, change: impl FnOnce(&mut Head)) -> Result<()> {
        let mut head = self.head.lock();
        change(&mut head);
        head.sequence += 1;
        write(&*self.file, &head)
    }
}

fn write(file: &dyn File, head: &Head) -> Result<()> {
    let mut body = encode(&(VERSION, head));
    assert!(body.len() <= PAGE - 8, "the head's lists and texts are bounded");
    body.resize(PAGE - 8, 0);
    write_twice(file, &[&checksum::of(&body).to_le_bytes(), &body[..]].concat())
}

fn write_twice(file: &dyn File, copy: &[u8]) -> Result<()> {
    [0, PAGE as u64].into_iter().try_for_each(|offset| {
        file.write_at(offset, copy)?;
        file.sync()
    })
}
