//! Allocation in a domain.
//!
//! A domain claims *segments* of growing size, and cuts them into *spans*, each with blocks of one
//! class. All bookkeeping lies outside the domain, so an overflow cannot damage it, and a thread can
//! allocate what it may not read. A block serves no other domain until its own is killed and wiped.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::claims::{Holder, announce, with_claims};
use super::policy::is_listed;
use super::tables::{Member, Tenant, member, tables};
use super::{ALLOCATE, Refusal, Target, report, setup};
use crate::isolated::layout::{DOMAINS, control};
use crate::isolated::local::Local;

/// A span is one of these, or one block of several.
const GRANULE: usize = 1 << 16;
pub(super) const GRANULES: usize = (DOMAINS.end - DOMAINS.start) / GRANULE;
const SMALLEST: usize = 16;
const CLASSES: usize = class_of(DOMAINS.end - DOMAINS.start) + 1;
const FIRST_SEGMENT: usize = 1 << 20;
/// A free block of this size gives its memory back.
const HUGE: usize = 4 << 20;

/// Classes are 16 bytes apart up to 128, and from there four to each doubling.
const fn class_of(size: usize) -> usize {
    if size <= 8 * SMALLEST {
        return size.saturating_sub(1) / SMALLEST;
    }
    let step = (size - 1).ilog2() as usize - 2;
    4 * (step - 4) + ((size - 1) >> step)
}

const fn size_of_class(class: usize) -> usize {
    if class < 8 { (class + 1) * SMALLEST } else { (class % 4 + 5) << (class / 4 + 3) }
}

fn blocks_in_span(class: usize) -> u32 {
    (GRANULE / size_of_class(class)).max(1) as u32
}

/// What starts at a granule. It changes under the lock of its domain's heap, and means nothing once
/// that domain is gone.
pub(super) struct Span {
    domain: Tenant,
    class: AtomicU32,
    used: AtomicU32,
    /// The next span of its class that has room, as in [`Heap::with_room`].
    next: AtomicU32,
    taken: [AtomicU64; GRANULE / SMALLEST / 64],
}

pub(super) struct Heap {
    /// By class, the first span with a free block: its granule plus one, or 0.
    with_room: [u32; CLASSES],
    /// What is left of the newest segment, and the size of all segments.
    unused: (usize, usize),
    claimed: usize,
    /// The lowest and highest address that the domain has claimed.
    hull: (usize, usize),
    live: usize,
    /// It was a thread's own, that thread has ended, and it goes with its last block.
    orphan: bool,
}

/// Lends the heap of a domain that lives.
#[inline]
pub(super) fn with<R>(
    local: &Local,
    id: u32,
    work: impl FnOnce(&mut Heap) -> Result<R, Refusal>,
) -> Result<R, Refusal> {
    local.critical(|| {
        tables().domain(id)?.heap.with(|heap| tables().domain(id).and_then(|_| work(heap)))
    })
}

fn span(granule: usize) -> &'static Span {
    &tables().spans[granule]
}

fn address_of(granule: usize) -> usize {
    DOMAINS.start + granule * GRANULE
}

impl Heap {
    pub fn hull(&self) -> Range<usize> {
        self.hull.0..self.hull.1
    }

    pub fn widen_hull(&mut self, range: &Range<usize>) {
        let start = if self.hull().is_empty() { range.start } else { self.hull.0.min(range.start) };
        self.hull = (start, self.hull.1.max(range.end));
    }

    /// Whether the domain has claimed memory that it did not allocate.
    pub fn covers(&self, id: u32) -> bool {
        let is_foreign = |(part, holder): (Range<usize>, _)| {
            holder == Holder::Domain(id) && !DOMAINS.contains(&part.start)
        };
        with_claims(|areas| areas.within(&self.hull()).any(is_foreign))
    }

    fn take(
        &mut self,
        local: &Local,
        id: u32,
        class: usize,
        align: usize,
    ) -> Result<usize, Refusal> {
        let first = (self.with_room[class] as usize).checked_sub(1);
        let granule = match first.filter(|&granule| address_of(granule).is_multiple_of(align)) {
            Some(granule) => granule,
            None => self.add_span(local, id, class, align)?,
        };
        let span = span(granule);
        let mut words = span.taken.iter().map(|word| word.load(Relaxed)).enumerate();
        let (index, word) = words.find(|&(_, word)| word != u64::MAX).expect("the span has room");
        span.taken[index].store(word | 1 << word.trailing_ones(), Relaxed);
        span.used.store(span.used.load(Relaxed) + 1, Relaxed);
        if span.used.load(Relaxed) == blocks_in_span(class) {
            self.with_room[class] = span.next.load(Relaxed);
        }
        self.live += 1;
        Ok(address_of(granule)
            + (64 * index + word.trailing_ones() as usize) * size_of_class(class))
    }

    #[cold]
    fn add_span(
        &mut self,
        local: &Local,
        id: u32,
        class: usize,
        align: usize,
    ) -> Result<usize, Refusal> {
        let length = size_of_class(class).next_multiple_of(GRANULE);
        if self.unused.0.next_multiple_of(align) + length > self.unused.1 {
            self.add_segment(local, id, length + align.saturating_sub(GRANULE))?;
        }
        let start = self.unused.0.next_multiple_of(align);
        self.unused.0 = start + length;
        let granule = (start - DOMAINS.start) / GRANULE;
        let span = span(granule);
        span.taken.iter().for_each(|word| word.store(0, Relaxed));
        span.used.store(0, Relaxed);
        span.class.store(class as u32, Relaxed);
        span.domain.set(Some(id));
        self.offer(class, granule);
        Ok(granule)
    }

    fn offer(&mut self, class: usize, granule: usize) {
        span(granule).next.store(self.with_room[class], Relaxed);
        self.with_room[class] = granule as u32 + 1;
    }

    fn add_segment(&mut self, local: &Local, id: u32, least: usize) -> Result<(), Refusal> {
        let wish = least.max(self.claimed).max(FIRST_SEGMENT);
        control().world.with(|world| {
            let range = with_claims(|areas| {
                let range =
                    [wish, least].into_iter().find_map(|size| areas.vacancy(&DOMAINS, size));
                let range = range.filter(|_| areas.has_room()).ok_or(Refusal::Full)?;
                areas.set(&range, Some(Holder::Domain(id)));
                Ok(range)
            })?;
            (self.unused, self.claimed) = ((range.start, range.end), self.claimed + range.len());
            self.widen_hull(&range);
            announce(world, local, range, None, |it| it.privileges(id) & !ALLOCATE != 0);
            Ok(())
        })
    }

    /// Closes the domain in every thread, and then wipes its segments and lets others have them.
    pub fn destroy(&mut self, local: &Local, id: u32) {
        let (holder, hull) = (Holder::Domain(id), self.hull());
        // The next tenant of this place waits for the lock that the caller holds.
        tables().domain_at(id).id.set(None);
        (self.with_room, self.unused, self.hull) = ([0; CLASSES], (0, 0), (0, 0));
        (self.claimed, self.live, self.orphan) = (0, 0, false);
        if hull.is_empty() {
            return;
        }
        let concerned = |it: &Member| setup().list_heaps || it.privileges(id) != 0;
        control().world.with(|world| {
            announce(world, local, hull.clone(), Some(holder), concerned);
            with_claims(|areas| {
                let mut from = hull.start;
                loop {
                    let next = areas.within(&(from..hull.end)).find(|&(_, it)| it == holder);
                    let Some((part, _)) = next else { break };
                    // SAFETY: no thread can reach the range.
                    unsafe { control().volatile_file.punch(&part) };
                    areas.set(&part, None);
                    from = part.end;
                }
            });
        });
    }
}

/// The domain that `target` stands for in the calling thread.
#[inline]
pub fn domain_for(local: &Local, target: Target) -> Result<u32, Refusal> {
    let own = &member(local).own;
    match target {
        Target::Domain(id) => Ok(id),
        _ if own.load(Relaxed) != 0 => Ok(own.load(Relaxed)),
        _ => tables().new_domain(local.pid.get() as u32).inspect(|&id| own.store(id, Relaxed)),
    }
}

#[inline]
fn may_allocate(local: &Local, id: u32) -> bool {
    Holder::Domain(id).allows(local) & ALLOCATE != 0
}

/// Where the block goes that is to replace one of domain `id`.
pub fn domain_for_successor(local: &Local, id: u32) -> Result<u32, Refusal> {
    match may_allocate(local, id) {
        true => Ok(id),
        false if is_listed(Holder::Domain(id)) => domain_for(local, Target::Own),
        false => Err(Refusal::MayNotAllocate(id)),
    }
}

/// The address of a new block, and whether it is known to be zero. `align` is a power of two.
#[inline]
pub fn allocate(
    local: &Local,
    id: u32,
    size: usize,
    align: usize,
) -> Result<(usize, bool), Refusal> {
    with(local, id, |heap| {
        if !may_allocate(local, id) {
            return Err(Refusal::MayNotAllocate(id));
        } else if size.max(align) > DOMAINS.len() / 2 {
            return Err(Refusal::Full);
        }
        // Blocks lie at multiples of their size from the start of a granule.
        let is_aligned = align <= SMALLEST || size > GRANULE;
        let class = class_of(if is_aligned { size } else { size.max(align).next_power_of_two() });
        Ok((heap.take(local, id, class, align)?, size_of_class(class) >= HUGE))
    })
}

/// A block that is in use.
pub struct Block {
    pub domain: u32,
    pub size: usize,
    granule: usize,
    index: usize,
}

/// The block that starts at `address`, which [`super::holds`].
#[inline]
pub fn block_at(address: usize) -> Result<Block, Refusal> {
    let (granule, offset) =
        ((address - DOMAINS.start) / GRANULE, (address - DOMAINS.start) % GRANULE);
    let (span, absent) = (span(granule), Refusal::NotABlock(address));
    let domain = span.domain.get().filter(|&id| tables().domain(id).is_ok()).ok_or(absent)?;
    let size = size_of_class(span.class.load(Relaxed) as usize);
    let index = offset / size;
    let is_taken = span.taken[index / 64].load(Relaxed) >> (index % 64) & 1 != 0;
    (is_taken && offset % size == 0).then_some(Block { domain, size, granule, index }).ok_or(absent)
}

#[inline]
pub fn free(local: &Local, address: usize) -> Result<(), Refusal> {
    with(local, block_at(address)?.domain, |heap| {
        let Block { domain, size, granule, index } = block_at(address)?;
        match may_allocate(local, domain) {
            true => {}
            false if is_listed(Holder::Domain(domain)) => report::list_free(local, domain, address),
            false => return Err(Refusal::MayNotAllocate(domain)),
        }
        let (span, class) = (span(granule), class_of(size));
        let word = &span.taken[index / 64];
        word.store(word.load(Relaxed) & !(1 << (index % 64)), Relaxed);
        if span.used.load(Relaxed) == blocks_in_span(class) {
            heap.offer(class, granule);
        }
        span.used.store(span.used.load(Relaxed) - 1, Relaxed);
        if size >= HUGE {
            // SAFETY: the program has given up the block.
            unsafe { control().volatile_file.punch(&(address..address + size)) };
        }
        heap.live -= 1;
        if heap.orphan && heap.live == 0 {
            heap.destroy(local, domain);
        }
        Ok(())
    })
}

/// The calling thread ends. Its own domain stays for as long as a block of it is in use.
pub(super) fn leave(local: &Local) {
    let id = member(local).own.load(Relaxed);
    if id != 0 {
        // The master may have killed it.
        let _ = with(local, id, |heap| {
            heap.orphan = true;
            if heap.live == 0 {
                heap.destroy(local, id);
            }
            Ok(())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_has_the_smallest_class_that_holds_it() {
        for class in 0..CLASSES {
            let size = size_of_class(class);
            assert_eq!([class_of(size), class_of(size + 1)], [class, class + 1]);
            assert!(size.is_multiple_of(SMALLEST));
        }
    }
}
