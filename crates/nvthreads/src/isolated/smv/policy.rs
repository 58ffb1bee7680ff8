//! What the master does, and putting memory that exists already under a domain.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use pmo::PAGE;

use super::parcels::{Holder, announce, release, with_parcels};
use super::tables::{self, Member, member, tables};
use super::{
    ALL, ALLOCATE, GLOBAL, GLOBALS, Globals, MASTER, NO_VIEW, Refusal, SETUP, Setup, Target, heap,
    is_on, life, setup,
};
use crate::isolated::state::{Areas, Local, world};
use crate::layout::TOP;
use crate::os::{Errno, READ_WRITE, stop};

/// Turns views on, unless they are. The caller must be the only thread, and becomes the master.
pub fn turn_on(local: &Local, setup: Setup) {
    if is_on() {
        return;
    } else if let Err(Errno(errno)) = tables::map() {
        stop(format_args!("cannot map the addresses for domains: errno {errno}"));
    }
    local.smv().thread.set(local.slot.get().unwrap_or_default());
    member(local).view.store(MASTER, Relaxed);
    SETUP.get_or_init(|| setup);
}

pub fn check_master(local: &Local) -> Result<(), Refusal> {
    match is_on() {
        false => Err(Refusal::NotInitialized),
        true if member(local).view() == MASTER => Ok(()),
        true => Err(Refusal::NotMaster),
    }
}

/// Puts the globals, the master's stack and what it allocates from now on into [`GLOBAL`].
pub fn close_globals(local: &Local, globals: Globals) -> Result<(), Refusal> {
    check_master(local)?;
    tables().domain_at(GLOBAL).id.set(Some(GLOBAL));
    let pages = GLOBALS.get_or_init(|| globals).pages.iter().cloned();
    let stack = local.critical(|| world().with(|world| life::first_stack(world)));
    let stack = stack.map(|(range, _)| range).filter(|_| local.smv().stack.get().is_none());
    pages.chain(stack).try_for_each(|range| assign_to(local, GLOBAL, range))?;
    local.smv().home.set(Target::Domain(GLOBAL));
    local.smv().target.set(Target::Domain(GLOBAL));
    Ok(())
}

pub fn create_domain(local: &Local) -> Result<u32, Refusal> {
    check_master(local)?;
    tables().new_domain(0)
}

pub fn kill_domain(local: &Local, id: u32) -> Result<(), Refusal> {
    check_master(local)?;
    heap::with(local, id, |heap| match id == GLOBAL || heap.covers(id) {
        true => Err(Refusal::InUse(id)),
        false => {
            heap.destroy(local, id);
            Ok(())
        }
    })?;
    if local.smv().target.get() == Target::Domain(id) {
        local.smv().target.set(local.smv().home.get());
    }
    Ok(())
}

pub fn create_view(local: &Local) -> Result<u32, Refusal> {
    check_master(local)?;
    tables().new_view()
}

/// Its threads go on, and reach no domain but one of their own.
pub fn kill_view(local: &Local, id: u32) -> Result<(), Refusal> {
    check_master(local)?;
    tables().view(id)?;
    local.critical(|| {
        tables().remove_view(id);
        world().with(|world| announce(world, local, 0..TOP, None, |it| it.view() == id));
    });
    Ok(())
}

/// Returns the view's new privileges, which hold in all of its threads by then.
pub fn change_privileges(
    local: &Local,
    domain: u32,
    view: u32,
    grant: u32,
    revoke: u32,
) -> Result<u32, Refusal> {
    check_master(local)?;
    heap::with(local, domain, |heap| {
        let old = privileges_of(domain, view)?;
        let new = (old | grant) & !revoke;
        if (grant | revoke) & !ALL != 0 {
            return Err(Refusal::BadPrivileges(grant | revoke));
        }
        tables().set_granted(view, domain, new);
        if (old ^ new) & !ALLOCATE != 0 && !heap.hull().is_empty() {
            let (holder, is_in_view) = (Holder::Domain(domain), |it: &Member| it.view() == view);
            world().with(|world| announce(world, local, heap.hull(), Some(holder), is_in_view));
        }
        Ok(new)
    })
}

pub fn privileges_of(domain: u32, view: u32) -> Result<u32, Refusal> {
    tables().domain(domain).and(tables().view(view)).map(|_| tables().granted(view, domain))
}

/// What the calling thread may do in a domain.
pub fn privileges_here(local: &Local, domain: u32) -> u32 {
    if is_on() && tables().domain(domain).is_ok() { member(local).privileges(domain) } else { 0 }
}

/// The domain that `address` is in.
pub fn domain_of(address: usize) -> Option<u32> {
    match with_parcels(|areas| areas.around(address))? {
        (_, Holder::Domain(id)) => Some(id),
        _ => None,
    }
}

/// Chooses where the calling thread's `malloc` allocates. 0 is where it did at first.
pub fn set_default(local: &Local, domain: u32) -> Result<(), Refusal> {
    let target = match domain {
        0 => local.smv().home.get(),
        _ if privileges_here(local, domain) & ALLOCATE != 0 => Target::Domain(domain),
        _ => return tables().domain(domain).and(Err(Refusal::MayNotAllocate(domain))),
    };
    local.smv().target.set(target);
    Ok(())
}

/// Gives each thread that starts in `view` a private stack. For [`NO_VIEW`], that holds for every new
/// thread and for the master.
pub fn make_stacks_private(local: &Local, view: u32) -> Result<(), Refusal> {
    view_or_all(local, view)?.private_stacks.store(true, Relaxed);
    if view == NO_VIEW && local.smv().stack.get().is_none() {
        local.critical(|| world().with(|world| life::assign_first_stack(world, local)));
    }
    Ok(())
}

/// Gives each thread that starts in `view`, or in any for [`NO_VIEW`], a domain for its `malloc`.
pub fn make_heaps_private(local: &Local, view: u32) -> Result<(), Refusal> {
    view_or_all(local, view).map(|view| view.private_heaps.store(true, Relaxed))
}

fn view_or_all(local: &Local, view: u32) -> Result<&'static tables::View, Refusal> {
    check_master(local)?;
    if view == NO_VIEW { Ok(tables().view_at(view)) } else { tables().view(view) }
}

/// Whether the calling thread may start one in `view`.
pub fn check_view(local: &Local, view: u32) -> Result<(), Refusal> {
    tables().view(view)?;
    [MASTER, view].contains(&member(local).view()).then_some(()).ok_or(Refusal::OtherView)
}

/// Puts whole pages that the program has mapped readable and writable under a domain. Their contents
/// stay. Until [`uncover`], the program cannot change their mapping.
pub fn cover(local: &Local, domain: u32, range: Range<usize>) -> Result<(), Refusal> {
    let whole = !range.is_empty() && (range.start | range.end).is_multiple_of(PAGE);
    match is_on() {
        false => Err(Refusal::NotInitialized),
        true if whole => assign_to(local, domain, range),
        true => Err(Refusal::BadRange(range.start)),
    }
}

fn assign_to(local: &Local, domain: u32, range: Range<usize>) -> Result<(), Refusal> {
    heap::with(local, domain, |heap| {
        world().with(|world| {
            let is_writable = |prot| prot & READ_WRITE == READ_WRITE;
            let is_plain = world.is_mapped(&range)
                && world.within(&range).all(|(_, it)| it.backed().is_some_and(is_writable));
            with_parcels(|areas| match areas.has_room() {
                true if is_plain && areas.is_free(&range) => {
                    areas.set(&range, Some(Holder::Domain(domain)));
                    Ok(())
                }
                true => Err(Refusal::BadRange(range.start)),
                false => Err(Refusal::Full),
            })?;
            heap.widen_hull(&range);
            announce(world, local, range, None, |_| true);
            Ok(())
        })
    })
}

/// Undoes [`cover`] for `range`, all of which must be covered. The contents stay.
pub fn uncover(local: &Local, range: Range<usize>) -> Result<(), Refusal> {
    let is_covered = |world: &Areas| {
        let is_domain = |(_, holder)| matches!(holder, Holder::Domain(1..));
        world.is_mapped(&range)
            && with_parcels(|areas| {
                areas.has_room() && areas.is_mapped(&range) && areas.within(&range).all(is_domain)
            })
    };
    let whole = is_on() && !range.is_empty() && (range.start | range.end).is_multiple_of(PAGE);
    local.critical(|| {
        world().with(|world| match whole && is_covered(world) {
            true => {
                release(world, local, &range, READ_WRITE);
                Ok(())
            }
            false => Err(Refusal::BadRange(range.start)),
        })
    })
}

/// Whether an access that the parcel forbids is only listed.
pub(super) fn is_listed(holder: Holder) -> bool {
    match holder {
        Holder::Stack(..) => setup().list_stacks,
        Holder::Domain(id) => {
            setup().list_heaps && tables().domain(id).is_ok_and(|it| it.maker.load(Relaxed) != 0)
        }
        Holder::Leaving(_) => false,
    }
}
