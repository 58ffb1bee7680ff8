//! Whole pages in reusable slots. A commit writes only to slots that the one before does not use.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use storage::spare::{self, Mender, is_unreadable};
use storage::{Access, File, Storage};
use storage::{Error, PAGE, Result, checksum};

use super::head::{Commit, VERSION};
use super::parity::{self, Parity};
use super::room;
use super::slots::Slots;
use super::table::{Entry, Extent, REMOVED, Table, ZEROS};

const NAME: &str = "pages";
const PAGE_BYTES: u64 = PAGE as u64;
/// Runs of fewer pages go through the page cache, which writes many of them at once.
const BULK: usize = 32;
/// The pages of one read.
const READ: usize = 256;

static ZERO_CHECKSUM: LazyLock<u64> = LazyLock::new(|| checksum::of(&[0; PAGE]));

/// Something that consists of pages: the memory, the image, the manifest, or a file kept whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Space(pub u32);

impl Space {
    pub const MEMORY: Self = Self(0);
    pub const IMAGE: Self = Self(1);
    pub const MANIFEST: Self = Self(2);
    pub const FIRST_FILE: Self = Self(3);
    const SHIFT: u32 = 44;

    /// The key of the page that holds the byte at `offset`.
    pub fn key(self, offset: u64) -> u64 {
        u64::from(self.0) << Self::SHIFT | (offset / PAGE_BYTES)
    }

    /// The keys of the pages that hold `bytes`.
    pub fn keys(self, bytes: Range<u64>) -> Range<u64> {
        self.key(bytes.start)..self.key(bytes.end + PAGE_BYTES - 1)
    }

    /// Where the page with this key begins in its space.
    pub fn offset(key: u64) -> u64 {
        key % (1 << Self::SHIFT) * PAGE_BYTES
    }

    pub fn all(self) -> Range<u64> {
        self.key(0)..self.key(0) + (1 << Self::SHIFT)
    }
}

/// A commit that is durable but for the head.
pub struct Prepared {
    pub table: Extent,
    pub written: u64,
    pub size: u64,
}

pub struct Pages {
    version: u32,
    file: Arc<dyn File>,
    spare: Option<Arc<dyn File>>,
    mender: Mender,
    table: Table,
    slots: Slots,
    staged: Vec<Entry>,
    staged_parity: Parity,
    pins: Vec<Weak<Pinned>>,
    /// Slots that only a pinned commit uses.
    withheld: Vec<u64>,
    /// The bytes that the job has written to its own files.
    pub written_by_job: u64,
}

impl Pages {
    pub fn create(storage: &dyn Storage) -> Result<()> {
        storage.create(NAME)?.sync()?;
        spare::create(storage, NAME)?;
        Table::create(storage)
    }

    pub fn open(storage: &dyn Storage, access: Access, commit: Option<Commit>) -> Result<Self> {
        let file = storage.require(NAME, access)?;
        let table =
            Table::open(storage, access, commit.map(|last| last.table).unwrap_or_default())?;
        let used = table.entries.values().map(|entry| entry.slot).filter(|&slot| slot != ZEROS);
        let slots = Slots::new(file.size()? / PAGE_BYTES, used).ok_or_else(|| {
            Error::damaged(file.path(), "the file is cut short, or does not fit its table")
        })?;
        let version = commit.map_or(VERSION, |last| last.version);
        Ok(Self {
            version,
            file,
            spare: spare::open(storage, NAME, access),
            mender: Mender::new(storage, access),
            table,
            slots,
            staged: Vec::new(),
            staged_parity: Parity::default(),
            pins: Vec::new(),
            withheld: Vec::new(),
            written_by_job: 0,
        })
    }

    /// The version of the image and the manifest that it was opened with.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Writes those pages of `data` that differ from the last commit. Spoils `data`.
    pub fn stage(&mut self, keys: &[u64], data: &mut [u8]) -> Result<()> {
        let (mut slots, taken) = (Vec::new(), self.slots.taken());
        for (index, &key) in keys.iter().enumerate() {
            let page = index * PAGE..(index + 1) * PAGE;
            let checksum = checksum::of(&data[page.clone()]);
            if self.table.entries.get(&key).is_some_and(|old| old.checksum == checksum) {
                continue;
            }
            let mut slot = ZEROS;
            if checksum != *ZERO_CHECKSUM {
                slot = self.slots.take();
                self.staged_parity.toggle(&[key], &data[page.clone()]);
                if slots.len() != index {
                    data.copy_within(page, slots.len() * PAGE);
                }
                slots.push(slot);
            }
            self.staged.push(Entry { key, slot, checksum });
        }
        if let more @ 1.. = self.slots.taken() - taken {
            self.require_room(taken, more)?;
        }
        let mut data = &data[..];
        for run in slots.chunk_by(|slot, next| slot + 1 == *next) {
            let bytes = data.split_off(..run.len() * PAGE).expect("each slot has its page");
            match run.len() {
                ..BULK => self.file.write_at(run[0] * PAGE_BYTES, bytes)?,
                _ => self.file.write_bulk(run[0] * PAGE_BYTES, bytes)?,
            }
        }
        Ok(())
    }

    /// Stages `bytes` as the whole of `space`, and returns its keys.
    pub fn stage_all(&mut self, space: Space, mut bytes: Vec<u8>) -> Result<Range<u64>> {
        let keys = space.keys(0..bytes.len() as u64);
        bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
        self.stage(&keys.clone().collect::<Vec<_>>(), &mut bytes)?;
        Ok(keys)
    }

    /// Makes durable a commit that consists of the keys in `live`, each staged or unchanged.
    pub fn prepare(&mut self, mut live: Vec<Range<u64>>) -> Result<Prepared> {
        let entries = &self.table.entries;
        let written = self.staged.iter().filter(|entry| entry.slot != ZEROS).count() as u64;
        let mut count = entries.len();
        count += self.staged.iter().filter(|entry| !entries.contains_key(&entry.key)).count();
        live.sort_by_key(|keys| (keys.start, keys.end));
        let mut from = 0;
        for keys in live.iter().chain([&(u64::MAX..u64::MAX)]) {
            for (&key, _) in entries.range(from..keys.start) {
                self.staged.push(Entry { key, slot: REMOVED, checksum: 0 });
                count -= 1;
            }
            from = keys.end;
        }
        let size = live.iter().map(|keys| keys.end - keys.start).sum::<u64>();
        if size != count as u64 {
            return Err(Error::refused(
                libc::EAGAIN,
                "the kernel did not report all written pages",
            ));
        }
        self.file.sync()?;
        let (table, table_bytes) = self.table.prepare(&self.staged)?;
        self.mender.note(self.save_parity(table));
        let written = written * PAGE_BYTES + table_bytes + parity::STORED;
        Ok(Prepared { table, written, size: size * PAGE_BYTES })
    }

    /// Works the next parity out from the last commit's pages that go or from those that stay,
    /// whichever are fewer.
    fn save_parity(&self, next: Extent) -> Result<()> {
        let (Some(spare), entries) = (&self.spare, &self.table.entries) else { return Ok(()) };
        let toggled = |parity: Parity, mut wanted: Vec<Entry>| {
            wanted.retain(|entry| entry.slot != ZEROS);
            let parity = Mutex::new(parity);
            let toggle = |keys: &[u64], data: &[u8]| {
                parity.lock().toggle(keys, data);
                Ok::<_, Error>(())
            };
            self.read_entries(wanted, toggle).map(|()| parity.into_inner())
        };
        let going =
            Vec::from_iter(self.staged.iter().filter_map(|new| entries.get(&new.key).copied()));
        let (last, place) = Parity::find(spare, self.table.extent).unzip();
        let last = last.filter(|_| 2 * going.len() < entries.len());
        let mut parity = match last.and_then(|last| toggled(last, going.clone()).ok()) {
            Some(parity) => parity,
            None => {
                let going = HashSet::<u64>::from_iter(going.iter().map(|entry| entry.key));
                let staying = entries.values().filter(|entry| !going.contains(&entry.key));
                toggled(Parity::default(), staying.copied().collect())?
            }
        };
        parity.merge(&self.staged_parity);
        parity.save(&**spare, place.map_or(0, |taken| 1 - taken), next)
    }

    /// Takes over a prepared commit, now that the head names it.
    pub fn settle(&mut self, prepared: &Prepared) {
        self.staged_parity = Parity::default();
        let freed = self.table.apply(prepared.table, &std::mem::take(&mut self.staged));
        self.pins.retain(|pin| pin.strong_count() > 0);
        let pins: Vec<_> = self.pins.iter().filter_map(Weak::upgrade).collect();
        let is_pinned =
            |slot: &u64| pins.iter().any(|pin| pin.slots.get(*slot as usize) == Some(&true));
        self.withheld.extend(freed);
        self.slots.release(self.withheld.extract_if(.., |slot| !is_pinned(slot)));
        self.shrink(self.require_room(self.slots.taken(), 0).is_ok());
    }

    /// Keeps the last commit readable while later ones are made, unless they need its room.
    pub fn pin(&mut self) -> Arc<Pinned> {
        let entries: Vec<_> = self.table.entries.values().copied().collect();
        let mut slots = vec![false; self.slots.end as usize];
        entries
            .iter()
            .filter(|entry| entry.slot != ZEROS)
            .for_each(|entry| slots[entry.slot as usize] = true);
        let pinned = Arc::new(Pinned { file: Arc::clone(&self.file), entries, slots });
        self.pins.push(Arc::downgrade(&pinned));
        pinned
    }

    fn require_room(&self, taken: u64, more: u64) -> Result<()> {
        room::require(self.file.path(), taken * PAGE_BYTES, more * PAGE_BYTES, self.written_by_job)
    }

    /// Drops what was staged, and leaves all room that it can to the program.
    pub fn abandon(&mut self) {
        self.staged_parity = Parity::default();
        self.slots.release(self.staged.drain(..).map(|e| e.slot).filter(|&slot| slot < ZEROS));
        self.slots.release(self.withheld.drain(..));
        self.shrink(false);
    }

    /// Failures are ignored: only room is at stake.
    fn shrink(&mut self, spare: bool) {
        let end = self.slots.end;
        for run in self.slots.shrink(spare) {
            let _ = self.file.punch_hole(run.start * PAGE_BYTES..run.end * PAGE_BYTES);
        }
        if self.slots.end < end {
            let _ = self.file.set_len(self.slots.end * PAGE_BYTES);
        }
    }

    /// Reads and verifies the pages of `space`, or all, on several threads, and hands them to
    /// `deliver` in batches with their keys. Pages of zeros come only if `with_zeros`.
    pub fn read<E: From<Error> + Send>(
        &self,
        space: Option<Space>,
        with_zeros: bool,
        deliver: impl Fn(&[u64], &[u8]) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let entries = self.table.entries.range(space.map_or(0..u64::MAX, Space::all));
        let wanted = entries.map(|e| *e.1).filter(|e| with_zeros || e.slot != ZEROS);
        self.read_entries(wanted.collect(), deliver)
    }

    fn read_entries<E: From<Error> + Send>(
        &self,
        mut wanted: Vec<Entry>,
        deliver: impl Fn(&[u64], &[u8]) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        wanted.sort_by_key(|entry| entry.slot);
        let (batches, next) = (wanted.chunks(READ).collect::<Vec<_>>(), AtomicUsize::new(0));
        let work = || {
            let mut buffer = vec![0; READ * PAGE];
            while let Some(batch) = batches.get(next.fetch_add(1, Ordering::Relaxed)) {
                let data = &mut buffer[..batch.len() * PAGE];
                self.read_mending(batch, data)?;
                deliver(&batch.iter().map(|entry| entry.key).collect::<Vec<_>>(), data)?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..batches.len().min(4)).map(|_| scope.spawn(work)).collect();
            let own = work();
            helpers.into_iter().try_for_each(|helper| helper.join().expect("no panic")).and(own)
        })
    }

    /// The pages with these keys, verified and in order.
    pub fn read_keys(&self, keys: Range<u64>) -> Result<Vec<u8>> {
        let entries: Vec<_> = self.table.entries.range(keys).map(|e| *e.1).collect();
        let mut bytes = vec![0; entries.len() * PAGE];
        self.read_mending(&entries, &mut bytes)?;
        Ok(bytes)
    }

    /// The keys of the pages that can be neither read nor rebuilt.
    pub fn lost(&self) -> Vec<u64> {
        let is_bad = |entry: &Entry| read_batch(&*self.file, &[*entry], &mut [0; PAGE]).is_err();
        let bad = Vec::from_iter(self.table.entries.values().copied().filter(is_bad));
        let is_lost = |entry: &&Entry| {
            bad.iter()
                .any(|other| other.key != entry.key && Parity::are_alike(other.key, entry.key))
                || self.read_mending(&[**entry], &mut [0; PAGE]).is_err()
        };
        bad.iter().filter(is_lost).map(|entry| entry.key).collect()
    }

    fn read_mending(&self, batch: &[Entry], data: &mut [u8]) -> Result<()> {
        let is_damage =
            |error: &Error| matches!(error, Error::Damaged { .. }) || is_unreadable(error);
        match (read_batch(&*self.file, batch, data), batch) {
            (Err(error), &[entry]) if is_damage(&error) => {
                data.copy_from_slice(&self.rebuild(entry).ok_or(error)?);
                let write = || self.file.write_at(entry.slot * PAGE_BYTES, data);
                self.mender.report(self.file.path());
                self.mender.note(self.mender.write_back(write));
                Ok(())
            }
            (Err(error), _) if is_damage(&error) => (batch.iter().zip(data.chunks_mut(PAGE)))
                .try_for_each(|(&entry, page)| self.read_mending(&[entry], page)),
            (outcome, _) => outcome,
        }
    }

    /// A bad page, from the parity and the other pages of its class.
    fn rebuild(&self, bad: Entry) -> Option<Vec<u8>> {
        let ((mut parity, _), mut page) =
            (Parity::find(self.spare.as_ref()?, self.table.extent)?, [0; PAGE]);
        let is_sibling = |it: &&Entry| it.key != bad.key && Parity::are_alike(it.key, bad.key);
        for &sibling in self.table.entries.values().filter(is_sibling) {
            read_batch(&*self.file, &[sibling], &mut page).ok()?;
            parity.toggle(&[sibling.key], &page);
        }
        Some(parity.class(bad.key).to_vec()).filter(|page| checksum::of(page) == bad.checksum)
    }

    /// Whether `space` has exactly the pages of a file of `len` bytes.
    pub fn holds(&self, space: Space, len: u64) -> bool {
        let is_possible = (Space::FIRST_FILE.0..(1 << 20) - 1).contains(&space.0) && len >> 55 == 0;
        is_possible && self.table.entries.range(space.all()).map(|e| *e.0).eq(space.keys(0..len))
    }

    /// For messages.
    pub fn path(&self) -> &std::path::Path {
        self.file.path()
    }

    /// What was encoded as the whole of `space`.
    pub fn decode<T: serde::de::DeserializeOwned>(&self, space: Space) -> Result<T> {
        super::decode(self.file.path(), &self.read_keys(space.all())?)
    }
}

/// The pages of one commit.
pub struct Pinned {
    file: Arc<dyn File>,
    /// In the order of their keys.
    pub entries: Vec<Entry>,
    slots: Vec<bool>,
}

impl Pinned {
    /// Reads and verifies some of its entries.
    pub fn read(&self, batch: &[Entry], data: &mut [u8]) -> Result<()> {
        read_batch(&*self.file, batch, data)
    }
}

fn read_batch(file: &dyn File, batch: &[Entry], data: &mut [u8]) -> Result<()> {
    let mut rest = &mut *data;
    for run in batch.chunk_by(|entry, next| entry.slot + 1 == next.slot) {
        let part = rest.split_off_mut(..run.len() * PAGE).expect("each entry has its page");
        match run[0].slot {
            ZEROS => part.fill(0),
            slot => file.read_at(slot * PAGE_BYTES, part)?,
        }
    }
    match batch.iter().zip(data.chunks(PAGE)).find(|(e, page)| e.checksum != checksum::of(page)) {
        Some((entry, _)) => {
            let cause = format!("slot {} fails its checksum", entry.slot);
            Err(Error::damaged(file.path(), cause))
        }
        None => Ok(()),
    }
}
