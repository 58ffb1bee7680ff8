//! Allocation in a domain.
//!
//! A domain takes *segments* of growing size, and cuts them into *spans*, each with blocks of one
//! class. All bookkeeping lies outside the domain, so an overflow cannot damage it, and a thread can
//! allocate what it may not read. A block serves no other domain until its own is killed and wiped.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::parcels::{Holder, announce, with_parcels};
use super::policy::is_listed;
use super::span::{CLASSES, GRANULE, SMALLEST, address_of, class_of, size_of_class, span};
use super::tables::{Member, member, tables};
use super::{ALLOCATE, GLOBAL, Refusal, Target, report, setup};
use crate::isolated::state::{Local, control, world};
use crate::layout::DOMAINS;

const FIRST_SEGMENT: usize = 1 << 20;
/// From this class on, a free block gives its memory back.
const HUGE: usize = class_of(4 << 20);

pub(super) struct Heap {
    /// By class, the first span with a free block: its granule plus one, or 0.
    with_room: [u32; CLASSES],
    /// What is left of the newest segment, and the size of all segments.
    unused: (usize, usize),
    size: usize,
    /// The lowest and highest address of the domain's parcels.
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

impl Heap {
    pub fn hull(&self) -> Range<usize> {
        self.hull.0..self.hull.1
    }

    pub fn widen_hull(&mut self, range: &Range<usize>) {
        let start = if self.hull().is_empty() { range.start } else { self.hull.0.min(range.start) };
        self.hull = (start, self.hull.1.max(range.end));
    }

    /// Whether the domain has memory that it did not allocate.
    pub fn covers(&self, id: u32) -> bool {
        let is_foreign = |(part, holder): (Range<usize>, _)| {
            holder == Holder::Domain(id) && !DOMAINS.contains(&part.start)
        };
        with_parcels(|areas| areas.within(&self.hull()).any(is_foreign))
    }

    #[inline]
    fn take(
        &mut self,
        local: &Local,
        id: u32,
        class: usize,
        align: usize,
    ) -> Result<usize, Refusal> {
        let first = (self.with_room[class] as usize).checked_sub(1);
        let granule = match first.filter(|&granule| address_of(granule) & (align - 1) == 0) {
            Some(granule) => granule,
            None => self.add_span(local, id, class, align)?,
        };
        let span = span(granule);
        let index = span.take();
        if span.is_full() {
            self.with_room[class] = span.next.load(Relaxed);
        }
        self.live += 1;
        Ok(address_of(granule) + index * size_of_class(class))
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
        span(granule).begin(id, class);
        self.offer(class, granule);
        Ok(granule)
    }

    fn offer(&mut self, class: usize, granule: usize) {
        span(granule).next.store(self.with_room[class], Relaxed);
        self.with_room[class] = granule as u32 + 1;
    }

    fn add_segment(&mut self, local: &Local, id: u32, least: usize) -> Result<(), Refusal> {
        let wish = least.max(self.size).max(FIRST_SEGMENT);
        world().with(|world| {
            let range = with_parcels(|areas| {
                let range =
                    [wish, least].into_iter().find_map(|size| areas.vacancy(&DOMAINS, size));
                let range = range.filter(|_| areas.has_room()).ok_or(Refusal::Full)?;
                areas.set(&range, Some(Holder::Domain(id)));
                Ok(range)
            })?;
            (self.unused, self.size) = ((range.start, range.end), self.size + range.len());
            self.widen_hull(&range);
            announce(world, local, range, None, |it| it.privileges(id) & !ALLOCATE != 0);
            Ok(())
        })
    }

    /// Closes the domain in every thread, and then wipes its segments and lets others have them.
    #[cold]
    pub fn destroy(&mut self, local: &Local, id: u32) {
        let (holder, hull) = (Holder::Domain(id), self.hull());
        // The next tenant of this place waits for the lock that the caller holds.
        tables().domain_at(id).id.set(None);
        (self.with_room, self.unused, self.hull) = ([0; CLASSES], (0, 0), (0, 0));
        (self.size, self.live, self.orphan) = (0, 0, false);
        if hull.is_empty() {
            return;
        }
        let concerned = |it: &Member| setup().list_heaps || it.privileges(id) != 0;
        world().with(|world| {
            announce(world, local, hull.clone(), Some(holder), concerned);
            with_parcels(|areas| {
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
    let is_own = id != GLOBAL && id == member(local).own.load(Relaxed);
    is_own || Holder::Domain(id).allows(local) & ALLOCATE != 0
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
        Ok((heap.take(local, id, class, align)?, class >= HUGE))
    })
}

/// A block that is in use.
pub struct Block {
    pub domain: u32,
    pub size: usize,
}

/// The granule of an address that [`super::holds`], the offset in it, and the living domain there.
#[inline]
fn locate(address: usize) -> Result<(usize, usize, u32), Refusal> {
    let granule = (address - DOMAINS.start) / GRANULE;
    let domain = span(granule).domain.get().filter(|&id| tables().domain(id).is_ok());
    Ok((granule, address - address_of(granule), domain.ok_or(Refusal::NotABlock(address))?))
}

/// The block that starts at `address`, which [`super::holds`].
pub fn block_at(address: usize) -> Result<Block, Refusal> {
    let (granule, offset, domain) = locate(address)?;
    span(granule).taken_at(offset).ok_or(Refusal::NotABlock(address))?;
    Ok(Block { domain, size: size_of_class(span(granule).class()) })
}

#[inline]
pub fn free(local: &Local, address: usize) -> Result<(), Refusal> {
    let (granule, offset, domain) = locate(address)?;
    // While the domain lives, the span stays its own.
    with(local, domain, |heap| {
        let span = span(granule);
        let index = span.taken_at(offset).ok_or(Refusal::NotABlock(address))?;
        match may_allocate(local, domain) {
            true => {}
            false if is_listed(Holder::Domain(domain)) => report::list_free(local, domain, address),
            false => return Err(Refusal::MayNotAllocate(domain)),
        }
        if span.is_full() {
            heap.offer(span.class(), granule);
        }
        span.give_back(index);
        if span.class() >= HUGE {
            let block = address..address + size_of_class(span.class());
            // SAFETY: the program has given up the block.
            unsafe { control().volatile_file.punch(&block) };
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
