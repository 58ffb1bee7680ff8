//! What the journal permits [agents](crate::agent) to do, and what it makes of their notes.
//!
//! | A permit lets them | If |
//! |---|---|
//! | read what is relative to a directory | always |
//! | make files and directories there | it has a burst, and no old file in or below it has gone since the commit |
//! | shelve its files | it has a burst in which files only go |
//! | overwrite some chunks of a file | nothing there is left to save |
//!
//! All permits end with the bursts, and before a directory or an old file is removed, renamed or
//! linked. So what a note names has not changed its meaning when the note is taken.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use storage::checksum;

use super::burst::{Cover, NEVER};
use super::contents::Saved;
use super::{Epoch, Journal};
use crate::agent::desk::{self, Desk, Right, Shelved, Told};
use crate::agent::layout::{LANES, SHELF_NUMBERS};
use crate::error::Result;
use crate::files::found::{inode, is_kernel_file};
use crate::files::manifest::Change;
use crate::files::record::Record;
use crate::files::{held, shelf};
use crate::life::signs;
use crate::name::Name;
use crate::store::encode;
use crate::store::log::Log;

/// How long notes wait, after some have come and after none have.
const BUSY: Duration = Duration::from_millis(1);
const IDLE: Duration = Duration::from_millis(10);

impl Journal {
    pub fn open_desk(&mut self) -> io::Result<&mut Desk> {
        let origin = checksum::seeded(self.log.turn(), &self.bursts.boot.to_le_bytes());
        let desk = match self.desk.take() {
            Some(desk) => desk,
            None => {
                Desk::new(&self.stash.store.clone(), origin, self.stash.set_apart(SHELF_NUMBERS))?
            }
        };
        Ok(self.desk.insert(desk))
    }

    /// For the directory at `path`, which is called `name`.
    pub fn permit_directory(&mut self, path: &Path, name: &Path, may_shelve: bool) {
        let may_shelve = may_shelve && !self.epoch.refilled.contains(name);
        let right = match (self.bursts.of(name), self.epoch.thinned.contains(name)) {
            (Some(Cover { since: NEVER, number: Some(burst) }), true) if may_shelve => {
                Right::Shelve(burst)
            }
            (Some(Cover { since, .. }), false) if since != NEVER => Right::Make,
            _ => Right::None,
        };
        if let Some(desk) = self.desk.as_mut().filter(|_| !is_kernel_file(name)) {
            desk.permit_directory(path, name, right);
        }
    }

    /// For the file at `path`, which is about to be overwritten at `offset`.
    pub fn permit_file(&mut self, path: &Path, offset: u64) -> Option<()> {
        let file = Some(inode(&path.metadata().ok()?)).filter(|&file| !held::is_held(file))?;
        let nothing = Saved::default();
        let Epoch { unrecorded, saved, overwritten, .. } = &self.epoch;
        let saved = if unrecorded.contains(&file) { &nothing } else { saved.get(&file)? };
        // A commit must know the lowest offset that was overwritten.
        let offsets = [offset, *overwritten.get(&file)?];
        self.desk.as_mut().map(|desk| desk.permit_file(path, offsets, |chunks| saved.free(chunks)))
    }

    /// Ends all permits.
    pub fn revoke(&mut self) -> Result<()> {
        self.desk.iter_mut().for_each(Desk::revoke);
        let taken = self.take_notes();
        // An agent that has been held up since its note could yet move a later file of that name.
        // A directory in its way makes it ask the tracer. Mostly the file is there by now.
        for (_, name) in self.epoch.shelving.drain() {
            let _ = std::fs::create_dir(self.stash.store.join(name));
        }
        taken
    }

    /// Records what the agents have done. It must come before whatever else is recorded.
    pub fn take_notes(&mut self) -> Result<()> {
        let Some(notes) = self.desk.as_mut().map(Desk::take) else { return Ok(()) };
        let now = Instant::now();
        if !notes.is_empty() || self.notes_due <= now {
            self.notes_due = now + if notes.is_empty() { IDLE } else { BUSY };
        }
        let (mut records, mut held) = (Vec::new(), 0);
        for note in notes {
            match note {
                Told::Reads(spelling, follows) => self.opens(spelling, follows),
                Told::Creates(name) => records.extend(self.has_come(name, false)),
                Told::MakesDirectory(name) => {
                    self.epoch.born.remove(&name);
                    self.bursts.renew(&name, name.parent().and_then(|up| self.bursts.of(up)));
                    records.extend(self.has_come(name, false));
                }
                Told::Renames(from, to) => {
                    let is_kept = self.keep.has(&from);
                    self.epoch.changes.extend([from, to.clone()].map(Change::Gone));
                    records.extend(self.has_come(to, is_kept));
                }
                Told::Shelves(path, Shelved { number, burst, inode, bytes }) => {
                    let name = shelf::name(number, burst, &path);
                    records.push(encode(&Record::Shelved(path.clone(), name.clone())));
                    self.bursts.count();
                    self.has_shelved(&path, inode, burst, &name);
                    self.epoch.shelving.insert(number % LANES as u64, name);
                    held += bytes;
                }
            }
        }
        self.hold(held);
        let appended = if records.is_empty() { Ok(()) } else { self.log.append_loose(&records) };
        self.desk.iter_mut().try_for_each(Desk::mark)?;
        Ok(appended?)
    }

    /// Returns the record that a new file needs, unless it `is_kept`.
    fn has_come(&mut self, name: Name, is_kept: bool) -> Option<Vec<u8>> {
        self.bursts.count();
        self.touch_directory(&name);
        self.epoch.written.insert(name.clone());
        let is_news = !is_kept && !self.keep.has(&name) && self.epoch.born.insert(name.clone());
        is_news.then(|| encode(&Record::Created(name)))
    }
}

/// The records that were still notes when the run was killed.
pub fn left_behind(store: &Path, log: &Log) -> Vec<Record> {
    let origins = log.turns().map(|turn| checksum::seeded(turn, &signs::this_boot().to_le_bytes()));
    let record = |note| match note {
        Told::Reads(..) => None,
        Told::Creates(name) | Told::MakesDirectory(name) | Told::Renames(_, name) => {
            Some(Record::Created(name))
        }
        Told::Shelves(path, Shelved { number, burst, .. }) => {
            Some(Record::Shelved(path.clone(), shelf::name(number, burst, &path)))
        }
    };
    let notes = desk::left_behind(store, |origin| origins.contains(&origin));
    notes.into_iter().filter_map(record).filter(Record::is_sound).collect()
}
