//! The table through which `pmo_direct` turns an ObjectID into an address, inline in the caller.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use zerocopy::FromZeros;

use crate::heap::BLOCK;
use crate::pool::MAX_SIZE;

const SLOTS: usize = 1 << 16;

/// The ObjectIDs `first..first + count` are at the addresses from `base` on. The layout is that of
/// `struct pmo_slot` in pmo.h. Writers store `base`, `first` and `count` in that order, and readers
/// load them in the opposite one, so a reader that matches `first` has the right `base`.
#[derive(FromZeros)]
#[repr(C)]
pub struct Slot {
    count: AtomicU64,
    first: AtomicU64,
    base: AtomicUsize,
    /// The address of the pool's words for the inline `pmo_guard`, or else of `NO_BLOCKS`.
    blocks: AtomicUsize,
}

/// A slot for each value of a pool id's low 16 bits. A pool whose slot is taken does without.
pub(in crate::pool) struct Table;

static TABLE: OnceLock<Box<[Slot]>> = OnceLock::new();
/// The id of the pool that has each slot, or 0.
static OWNERS: [AtomicU32; SLOTS] = [const { AtomicU32::new(0) }; SLOTS];
static NO_BLOCKS: [AtomicU64; (MAX_SIZE / BLOCK) as usize] = [const { AtomicU64::new(0) }; _];

impl Table {
    pub fn slots() -> &'static [Slot] {
        TABLE.get_or_init(|| {
            crate::pool::fork::in_each_child(Self::withdraw_all);
            <[Slot]>::new_box_zeroed_with_elems(SLOTS).expect("memory for the table")
        })
    }

    #[inline]
    pub fn translate(oid: u64) -> Option<usize> {
        let slot = &TABLE.get()?[(oid >> 32) as usize % SLOTS];
        let count = slot.count.load(Ordering::Acquire);
        let index = oid.wrapping_sub(slot.first.load(Ordering::Acquire));
        (index < count).then(|| slot.base.load(Ordering::Relaxed) + index as usize)
    }

    /// Enters a pool of `size` bytes at `address`, or notes its new size.
    pub fn publish(id: u32, address: usize, size: u64) {
        let slot = &Self::slots()[id as usize % SLOTS];
        let owner = OWNERS[id as usize % SLOTS].compare_exchange(
            0,
            id,
            Ordering::AcqRel,
            Ordering::Acquire,
        );
        if owner.is_ok() {
            Self::publish_blocks(id, &NO_BLOCKS);
        }
        if owner.is_ok() || owner == Err(id) {
            slot.base.store(address + BLOCK as usize, Ordering::Release);
            slot.first.store(u64::from(id) << 32 | BLOCK, Ordering::Release);
            slot.count.store(size - BLOCK, Ordering::Release);
        }
    }

    /// `blocks` must last until the pool is withdrawn.
    pub fn publish_blocks(id: u32, blocks: &[AtomicU64]) {
        let index = id as usize % SLOTS;
        if OWNERS[index].load(Ordering::Acquire) == id {
            Self::slots()[index]
                .blocks
                .store(blocks.as_ptr().expose_provenance(), Ordering::Release);
        }
    }

    pub fn withdraw(id: u32) {
        let index = id as usize % SLOTS;
        if OWNERS[index].load(Ordering::Acquire) == id {
            Self::clear(index);
        }
    }

    /// For a forked child, which holds none of its parent's pools.
    extern "C" fn withdraw_all() {
        (0..SLOTS)
            .filter(|&index| OWNERS[index].load(Ordering::Relaxed) != 0)
            .for_each(Self::clear);
    }

    fn clear(index: usize) {
        Self::slots()[index].count.store(0, Ordering::Release);
        OWNERS[index].store(0, Ordering::Release);
    }
}
