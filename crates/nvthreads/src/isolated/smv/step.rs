//! Letting one instruction through, where a page's protection cannot say what is allowed: writing or
//! executing without reading, and the few bytes among the globals that all threads need.
//!
//! The page is opened, the processor traps after the instruction, and the page is closed again. No
//! other signal is taken in between, the doorbell included.

use std::cell::Cell;
use std::ops::Range;

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

use super::parcels::{follow, with_parcels};
use crate::isolated::state::Local;
use crate::os::signal::{Context, bit, set_mask};

const TRAP_FLAG: i64 = 1 << 8;
const FLAGS: usize = libc::REG_EFL as usize;
/// The signals that the instruction itself may raise.
const FAULTS: u64 =
    bit(SIGTRAP) | bit(SIGSEGV) | bit(SIGSYS) | bit(SIGBUS) | bit(SIGFPE) | bit(SIGILL);

/// During a step: the start and end of the opened pages, and the signal mask from before.
#[derive(Default)]
pub struct Step(Cell<Option<(usize, usize, u64)>>);

/// `page` has been opened for the instruction that `context` is about to repeat.
pub(super) fn begin(local: &Local, context: &mut Context, page: Range<usize>) {
    let step = &local.smv().step.0;
    let (start, end, mask) = step.get().unwrap_or((page.start, page.end, context.mask));
    step.set(Some((start.min(page.start), end.max(page.end), mask)));
    context.machine.gregs[FLAGS] |= TRAP_FLAG;
    context.mask = !FAULTS;
}

/// Ends the step, if `signal` has interrupted one. True if it is only that step's trap.
#[inline]
pub fn end_step(local: &Local, context: &mut Context, signal: i32) -> bool {
    context.machine.gregs[FLAGS] & TRAP_FLAG != 0 && close(local, context, signal)
}

#[cold]
fn close(local: &Local, context: &mut Context, signal: i32) -> bool {
    let Some((start, end, mask)) = local.smv().step.0.take() else { return false };
    with_parcels(|areas| follow(areas, local, &(start..end), |_| true));
    context.machine.gregs[FLAGS] &= !TRAP_FLAG;
    context.mask = mask;
    if signal != SIGTRAP {
        // This handler has inherited the step's mask, and may run for long.
        set_mask(mask);
    }
    signal == SIGTRAP
}
