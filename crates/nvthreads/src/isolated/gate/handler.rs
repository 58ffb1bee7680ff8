//! The engine's signal handler, and how it calls the program's.
//!
//! A handler of the program may unwind or jump out, so no frame here may need dropping.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use domains::fault::Fault;
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGTTIN, SIGTTOU};

use crate::isolated::signal::{Actions, signal_table};
use crate::isolated::state::{Local, local, threads};
use crate::isolated::{smv, tracking, volatile};
use crate::layout::{FAULT_STACK, SIDE_STACK, is_persistent};
use crate::os::signal::{
    Action, Context, DOORBELL, Info, RESERVED, bit, catchable, die_of, set_action, set_mask,
    set_stack,
};
use crate::os::{input, stop, sys};
use crate::settings::{Stage, settings, stage};

/// The signal of `pthread_cancel`.
const CANCEL: i32 = 32;
/// The `si_code` of a system call that the kernel handed to the gate.
const USER_DISPATCH: i32 = 2;

impl Action {
    /// What the kernel has to do for `signal` while this is the program's action.
    pub fn for_kernel(&self, signal: i32) -> Self {
        const SA_RESTORER: i32 = 0x0400_0000;
        // The terminal lets a background process in only if these are really ignored.
        if [SIGTTIN, SIGTTOU].contains(&signal) && self.handler == libc::SIG_IGN {
            return *self;
        }
        let (flags, mask) = match signal {
            SIGSYS => (libc::SA_NODEFER, 0),
            SIGSEGV => (libc::SA_NODEFER | libc::SA_ONSTACK, !RESERVED),
            _ => (0, !RESERVED),
        };
        let flags = u64::from((flags | libc::SA_SIGINFO | SA_RESTORER) as u32);
        Self { handler: on_signal as *const () as usize, flags, restorer: sys::restorer(), mask }
    }
}

/// Takes over every signal of this process, and returns the alternate stack that it had.
pub fn install(actions: &Actions) -> [usize; 3] {
    for signal in catchable() {
        // SAFETY: `on_signal` handles any signal.
        unsafe { set_action(signal, Some(&actions.0[signal as usize].for_kernel(signal))) };
    }
    // SAFETY: the range is kept for this.
    unsafe { set_stack([FAULT_STACK.start, 0, FAULT_STACK.len()]) }
}

extern "C-unwind" fn on_signal(signal: i32, info: &mut Info, context: &mut Context) {
    let local = local();
    if signal != SIGSEGV && smv::end_step(local, context, signal) {
        return;
    }
    if signal == SIGSYS && info.code == USER_DISPATCH {
        return super::pass(local, context);
    }
    local.signals().arrivals.store(local.signals().arrivals().wrapping_add(1), Relaxed);
    if signal == DOORBELL && info.mark == Info::DOORBELL {
        return answer_doorbell(local);
    }
    let synchronous =
        info.code > 0 && [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS].contains(&signal);
    if signal == SIGSEGV {
        let fault = Fault::of(&context.machine).filter(|_| synchronous);
        let resolve = |fault: Fault| match is_persistent(fault.address) {
            true => tracking::resolve(fault),
            false => smv::resolve(local, fault, context) || volatile::resolve(local, fault),
        };
        if fault.is_some_and(resolve) {
            return;
        }
        smv::end_step(local, context, signal);
    }
    if synchronous
        && signal == SIGSEGV
        && is_persistent(context.machine.gregs[libc::REG_RSP as usize] as usize)
    {
        refuse_persistent_stack();
    }
    if local.slot.get().is_some() && info.is_copy(local.pid.get()) {
        return;
    }
    if local.is_critical() && !synchronous && signal != SIGSEGV && signal != SIGSYS {
        if signal == DOORBELL {
            // glibc's own use of it. Blocking it would deafen the thread to orders.
            local.signals().from_glibc.set(Some(*info));
        } else {
            // It stays blocked and pending until the critical stretch ends.
            info.queue_here(local.pid.get());
            context.mask |= bit(signal);
        }
        return local.put_off.store(true, Relaxed);
    }
    if signal == DOORBELL && smv::is_on() {
        // glibc's handler works on a request that lies on the stack of the thread that made it.
        return local
            .critical(|| smv::with_all_open(local, || deliver(local, info, context, false)));
    }
    deliver(local, info, context, synchronous);
}

/// The kernel could not put a signal frame on a protected page.
#[cold]
fn refuse_persistent_stack() -> ! {
    stop(format_args!(
        "the program runs on a stack in persistent memory, as a coroutine with a stack from malloc does: \
         use --persist named or --persist process"
    ))
}

#[inline(never)]
fn answer_doorbell(local: &Local) {
    if let Some(slot) = local.slot() {
        threads().answer(slot, || smv::obey(local));
        threads().obey(local, slot, |key| local.signals().ask_refresh(key));
    }
    if local.is_critical() { local.put_off.store(true, Relaxed) } else { attend(local) }
}

/// Takes the program's action for a signal.
#[inline(never)]
fn deliver(local: &Local, info: &mut Info, context: &mut Context, synchronous: bool) {
    let (signal, mask) = (info.signal, local.signals().mask());
    let action = take_action(local, signal);
    let forced = synchronous && (action.handler == libc::SIG_IGN || mask & bit(signal) != 0);
    if action.handler == libc::SIG_DFL || forced {
        return act_by_default(local, signal);
    } else if action.handler == libc::SIG_IGN {
        return;
    }
    local.signals().handled.fetch_add(1, Relaxed);
    // Newer versions of glibc act on a cancellation when the call that it interrupted returns.
    if !action.has(libc::SA_RESTART) || signal == CANCEL {
        local.signals().unrestarted.fetch_add(1, Relaxed);
    }
    info.present(local);
    let own = if action.has(libc::SA_NODEFER) { 0 } else { bit(signal) };
    let accepts = local.slot().map_or(0, |slot| slot.accepts.load(Relaxed));
    local.note_mask(mask | action.mask | own);
    set_mask(local.signals().mask() & !RESERVED);
    type Handler = extern "C-unwind" fn(i32, &mut Info, &mut Context);
    // SAFETY: the program gave this as its handler. One that takes fewer arguments ignores the rest.
    unsafe { std::mem::transmute::<usize, Handler>(action.handler)(signal, info, context) };
    if stage() == Stage::Running {
        set_mask(!RESERVED);
        local.signals().mask.store(mask, Relaxed);
        local.accept(accepts);
    }
}

impl Info {
    /// Makes this what the program would have seen from a thread of its own.
    pub fn present(&mut self, local: &Local) {
        self.mark = 0;
        let from_process = [libc::SI_USER, libc::SI_TKILL].contains(&self.code);
        if from_process
            && local.slot.get().is_some()
            && threads().unreaped().any(|(pid, _)| pid == self.pid)
        {
            self.pid = settings().pid;
        }
    }
}

#[inline(never)]
fn take_action(local: &Local, signal: i32) -> Action {
    local.with_actions(|actions| {
        let action = actions.0[signal as usize];
        if action.has(libc::SA_RESETHAND) && action.handler != libc::SIG_IGN {
            actions.0[signal as usize] = Action::default();
        }
        action
    })
}

#[inline(never)]
fn act_by_default(local: &Local, signal: i32) {
    use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGURG, SIGWINCH};
    match signal {
        SIGCHLD | SIGCONT | SIGURG | SIGWINCH => {}
        SIGTSTP | SIGTTIN | SIGTTOU if local.slot.get().is_some() => {
            _ = sys::kill(settings().pid, signal)
        }
        _ => die_of(signal),
    }
}

/// Does what was put off during a critical stretch that has just ended.
#[cold]
#[inline(never)]
pub fn catch_up(local: &Local) {
    attend(local);
    // No handler of the program may run on the side stack, which is left by restoring a mask.
    if !SIDE_STACK.contains(&input(&local)) {
        set_mask(local.signals().mask() & !RESERVED);
    }
}

/// Does what the doorbell asks for and cannot do in a critical stretch.
fn attend(local: &Local) {
    local.put_off.store(false, Relaxed);
    local.enter();
    local.answer_creditors();
    // A child between `vfork` and `exec` may have inherited the flag, but the twins are its parent's.
    if local.signals().refresh_due.swap(false, Relaxed) && local.slot().is_some() {
        local.signals().refreshes.iter().for_each(|key| local.acquire(key.swap(0, Relaxed)));
    }
    if let Some(slot) = local.slot() {
        signal_table().pending.reconsider(local, slot.accepts.load(Relaxed));
    }
    local.leave();
    local.signals().from_glibc.take().inspect(|info| info.queue_here(local.pid.get()));
}
