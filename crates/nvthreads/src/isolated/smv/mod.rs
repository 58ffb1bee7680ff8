//! Secure memory views: which thread may touch which volatile memory.
//!
//! A *parcel* is a range of addresses that belongs to a domain, or is one thread's stack. Each thread is
//! a process, and protects each parcel as its view allows. Whoever changes a parcel or a
//! privilege waits until the threads concerned have followed.
//!
//! | Module | Its job |
//! |---|---|
//! | `tables` | domains, views, and the privileges between them |
//! | `parcels` | parcels, and keeping page tables true to them |
//! | `policy` | what the master does, and covering memory that exists already |
//! | `heap`, `span` | allocation in a domain |
//! | `life` | what a new thread or a forked child gets, and what a thread leaves |
//! | `fault`, `step`, `report` | violations, and accesses that a page's protection cannot express |
//!
//! Locks are taken in this order: a domain's heap, the world, the parcels.

mod fault;
pub mod heap;
mod life;
mod parcels;
mod policy;
mod report;
mod span;
mod step;
mod tables;

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

pub use fault::{admit_buffer, explain_bad_address, may_access, resolve};
pub use life::{Intent, admit, copy_for_child, depart};
pub use parcels::{is_in_parcel, may_write, obey, with_all_open};
pub use policy::*;
pub use step::end_step;

use super::state::Local;
use crate::layout::{self, DOMAINS, table};

pub const READ: u32 = 1;
pub const WRITE: u32 = 2;
pub const EXECUTE: u32 = 4;
pub const ALLOCATE: u32 = 8;
pub const ALL: u32 = READ | WRITE | EXECUTE | ALLOCATE;

/// The domain of the program's globals and of the master's stack and heap, unless all may use those.
pub const GLOBAL: u32 = 0;
/// The view of a thread that reaches no domain.
pub const NO_VIEW: u32 = 0;
/// The master's view.
const MASTER: u32 = u32::MAX;

/// Why a call changed nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("smv_main_init has not been called")]
    NotInitialized,
    #[error("only the thread that called smv_main_init may do this")]
    NotMaster,
    #[error("only the thread that called smv_main_init may start a thread in another view")]
    OtherView,
    #[error("there is no domain {}: it was never created, or was killed", *.0 as i32)]
    UnknownDomain(u32),
    #[error("there is no view {}: it was never created, or was killed", *.0 as i32)]
    UnknownView(u32),
    #[error("{0:#x} is no combination of MEMDOM_READ, _WRITE, _EXECUTE and _ALLOCATE")]
    BadPrivileges(u32),
    #[error("this thread may not allocate or free in domain {0}")]
    MayNotAllocate(u32),
    #[error("{0:#x} is not a block of any domain, or is already free")]
    NotABlock(usize),
    #[error("domain {0} cannot be killed while it covers memory of the program's own")]
    InUse(u32),
    #[error("the range at {0:#x} is not whole pages of writable memory outside any domain")]
    BadRange(usize),
    #[error("a program can have at most {most} {0} at once", most = tables::MOST - 1)]
    TooMany(&'static str),
    #[error("the addresses for domains are used up")]
    Full,
}

impl Refusal {
    pub fn errno(self) -> i32 {
        match self {
            Self::NotInitialized | Self::NotMaster | Self::OtherView => libc::EPERM,
            Self::MayNotAllocate(_) => libc::EACCES,
            Self::InUse(_) => libc::EBUSY,
            Self::TooMany(_) => libc::ENOSPC,
            Self::Full => libc::ENOMEM,
            _ => libc::EINVAL,
        }
    }
}

/// Where a thread's `malloc` allocates.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    Ordinary,
    /// A domain of the thread's own, which is made when it is first needed.
    Own,
    Domain(u32),
}

/// What each thread has for itself.
#[derive(Default)]
pub struct State {
    /// Its slot. A child of `vfork` keeps this, and so its parent's privileges.
    thread: Cell<u32>,
    pub target: Cell<Target>,
    /// The target while the program names none.
    home: Cell<Target>,
    /// What the next thread that it starts is to be.
    pub intent: Cell<Intent>,
    /// The start and end of its stack, if that is private.
    stack: Cell<Option<(usize, usize)>>,
    /// The library itself is at work, and may reach everything.
    trusted: Cell<bool>,
    /// It runs the program's exit handlers, which use globals.
    pub exiting: Cell<bool>,
    /// The other thread's domain in which it was last listed as freeing.
    last_freed: Cell<u32>,
    step: step::Step,
}

impl Local {
    table!(pub fn smv(&self) -> State = layout::PRIVILEGES);
}

/// The program's global variables.
pub struct Globals {
    pub pages: Vec<Range<usize>>,
    /// The bytes in those pages that libc and the loader use in every thread, in order, each with
    /// the privileges that all threads have on it.
    pub exempt: Vec<(Range<usize>, u32)>,
}

/// Set if the globals are in [`GLOBAL`].
static GLOBALS: OnceLock<Globals> = OnceLock::new();

/// What is fixed when views are turned on.
pub struct Setup {
    /// An address in the first thread's stack, below all that other threads may need.
    pub first_stack: usize,
    /// Accesses to others' stacks, and to their own domains, are listed and allowed.
    pub list_stacks: bool,
    pub list_heaps: bool,
    /// Names the object that holds the code at an address, and gives its base. Safe in a handler.
    pub locate: fn(usize) -> Option<(&'static std::ffi::CStr, usize)>,
}

static SETUP: OnceLock<Setup> = OnceLock::new();

/// Whether there are views in this run.
#[inline]
pub fn is_on() -> bool {
    SETUP.get().is_some()
}

fn setup() -> &'static Setup {
    SETUP.get().expect("views are on")
}

/// Whether `address` is where domains allocate.
#[inline(always)]
pub fn holds(address: usize) -> bool {
    DOMAINS.contains(&address) && is_on()
}
