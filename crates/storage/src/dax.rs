//! Files in persistent memory, written through a `MAP_SYNC` mapping with no system call.
//!
//! Only blocks that exist are written that way, because a store into a hole on a full disk is
//! SIGBUS. Everything else goes through the kernel, and makes the next sync a real one.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _mm_sfence};
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;
use std::ptr;
use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::File;
use super::disk::DiskFile;
use crate::{PAGE, Result};

const LINE: usize = 64;

/// Memory behind a volatile cache.
trait Cached {
    fn store(&mut self, at: usize, bytes: &[u8]);
    /// Starts writing back the cache line at `at`.
    fn write_back(&mut self, at: usize);
    /// Waits for the lines that are being written back.
    fn fence(&mut self);

    /// Stores `bytes` durably. The fence is here because it must follow on the same thread.
    fn persist(&mut self, at: usize, bytes: &[u8]) {
        self.store(at, bytes);
        (at - at % LINE..at + bytes.len()).step_by(LINE).for_each(|line| self.write_back(line));
        self.fence();
    }
}

/// A range of a file, mapped so that what leaves the cache is durable.
struct Window {
    address: usize,
    range: Range<u64>,
}

impl Window {
    fn new(file: impl AsFd, range: Range<u64>) -> Option<Self> {
        let (len, flags) =
            ((range.end - range.start) as usize, MapFlags::SHARED_VALIDATE | MapFlags::SYNC);
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe {
            mmap(ptr::null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, flags, file, range.start)
        };
        Some(Self { address: start.ok()?.expose_provenance(), range })
    }

    fn at(&self, at: usize, len: usize) -> *mut u8 {
        assert!((at + len) as u64 <= self.range.end - self.range.start);
        ptr::with_exposed_provenance_mut(self.address + at)
    }
}

impl Cached for Window {
    fn store(&mut self, at: usize, bytes: &[u8]) {
        // SAFETY: the bytes are within our mapping, into which no reference points.
        unsafe { self.at(at, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    fn write_back(&mut self, at: usize) {
        #[allow(unused_unsafe, reason = "safe only in later releases of Rust")]
        // SAFETY: every x86-64 CPU has `cpuid`, and those with persistent memory have leaf 7.
        static HAS_CLWB: LazyLock<bool> =
            LazyLock::new(|| unsafe { __cpuid_count(7, 0) }.ebx >> 24 & 1 != 0);
        let line = self.at(at, 1);
        // SAFETY: the line is mapped, its contents stay, and the CPU has the instruction.
        unsafe {
            if *HAS_CLWB {
                asm!("clwb [{}]", in(reg) line, options(nostack, preserves_flags));
            } else {
                asm!("clflush [{}]", in(reg) line, options(nostack, preserves_flags));
            }
        }
    }

    fn fence(&mut self) {
        #[allow(unused_unsafe, reason = "safe only in later releases of Rust")]
        // SAFETY: every x86-64 CPU has SSE.
        unsafe {
            _mm_sfence()
        };
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: this is our mapping, into which no reference points.
        let _ =
            unsafe { munmap(self.at(0, 0).cast(), (self.range.end - self.range.start) as usize) };
    }
}

/// Whether `file` has no page cache, so that a power cut can tear it anywhere.
pub(super) fn is_dax(file: impl AsFd) -> bool {
    statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty())
        .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::DAX))
}

/// Whether stores into a mapping of `file`, which is open for writing, can be made durable.
pub(super) fn can_map(file: impl AsFd) -> bool {
    is_dax(&file) && Window::new(file, 0..PAGE as u64).is_some()
}

pub(super) struct DaxFile {
    file: DiskFile,
    state: Mutex<State>,
}

struct State {
    /// A run of blocks that exist.
    window: Option<Window>,
    /// The kernel has changes that are not synced, perhaps from an earlier process.
    needs_sync: bool,
}

impl DaxFile {
    pub fn new(file: DiskFile) -> Self {
        Self { file, state: Mutex::new(State { window: None, needs_sync: true }) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn through_the_kernel(&self, change: impl FnOnce(&DiskFile) -> Result<()>) -> Result<()> {
        let mut state = self.state();
        *state = State { window: None, needs_sync: true };
        change(&self.file)
    }
}

impl File for DaxFile {
    fn path(&self) -> &Path {
        self.file.path()
    }

    fn size(&self) -> Result<u64> {
        self.file.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let covers =
            |range: &Range<u64>| range.start <= offset && offset + bytes.len() as u64 <= range.end;
        let mut state = self.state();
        if !state.window.as_ref().is_some_and(|window| covers(&window.range)) {
            let blocks = self.file.next_data(offset - offset % PAGE as u64)?.filter(covers);
            state.window = blocks.and_then(|blocks| Window::new(&*self.file.file(), blocks));
        }
        let Some(window) = &mut state.window else {
            state.needs_sync = true;
            return self.file.write_at(offset, bytes);
        };
        window.persist((offset - window.range.start) as usize, bytes);
        Ok(())
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.through_the_kernel(|file| file.allocate(range))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.through_the_kernel(|file| file.set_len(len))
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.through_the_kernel(|file| file.punch_hole(range))
    }

    fn sync(&self) -> Result<()> {
        let mut state = self.state();
        if state.needs_sync {
            self.file.sync()?;
            state.needs_sync = false;
        }
        Ok(())
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.file.next_data(offset)
    }

    fn block_size(&self) -> usize {
        self.file.block_size()
    }

    fn atomic_write(&self) -> usize {
        self.file.atomic_write()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No emulator loses cache lines, so this does: only what was written back and fenced lasts.
    struct Model {
        cache: [u8; 8 * LINE],
        in_flight: Vec<(usize, Vec<u8>)>,
        memory: [u8; 8 * LINE],
    }

    impl Cached for Model {
        fn store(&mut self, at: usize, bytes: &[u8]) {
            self.cache[at..at + bytes.len()].copy_from_slice(bytes);
        }

        fn write_back(&mut self, at: usize) {
            let line = at - at % LINE;
            self.in_flight.push((line, self.cache[line..line + LINE].into()));
        }

        fn fence(&mut self) {
            for (line, bytes) in self.in_flight.drain(..) {
                self.memory[line..line + LINE].copy_from_slice(&bytes);
            }
        }
    }

    #[test]
    fn no_byte_stays_in_the_cache() {
        for at in 0..2 * LINE {
            for len in 0..4 * LINE {
                let mut model = Model { cache: [0; _], in_flight: Vec::new(), memory: [0; _] };
                model.persist(at, &vec![1; len]);
                assert!(model.memory == model.cache && model.memory.contains(&1) == (len > 0));
            }
        }
    }
}
