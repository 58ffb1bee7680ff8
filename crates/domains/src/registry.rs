//! All domains of the process. Signal handlers read the table without its lock.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use crate::pages::{self, Marker, Openers};
use crate::segments::Segments;
use crate::sharing::AtomicU32 as Admission;
use crate::{Backend, Rights};

/// A longer name is cut short in reports.
const NAME: usize = 272;

static SLOTS: Segments<Slot> = Segments::new();
static REGISTRY: Mutex<Registry> = Mutex::new(Registry { made: 0, free: Vec::new(), marker: None });

/// The place of one domain at a time.
pub struct Slot {
    /// Odd while a domain is here. Rights that name another generation count for nothing.
    generation: AtomicU32,
    start: AtomicUsize,
    end: AtomicUsize,
    /// With page tables, what lies from here on stays closed.
    pub end_of_use: AtomicUsize,
    backend: AtomicU8,
    /// The protection key that a thread may start to use for the domain, or 0.
    pub key: Admission,
    pub openers: Openers,
    name: [AtomicU8; NAME],
}

/// Its lock also orders all changes of process-wide rights.
pub struct Registry {
    made: usize,
    free: Vec<usize>,
    marker: Option<Marker>,
}

/// Not parking_lot's: a forked child unlocks it, and must not hand it to a thread that is gone.
pub fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The slot of a domain that exists or once did.
#[inline]
pub fn slot(index: usize) -> &'static Slot {
    SLOTS.get(index).expect("the index is a domain's")
}

pub fn live() -> impl Iterator<Item = (usize, &'static Slot)> {
    SLOTS.iter().filter(|(_, slot)| slot.generation() % 2 == 1)
}

impl Registry {
    pub fn insert(
        &mut self,
        name: &str,
        range: &Range<usize>,
        backend: Backend,
    ) -> io::Result<usize> {
        if self.marker.is_none() {
            self.marker = Some(Marker::new()?);
        }
        let index = self.free.pop().unwrap_or(self.made);
        self.made = self.made.max(index + 1);
        let slot = SLOTS.make(index);
        slot.start.store(range.start, Relaxed);
        slot.end.store(range.end, Relaxed);
        slot.end_of_use.store(range.end, Relaxed);
        slot.backend.store(backend as u8, Relaxed);
        slot.openers.clear();
        let padded = name.bytes().chain(std::iter::repeat(0));
        slot.name.iter().zip(padded).for_each(|(place, byte)| place.store(byte, Relaxed));
        slot.generation.fetch_add(1, Release);
        Ok(index)
    }

    /// Leaves what lies from `end` on closed, and out of later changes.
    pub fn use_until(&mut self, index: usize, end: usize) -> io::Result<()> {
        let (slot, range) = (slot(index), slot(index).range());
        pages::split(range.start..end, end..range.end, slot.openers.rights())?;
        slot.end_of_use.store(end, Relaxed);
        Ok(())
    }

    /// Changes process-wide rights. The lock keeps a late closing from overtaking the next opening.
    pub fn change(&mut self, index: usize, old: Rights, new: Rights) -> io::Result<()> {
        let slot = slot(index);
        slot.openers.change(slot.range().start..slot.end_of_use.load(Relaxed), old, new)
    }

    pub fn remove(&mut self, index: usize) {
        slot(index).generation.fetch_add(1, Release);
        self.free.push(index);
        if self.free.len() == self.made {
            self.marker = None;
        }
    }
}

impl Slot {
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    pub fn range(&self) -> Range<usize> {
        self.start.load(Relaxed)..self.end.load(Relaxed)
    }

    #[inline]
    pub fn backend(&self) -> Backend {
        [Backend::PageTables, Backend::Keys, Backend::Processes]
            [usize::from(self.backend.load(Relaxed))]
    }
}

impl Default for Slot {
    fn default() -> Self {
        Self {
            generation: 0.into(),
            start: 0.into(),
            end: 0.into(),
            end_of_use: 0.into(),
            backend: 0.into(),
            key: Admission::new(0),
            openers: Openers::default(),
            name: [const { AtomicU8::new(0) }; _],
        }
    }
}

/// A domain's number and name, by its index.
pub struct Title(pub usize);

impl fmt::Display for Title {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = slot(self.0).name.each_ref().map(|byte| byte.load(Relaxed));
        write!(out, "{} ({})", self.0 + 1, text(&name))
    }
}

/// The text before the first zero byte, less a character that was cut in two.
pub(crate) fn text(bytes: &[u8]) -> &str {
    let before = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    before.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}
