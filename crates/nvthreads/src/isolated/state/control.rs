//! The ring, and the flags by which threads and the supervisor follow the course of a run.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

use crate::commit::{Cursors, Ring};
use crate::layout::{self, table};
use crate::os::mapping::MemoryFile;
use crate::wait::Notifier;

table!(pub fn control() -> Control = layout::CONTROL);
table!(fn ring_words() -> [AtomicU64; 1 << 18] = layout::RING);

#[inline(always)]
pub fn ring() -> Ring<'static> {
    Ring { cursors: &control().cursors, words: ring_words() }
}

pub struct Control {
    cursors: Cursors,
    /// Holds published memory.
    pub published_file: MemoryFile,
    /// Holds volatile memory, each byte at the offset that is its address.
    pub volatile_file: MemoryFile,

    /// Set, and `opened` notified, once the supervisor has unmapped the files that only the program may keep open.
    pub supervised: AtomicBool,
    /// Set once the keeper is to open the store.
    pub store_wanted: AtomicBool,
    /// Set, and `opened` notified, once the store is recovered and `crashed` is true.
    pub ready: AtomicBool,
    pub opened: Notifier,
    pub crashed: AtomicBool,
    /// The disk has fallen behind `--sync`, so commits wait for it.
    pub overdue: AtomicBool,
    /// A finished region has been held back for a whole epoch, perhaps by an endless chain of debts.
    pub congested: AtomicBool,
    /// How many threads wait for all debts to be paid. None is incurred meanwhile.
    pub auditors: AtomicU32,

    /// Whether `exit` has run its handlers, which `_exit` does not.
    pub exiting: AtomicBool,
    /// The process that has committed a clean exit, and the region that this depends on.
    pub clean_exit: AtomicI32,
    pub last_region: AtomicU64,
}
