//! Sends one commit: the blocks that the mirror lacks, then the mark, and then deletes what is spent.
//!
//! What has arrived stays in the index even if the attempt fails, so each attempt gets further.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use storage::{PAGE, checksum};

use super::index::Index;
use super::mark::{self, Catalog, Entry, Listing, Mark};
use super::pack::{self, PAGES, Pack};
use crate::command::Command;
use crate::commit::outbox::{Outbox, Snapshot};
use crate::error::{Error, Result};
use crate::files::held::{Held, Version};
use crate::files::inventory::Item;
use crate::medium::{Mirror, PARALLEL, in_parallel, problem, reached};
use crate::name::Name;
use crate::store::encode;
use crate::store::pages::Pinned;

/// The bytes of one read.
const READ: usize = 1 << 20;

/// Why a commit has not arrived.
pub enum Setback {
    Failed(Error),
    /// The run is over, and a newer one waits.
    Overtaken,
    /// Another run writes to the mirror now.
    Fenced,
}

impl<E: Into<Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub struct Uploader {
    mirror: Arc<dyn Mirror>,
    outbox: Arc<Outbox>,
    /// With the catalog that the run has found, until its index is loaded.
    pub mark: Mark,
    /// The numbers of the run's first mark and of its last, and that of its next pack.
    first: u64,
    last: u64,
    next_pack: u64,
    index: Index,
    /// The stream of each file's name; and of each generation, with the length that has arrived.
    named: HashMap<Name, u64>,
    known: HashMap<u64, (u64, u64)>,
    next_stream: u64,
    /// Packs that are not sent yet. The last is not full.
    filling: Vec<Pack>,
    pub sent_bytes: Arc<AtomicU64>,
}

impl Uploader {
    /// Becomes the mirror's writer. If the run `is_fresh`, what the mirror holds is given up.
    pub fn claim(
        mirror: Arc<dyn Mirror>,
        outbox: Arc<Outbox>,
        command: &Command,
        is_fresh: bool,
    ) -> Result<Self> {
        const ATTEMPTS: usize = 50;
        let writer = RandomState::new().hash_one(0);
        for _ in 0..ATTEMPTS {
            let (listing, found) =
                if is_fresh { (Listing::of(&*mirror)?, None) } else { Mark::newest(&*mirror)? };
            found.iter().try_for_each(|found| found.require_job(&*mirror, command))?;
            let catalog = found.as_ref().and_then(|found| found.catalog.as_ref());
            // The catalog's names are those of the run that sent it.
            let owner = found
                .as_ref()
                .filter(|_| catalog.is_some())
                .map_or_else(|| encode(command), |found| found.command.clone());
            let mut mark =
                Mark { writer, command: owner, catalog: found.and_then(|found| found.catalog) };
            let first =
                listing.last().max(listing.packs.keys().last().map_or(0, |pack| pack >> 32)) + 1;
            if reached(&*mirror, "written", mirror.put_new(&mark::name(first), mark.encode()))?
                && Listing::of(&*mirror)?.last() == first
            {
                mark.command = encode(command);
                let (index, named, known, filling, sent_bytes) = Default::default();
                let (last, next_pack, next_stream) = (first, first << 32, PAGES + 1);
                return Ok(Self {
                    mirror,
                    outbox,
                    mark,
                    first,
                    last,
                    next_pack,
                    index,
                    named,
                    known,
                    next_stream,
                    filling,
                    sent_bytes,
                });
            }
        }
        Err(problem(&*mirror, "is kept busy by another run"))
    }

    pub fn send(&mut self, snapshot: &Snapshot) -> Result<(), Setback> {
        self.filling.clear();
        self.look()?;
        let entries = self.send_files(&snapshot.stock.items)?;
        self.send_pages(snapshot.pages.as_deref())?;
        self.flush()?;
        let streams: HashSet<_> =
            entries.iter().filter_map(|entry| entry.stream).chain([PAGES]).collect();
        for stream in Vec::from_iter(
            self.index.streams.keys().copied().filter(|stream| !streams.contains(stream)),
        ) {
            self.index.retain(stream, |_, _| false);
        }
        self.note_arrival(&snapshot.stock.items, &entries);
        self.compact()?;
        self.publish(Catalog {
            time: snapshot.time,
            head: snapshot.head.clone(),
            packs: self.index.packs.values().map(|pack| pack.0).collect(),
            streams: streams
                .into_iter()
                .map(|stream| (stream, self.index.describe(stream)))
                .collect(),
            entries,
            gone: snapshot.stock.gone.clone(),
        })
    }

    /// Makes sure that the mirror is still this run's, and has what the index says.
    fn look(&mut self) -> Result<(), Setback> {
        let mirror = &*self.mirror;
        let listing = Listing::of(mirror)?;
        if listing.last() > self.last {
            // A mark may have arrived although its answer was lost.
            let (listing, newest) = Mark::newest(mirror)?;
            newest.filter(|mark| mark.writer == self.mark.writer).ok_or(Setback::Fenced)?;
            self.last = listing.last();
        } else if listing.last() < self.last && !listing.marks.is_empty() {
            // Someone has emptied it, and another run has begun there.
            return Err(Setback::Fenced);
        }
        if let Some(catalog) = &self.mark.catalog {
            self.index = Index::load(mirror, catalog, &listing)?.0;
            self.named = catalog
                .entries
                .iter()
                .filter_map(|entry| Some((entry.node.name.clone(), entry.stream?)))
                .collect();
            self.next_stream =
                catalog.streams.keys().last().map_or(PAGES, |last| *last).saturating_add(1);
            self.mark.catalog = None;
        }
        let labels = self.index.packs.values().map(|pack| pack.0);
        let lost: Vec<_> =
            labels.filter(|label| listing.packs.get(&label.number) != Some(&label.len)).collect();
        lost.iter().for_each(|label| self.forget(label.number));
        Ok(())
    }

    /// Has all that was in a lost pack sent again.
    fn forget(&mut self, pack: u64) {
        for stream in Vec::from_iter(self.index.streams.keys().copied()) {
            self.index.retain(stream, |_, place| place.pack != pack);
        }
        self.index.packs.remove(&pack);
        self.known.clear();
        self.outbox.sent.versions.lock().clear();
    }

    fn send_files(&mut self, items: &[Item]) -> Result<Vec<Entry>, Setback> {
        let generations =
            items.iter().filter_map(|item| Some(item.contents.as_ref()?.0.generation));
        let mut streams: HashMap<_, _> =
            generations.filter_map(|it| Some((it, self.known.get(&it)?.0))).collect();
        let (mut taken, mut done) =
            (streams.values().copied().collect::<HashSet<_>>(), HashSet::new());
        let mut entries = Vec::new();
        for Item { node, is_kept, contents } in items {
            let mut entry = Entry { node: node.clone(), is_kept: *is_kept, stream: None };
            if let Some((version, held)) = contents {
                // A file that takes the name of another is likely to resemble it.
                let stream = *streams.entry(version.generation).or_insert_with(|| {
                    let former =
                        self.named.get(&node.name).copied().filter(|&stream| taken.insert(stream));
                    former.unwrap_or_else(|| {
                        self.next_stream += 1;
                        self.next_stream - 1
                    })
                });
                taken.insert(stream);
                self.named.insert(node.name.clone(), stream);
                if done.insert(stream) {
                    self.send_file(&node.name, stream, *version, held.as_deref())?;
                }
                entry.stream = Some(stream);
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    fn send_file(
        &mut self,
        name: &Name,
        stream: u64,
        version: Version,
        held: Option<&Held>,
    ) -> Result<(), Setback> {
        let block = pack::block_len(stream);
        let start = match self.known.get(&version.generation) {
            Some(&(_, size)) if size == version.size => return Ok(()),
            Some(&(_, size)) => size.min(version.size) / block as u64 * block as u64,
            None => 0,
        };
        let failure = |cause| storage::Error::io(name, "read it for the mirror")(cause);
        let held = held.ok_or_else(|| failure(std::io::Error::other("that takes a new commit")))?;
        self.index.cut(stream, version.size.div_ceil(block as u64));
        let mut buffer = Vec::new();
        for offset in (start..version.size).step_by(READ) {
            let len = (version.size - offset).min(READ as u64) as usize;
            buffer.resize(len.next_multiple_of(block), 0);
            buffer[len..].fill(0);
            held.read(offset, &mut buffer[..len]).map_err(failure)?;
            for (number, bytes) in (offset / block as u64..).zip(buffer.chunks(block)) {
                let checksum = checksum::of(bytes);
                if self.index.get(stream, number).is_none_or(|place| place.checksum != checksum) {
                    self.push(stream, number, checksum, bytes)?;
                }
            }
        }
        Ok(())
    }

    fn send_pages(&mut self, pages: Option<&Pinned>) -> Result<(), Setback> {
        let (mut rest, mut changed) =
            (pages.map_or(&[][..], |pages| &pages.entries).iter().peekable(), Vec::new());
        self.index.retain(PAGES, |key, place| {
            changed.extend(std::iter::from_fn(|| rest.next_if(|entry| entry.key < key)).copied());
            rest.next_if(|entry| entry.key == key && entry.checksum == place.checksum).is_some()
        });
        changed.extend(rest.copied());
        let Some(pages) = pages else { return Ok(()) };
        changed.sort_by_key(|entry| entry.slot);
        let mut buffer = vec![0; READ];
        for batch in changed.chunks(READ / PAGE) {
            pages.read(batch, &mut buffer[..batch.len() * PAGE])?;
            for (entry, bytes) in batch.iter().zip(buffer.chunks(PAGE)) {
                self.push(PAGES, entry.key, entry.checksum, bytes)?;
            }
        }
        Ok(())
    }

    fn push(
        &mut self,
        stream: u64,
        number: u64,
        checksum: u64,
        bytes: &[u8],
    ) -> Result<(), Setback> {
        if self.filling.last().is_none_or(Pack::is_full) {
            if self.filling.len() == PARALLEL {
                self.flush()?;
                (!self.outbox.is_overtaken()).then_some(()).ok_or(Setback::Overtaken)?;
            }
            self.filling.push(Pack::default());
        }
        self.filling.last_mut().expect("there is one").push(stream, number, checksum, bytes);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let packs: Vec<_> = (self.next_pack..).zip(std::mem::take(&mut self.filling)).collect();
        self.next_pack += packs.len() as u64;
        let (mirror, mut outcome) = (&*self.mirror, Ok(()));
        let put = |(number, pack): (u64, Pack)| {
            let (label, bytes) = pack.encode(number);
            reached(mirror, "written", mirror.put(&pack::name(number), bytes))?;
            self.sent_bytes.fetch_add(label.len, Relaxed);
            Ok((label, pack.blocks))
        };
        for sent in in_parallel(packs, put) {
            match sent {
                Ok((label, blocks)) => self.index.add(label, &blocks),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// From now on, commits need not hold these versions.
    fn note_arrival(&mut self, items: &[Item], entries: &[Entry]) {
        let files = || {
            items
                .iter()
                .zip(entries)
                .filter_map(|(item, entry)| Some((item, item.contents.as_ref()?.0, entry.stream?)))
        };
        self.named = files().map(|(item, _, stream)| (item.node.name.clone(), stream)).collect();
        self.known = files()
            .map(|(_, version, stream)| (version.generation, (stream, version.size)))
            .collect();
        *self.outbox.sent.versions.lock() = files().map(|file| file.1).collect();
    }

    /// Moves what is needed of sparse or small packs to new ones.
    fn compact(&mut self) -> Result<(), Setback> {
        for label in self.index.weed() {
            let Some(pack) = Pack::get(&*self.mirror, &label)? else {
                self.forget(label.number);
                return Err(problem(
                    &*self.mirror,
                    format_args!("has lost {}, which is sent again", pack::name(label.number)),
                )
                .into());
            };
            pack.each(|block, bytes| match self.index.counts(label.number, block) {
                true => self.push(block.stream, block.number, block.checksum, bytes),
                false => Ok(()),
            })?;
        }
        self.flush()?;
        self.index.packs.retain(|_, pack| pack.1 > 0);
        Ok(())
    }

    fn publish(&mut self, catalog: Catalog) -> Result<(), Setback> {
        let (mirror, number) = (&*self.mirror, self.last + 1);
        let mark = Mark { catalog: Some(catalog), command: self.mark.command.clone(), ..self.mark }
            .encode();
        let len = mark.len() as u64;
        if !reached(mirror, "written", mirror.put_new(&mark::name(number), mark))? {
            self.look()?;
            return Err(problem(&*self.mirror, "has answered twice to one request").into());
        }
        self.last = number;
        self.sent_bytes.fetch_add(len, Relaxed);
        // The name was also free if a later writer has used it, and deleted it since.
        let listing = Listing::of(mirror)?;
        (listing.last() == number).then_some(()).ok_or(Setback::Fenced)?;
        let is_spent =
            |pack: &&u64| **pack >> 32 <= self.first && !self.index.packs.contains_key(pack);
        let marks = listing.marks.iter().filter(|&&old| old < number).map(|&old| mark::name(old));
        let spent = marks
            .chain(listing.packs.keys().filter(is_spent).map(|&old| pack::name(old)))
            .chain(listing.drafts.clone());
        let deleted = in_parallel(spent.collect(), |object| mirror.delete(&object));
        if let Some(cause) = deleted.into_iter().find_map(Result::err) {
            static SAID: std::sync::Once = std::sync::Once::new();
            SAID.call_once(|| {
                crate::notice::say(format_args!(
                    "warning: old objects of the mirror {} cannot be deleted: {cause}",
                    mirror.name()
                ))
            });
        }
        Ok(())
    }
}
