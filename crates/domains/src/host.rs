//! For a runtime whose threads are processes that share their memory.
//!
//! There, each thread has page tables of its own, so rights are per thread on any CPU. The runtime
//! repeats an ordinary `mprotect` in every thread, and offers one that it does not repeat.

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use crate::{Backend, Error, Result, registry};

static HOST: OnceLock<Host> = OnceLock::new();

/// What such a runtime provides.
#[derive(Clone, Copy)]
pub struct Host {
    /// Whether threads are processes now. In a forked child they may no longer be.
    pub is_running: fn() -> bool,
    /// `mprotect` for the calling thread alone.
    pub protect_here: fn(&Range<usize>, i32) -> io::Result<()>,
}

/// Announces a runtime that is about to start. It is refused while a domain uses protection keys,
/// which the runtime would drop as it remaps memory.
pub fn enter(host: Host) -> Result<()> {
    if registry::live().any(|(_, slot)| slot.backend() == Backend::Keys) {
        let why = "a guarded pool or domain uses protection keys; make it after this call instead";
        return Err(Error::new(libc::EBUSY, why));
    }
    HOST.get_or_init(|| host);
    Ok(())
}

/// The runtime, if threads are its processes.
pub fn running() -> Option<&'static Host> {
    HOST.get().filter(|host| (host.is_running)())
}

/// Closes what a new thread's creator had open. Call it in that thread, before it runs the program
/// or repeats another thread's change of the address space. It neither allocates nor locks.
pub fn close_inherited() -> io::Result<()> {
    let Some(host) = HOST.get() else { return Ok(()) };
    registry::live()
        .filter(|(_, slot)| slot.backend() == Backend::Processes)
        .try_for_each(|(_, slot)| (host.protect_here)(&slot.range(), libc::PROT_NONE))
}
