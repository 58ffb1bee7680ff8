//! What becomes of an access that a thread's page tables refuse.
//!
//! All of this runs in signal handlers: it allocates nothing and calls nothing that is interposed.

#![allow(unsafe_code)]

use std::ops::Range;

use domains::fault::{Access, Fault};
use pmo::PAGE;

use super::parcels::{Holder, protect, with_parcels};
use super::policy::is_listed;
use super::report::{self, Code, IN_CALL, list};
use super::{EXECUTE, GLOBALS, READ, SETUP, WRITE, holds, is_on, step};
use crate::isolated::state::Local;
use crate::os::signal::Context;
use crate::os::sys;

fn privilege(access: Access) -> u32 {
    match access {
        Access::Read => READ,
        Access::Write => WRITE,
        Access::Execute => EXECUTE,
    }
}

fn is_exempt(Fault { address, access }: Fault) -> bool {
    let exempt = GLOBALS.get().map_or(&[][..], |globals| &globals.exempt);
    let next = exempt.get(exempt.partition_point(|(range, _)| range.end <= address));
    next.is_some_and(|(range, allowed)| {
        range.contains(&address) && allowed & privilege(access) != 0
    })
}

enum Verdict {
    NoParcel,
    /// The range is open now.
    Allowed,
    /// This page is open for one instruction.
    Step(Range<usize>),
    /// The range is open now, although the access is against the parcel.
    Listed(Holder),
    Forbidden(Holder),
}

/// Opens what `fault` needs, if the calling thread may have that.
fn judge(local: &Local, fault: Fault, can_step: bool) -> Verdict {
    let needed = privilege(fault.access);
    with_parcels(|areas| {
        let Some((range, holder)) = areas.around(fault.address) else { return Verdict::NoParcel };
        let (allowed, page) = (holder.allows(local), fault.address & !(PAGE - 1));
        let prot = (allowed & WRITE | needed | READ) as i32;
        if allowed & (needed | READ) == needed | READ {
            protect(&range, holder.protection(local) | prot);
            Verdict::Allowed
        } else if can_step && (allowed & needed != 0 || is_exempt(fault)) {
            protect(&(page..page + PAGE), prot | (allowed & EXECUTE) as i32);
            Verdict::Step(page..page + PAGE)
        } else if is_listed(holder) && fault.access != Access::Execute {
            protect(&range, prot);
            Verdict::Listed(holder)
        } else {
            Verdict::Forbidden(holder)
        }
    })
}

/// Says whether to try the access again. If not, a violation has been reported.
#[cold]
pub fn resolve(local: &Local, fault: Fault, context: &mut Context) -> bool {
    if !is_on() {
        return false;
    }
    let code = Code(context.machine.gregs[libc::REG_RIP as usize] as usize);
    match judge(local, fault, true) {
        Verdict::Allowed => {}
        Verdict::Step(page) => step::begin(local, context, page),
        Verdict::Listed(holder) => list(local, holder, fault.access, fault.address, &code),
        Verdict::Forbidden(holder) => {
            report::violation(local, fault, &holder, &code);
            return false;
        }
        Verdict::NoParcel => {
            if holds(fault.address) {
                report::violation(local, fault, &"none (killed, or never allocated)", &code);
            }
            return false;
        }
    }
    true
}

/// Before the kernel uses a buffer: lists and opens one that is only listed.
#[inline]
pub fn admit_buffer(local: &Local, access: Access, address: usize) {
    if SETUP.get().is_some_and(|setup| setup.list_stacks || setup.list_heaps) {
        admit_listed(local, Fault { address, access });
    }
}

#[cold]
fn admit_listed(local: &Local, fault: Fault) {
    let parcel = with_parcels(|areas| areas.around(fault.address));
    let is_closed = |holder: Holder| holder.allows(local) & READ == 0 && is_listed(holder);
    if parcel.is_some_and(|(_, holder)| is_closed(holder))
        && !kernel_can(fault)
        && let Verdict::Listed(holder) = judge(local, fault, false)
    {
        list(local, holder, fault.access, fault.address, &IN_CALL);
    }
}

/// Whether the page tables allow an access. Neither operation changes the word or waits.
fn kernel_can(Fault { address, access }: Fault) -> bool {
    const OR_WITH_ZERO: usize = (libc::FUTEX_OP_OR as usize) << 28;
    let (word, none) = (address & !3, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    let arguments = match access {
        Access::Write => [word, libc::FUTEX_WAKE_OP as usize, 0, 0, word, OR_WITH_ZERO],
        _ => [word, libc::FUTEX_WAIT as usize, usize::MAX, sys::input(&none), 0, 0],
    };
    // SAFETY: see above.
    unsafe { sys::call(libc::SYS_futex, arguments) != Err(sys::Errno(libc::EFAULT)) }
}

/// After a system call has failed with `EFAULT`: reports the first of `addresses` that explains it.
/// True if that one is open now, so that the call can be repeated.
#[cold]
pub fn explain_bad_address(local: &Local, addresses: &[usize]) -> bool {
    let faults = [Access::Read, Access::Write]
        .into_iter()
        .flat_map(|access| addresses.iter().map(move |&address| Fault { address, access }));
    let holder_of = |fault: &Fault| with_parcels(|areas| Some(areas.around(fault.address)?.1));
    let is_in_parcel = |fault: &Fault| holder_of(fault).is_some();
    let mut closed = faults.filter(|fault| is_on() && is_in_parcel(fault) && !kernel_can(*fault));
    let Some(fault) = closed.next() else { return false };
    // The kernel does not say what it tried. What is only listed is opened for both, to be listed once.
    let only_listed = holder_of(&fault).is_some_and(is_listed);
    let fault = if only_listed { Fault { access: Access::Write, ..fault } } else { fault };
    match judge(local, fault, false) {
        Verdict::Listed(holder) => list(local, holder, "use", fault.address, &IN_CALL),
        Verdict::Forbidden(holder) => {
            report::failed_call(local, holder, fault.address);
            return false;
        }
        Verdict::Allowed | Verdict::NoParcel | Verdict::Step(_) => {}
    }
    kernel_can(fault)
}

/// Whether the gate may touch `address` on the calling thread's behalf.
#[inline]
pub fn may_access(local: &Local, access: Access, address: usize) -> bool {
    let allows = |(_, holder): (_, Holder)| {
        holder.allows(local) & privilege(access) != 0 || is_listed(holder)
    };
    !holds(address) || with_parcels(|areas| areas.around(address)).is_some_and(allows)
}
