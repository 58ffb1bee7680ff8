//! Telling of violations, and of sharing that is only listed. Nothing here allocates.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fmt::{self, Display};
use std::sync::atomic::Ordering::Relaxed;

use domains::Violation;
use domains::fault::Fault;

use super::parcels::Holder;
use super::tables::{member, tables};
use super::{GLOBAL, MASTER, NO_VIEW, setup};
use crate::isolated::state::{Local, program_id, threads};
use crate::os::{output, say, sys};

pub const IN_CALL: &str = ", in a system call";

pub fn violation(local: &Local, fault: Fault, domain: &dyn Display, code: &Code) {
    let Thread { id: thread, name, view } = Thread::of(local);
    let violation = Violation { fault, thread, thread_name: &name, view: Some(&view), domain };
    say(format_args!("{violation}{code}"));
}

/// The kernel does not say what kind of access it tried.
pub fn failed_call(local: &Local, holder: Holder, address: usize) {
    let thread = Thread::of(local);
    say(format_args!("violation: {thread} may not use domain {holder} at {address:#x}{IN_CALL}"));
}

pub fn list(
    local: &Local,
    holder: Holder,
    verb: impl Display,
    address: usize,
    place: &dyn Display,
) {
    let thread = Thread::of(local);
    say(format_args!("sharing: {thread} needs to {verb} domain {holder} at {address:#x}{place}"));
}

/// Lists a thread's freeing in another's domain, once for each run of such calls.
pub fn list_free(local: &Local, domain: u32, address: usize) {
    if local.smv().last_freed.replace(domain) != domain {
        list(local, Holder::Domain(domain), "free in", address, &"");
    }
}

struct Thread {
    id: i32,
    name: [u8; 16],
    view: View,
}

impl Thread {
    fn of(local: &Local) -> Self {
        let mut name = [0; 16];
        // SAFETY: the kernel writes at most 16 bytes.
        let _ =
            unsafe { sys::call(libc::SYS_prctl, [libc::PR_GET_NAME as usize, output(&mut name)]) };
        Self { id: program_id(local.pid.get()), name, view: View(member(local).view()) }
    }
}

impl Display for Thread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = CStr::from_bytes_until_nul(&self.name).unwrap_or_default();
        write!(out, "thread {} {name:?} in view {}", self.id, self.view)
    }
}

struct View(u32);

impl Display for View {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            MASTER => out.write_str("master"),
            NO_VIEW => out.write_str("none"),
            view => write!(out, "{view}"),
        }
    }
}

/// What follows the word "domain".
impl Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Domain(GLOBAL) => out.write_str("0 (global)"),
            Self::Domain(id) => match tables().domain_at(id).maker.load(Relaxed) {
                0 => write!(out, "{id}"),
                maker => write!(out, "{id} (the heap of thread {maker})"),
            },
            Self::Stack(thread, _) => {
                let pid = threads().slot(thread).pid.load(Relaxed);
                write!(out, "stack (of thread {})", program_id(pid))
            }
            Self::Leaving(_) => out.write_str("none"),
        }
    }
}

/// The address of an instruction, shown as `addr2line` takes it.
pub struct Code(pub usize);

impl Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((object, base)) = (setup().locate)(self.0) else {
            return write!(out, ", from {:#x}", self.0);
        };
        out.write_str(", from ")?;
        object.to_bytes().utf8_chunks().try_for_each(|chunk| out.write_str(chunk.valid()))?;
        write!(out, "+{:#x}", self.0 - base)
    }
}
