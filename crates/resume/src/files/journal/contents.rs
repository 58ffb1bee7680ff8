//! Saves the bytes of files before the job overwrites them: in chunks, since each record costs a sync.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use super::Journal;
use crate::agent::layout::CHUNK;
use crate::error::{Context, Result};
use crate::files::alter::next_data;
use crate::files::fingerprint::{Sample, Stamp};
use crate::files::found::{Found, inode};
use crate::files::held;
use crate::files::record::Record;
use crate::name::Name;

/// The most chunks in one record.
const WIDEST: u64 = 64;
/// A sync takes about as long as writing this many bytes.
const SYNC_AS_BYTES: u64 = 1 << 20;

/// What can be restored of one file.
#[derive(Default)]
pub struct Saved {
    size: u64,
    chunks: BTreeSet<u64>,
    /// All chunks before this one are among them.
    first_missing: u64,
    records: u64,
}

impl Saved {
    pub fn of_length(size: u64) -> Self {
        Self { size, ..Self::default() }
    }

    /// Those of `chunks` of which nothing is left to save.
    pub fn free(&self, chunks: Range<u64>) -> Vec<Range<u64>> {
        let saved = self.chunks.range(chunks.clone()).map(|&chunk| chunk..chunk + 1);
        saved
            .chain(std::iter::once(self.size.div_ceil(CHUNK).max(chunks.start)..chunks.end))
            .collect()
    }

    /// The chunks that hold the committed ones of `bytes`, in a file that now has `len`.
    fn chunks_of(&self, bytes: &Range<u64>, len: u64) -> Range<u64> {
        let end = self.size.min(len).min(bytes.end);
        let first = self.first_missing.max(bytes.start / CHUNK);
        if bytes.start < end { first..end.div_ceil(CHUNK) } else { 0..0 }
    }
}

impl Journal {
    /// Before `file` can be appended to. Returns its name if its old contents must be kept.
    pub fn may_write(&mut self, file: &Found) -> Result<Option<Name>> {
        if !file.holds_data() || self.is_ignored(file) {
            self.epoch.written.extend(self.keep.has(&file.name).then(|| file.name.clone()));
            return Ok(None);
        }
        let Some(path) = self.stash.name_of(file)?.filter(|name| !self.epoch.born.contains(name))
        else {
            return Ok(None);
        };
        if !self.epoch.saved.contains_key(&file.inode()) {
            let Stamp { size, modified, .. } = (&file.metadata).into();
            let sample =
                file.reader().and_then(|file| Sample::of(&file, size)).on(&path, "read")?;
            self.append(&Record::Length { path: path.clone(), sample, modified })?;
            self.epoch.saved.insert(file.inode(), Saved::of_length(size));
            self.epoch.written.extend(path.is_absolute().then(|| path.clone()));
        }
        Ok(Some(path))
    }

    /// A quick look before `bytes` of `file` are overwritten. Returns whether that needs no record.
    pub fn covers(&mut self, file: &Metadata, bytes: &Range<u64>) -> bool {
        held::before_overwrite(file, bytes);
        let lowest = self.epoch.overwritten.entry(inode(file)).or_insert(u64::MAX);
        *lowest = bytes.start.min(*lowest);
        let has_all = |saved: &Saved| {
            saved.chunks_of(bytes, file.len()).all(|chunk| saved.chunks.contains(&chunk))
        };
        self.epoch.unrecorded.contains(&inode(file))
            || self.epoch.saved.get(&inode(file)).is_some_and(has_all)
    }

    /// Before `bytes` of `file` are overwritten or cut off.
    pub fn overwrites(&mut self, file: &Found, bytes: Range<u64>) -> Result<()> {
        self.saves(file, bytes, false).map(drop)
    }

    /// The same. If it `takes_turns`, it writes one record at most. Returns whether all are saved.
    pub fn saves(&mut self, file: &Found, bytes: Range<u64>, takes_turns: bool) -> Result<bool> {
        self.epoch.unrecorded.remove(&file.inode());
        self.covers(&file.metadata, &bytes);
        let Some(path) = self.may_write(file)? else {
            self.epoch.unrecorded.insert(file.inode());
            return Ok(true);
        };
        let (mut saved, started) =
            (self.epoch.saved.remove(&file.inode()).expect("just noted"), Instant::now());
        let records = saved.records;
        let outcome = self.save((file, &path), &bytes, &mut saved, takes_turns);
        if saved.records > records {
            self.epoch.cost += started.elapsed();
        }
        self.epoch.saved.insert(file.inode(), saved);
        outcome
    }

    fn save(
        &mut self,
        (file, path): (&Found, &Name),
        bytes: &Range<u64>,
        saved: &mut Saved,
        takes_turns: bool,
    ) -> Result<bool> {
        let (size, records) = (file.metadata.len().min(saved.size), saved.records);
        let mut wanted = saved.chunks_of(bytes, size);
        // Once the syncs have cost as much as saving the whole file would, save it in large parts.
        if !wanted.is_empty() && records * SYNC_AS_BYTES >= size && self.has_room_for(size) {
            let end = wanted.end.next_multiple_of(WIDEST).min(size.div_ceil(CHUNK));
            wanted = wanted.start / WIDEST * WIDEST..end;
        }
        for first in wanted.clone() {
            let (chunks, offset) = (&mut saved.chunks, first * CHUNK);
            if chunks.contains(&first) {
                continue;
            } else if takes_turns && saved.records > records {
                return Ok(false);
            }
            let reader = file.reader().on(path, "read")?;
            let data = next_data(&reader, offset).unwrap_or(u64::MAX..u64::MAX);
            let is_hole = data.start / CHUNK > first;
            // A run of saved chunks just before means that the next ones will soon be needed.
            let streak = (0..first).rev().take(WIDEST as usize).take_while(|c| chunks.contains(c));
            let end = match is_hole {
                true => wanted.end.min(data.start / CHUNK),
                false => (wanted.end.max(first + streak.count() as u64))
                    .min(first + WIDEST)
                    .min(data.end.div_ceil(CHUNK)),
            };
            let count =
                (first..end.max(first + 1)).take_while(|c| !chunks.contains(c)).count() as u64;
            let len = (count * CHUNK).min(size - offset);
            let record = if is_hole {
                Record::Hole { path: path.clone(), bytes: offset..offset + len }
            } else {
                let mut data = vec![0; len as usize];
                reader.read_exact_at(&mut data, offset).on(path, "read")?;
                self.hold(len);
                Record::Bytes { path: path.clone(), offset, data }
            };
            self.append(&record).inspect_err(|_| self.epoch.is_pressing = true)?;
            chunks.extend(first..first + count);
            saved.records += 1;
            while chunks.contains(&saved.first_missing) {
                saved.first_missing += 1;
            }
        }
        Ok(true)
    }
}
