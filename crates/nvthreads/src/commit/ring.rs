//! The queue from all threads to the keeper, in shared memory.
//!
//! An entry is a header word, a region's key, the keys that the region saw, and a payload. A writer
//! reserves its words with one addition, fills them and stores the header last; the reader zeroes
//! what it has read, so a zero header means "not yet". If a writer dies half way, the reader stops
//! there, at a prefix that is consistent.

use super::{Key, NONE};
use crate::wait::{
    AcqRel, Acquire, AtomicU64, GaveUp, Notifier, Park, Relaxed, Release, store_words, take_words,
};

const FIXED: usize = 2;

/// What an entry asks of the keeper.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Page diffs of a region that goes on.
    Part = 1,
    /// Page diffs that finish a region.
    Last,
    /// Page diffs of the allocator's structure, which belong to no region.
    Structure,
    /// A first and an end page, between which all becomes zero.
    Discard,
    /// Commit now, even under `--commit explicit`.
    Checkpoint,
    /// How many commit points a region has passed lazily.
    Count,
}

/// An entry as the keeper reads it.
#[derive(Debug)]
pub struct Entry<'a> {
    pub kind: Kind,
    pub position: u64,
    pub key: Key,
    pub saw: &'a [Key],
    pub payload: &'a [u64],
}

/// Keeps words that different processes write on different cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// Positions in the ring, counted in words from the start of the run.
#[derive(Default)]
pub struct Cursors {
    /// Writers have reserved all before this.
    head: Apart<AtomicU64>,
    /// The keeper has freed all before this.
    freed: Apart<AtomicU64>,
    /// Regions with keys up to this one are kept.
    kept: AtomicU64,
    /// All before this is read, and stable if it was kept.
    stable: AtomicU64,
    /// Someone waits for `stable` to reach this.
    wanted: AtomicU64,
    /// The keeper should read up to here soon, although nobody waits.
    pressing: AtomicU64,
    /// Once an epoch has ended, each thread's next release is eager.
    epoch: Apart<AtomicU64>,
    /// Wakes the keeper.
    work: Apart<Notifier>,
    /// Wakes those who wait for the keeper.
    progress: Apart<Notifier>,
}

/// The number of words must be a power of two.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    pub cursors: &'a Cursors,
    pub words: &'a [AtomicU64],
}

/// The writers' side.
impl Ring<'_> {
    /// Adds an entry of region `key`, or of a new one if that is [`NONE`], and returns the key.
    #[inline]
    pub fn push(&self, kind: Kind, key: Key, saw: &[Key], payload: &[u8]) -> Key {
        let (capacity, cursors) = (self.words.len() as u64, self.cursors);
        let length = (FIXED + saw.len() + payload.len() / 8) as u64;
        let start = cursors.head.0.fetch_add(length, Relaxed);
        let has_room = || start + length - cursors.freed.0.load(Acquire) <= capacity;
        if !has_room() {
            cursors.work.0.notify();
            cursors.progress.0.wait(has_room);
        }
        let key = if key == NONE { start + 1 } else { key };
        self.word(start + 1).store(key, Relaxed);
        let saw_at = (start + FIXED as u64..).zip(saw);
        saw_at.for_each(|(position, &key)| self.word(position).store(key, Relaxed));
        let [first, second] = self.span(start + (FIXED + saw.len()) as u64, payload.len() / 8);
        let (head, tail) = payload.split_at(8 * first.len());
        store_words(first, head);
        if !tail.is_empty() {
            store_words(second, tail);
        }
        self.word(start).store(length | (saw.len() as u64) << 32 | (kind as u64) << 56, Release);
        if (start ^ (start + length)) >= capacity / 4 {
            cursors.work.0.notify();
        }
        key
    }

    /// Asks that all that was pushed so far be read, and stable unless it is held back. Returns
    /// the position to wait for.
    pub fn want_stable(&self) -> u64 {
        let position = self.head();
        if !self.is_stable(position) {
            self.cursors.wanted.fetch_max(position, Relaxed);
            self.nudge();
        }
        position
    }

    pub fn is_stable(&self, position: u64) -> bool {
        self.cursors.stable.load(Acquire) >= position
    }

    pub fn await_stable(&self, position: u64) {
        self.cursors.progress.0.wait(|| self.is_stable(position));
    }

    /// Has the keeper read all that was pushed so far, without waiting for it.
    pub fn hurry(&self) {
        self.cursors.pressing.fetch_max(self.head(), Relaxed);
        self.nudge();
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.cursors.epoch.0.load(Acquire)
    }

    /// Whether the region is known to be kept. The answer lags, and may wait for older regions.
    #[inline]
    pub fn is_kept(&self, key: Key) -> bool {
        key == NONE || key <= self.cursors.kept.load(Acquire)
    }

    #[inline]
    fn word(&self, position: u64) -> &AtomicU64 {
        &self.words[position as usize & (self.words.len() - 1)]
    }

    /// The `count` words from `position` on, as the pieces before and after the ring wraps.
    #[inline]
    fn span(&self, position: u64, count: usize) -> [&[AtomicU64]; 2] {
        let first = &self.words[position as usize & (self.words.len() - 1)..];
        let first = &first[..count.min(first.len())];
        [first, &self.words[..count - first.len()]]
    }
}

/// The keeper's side.
impl Ring<'_> {
    /// Takes the entry at `position`, if it is whole, and moves `position` past it.
    #[inline]
    pub fn pop<'b>(&self, position: &mut u64, buffer: &'b mut Vec<u64>) -> Option<Entry<'b>> {
        let header = self.word(*position).load(Acquire);
        let kinds =
            [Kind::Part, Kind::Last, Kind::Structure, Kind::Discard, Kind::Checkpoint, Kind::Count];
        let kind = *kinds.get(((header >> 56) as usize).checked_sub(1)?)?;
        let (start, length) = (*position, header as u32);
        buffer.clear();
        let pieces = self.span(start, length as usize).into_iter();
        pieces.filter(|piece| !piece.is_empty()).for_each(|piece| take_words(piece, buffer));
        *position += u64::from(length);
        let (saw, payload) = buffer[FIXED..].split_at((header >> 32) as u16 as usize);
        Some(Entry { kind, position: start, key: buffer[1], saw, payload })
    }

    /// Where the last entry that any writer has begun ends.
    pub fn head(&self) -> u64 {
        self.cursors.head.0.load(Relaxed)
    }

    pub fn end_epoch(&self) {
        self.cursors.epoch.0.fetch_add(1, AcqRel);
    }

    /// Lets writers reuse the words before `position`.
    pub fn free(&self, position: u64) {
        self.cursors.freed.0.store(position, Release);
        self.cursors.progress.0.notify();
    }

    /// Tells threads that regions up to `key` are kept.
    pub fn report_kept(&self, key: Key) {
        self.cursors.kept.store(key, Release);
    }

    /// Releases those who wait for `position`.
    pub fn report_stable(&self, position: u64) {
        self.cursors.stable.store(position, Release);
        self.cursors.progress.0.notify();
    }

    /// Whether someone waits for a position that is not yet stable.
    pub fn is_awaited(&self) -> bool {
        self.cursors.wanted.load(Relaxed) > self.cursors.stable.load(Relaxed)
    }

    /// Whether the keeper, having read up to `position`, should go on without delay. An entry at
    /// `position` may be still being written.
    pub fn is_urgent(&self, position: u64) -> bool {
        let unread = self.cursors.head.0.load(Relaxed).saturating_sub(position);
        self.is_awaited()
            || self.cursors.pressing.load(Relaxed) > position
            || unread >= self.words.len() as u64 / 4
    }

    /// Sleeps until there is something urgent, or `also` holds after a [`Ring::nudge`].
    pub fn rest(
        &self,
        position: u64,
        park: &impl Park,
        also: impl Fn() -> bool,
    ) -> Result<(), GaveUp> {
        self.cursors.work.0.until(park, || self.is_urgent(position) || also())
    }

    /// Makes a resting keeper look again.
    pub fn nudge(&self) {
        self.cursors.work.0.notify();
    }
}
