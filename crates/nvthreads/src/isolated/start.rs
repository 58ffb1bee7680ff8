//! Starting the engine. The calling process becomes the supervisor, and the call returns in its first
//! child, which goes on as the program's first thread.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::keeper::Keeper;
use super::signal::{Actions, signal_table};
use super::state::{Local, control, local, ring, threads, world};
use super::supervisor::supervise;
use super::{gate, tracking, volatile};
use crate::commit::NONE;
use crate::layout::{
    ARENA, ENGINE, FRAMES, PRIVATE_TABLES, PUBLISHED, SHARED_TABLES, SIDE_STACK, TOP, WORKING,
};
use crate::options::Options;
use crate::os::mapping::{self, MemoryFile};
use crate::os::signal::{Action, RESERVED, set_action, set_mask};
use crate::os::{Errno, PRIVATE, READ_WRITE, SHARED, input, output, stop, sys};
use crate::relaunch::Relaunch;
use crate::settings::{Stage, enter_stage, settings, stage};

/// What guarded pools and spaces get from threads being processes.
const HOST: domains::host::Host = domains::host::Host {
    is_running: || stage() == Stage::Running,
    protect_here: |range, prot| Ok(mapping::protect(range, prot).map(drop)?),
};
const PAGER: pmo::pool::Pager = pmo::pool::Pager {
    copies: HOST.is_running,
    touched: |range| (HOST.is_running)().then(|| control().volatile_file.extents(range).collect()),
};

/// Exits with status 125 if the engine or the store cannot be had. The caller must be the only thread.
///
/// The options must name a store, and not the mode `process`. With no mode, the store waits for
/// [`open_store`].
pub fn start(options: Options, relaunch: Relaunch) {
    let mask = set_mask(u64::MAX);
    let file_size = getrlimit(Resource::Fsize);
    let prepared = reserve(file_size);
    prepared.unwrap_or_else(|cause| stop(format_args!("cannot start: {cause}")));
    domains::host::enter(HOST).unwrap_or_else(|cause| stop(format_args!("cannot start: {cause}")));
    PAGER.install();
    control().store_wanted.store(options.persist.is_some(), Relaxed);
    // SAFETY: the handler only sets a flag.
    unsafe { libc::atexit(note_exit) };
    let (actions, clear_on_exit) = (take_actions(), leave_kernel_areas());

    let first = &threads().slot(0).pid;
    let surveyed = world().with(|world| {
        threads().vacancy(world, !mask);
        volatile::survey(world)
    });
    let flags = libc::CLONE_FILES | libc::CLONE_FS | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
    match surveyed.and_then(|()| {
        // SAFETY: there is one thread, and the child continues with a copy of its memory.
        Ok(unsafe { sys::call(libc::SYS_clone, [flags as usize, 0, input(first)]) }?)
    }) {
        Ok(0) => {
            become_first_thread(&actions, mask, clear_on_exit, file_size);
            // The supervisor's copies are the ones in use.
            std::mem::forget((options, relaunch));
        }
        Ok(_) => {
            let _ = setrlimit(Resource::Fsize, file_size);
            // SAFETY: the first thread changes no area until it is told to go on.
            volatile::drop_unforked_files(unsafe { world().abandoned() });
            control().supervised.store(true, Release);
            control().opened.notify();
            supervise(Keeper::start(options), relaunch)
        }
        Err(cause) => stop(format_args!("cannot start: {cause}")),
    }
}

/// Whether the last run on the store ended without a clean exit.
pub fn crashed() -> bool {
    control().crashed.load(Relaxed)
}

pub fn has_store() -> bool {
    control().store_wanted.load(Relaxed)
}

/// Opens the store of a run that began without one. False unless the caller is the only thread.
pub fn open_store(local: &Local) -> bool {
    let alone = threads().live().nth(1).is_none();
    local.critical(|| {
        if alone {
            // The keeper has taken every region so far for kept.
            local.finish();
            control().store_wanted.store(true, SeqCst);
            ring().nudge();
            control().opened.wait(|| control().ready.load(Acquire));
            let mapped = tracking::map_working(local).map_err(io::Error::from);
            if let Err(cause) = mapped {
                stop(format_args!("cannot map the store: {cause}"));
            }
        }
    });
    alone
}

/// Reserves the engine's addresses, and maps what the supervisor shares.
fn reserve(file_size: Rlimit) -> io::Result<()> {
    let explain = |what: &'static str| {
        move |errno: Errno| io::Error::other(format!("{what}: {}", io::Error::from(errno)))
    };
    if file_size.maximum.is_some_and(|limit| limit < TOP as u64) {
        return Err(io::Error::other(
            "memory is kept in sparse files that are larger than the hard limit on file size allows (ulimit -f): File too large",
        ));
    }
    setrlimit(Resource::Fsize, Rlimit { current: file_size.maximum, ..file_size })?;
    let addresses =
        "cannot reserve addresses, as under ulimit -v, a sanitizer or vm.overcommit_memory=2";
    let control_file = || control().published_file.fd();
    // SAFETY: each range is replaced only after it was reserved.
    unsafe {
        for range in [ENGINE, ARENA] {
            mapping::reserve(&range, libc::PROT_NONE, PRIVATE).map_err(explain(addresses))?;
        }
        for shared in [FRAMES, SHARED_TABLES] {
            mapping::replace(&shared, READ_WRITE, SHARED, -1, 0).map_err(explain(addresses))?;
        }
        mapping::replace(&PRIVATE_TABLES, READ_WRITE, PRIVATE, -1, 0)
            .map_err(explain(addresses))?;
        let _ = mapping::advise(&PRIVATE_TABLES, libc::MADV_NOHUGEPAGE);
        let create = |file: &MemoryFile, name, size| {
            file.create(name, size).map_err(explain("memfd_create"))
        };
        create(&control().published_file, c"nvthreads-persistent", WORKING.len())?;
        create(&control().volatile_file, c"nvthreads-volatile", TOP)?;
        mapping::replace(&PUBLISHED, READ_WRITE, libc::MAP_SHARED, control_file(), 0)
            .map_err(explain(addresses))?;
    }
    [ENGINE, ARENA].iter().for_each(mapping::never_dump);
    Ok(())
}

/// Marks the coming exit as one that the program meant.
pub extern "C" fn note_exit() {
    control().exiting.store(true, Relaxed);
}

/// Moves the program's signal actions into the shared table.
fn take_actions() -> Actions {
    // SAFETY: this only asks, but for SIGCHLD, which the supervisor must not ignore.
    let actions = Actions(std::array::from_fn(|signal| unsafe {
        set_action(signal as i32, (signal as i32 == libc::SIGCHLD).then_some(&Action::default()))
    }));
    signal_table().actions.with(|shared| *shared = actions);
    actions
}

/// Ends the thread's restartable sequences, and returns the word that its end is to clear.
///
/// A cloned process would inherit the area, and the kernel would write two threads' state into it.
fn leave_kernel_areas() -> usize {
    const UNREGISTER: usize = 1;
    const SIGNATURE: usize = 0x5305_3053;
    let mut clear_on_exit = 0_usize;
    // SAFETY: the symbol is glibc's `ptrdiff_t`, and the kernel acts only on the area that it knows.
    unsafe {
        let offset: *mut c_void = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr());
        if let Some(&offset) = offset.cast::<isize>().as_ref() {
            let area = sys::thread_pointer().wrapping_add_signed(offset);
            let _ = [32, 64].iter().find(|&&size| {
                sys::call(libc::SYS_rseq, [area, size, UNREGISTER, SIGNATURE]).is_ok()
            });
        }
        let _ = sys::call(
            libc::SYS_prctl,
            [libc::PR_GET_TID_ADDRESS as usize, output(&mut clear_on_exit)],
        );
    }
    clear_on_exit
}

fn become_first_thread(actions: &Actions, mask: u64, clear_on_exit: usize, file_size: Rlimit) {
    sys::die_with(settings().pid);
    threads().first.store(sys::pid(), Relaxed);
    let shared = File::open("/proc/self/pagemap").and_then(|pagemap| {
        // SAFETY: this is the only thread, and nothing else is on the side stack.
        Ok(world().with(|world| unsafe {
            sys::on_stack(SIDE_STACK, || volatile::share(world, &pagemap))
        })?)
    });
    shared.unwrap_or_else(|cause| stop(format_args!("cannot share the program's memory: {cause}")));
    let _ = setrlimit(Resource::Fsize, file_size);
    control().opened.wait(|| {
        control().supervised.load(Acquire) && (control().ready.load(Acquire) || !has_store())
    });

    let stack = gate::install(actions);
    gate::become_thread(0, mask, NONE);
    let local = local();
    local.clear_on_exit.set(clear_on_exit);
    local.signals().stack.set(stack);
    enter_stage(Stage::Running);
    set_mask(mask & !RESERVED);
}
