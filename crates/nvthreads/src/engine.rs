//! Whichever engine runs the calling thread.

use std::ffi::OsString;
use std::io;

use pmo::heap::{Fault, Name, Object};

use crate::heap::{self, Plain, Thread};
use crate::isolated::state::{self, Local};
use crate::options::{Options, Threads};
use crate::os::stop;
use crate::relaunch::Relaunch;
use crate::settings::{MOST_FILES, Settings};
use crate::{isolated, shared};

/// Exits with status 125 if the engine or the store cannot be had. The caller must be the only
/// thread, and the options must name a store. `library` is the preloaded file.
pub fn start(mut options: Options, is_c: bool, library: Option<OsString>) {
    make_absolute(&mut options).unwrap_or_else(|cause| stop(format_args!("cannot start: {cause}")));
    Settings::fix(&options, is_c);
    let relaunch = Relaunch { variables: options.to_env(), library };
    match options.threads.unwrap_or_default() {
        Threads::Isolated => isolated::start(options, relaunch),
        Threads::Shared => shared::start(options, relaunch),
    }
}

/// The program may change its directory.
fn make_absolute(options: &mut Options) -> io::Result<()> {
    for path in options.store.iter_mut().chain(&mut options.trace).chain(&mut options.files) {
        *path = std::path::absolute(&*path)?;
    }
    // Two names of one file would give it two places in memory.
    for path in &mut options.files {
        *path = std::fs::canonicalize(&*path).unwrap_or_else(|_| path.clone());
    }
    options.files.sort();
    options.files.dedup();
    if options.files.len() > MOST_FILES {
        return Err(io::Error::other(format!(
            "--file can be given for at most {MOST_FILES} files"
        )));
    }
    Ok(())
}

/// A thread that has just been joined may take a moment to be gone.
pub fn is_only_thread() -> bool {
    let alone = || std::fs::read_dir("/proc/self/task").is_ok_and(|tasks| tasks.count() == 1);
    (0..20).any(|attempt| {
        std::thread::sleep(std::time::Duration::from_millis(attempt));
        alone()
    })
}

#[derive(Clone, Copy)]
pub enum Caller {
    Isolated(&'static Local),
    Shared(&'static shared::Thread),
}

/// `None` while no engine runs, and in a forked child.
#[inline(always)]
pub fn caller() -> Option<Caller> {
    state::current().map(Caller::Isolated).or_else(|| shared::current().map(Caller::Shared))
}

/// Calls a function of the heap with the thread, of either type, as its first argument.
macro_rules! on_heap {
    ($caller:expr, $function:ident($($argument:expr),*)) => {
        match $caller {
            Caller::Isolated(local) => heap::$function(local, $($argument),*),
            Caller::Shared(thread) => thread.inside(|| heap::$function(thread, $($argument),*)),
        }
    };
}

/// The live object that starts at `address`.
#[inline]
pub fn object_at(address: usize) -> Result<Object, Fault> {
    match state::current() {
        Some(local) => heap::object_at(&local.memory(), address),
        None => heap::object_at(&Plain, address),
    }
}

impl Caller {
    #[inline]
    pub fn allocate(self, size: usize, align: usize, zeroed: bool) -> Result<Object, Fault> {
        on_heap!(self, allocate(size, align, zeroed))
    }

    #[inline]
    pub fn free(self, object: &Object) -> Result<(), Fault> {
        on_heap!(self, free(object))
    }

    pub fn resize(self, object: &Object, size: usize) -> Result<Object, Fault> {
        on_heap!(self, resize(object, size))
    }

    pub fn find(self, name: &[u8]) -> Result<Option<Name>, Fault> {
        on_heap!(self, find(name))
    }

    pub fn named(self, name: &[u8], size: usize, align: usize, layout: u64) -> Result<Name, Fault> {
        on_heap!(self, named(name, size, align, layout))
    }

    /// Whether the last run on the store ended without a clean exit.
    pub fn crashed(self) -> bool {
        match self {
            Self::Isolated(_) => isolated::crashed(),
            Self::Shared(_) => shared::crashed(),
        }
    }

    /// Commits and waits for stable storage. The error follows the words "cannot commit while".
    pub fn checkpoint(self) -> Result<(), &'static str> {
        match self {
            Self::Isolated(local) => local.checkpoint(),
            Self::Shared(thread) => shared::checkpoint(thread),
        }
    }
}

/// Runs `attempt`, which takes a lock and returns as a pthread function does.
#[inline(always)]
pub fn locking(attempt: impl FnOnce() -> i32) -> i32 {
    let Some(thread) = shared::current() else { return attempt() };
    thread.enter();
    let result = attempt();
    match result {
        0 => {}
        libc::EOWNERDEAD => thread.inherit(),
        _ => thread.turn_back(),
    }
    result
}

/// A lock other than a mutex of glibc's was let go. Waits for stable storage if that was asked for.
#[inline(always)]
pub fn unlocked() {
    shared::current().inspect(|thread| thread.leave());
    settle();
}

/// After any synchronization: waits for stable storage if a commit has to.
#[inline(always)]
pub fn settle() {
    match caller() {
        Some(Caller::Isolated(local)) => local.settle(),
        Some(Caller::Shared(thread)) => shared::settle(thread),
        None => {}
    }
}
