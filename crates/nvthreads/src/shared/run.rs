//! The start and the end of a run, and its checkpoints.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use super::committer::{Committer, Request, Requests, fail};
use super::thread::{self, Thread, current};
use crate::layout::{ENGINE, SHARED_TABLES, TOKENS, TOP, WORKING, overlap};
use crate::opening;
use crate::options::Options;
use crate::os::signal::{DOORBELL, bit, set_mask};
use crate::os::{PRIVATE, READ_WRITE, mapping, native, say, stop, sys};
use crate::relaunch::Relaunch;
use crate::settings::{End, Stage, enter_stage, settings, stage};
use crate::wait::{Notifier, prepare_fences};
use crate::writer::Work;

/// glibc has every thread take this signal when one changes the process's identity.
const ALL_BUT_GLIBCS: u64 = !bit(DOORBELL);

// SAFETY: all zeros is an empty mailbox.
static REQUESTS: Requests = unsafe { std::mem::zeroed() };
// SAFETY: all zeros is its initial state.
static OPENED: Notifier = unsafe { std::mem::zeroed() };
/// Set once the store is open.
static CRASHED: OnceLock<bool> = OnceLock::new();
static RELAUNCH: OnceLock<Relaunch> = OnceLock::new();

/// Exits with status 125 if the engine or the store cannot be had. The caller must be the only thread.
pub fn start(options: Options, relaunch: Relaunch) {
    prepare_fences();
    let prepared = reserve().and_then(|()| thread::turn_on());
    prepared.unwrap_or_else(|cause| stop(format_args!("cannot start: {cause}")));
    RELAUNCH.get_or_init(|| relaunch);
    let volatile = volatile_ranges();
    spawn(Box::new(move || {
        let open = || {
            opening::take_own_descriptors()?;
            let mut store = opening::open(&options, &volatile)?;
            // Persistent memory is read from what is committed.
            store.commit(0)?;
            Ok::<_, pmo::Error>((store.crashed(), Committer::new(store, spawn)?))
        };
        let (crashed, committer) = open().unwrap_or_else(|cause| stop(format_args!("{cause}")));
        CRASHED.get_or_init(|| crashed);
        OPENED.notify();
        committer.run(&REQUESTS)
    }));
    OPENED.wait(|| CRASHED.get().is_some());
    enter_stage(Stage::Shared);
}

fn reserve() -> io::Result<()> {
    let explain = |errno| {
        let addresses =
            "cannot reserve addresses, as under ulimit -v, a sanitizer or vm.overcommit_memory=2";
        io::Error::other(format!("{addresses}: {}", io::Error::from(errno)))
    };
    mapping::reserve(&ENGINE, libc::PROT_NONE, PRIVATE).map_err(explain)?;
    for range in [WORKING, SHARED_TABLES, TOKENS] {
        mapping::protect(&range, READ_WRITE).map_err(explain)?;
    }
    mapping::never_dump(&ENGINE);
    // SAFETY: no contents change.
    let _ = unsafe { mapping::advise(&ENGINE, libc::MADV_NOHUGEPAGE) };
    Ok(())
}

/// Where the program's volatile memory is now.
fn volatile_ranges() -> Vec<Range<u64>> {
    let maps = procfs::process::Process::myself().and_then(|process| process.maps());
    let ranges =
        maps.into_iter().flatten().map(|map| map.address.0 as usize..map.address.1 as usize);
    opening::close_gaps(ranges.filter(|range| range.end <= TOP && !overlap(range, &ENGINE)))
}

/// Starts a thread of the engine, which takes none of the program's signals.
fn spawn(work: Work) {
    let run = move || match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Err(error)) => fail(&error),
        Err(_) => fail(&"the keeper has a bug"),
    };
    let mask = set_mask(ALL_BUT_GLIBCS);
    native::Thread::spawn(Box::new(run))
        .map_or_else(|cause| stop(format_args!("cannot start the keeper: {cause}")), drop);
    set_mask(mask);
    // After `pthread_exit` in `main`, glibc exits when this count reaches zero. The engine's
    // threads never end, so they must not be in it.
    // SAFETY: the symbol is an `unsigned` that glibc changes atomically.
    unsafe {
        let count = libc::dlsym(libc::RTLD_DEFAULT, c"__nptl_nthreads".as_ptr());
        count.cast::<AtomicU32>().as_ref().map(|count| count.fetch_sub(1, SeqCst));
    }
}

/// Has `exit` end the run. Handlers that are registered later run before that.
pub fn end_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        end(status & 0xff == 0 || is_owner() && !settings().explicit);
    }
    // SAFETY: the handler may run at any exit.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}

/// Whether the last run on the store ended without a clean exit.
pub fn crashed() -> bool {
    CRASHED.get() == Some(&true)
}

/// Whether this process has a store under this engine. A child of `vfork` only seems to.
pub fn is_owner() -> bool {
    stage() == Stage::Shared && sys::pid() == settings().pid
}

/// A handler must not ask while its thread does.
fn ask(request: Request) -> bool {
    let mask = set_mask(ALL_BUT_GLIBCS);
    let answer = REQUESTS.ask(request, || {});
    set_mask(mask);
    answer
}

/// Commits and waits for stable storage, or says why not.
pub fn checkpoint(thread: &Thread) -> Result<(), &'static str> {
    if thread.holds_locks() {
        thread.wants_checkpoint.set(true);
        return Err("the thread holds a lock; its outermost unlock will");
    }
    ask(Request::Checkpoint).then_some(()).ok_or("other threads hold locks, as they have for 10 s")
}

/// After an unlock: makes the checkpoint that was asked for inside the section.
#[inline(always)]
pub fn settle(thread: &Thread) {
    if thread.wants_checkpoint.get() && !thread.holds_locks() {
        thread.wants_checkpoint.set(false);
        if let Err(cause) = checkpoint(thread) {
            say(format_args!("a checkpoint cannot commit while {cause}"));
        }
    }
}

/// Closes the store as the program exits. Unless that is `orderly`, it counts as a crash.
pub fn end(orderly: bool) {
    close(if orderly { End::Clean } else { End::Crash });
}

fn close(end: End) {
    match current().filter(|_| is_owner()) {
        // No moment without a lock can come any more.
        Some(thread) if thread.holds_locks() => say(format_args!(
            "the program ended inside a section, so its changes since the last commit are not kept"
        )),
        Some(_) => _ = ask(Request::End(end)),
        None => {}
    }
}

/// Closes the store, and returns the environment with which the program at `path` opens it again.
pub fn exec(path: &[u8], environment: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let environment =
        RELAUNCH.get().expect("the engine has started").environment(path, environment);
    close(End::Exec);
    environment
}
