//! The control block: what all processes of a run share. It starts as all zeros.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use super::files::{self, MOST_FILES, MappedFile};
use super::gate::SignalFiles;
use super::heap::Shared as Heap;
use super::locked::{Locked, Mailbox};
use super::mapping::MemoryFile;
use super::signal::{Actions, Pending};
use super::supervisor::{Answer, ExecBuffer, Request};
use super::threads::Threads;
use super::view::Frames;
use super::volatile::{Areas, Marks};
use crate::commit::Cursors;
use crate::wait::Bell;

pub struct Control {
    pub cursors: Cursors,
    /// Holds the shared view.
    pub view_file: MemoryFile,
    /// Holds volatile memory, each byte at the offset that is its address.
    pub volatile_file: MemoryFile,

    /// Set, and `opened` rung, once the supervisor has let go of what is the program's.
    pub supervised: AtomicBool,
    /// Set once the keeper is to open the store.
    pub store_wanted: AtomicBool,
    /// Set, and `opened` rung, once the store is recovered and the fields below are true.
    pub ready: AtomicBool,
    pub opened: Bell,
    pub crashed: AtomicBool,
    /// How many chunks of the heap the store holds.
    pub heap_chunks: AtomicUsize,
    pub files: [MappedFile; MOST_FILES],
    /// How many stored chunks have not been filled.
    pub unfilled_chunks: AtomicUsize,
    pub fills: Mailbox<Fill, ()>,
    pub has_names: AtomicBool,
    /// The disk has fallen behind `--sync`, so commits wait for it.
    pub overdue: AtomicBool,

    /// Held to change the address space or the set of threads, and to give all threads an order.
    pub world: Locked<Areas>,
    /// The program's lasting advice, which changes only with the world held.
    pub marks: Locked<Areas<Marks>>,
    pub threads: Threads,
    /// The process of the thread that runs `main`.
    pub first_thread: AtomicI32,
    pub actions: Locked<Actions>,
    pub pending: Pending,
    pub signal_files: SignalFiles,
    pub heap: Heap,
    pub frames: Frames,

    pub requests: Mailbox<Request, Answer>,
    pub exec: Locked<ExecBuffer>,
    /// Room for the supplementary groups that the supervisor is to take.
    pub groups: Locked<[libc::gid_t; 1 << 16]>,
    /// A thread has confined itself in a way that the supervisor cannot follow.
    pub confined: AtomicBool,
    /// Set by a forked child once the parent may go on.
    pub child_has_copied: AtomicU32,
    /// Counts changes in the state of the program's children.
    pub child_events: AtomicU32,

    /// Whether `exit` has run its handlers, which `_exit` does not.
    pub exiting: AtomicBool,
    /// The process that has committed a clean exit, and the region that this depends on.
    pub clean_exit: AtomicI32,
    pub last_region: AtomicU64,
}

impl Control {
    /// The chunks that have to be filled before they are used: the heap's, and each file's.
    pub fn stored_chunks(&self) -> impl Iterator<Item = Range<usize>> {
        let files = files::all().map(|file| file.stored_chunks());
        std::iter::once(0..self.heap_chunks.load(Ordering::Relaxed)).chain(files)
    }
}

/// A request to the keeper about chunks of the shared view.
#[derive(Clone, Copy)]
pub struct Fill {
    pub first: usize,
    pub end: usize,
    /// Count them as filled without reading them: they are about to be zeroed.
    pub skip: bool,
}

impl Fill {
    pub fn chunks(&self) -> Range<usize> {
        self.first..self.end
    }
}
