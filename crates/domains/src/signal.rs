//! Standing between the kernel and the program's signal handlers.
//!
//! SIGSEGV always comes here first, to be resolved or reported. With protection keys, all handled
//! signals do: the kernel starts a handler with every key denied, which a jump out of it would
//! leave so, and on its return restores rights that the thread may have lost meanwhile.
//!
//! Nothing in a handler here allocates or takes an ordinary lock. The program's handler may unwind
//! or jump out, so no frame may need dropping while it runs.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use std::{mem, ptr};

use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGSEGV};

use crate::context::{Context, Handler, bit, set_mask};
use crate::fault::Fault;
use crate::keys::register::Frame;
use crate::{keys, registry, violation};

unsafe extern "C" {
    /// glibc's own `sigaction`, which nobody interposes.
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

/// What the program asked for, for a signal that comes here.
struct Action {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

static ACTIONS: [Action; 65] = [const {
    Action { handler: AtomicUsize::new(0), flags: AtomicI32::new(0), mask: AtomicU64::new(0) }
}; _];
/// Whether SIGSEGV comes here, and whether all handled signals do.
static TAKEN: [AtomicBool; 2] = [const { AtomicBool::new(false) }; _];

thread_local! {
    /// The address of a violation from which the program's handler has just returned.
    static RETURNED_TO: Cell<usize> = const { Cell::new(0) };
}

/// The part of a signal set that the kernel uses.
fn bits(set: &mut libc::sigset_t) -> &mut u64 {
    // SAFETY: a signal set is an array of words.
    unsafe { &mut *ptr::from_mut(set).cast() }
}

pub fn plain_action(handler: usize, flags: c_int, mask: u64) -> libc::sigaction {
    // SAFETY: all zeros is the default action.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    (action.sa_sigaction, action.sa_flags, *bits(&mut action.sa_mask)) = (handler, flags, mask);
    action
}

pub fn is_taken_over() -> bool {
    TAKEN[0].load(SeqCst)
}

/// Steps in front of the handler of SIGSEGV, and with `all`, of every other that there is.
pub fn take_over(all: bool) {
    let _one_at_a_time = registry::lock();
    for (taken, signals) in TAKEN.iter().zip([SIGSEGV..=SIGSEGV, 1..=64]).take(1 + usize::from(all))
    {
        if !taken.swap(true, SeqCst) {
            for signal in signals {
                let old = exchange(signal, None);
                old.filter(|old| wrapped(signal, old).is_some())
                    .map(|old| exchange(signal, Some(&old)));
            }
        }
    }
}

/// What the kernel gets in place of `action`, if the signal is to come here.
fn wrapped(signal: c_int, action: &libc::sigaction) -> Option<libc::sigaction> {
    let (mut action, ours) = (*action, on_signal as Handler as usize);
    let handled = ![SIG_DFL, SIG_IGN].contains(&action.sa_sigaction);
    if signal == SIGSEGV && is_taken_over() {
        let flags = if handled { action.sa_flags } else { SA_ONSTACK };
        return Some(plain_action(ours, flags & !(SA_RESETHAND | SA_NODEFER) | SA_SIGINFO, !0));
    }
    // The handler may touch an open domain that has lost its key.
    let mask = *bits(&mut action.sa_mask) & !bit(SIGSEGV);
    (handled && TAKEN[1].load(SeqCst))
        .then(|| plain_action(ours, action.sa_flags | SA_SIGINFO, mask))
}

/// `sigaction`, as the program is to see it. `None` leaves the cause in `errno`.
pub fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    let stored = ACTIONS.get(signal as usize);
    let before = stored.map(Action::load);
    let ours = new
        .zip(stored)
        .and_then(|(new, stored)| wrapped(signal, new).inspect(|_| stored.store(*new)));
    let mut old = plain_action(SIG_DFL, 0, 0);
    // SAFETY: the handler is the program's, or ours, which handles any signal.
    if unsafe {
        __sigaction(signal, ours.as_ref().or(new).map_or(ptr::null(), |new| new), &mut old)
    } != 0
    {
        return None;
    }
    before.filter(|_| old.sa_sigaction == on_signal as Handler as usize).or(Some(old))
}

impl Action {
    fn load(&self) -> libc::sigaction {
        plain_action(self.handler.load(SeqCst), self.flags.load(Relaxed), self.mask.load(Relaxed))
    }

    fn store(&self, mut action: libc::sigaction) {
        // Code that asked the kernel directly has our handler, and hands it back to restore it.
        if action.sa_sigaction != on_signal as Handler as usize {
            self.flags.store(action.sa_flags, Relaxed);
            self.mask.store(*bits(&mut action.sa_mask), Relaxed);
            self.handler.store(action.sa_sigaction, SeqCst);
        }
    }
}

/// Runs `work`, whose system calls must not show in the interrupted code's `errno`.
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: libc returns the address of this thread's errno.
    unsafe {
        let errno = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = errno;
        result
    }
}

extern "C-unwind" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut Context) {
    let action = &ACTIONS[signal as usize];
    let (handler, mut violated) = (action.handler.load(SeqCst), None);
    if signal == SIGSEGV {
        // SAFETY: the kernel passed these, and the program's handler does not have them yet.
        let (code, context) = unsafe { ((*info).si_code, &mut *context) };
        match keeping_errno(|| examine(code, context, handler)) {
            Verdict::Resolved => return,
            Verdict::Violation(address) => violated = Some(address),
            Verdict::Foreign if handler == SIG_IGN && code <= 0 => return,
            Verdict::Foreign => {}
        }
        if [SIG_DFL, SIG_IGN].contains(&handler) {
            return die();
        }
        let flags = action.flags.load(Relaxed);
        if flags & SA_RESETHAND != 0 {
            action.handler.store(SIG_DFL, SeqCst);
        }
        let own = if flags & SA_NODEFER == 0 { bit(SIGSEGV) } else { 0 };
        set_mask((context.mask | action.mask.load(Relaxed) | own) & !bit(keys::DOORBELL));
    }
    keys::refresh();
    // SAFETY: the program gave this as its handler. One that takes fewer arguments ignores the rest.
    unsafe { mem::transmute::<usize, Handler>(handler)(signal, info, context) };
    violated.inspect(|&address| RETURNED_TO.set(address));
    if keys::are_in_use() {
        // From here to the return, nothing may take a key without this frame knowing.
        set_mask(!0);
        // SAFETY: the program's handler is done with the context.
        keys::refresh_frame(Frame::of(unsafe { &mut *context }));
    }
}

enum Verdict {
    /// The thread had the right, and the access will now succeed.
    Resolved,
    Violation(usize),
    /// It has nothing to do with domains.
    Foreign,
}

#[inline(never)]
fn examine(code: c_int, context: &mut Context, handler: usize) -> Verdict {
    let fault = Fault::of(&context.machine).filter(|_| code > 0);
    let Some((fault, (domain, _))) = fault.and_then(|fault| {
        Some((fault, registry::live().find(|(_, slot)| slot.range().contains(&fault.address))?))
    }) else {
        return Verdict::Foreign;
    };
    if keys::resolve(domain, fault, code, context) {
        return Verdict::Resolved;
    }
    // Many handlers end the program by restoring the default action and faulting again.
    if RETURNED_TO.take() != fault.address || handler != SIG_DFL {
        violation::report(fault, domain);
    }
    Verdict::Violation(fault.address)
}

/// Ends the program by SIGSEGV as this handler returns, so that a core dump shows the access.
#[inline(never)]
fn die() {
    // SAFETY: the default action needs no handler, and the signal is blocked for now.
    unsafe {
        __sigaction(SIGSEGV, &plain_action(SIG_DFL, 0, 0), ptr::null_mut());
        libc::raise(SIGSEGV);
    }
}
