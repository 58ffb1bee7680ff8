//! Size classes, and the layout of a slab: slots from its start, one record per slot at its end.

use super::BLOCK;

/// Slot sizes by class number. They are stored, so the list may only be appended to.
const SIZES: [u32; Class::COUNT] = [
    16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640, 768, 896, 1024,
    1280, 1536, 1792, 2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 10880, 13056, 16320,
    21824, 32704, 1024,
];
const LARGEST: u64 = SIZES[Class::NAME.0 as usize - 1] as u64;
const STEP: u64 = 16;

/// The size of a slot's record.
pub(super) const RECORD: u64 = 4;

/// The smallest class for each size, in steps.
const BY_SIZE: [u8; (LARGEST / STEP) as usize + 1] = {
    let mut table = [0; _];
    let (mut step, mut class) = (0, 0);
    while step < table.len() {
        if step as u64 * STEP > SIZES[class] as u64 {
            class += 1;
        }
        table[step] = class as u8;
        step += 1;
    }
    table
};

/// A size of slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Class(u8);

impl Class {
    /// How many classes there are.
    pub const COUNT: usize = 38;

    /// Slots that hold names. They have slabs of their own, so names are found without a search.
    pub const NAME: Self = Self(Self::COUNT as u8 - 1);

    /// The class with this number.
    #[inline]
    pub fn new(number: u8) -> Option<Self> {
        (usize::from(number) < Self::COUNT).then_some(Self(number))
    }

    /// The class's number.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The size of a slot.
    #[inline]
    pub fn size(self) -> u64 {
        SIZES[self.index()].into()
    }

    /// The number of slots in a slab.
    #[inline]
    pub fn slots(self) -> u64 {
        (BLOCK as u32 / (SIZES[self.index()] + RECORD as u32)).into()
    }

    /// The slot that holds the byte at `offset`, if that is not in the slab's tail.
    #[inline]
    pub(super) fn slot_of(self, offset: u64) -> Option<u64> {
        let slot = u64::from((offset % BLOCK) as u32 / SIZES[self.index()]);
        ((slot + 1) * (self.size() + RECORD) <= BLOCK).then_some(slot)
    }
}

/// Where a slot's record lies within its slab. Records run backwards from the slab's end.
#[inline]
pub(super) fn record_of(slot: u64) -> u64 {
    BLOCK - (slot + 1) * RECORD
}

/// The kind of space that an object needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// One slot of a slab.
    Slot(Class),
    /// This many bytes of whole blocks.
    Blocks(u64),
}

impl Shape {
    /// The space for `size` bytes at a multiple of `align`, which is a power of two.
    #[inline]
    pub fn of(size: u64, align: u64) -> Self {
        let smallest = BY_SIZE.get(size.div_ceil(STEP) as usize).copied().unwrap_or(Class::NAME.0);
        let fit =
            (smallest..Class::NAME.0).map(Class).find(|class| class.size() & (align - 1) == 0);
        fit.map_or_else(|| Self::blocks(size), Self::Slot)
    }

    #[inline]
    pub(super) fn blocks(size: u64) -> Self {
        Self::Blocks(size.div_ceil(BLOCK).max(1).saturating_mul(BLOCK))
    }

    /// The number of bytes that the space takes.
    #[inline]
    pub fn size(self) -> u64 {
        match self {
            Self::Slot(class) => class.size(),
            Self::Blocks(bytes) => bytes,
        }
    }
}
