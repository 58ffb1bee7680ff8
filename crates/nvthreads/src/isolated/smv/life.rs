//! What a new thread or a forked child gets, and what a thread leaves behind.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::Ordering::Relaxed;

use libc::{PROT_NONE, PROT_READ};
use pmo::PAGE;

use super::parcels::{Holder, announce, follow_all, release, with_parcels};
use super::tables::{View, member, members, tables};
use super::{GLOBAL, GLOBALS, MASTER, NO_VIEW, Target, heap, is_on, setup};
use crate::isolated::state::{Areas, Local, control, world};
use crate::isolated::volatile;
use crate::layout::{DOMAIN_TABLES, DOMAINS, FAULT_STACK, SIDE_STACK, TOP};
use crate::os::{Errno, Outcome, PRIVATE, READ_WRITE, mapping, say, sys};

/// What `pthread_create` knows of the next thread, and `clone` does not tell.
#[derive(Clone, Copy, Default)]
pub struct Intent {
    /// Its view, if not its creator's.
    pub view: Option<u32>,
    /// The bottom of a stack that the program supplies, or 0; and the size that it asks for.
    pub stack: (usize, usize),
}

/// What a new thread is to be.
#[derive(Clone, Copy)]
pub struct Admission {
    thread: u32,
    home: Target,
    stack: Option<(usize, usize)>,
    /// Where its stack pointer starts.
    pub stack_pointer: usize,
}

/// What glibc's `clone` leaves on the new stack: a function and its argument.
type FirstWords = [usize; 2];

/// Prepares the thread that is about to start in slot `thread`, with its stack pointer at `top`.
///
/// glibc keeps a thread's descriptor and its thread-local variables just above its stack, and other
/// threads use both. So a private stack starts at the next page down.
pub fn admit(
    world: &mut Areas,
    local: &Local,
    thread: u32,
    top: usize,
    descriptor: usize,
) -> Outcome<Admission> {
    let mut admission =
        Admission { thread, home: Target::Ordinary, stack: None, stack_pointer: top };
    if !is_on() {
        return Ok(admission);
    }
    let intent = local.smv().intent.take();
    let inherited = Some(member(local).view()).filter(|&view| view != MASTER);
    let view = intent.view.or(inherited).unwrap_or(NO_VIEW);
    let child = &members()[thread as usize];
    child.view.store(view, Relaxed);
    child.own.store(0, Relaxed);
    let asks = |wish: fn(&View) -> bool| {
        wish(tables().view_at(NO_VIEW)) || tables().view(view).is_ok_and(wish)
    };
    if asks(|view| view.private_heaps.load(Relaxed)) {
        admission.home = Target::Own;
    }
    if !asks(|view| view.private_stacks.load(Relaxed)) {
        return Ok(admission);
    }
    let bottom = match (intent.stack, world.guard_below(top)) {
        ((bottom @ 1.., size), _) if top.wrapping_sub(bottom) <= size => {
            bottom.next_multiple_of(PAGE)
        }
        (_, Some(guard)) => guard.end,
        ((_, size), None) => descriptor.next_multiple_of(PAGE).saturating_sub(size & !(PAGE - 1)),
    };
    let range = bottom..top & !(PAGE - 1);
    let prot = world.around(top).and_then(|(_, usage)| usage.backed()).filter(|_| {
        !range.is_empty() && with_parcels(|areas| areas.has_room() && areas.is_free(&range))
    });
    let Some(prot) = prot else {
        say(format_args!("refused to start a thread whose stack, at {top:#x}, cannot be private"));
        return Err(Errno(libc::EINVAL));
    };
    admission.stack = Some((range.start, range.end));
    admission.stack_pointer = range.end - size_of::<FirstWords>();
    // SAFETY: both places are on the new thread's stack, which nobody uses yet.
    unsafe { pointer::<FirstWords>(admission.stack_pointer).copy_from(pointer(top), 1) };
    assign_stack(world, local, range, Holder::Stack(thread, prot));
    Ok(admission)
}

fn assign_stack(world: &mut Areas, local: &Local, range: Range<usize>, holder: Holder) {
    with_parcels(|areas| areas.set(&range, Some(holder)));
    announce(world, local, range, None, |_| true);
}

/// Wipes a private stack, which glibc gives to the next thread, and opens it to all.
fn release_stack(world: &mut Areas, local: &Local, (start, end): (usize, usize)) {
    if let Some((_, Holder::Stack(_, prot))) = with_parcels(|areas| areas.around(start)) {
        // SAFETY: no thread stands on it.
        unsafe { control().volatile_file.punch(&(start..end)) };
        release(world, local, &(start..end), prot);
    }
}

impl Admission {
    /// In the new thread, before it takes a signal.
    pub fn enter(self, local: &Local) {
        if is_on() {
            let state = local.smv();
            state.thread.set(self.thread);
            state.home.set(self.home);
            state.target.set(self.home);
            state.stack.set(self.stack);
            follow_all(local);
            // SAFETY: what the creator's handlers left there is of no use to this thread.
            let _ = unsafe { mapping::advise(&FAULT_STACK, libc::MADV_DONTNEED) };
        }
    }

    /// In the creator, if the thread could not be started.
    pub fn withdraw(self, world: &mut Areas, local: &Local) {
        self.stack.into_iter().for_each(|stack| release_stack(world, local, stack));
    }
}

/// The frames of the first thread, and their protection. Its arguments and environment lie above.
pub(super) fn first_stack(world: &Areas) -> Option<(Range<usize>, i32)> {
    let end = setup().first_stack & !(PAGE - 1);
    let (area, usage) = world.around(end - 1)?;
    Some((area.start..end, usage.backed()?))
}

pub(super) fn assign_first_stack(world: &mut Areas, local: &Local) {
    if let Some((range, prot)) = first_stack(world) {
        local.smv().stack.set(Some((range.start, range.end)));
        assign_stack(world, local, range, Holder::Stack(local.smv().thread.get(), prot));
    }
}

/// Gives up what the ending thread has for itself, and calls `end`, which must not return.
pub fn depart(local: &'static Local, end: fn(&'static Local) -> !) -> ! {
    if is_on() {
        heap::leave(local);
    }
    let Some(stack) = local.smv().stack.take() else { end(local) };
    let on_side = move || {
        let (local, end, stack) = std::hint::black_box((local, end, stack));
        world().with(|world| release_stack(world, local, stack));
        end(local)
    };
    // SAFETY: the thread is not in the middle of a `clone`, and never returns to its own stack.
    unsafe { sys::on_stack(SIDE_STACK, on_side) }
}

/// Leaves a forked child, which has copies of all other volatile memory, only what the thread that
/// forked may read.
///
/// # Safety
///
/// The caller must be on the side stack, and the parent's threads must stand still.
pub unsafe fn copy_for_child(local: &Local) -> Outcome {
    if !is_on() {
        return Ok(0);
    }
    // SAFETY: the tables are replaced by a copy, and the program loses only what it may not read.
    unsafe {
        volatile::copy_range(&DOMAIN_TABLES, READ_WRITE)?;
        mapping::replace(&DOMAINS, PROT_NONE, PRIVATE, -1, 0)?;
        with_parcels(|areas| {
            areas.within(&(0..TOP)).try_for_each(|(range, holder)| {
                let is_listed = super::policy::is_listed(holder);
                let prot = if is_listed { READ_WRITE } else { holder.protection(local) };
                match holder {
                    _ if prot & PROT_READ != 0 => volatile::copy_range(&range, prot)?,
                    // glibc reuses the stacks, and the child has no handler to let it through.
                    Holder::Stack(_, prot) => mapping::replace(&range, prot, PRIVATE, -1, 0)?,
                    Holder::Domain(GLOBAL) if !DOMAINS.contains(&range.start) => {
                        keep_exempt(&range)?
                    }
                    _ => mapping::replace(&range, PROT_NONE, PRIVATE, -1, 0)?,
                };
                mapping::never_dump(&range);
                Ok(())
            })
        })?;
    }
    [DOMAIN_TABLES, DOMAINS].iter().for_each(mapping::never_dump);
    Ok(0)
}

/// Zeroes a private copy of global memory, but for what libc and the loader need.
unsafe fn keep_exempt(range: &Range<usize>) -> Outcome {
    let exempt = GLOBALS.get().into_iter().flat_map(|globals| &globals.exempt);
    // SAFETY: the caller gives up the rest of the range.
    unsafe {
        mapping::privatize(range, READ_WRITE, |copy| {
            for (part, _) in exempt.filter(|(part, _)| range.contains(&part.start)) {
                let length = part.end.min(range.end) - part.start;
                pointer::<u8>(copy + part.start - range.start)
                    .copy_from(pointer(part.start), length);
            }
        })
    }
}
