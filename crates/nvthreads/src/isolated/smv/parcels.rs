//! Parcels, and keeping each thread's page tables true to them.
//!
//! All of this runs in signal handlers: it allocates nothing and calls nothing that is interposed.

use std::ops::Range;

use libc::{PROT_EXEC, PROT_NONE};

use super::tables::{Member, member, members, tables};
use super::{ALL, EXECUTE, GLOBAL, MASTER, READ, WRITE, is_on};
use crate::isolated::state::{Areas, Local, threads};
use crate::layout::{DOMAINS, TOP};
use crate::os::signal::deaf;
use crate::os::{Errno, READ_WRITE, mapping, stop};

const _: () = assert!(READ | WRITE == READ_WRITE as u32 && EXECUTE == PROT_EXEC as u32);

/// Whose a parcel is.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Holder {
    Domain(u32),
    /// The thread in this slot, whose stack has this protection.
    Stack(u32, i32),
    /// Nobody any more: each thread is to give it this protection again.
    Leaving(i32),
}

/// What summoned threads are to protect anew: the parcels within `start..end`, of one holder or all.
#[derive(Clone, Copy)]
struct Change {
    start: usize,
    end: usize,
    one_holder: bool,
    holder: Holder,
}

pub struct Parcels {
    pub areas: Areas<Holder>,
    change: Change,
}

/// The doorbell's handler needs the parcels too, so they are held with every signal blocked. Memory
/// in a parcel must not be touched meanwhile.
pub fn with_parcels<R>(work: impl FnOnce(&mut Areas<Holder>) -> R) -> R {
    deaf(|| tables().parcels.with(|parcels| work(&mut parcels.areas)))
}

/// Whether any of `range` is in a parcel, so that the program must leave its mapping alone.
pub fn is_in_parcel(range: &Range<usize>) -> bool {
    is_on() && !with_parcels(|areas| areas.is_free(range))
}

/// Whether the calling thread may write all the parcels in `range`.
pub fn may_write(local: &Local, range: &Range<usize>) -> bool {
    !is_on()
        || with_parcels(|areas| areas.within(range).all(|(_, it)| it.allows(local) & WRITE != 0))
}

impl Holder {
    /// What the calling thread may do with the range.
    pub fn allows(self, local: &Local) -> u32 {
        let state = local.smv();
        match self {
            Self::Domain(id) if tables().domain(id).is_err() => 0,
            Self::Domain(GLOBAL) if state.exiting.get() => ALL & !EXECUTE,
            Self::Domain(_) if state.trusted.get() => ALL & !EXECUTE,
            Self::Domain(id) => member(local).privileges(id),
            Self::Stack(thread, _) if thread != state.thread.get() && !state.trusted.get() => 0,
            Self::Stack(_, prot) | Self::Leaving(prot) => prot as u32,
        }
    }

    /// The most that the calling thread's page tables can allow. They cannot allow anything without
    /// reading, and the master's allow executing only once it does so.
    pub fn protection(self, local: &Local) -> i32 {
        let allowed = self.allows(local);
        match self {
            _ if allowed & READ == 0 => PROT_NONE,
            Self::Domain(_) if member(local).view() == MASTER => READ_WRITE,
            _ => (allowed & (READ | WRITE | EXECUTE)) as i32,
        }
    }
}

pub fn protect(range: &Range<usize>, prot: i32) {
    if let Err(Errno(errno)) = mapping::protect(range, prot) {
        stop(format_args!(
            "cannot give the memory at {:#x} the protection that its domain asks for (errno {errno}): \
             out of memory, at vm.max_map_count, or executable memory is forbidden",
            range.start
        ));
    }
}

/// Makes this thread's page tables true to the parcels in `range` whose holder is `chosen`.
pub fn follow(
    areas: &Areas<Holder>,
    local: &Local,
    range: &Range<usize>,
    chosen: impl Fn(Holder) -> bool,
) {
    for (part, holder) in areas.within(range).filter(|&(_, holder)| chosen(holder)) {
        protect(&part, holder.protection(local));
        if !DOMAINS.contains(&part.start) {
            mapping::never_dump(&part);
        }
    }
}

/// Like [`follow`] for all parcels, whatever the page tables allowed before.
pub fn follow_all(local: &Local) {
    with_parcels(|areas| {
        protect(&DOMAINS, PROT_NONE);
        let is_open = |holder: Holder| holder.protection(local) != PROT_NONE;
        follow(areas, local, &DOMAINS, is_open);
        follow(areas, local, &(0..DOMAINS.start), |_| true);
        follow(areas, local, &(DOMAINS.end..TOP), |_| true);
    });
}

/// Has this thread and each other that is `concerned` follow the parcels in `range`, of `holder` alone
/// if one is given. Returns when they have.
pub fn announce(
    world: &mut Areas,
    local: &Local,
    Range { start, end }: Range<usize>,
    holder: Option<Holder>,
    concerned: impl Fn(&Member) -> bool,
) {
    let (one_holder, holder) = (holder.is_some(), holder.unwrap_or(Holder::Leaving(0)));
    deaf(|| {
        tables().parcels.with(|parcels| parcels.change = Change { start, end, one_holder, holder })
    });
    if concerned(member(local)) {
        obey(local);
    }
    threads().summon(world, local, |slot| concerned(&members()[slot]));
}

/// Follows the change that was announced last.
pub fn obey(local: &Local) {
    deaf(|| {
        tables().parcels.with(|Parcels { areas, change }| {
            let chosen = |holder| !change.one_holder || holder == change.holder;
            follow(areas, local, &(change.start..change.end), chosen);
        })
    });
}

/// Gives a range outside the domains' own addresses back to all threads, with `prot`.
pub fn release(world: &mut Areas, local: &Local, range: &Range<usize>, prot: i32) {
    with_parcels(|areas| areas.set(range, Some(Holder::Leaving(prot))));
    announce(world, local, range.clone(), None, |_| true);
    with_parcels(|areas| areas.set(range, None));
}

/// Lets the calling thread alone read and write every domain and stack during `work`.
pub fn with_all_open<R>(local: &Local, work: impl FnOnce() -> R) -> R {
    if !is_on() || local.smv().trusted.replace(true) {
        return work();
    }
    follow_all(local);
    let result = work();
    local.smv().trusted.set(false);
    follow_all(local);
    result
}
