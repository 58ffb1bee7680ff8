//! `clone`: a thread becomes a process that shares volatile memory, and a child gets copies.
//!
//! Every new process is a child of the supervisor. Parent and child would share the caller's stack,
//! so the call is made on the side stack, and the child continues from a copy of the signal frame.

#![allow(unsafe_code)]
#![allow(non_upper_case_globals, reason = "libc's names")]

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use libc::*;
use pmo::PAGE;

use super::call::Call;
use super::frame::Frame;
use super::gate_table;
use crate::commit::Key;
use crate::isolated::signal::{self, signal_table};
use crate::isolated::state::{self, Areas, Local, Order, control, local, renew, threads, world};
use crate::isolated::supervisor::{self, Request};
use crate::isolated::sync::Audit;
use crate::isolated::{allocation, smv, tracking, volatile};
use crate::layout::{SHARED_TABLES, SIDE_STACK, WORKING, is_persistent};
use crate::os::signal::{RESERVED, deaf, set_mask};
use crate::os::{Errno, Outcome, PRIVATE, READ_WRITE, input, mapping, say, stop, sys};
use crate::settings::{Stage, enter_stage, settings};
use crate::wait::futex;

#[derive(Clone, Copy)]
struct Arguments {
    flags: i32,
    stack: usize,
    parent_id: usize,
    child_id: usize,
    thread_pointer: usize,
}

impl Arguments {
    /// Where to store an id, if `flag` asks for that.
    fn place(&self, flag: i32) -> usize {
        let place = if flag == CLONE_PARENT_SETTID { self.parent_id } else { self.child_id };
        if self.flags & flag == 0 { 0 } else { place }
    }

    /// The arena is left out of core dumps, which are of little use without the thread's stack.
    /// A private stack is left out again when the thread protects its parcels.
    fn dump_stack(&self, guard: &Range<usize>) {
        if !guard.is_empty() {
            let stack = guard.end..self.stack.next_multiple_of(PAGE);
            // SAFETY: no contents change.
            let _ = unsafe { mapping::advise(&stack, MADV_DODUMP) };
        }
    }

    /// Makes a process that shares no memory, and has the kernel store its id at `id`.
    fn spawn(&self, id: usize) -> Outcome {
        let emulated = CLONE_VM
            | CLONE_THREAD
            | CLONE_SIGHAND
            | CLONE_CHILD_SETTID
            | CLONE_CHILD_CLEARTID
            | CLONE_PARENT_SETTID;
        let flags =
            self.flags & !emulated | CLONE_PARENT | if id == 0 { 0 } else { CLONE_PARENT_SETTID };
        // SAFETY: the child continues on its own copy of the side stack.
        unsafe { sys::call(SYS_clone, [flags as u32 as usize, 0, id, 0, self.thread_pointer]) }
    }
}

pub fn clone(call: &mut Call<'_>) -> Outcome {
    let [flags, stack, parent_id, child_id, thread_pointer, _] = match call.number {
        SYS_fork => [SIGCHLD as usize, 0, 0, 0, 0, 0],
        SYS_vfork => [(CLONE_VM | CLONE_VFORK | SIGCHLD) as usize, 0, 0, 0, 0, 0],
        _ => call.arguments,
    };
    let arguments = Arguments { flags: flags as i32, stack, parent_id, child_id, thread_pointer };
    let make = match arguments.flags & (CLONE_THREAD | CLONE_VM | CLONE_VFORK) {
        _ if arguments.flags & CLONE_PIDFD != 0 => return Err(Errno(EINVAL)),
        flags if flags & CLONE_THREAD != 0 && !is_persistent(stack) => thread,
        flags if flags == CLONE_VM | CLONE_VFORK => vfork,
        0 | CLONE_VFORK => fork,
        _ => {
            say(format_args!(
                "refused a clone that shares memory in a way that only --persist process supports"
            ));
            return Err(Errno(EINVAL));
        }
    };
    let on_side = || {
        // A child may read nothing on the caller's stack, which the parent goes on using.
        let (arguments, mut frame) = (std::hint::black_box(arguments), Frame::copy(call.context));
        make(call, &arguments, &mut frame)
    };
    // SAFETY: only this function uses the side stack, and no handler of the program runs meanwhile.
    unsafe { sys::on_stack(SIDE_STACK, on_side) }
}

fn thread(call: &Call<'_>, arguments: &Arguments, frame: &mut Frame) -> Outcome {
    let (local, threads) = (call.local, threads());
    let (seen, mask) = (local.release(), local.signals().mask());
    local.tracker().shed();
    world().with(|world| {
        let slot = threads.vacancy(world, !mask).ok_or(Errno(EAGAIN))?;
        let guard = world.guard_below(arguments.stack).unwrap_or_default();
        let admission = smv::admit(world, local, slot, arguments.stack, arguments.thread_pointer)?;
        // SAFETY: no contents change. The child maps working memory of its own.
        let inherit_pages = |advice| unsafe { mapping::advise(&WORKING, advice) };
        inherit_pages(MADV_DONTFORK)?;
        let outcome = deaf(|| {
            let pid = arguments.spawn(input(&threads.slot(slot).pid));
            if pid == Ok(0) {
                let _ = mapping::protect(&local.guard.take(), READ_WRITE);
                let _ = mapping::protect(&guard, PROT_NONE);
                arguments.dump_stack(&guard);
                if domains::host::close_inherited().is_err() {
                    stop(format_args!("cannot close the guarded pools for a new thread"));
                }
                let local = become_thread(slot, mask, seen);
                admission.enter(local);
                local.guard.replace(guard);
                local.clear_on_exit.set(arguments.place(CLONE_CHILD_CLEARTID));
                // Its id must be stored before it runs. The creator does that, and then unlocks.
                set_mask(!RESERVED);
                local.critical(|| state::world().with(|_| {}));
                frame.resume(0, admission.stack_pointer);
            }
            pid
        });
        inherit_pages(MADV_DOFORK)?;
        let pid = outcome.inspect_err(|_| admission.withdraw(world, local))?;
        call.write(arguments.place(CLONE_PARENT_SETTID), pid as i32)?;
        call.write(arguments.place(CLONE_CHILD_SETTID), pid as i32).and(Ok(pid))
    })
}

/// Makes this new process the thread in `slot`, which depends on region `seen`.
pub fn become_thread(slot: u32, mask: u64, seen: Key) -> &'static Local {
    sys::die_with(settings().pid);
    // SAFETY: whoever borrowed the creator's state never returns in this process.
    unsafe {
        renew(|local| local);
        renew(|local| local.signals());
        renew(|local| local.tracker());
        renew(|local| local.holdings());
        renew(|local| local.lazy());
        renew(|_| allocation::cache());
        renew(|local| local.smv());
    }
    let local = local();
    local.catch_up.set(Some(super::handler::catch_up));
    local.slot.set(Some(slot));
    local.pid.set(sys::pid());
    if let Err(Errno(errno)) = tracking::map_working(local).and_then(|_| sys::close_gate()) {
        stop(format_args!(
            "cannot start a thread (errno {errno}); the engine needs Linux 5.11 or later"
        ));
    }
    local.signals().inherit_mask(mask);
    local.acquire(seen);
    // Tokens may still hold notes of the slot's last thread, which this one's payments will stand for.
    local.acquire(threads().slot(slot).debt.last_payment());
    local
}

/// The child borrows volatile memory until it calls `exec`. It passes the gate too, since it uses
/// persistent memory and signal actions, but it is not a thread.
fn vfork(call: &Call<'_>, arguments: &Arguments, frame: &mut Frame) -> Outcome {
    let (local, actions) = (call.local, signal_table().actions.with(|actions| *actions));
    let outcome = deaf(|| {
        let pid = arguments.spawn(arguments.place(CLONE_PARENT_SETTID));
        if pid == Ok(0) {
            local.slot.set(None);
            local.pid.set(sys::pid());
            local.signals().own_actions.set(Some(actions));
            local.abandon();
            let _ = sys::close_gate();
            frame.resume(0, arguments.stack);
        }
        pid
    });
    outcome.iter().for_each(|&pid| _ = supervisor::ask(Request::Adopt(pid as i32)));
    // The child may have run over the gate's frames on the shared stack, so none is returned to.
    set_mask(!RESERVED);
    local.leave();
    frame.resume(outcome.map_or_else(|Errno(errno)| -i64::from(errno), |pid| pid as i64), 0)
}

fn fork(call: &Call<'_>, arguments: &Arguments, frame: &mut Frame) -> Outcome {
    tracking::fill_all();
    let (threads, copied) = (threads(), &gate_table().child_has_copied);
    let actions = signal_table().actions.with(|actions| *actions);
    let local = call.local;
    let spawn = |world: &mut Areas, frame: &mut Frame| {
        copied.store(0, Relaxed);
        let outcome = deaf(|| {
            let pid = arguments.spawn(0);
            if pid == Ok(0) {
                detach(local, world, &actions, arguments, frame);
            }
            pid
        });
        // The parent stands still until the child has its copy, or has died trying.
        while outcome.is_ok_and(|pid| copied.load(Acquire) == 0 && sys::kill(pid as i32, 0).is_ok())
        {
            futex::nap(copied, 0, Duration::from_millis(50));
        }
        outcome
    };
    // The child can ask nobody for what is unpublished, so the threads must stand still with no debt.
    let audit = Audit::begin();
    let outcome = loop {
        audit.collect();
        let outcome = world().with(|world| {
            threads.command(world, local, Order::Freeze);
            let outcome = audit.is_clear().then(|| spawn(world, frame));
            threads.command(world, local, Order::Pass);
            outcome
        });
        if let Some(outcome) = outcome {
            break outcome;
        }
    };
    audit.end();
    let pid = outcome?;
    supervisor::ask(Request::Adopt(pid as i32));
    call.write(arguments.place(CLONE_PARENT_SETTID), pid as i32).and(Ok(pid))
}

/// Makes this child an ordinary process, which can reach nothing of the run.
fn detach(
    local: &Local,
    world: &Areas,
    actions: &signal::Actions,
    arguments: &Arguments,
    frame: &mut Frame,
) -> ! {
    let files = [control().published_file.fd(), control().volatile_file.fd()];
    // SAFETY: this runs on the side stack, and the parent's threads are frozen.
    let copied = tracking::copy_for_child(local).and_then(|_| unsafe {
        volatile::copy_for_child(world).and_then(|_| smv::copy_for_child(local))
    });
    if let Err(Errno(errno)) = copied {
        stop(format_args!("cannot copy the program's memory for a forked child: errno {errno}"));
    }
    // SAFETY: the child has not gone on yet.
    unsafe { volatile::follow_in_child(world) };
    gate_table().child_has_copied.store(1, Release);
    futex::wake(&gate_table().child_has_copied, 1);
    enter_stage(Stage::Detached);
    signal::uninstall(actions, |_, _| true);
    // SAFETY: nothing uses the tables or the files from here on, and the places for the child's id
    // are those that the program gave.
    unsafe {
        let _ = mapping::replace(&SHARED_TABLES, READ_WRITE, PRIVATE, -1, 0);
        for fd in files.into_iter().filter(|_| arguments.flags & CLONE_FILES == 0) {
            let _ = sys::call(SYS_close, [fd as usize]);
        }
        let _ = sys::call(SYS_set_tid_address, [arguments.place(CLONE_CHILD_CLEARTID)]);
        if let Some(id) =
            std::ptr::with_exposed_provenance_mut::<i32>(arguments.place(CLONE_CHILD_SETTID))
                .as_mut()
        {
            *id = sys::pid();
        }
    }
    mapping::never_dump(&SHARED_TABLES);
    frame.context.mask = local.signals().mask();
    frame.context.stack = match local.signals().stack.get() {
        [_, _, 0] => [0, SS_DISABLE as usize, 0],
        stack => stack,
    };
    frame.resume(0, arguments.stack)
}
