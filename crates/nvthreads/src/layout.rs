//! The engine's fixed addresses, which are the same in every process of a run.
//!
//! | From | What | Shared |
//! |---|---|---|
//! | `WORKING` | working memory: persistent memory as the thread sees it | copy-on-write |
//! | `PUBLISHED` | published memory: what threads have released | yes |
//! | `FRAMES` | twins: owned pages as they were last published or refreshed | yes |
//! | `SHARED_TABLES` | control block, ring, versions of pages | yes, with the supervisor too |
//! | `PRIVATE_TABLES` | a thread's own state and the engine's stacks | no |
//! | `TOKENS` | tokens | as volatile memory |
//! | `DOMAIN_TABLES`, `DOMAINS` | the policy of views, and what domains allocate | as volatile memory |
//! | `ARENA` | the mappings that the program makes | as volatile memory |
//!
//! All of it is sparse. Each part of the engine lays its own types over its addresses with `table!`.

use std::ops::Range;

use pmo::PAGE;
use pmo::heap::{BASE, CAPACITY};

const GIB: usize = 1 << 30;
const SIZE: usize = CAPACITY as usize;
pub const PAGES: usize = SIZE / PAGE;

/// Things that are used together lie at odd distances. At round ones they would fight for the same
/// entries of the first-level cache and of its way predictor, which doubles the cost of a diff.
const STAGGER: usize = 0x4b_7000;

const fn after(before: Range<usize>, size: usize) -> Range<usize> {
    before.end + STAGGER..before.end + STAGGER + size
}

pub const WORKING: Range<usize> = BASE as usize..BASE as usize + SIZE;
pub const PUBLISHED: Range<usize> = after(WORKING, SIZE);
pub const FRAMES: Range<usize> = after(PUBLISHED, SIZE);
pub const SHARED_TABLES: Range<usize> = after(FRAMES, 32 * GIB);
pub const PRIVATE_TABLES: Range<usize> = after(SHARED_TABLES, 16 * GIB);
pub const TOKENS: Range<usize> = after(PRIVATE_TABLES, 256 * GIB);
/// What the program must neither map nor unmap.
pub const ENGINE: Range<usize> = WORKING.start..DOMAINS.end;
pub const ARENA: Range<usize> = 0x3000_0000_0000..0x5000_0000_0000;
pub const DOMAINS: Range<usize> = ARENA.start - 4160 * GIB..ARENA.start - 64 * GIB;
pub const DOMAIN_TABLES: Range<usize> = DOMAINS.start - 128 * GIB..DOMAINS.start - 64 * GIB;
const _: () = assert!(TOKENS.end <= DOMAIN_TABLES.start);
/// The end of a process's addresses.
pub const TOP: usize = 1 << 47;

/// `count` gibibytes of `tables`, from gibibyte `first` on.
const fn large(tables: Range<usize>, first: usize, count: usize) -> Range<usize> {
    let start = tables.start + first * (GIB + STAGGER);
    start..start + count * GIB
}

/// One of the tables that share the first gibibyte, and so most of their page tables.
const fn small(index: usize) -> Range<usize> {
    SHARED_TABLES.start + index * 2 * STAGGER..SHARED_TABLES.start + (index + 1) * 2 * STAGGER
}

/// A part of the thread's own state.
const fn own(bytes: Range<usize>) -> Range<usize> {
    PRIVATE_TABLES.start + bytes.start..PRIVATE_TABLES.start + bytes.end
}

pub const CONTROL: Range<usize> = small(0);
pub const WORLD: Range<usize> = small(1);
pub const THREADS: Range<usize> = small(2);
pub const SIGNALS: Range<usize> = small(3);
pub const MARKS: Range<usize> = small(4);
pub const STORED: Range<usize> = small(5);
pub const FREE_FRAMES: Range<usize> = small(6);
pub const HEAP: Range<usize> = small(7);
pub const FILES: Range<usize> = small(8);
pub const MEMBERS: Range<usize> = small(9);
pub const SUPERVISOR: Range<usize> = small(10);
pub const GATE: Range<usize> = small(11);
pub const FIRST_WRITES: Range<usize> = small(12);
pub const RING: Range<usize> = large(SHARED_TABLES, 1, 1);
pub const ADOPTED: Range<usize> = large(SHARED_TABLES, 3, 1);
pub const DIRECT_BLOCKS: Range<usize> = large(SHARED_TABLES, 10, 1);
pub const PAGE_STATES: Range<usize> = large(SHARED_TABLES, 11, 16);
pub const FRAME_LINKS: Range<usize> = large(SHARED_TABLES, 28, 2);

pub const LOCAL: Range<usize> = own(0..192);
pub const HOLDINGS: Range<usize> = own(192..512);
pub const CACHE: Range<usize> = own(512..576);
pub const PRIVILEGES: Range<usize> = own(576..768);
pub const LAZY: Range<usize> = own(768..896);
pub const TRACKER: Range<usize> = own(896..3072);
pub const OWN_SIGNALS: Range<usize> = own(3072..8192);
/// Where a thread stands while its own stack is being copied or shared.
pub const SIDE_STACK: Range<usize> = FAULT_STACK.start - (8 << 20)..FAULT_STACK.start;
/// Where faults are handled, so that a thread whose stack is exhausted still gets its SIGSEGV.
pub const FAULT_STACK: Range<usize> = OPENED.start - (8 << 20)..OPENED.start;
/// The private tables from here on describe the thread's pages.
pub const OPENED: Range<usize> = large(PRIVATE_TABLES, 1, 1);
pub const OWNERSHIP: Range<usize> = large(PRIVATE_TABLES, 2, 1);
pub const TWIN_VERSIONS: Range<usize> = large(PRIVATE_TABLES, 3, 2);
pub const HOT_PAGES: Range<usize> = large(PRIVATE_TABLES, 5, 4);
pub const SCRATCH: Range<usize> = large(PRIVATE_TABLES, 10, 1);
pub const TWIN_FRAMES: Range<usize> = large(PRIVATE_TABLES, 11, 2);

/// Defines the function that lends the table at `$place`, once the engine has started. Each place has
/// one table, whose type changes only through cells and atomics, and is valid as zeros or renewed.
macro_rules! table {
    ($(#[$doc:meta])* $vis:vis fn $name:ident($(&$self:ident)?) -> $type:ty = $place:expr) => {
        $(#[$doc])*
        #[inline(always)]
        #[allow(unsafe_code)]
        $vis fn $name($(&$self)?) -> &'static $type {
            const START: usize = $place.start;
            const { assert!(size_of::<$type>() <= $place.end - START) };
            // SAFETY: the place is mapped for good, and overlaps no other.
            unsafe { &*std::ptr::with_exposed_provenance(START) }
        }
    };
}
pub(crate) use table;

/// Whether `address` is in persistent memory.
#[inline(always)]
pub fn is_persistent(address: usize) -> bool {
    WORKING.contains(&address)
}

/// Whether two ranges have a byte in common.
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}
