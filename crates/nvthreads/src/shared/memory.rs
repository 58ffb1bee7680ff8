//! Persistent memory, which is one ordinary mapping, as the allocator uses it.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pmo::heap::{BASE, BLOCK, CAPACITY, Fault, Read, Write};

use super::thread::Thread;
use crate::commit::{Key, NONE};
use crate::heap::{self, Cache, Plain};
use crate::os::mapping;

/// What a thread frees goes to the others after about this many of its calls.
const CALLS_PER_ROUND: u64 = 64;

/// Nothing from this offset on has ever been used.
pub(super) static EXTENT: AtomicU64 = AtomicU64::new(BLOCK);

/// The ranges that were made zero since the last commit. Their pages do not show as written.
pub(super) static DISCARDED: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());

/// Only a thread that is inside the door may write through this.
pub struct Memory;

impl Read for Memory {
    type Error = Fault;

    #[inline(always)]
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        Plain.read(offset, out)
    }
}

impl Write for Memory {
    #[inline(always)]
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        assert!(offset + bytes.len() as u64 <= CAPACITY);
        let to = pointer((BASE + offset) as usize);
        // SAFETY: the bytes are mapped, and the allocator's records have no other reference.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(to, bytes.len()) };
        Ok(())
    }

    /// A commit takes all stores up to one moment, so the structure needs no way of its own.
    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.write(offset, bytes)
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Fault> {
        let addresses = (BASE + range.start) as usize..(BASE + range.end) as usize;
        // SAFETY: the blocks hold no object. The kernel refuses if the program has locked them.
        if unsafe { mapping::advise(&addresses, libc::MADV_DONTNEED) }.is_err() {
            heap::zero(addresses.start, addresses.len());
        } else if let Ok(mut discarded) = DISCARDED.lock() {
            discarded.push(range);
        }
        Ok(())
    }

    fn grow(&mut self, end: u64) -> Result<(), Fault> {
        EXTENT.fetch_max(end, Relaxed);
        Ok(())
    }
}

/// Freed space needs no quarantine: no commit can have its new contents without its being freed.
impl heap::Thread for &'static Thread {
    type Memory = Memory;

    #[inline(always)]
    fn memory(self) -> Memory {
        Memory
    }

    #[inline(always)]
    fn cache(self) -> &'static RefCell<Option<Box<Cache>>> {
        &self.cache
    }

    fn finished(self) -> (u64, Key) {
        self.allocator_calls.update(|calls| calls + 1);
        (self.allocator_calls.get() / CALLS_PER_ROUND, NONE)
    }

    fn drop_blocks(self, blocks: Range<u64>, is_huge: bool) {
        if is_huge {
            let _ = Memory.discard(blocks);
        }
    }
}
