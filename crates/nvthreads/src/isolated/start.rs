//! Starting the engine. The calling process becomes the supervisor, and the call returns in its first
//! child, which goes on as the program's first thread.

#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::files::MOST_FILES;
use super::keeper::Keeper;
use super::layout::{
    self, ARENA, ENGINE, FRAMES, PRIVATE_TABLES, SHARED_TABLES, SHARED_VIEW, SIDE_STACK, TOP, VIEW,
    control,
};
use super::local::{Local, Stage, enter_stage, stage};
use super::mapping::{self, PRIVATE, READ_WRITE, SHARED};
use super::report::stop;
use super::signal::{self, Action, Actions, RESERVED, set_mask};
use super::supervisor::{Relaunch, supervise};
use super::sys::{self, Errno, input, output};
use super::{SETTINGS, Settings, gate, view, volatile};
use crate::commit::NONE;
use crate::options::{Commit, Options, Persist, SyncPolicy};

/// What guarded pools and spaces get from threads being processes.
const HOST: domains::host::Host = domains::host::Host {
    is_running: || stage() == Stage::Running,
    protect_here: |range, prot| Ok(mapping::protect(range, prot).map(drop)?),
    touched: |range| control().volatile_file.extents(range).collect(),
};

/// Exits with status 125 if the engine or the store cannot be had. The caller must be the only thread.
///
/// The options must name a store, and not the mode `process`. With no mode, the store waits for
/// [`open_store`]. `library` is the preloaded file.
pub fn start(mut options: Options, library: Option<std::ffi::OsString>) {
    let mask = set_mask(u64::MAX);
    let file_size = getrlimit(Resource::Fsize);
    let prepared = make_absolute(&mut options).and_then(|()| reserve(file_size));
    prepared.unwrap_or_else(|cause| stop(format_args!("cannot start: {cause}")));
    domains::host::enter(HOST).unwrap_or_else(|cause| stop(format_args!("cannot start: {cause}")));
    let explicit = options.commit == Commit::Explicit;
    let (heap, always) = (
        options.persist == Some(Persist::Heap),
        options.sync == Some(SyncPolicy::Always) && !explicit,
    );
    let files =
        options.files.iter().flat_map(|path| CString::new(path.as_os_str().as_bytes())).collect();
    let private = options.is_private();
    SETTINGS.get_or_init(|| Settings { pid: sys::pid(), heap, explicit, always, files, private });
    control().store_wanted.store(options.persist.is_some(), Relaxed);
    // SAFETY: the handler only sets a flag.
    unsafe { libc::atexit(note_exit) };
    let (actions, clear_on_exit) = (take_actions(), leave_kernel_areas());

    let first = &control().threads.slot(0).pid;
    let surveyed = control().world.with(|world| {
        control().threads.vacancy(world, !mask);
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
            std::mem::forget((options, library));
        }
        Ok(_) => {
            let _ = setrlimit(Resource::Fsize, file_size);
            // SAFETY: the first thread changes no area until it is told to go on.
            volatile::drop_unforked_files(unsafe { control().world.abandoned() });
            control().supervised.store(true, Release);
            control().opened.ring();
            let relaunch = Relaunch { variables: options.to_env(), library };
            supervise(Keeper::start(options), relaunch)
        }
        Err(cause) => stop(format_args!("cannot start: {cause}")),
    }
}

pub fn has_store() -> bool {
    control().store_wanted.load(Relaxed)
}

/// Opens the store of a run that began without one. False unless the caller is the only thread.
pub fn open_store(local: &Local) -> bool {
    let alone = control().threads.live().nth(1).is_none();
    local.critical(|| {
        if alone {
            // The keeper has taken every region so far for kept.
            local.finish();
            control().store_wanted.store(true, SeqCst);
            layout::ring().nudge();
            control().opened.wait(|| control().ready.load(Acquire));
            let mapped = view::map_view(local).map_err(io::Error::from);
            if let Err(cause) = mapped {
                stop(format_args!("cannot map the store: {cause}"));
            }
        }
    });
    alone
}

/// A thread that has just been joined may take a moment to be gone.
pub fn is_only_thread() -> bool {
    let alone = || std::fs::read_dir("/proc/self/task").is_ok_and(|tasks| tasks.count() == 1);
    (0..20).any(|attempt| {
        std::thread::sleep(std::time::Duration::from_millis(attempt));
        alone()
    })
}

/// The program may change its directory.
fn make_absolute(options: &mut Options) -> io::Result<()> {
    for path in options.store.iter_mut().chain(&mut options.trace).chain(&mut options.files) {
        *path = std::path::absolute(&*path)?;
    }
    // Two names of one file would give it two windows.
    options
        .files
        .iter_mut()
        .for_each(|path| *path = std::fs::canonicalize(&*path).unwrap_or_else(|_| path.clone()));
    options.files.sort();
    options.files.dedup();
    if options.files.len() > MOST_FILES {
        return Err(io::Error::other(format!(
            "--file can be given for at most {MOST_FILES} files"
        )));
    }
    Ok(())
}

/// Claims the engine's addresses, and maps what the supervisor shares.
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
    let control_file = || control().view_file.fd();
    // SAFETY: each range is replaced only after it was claimed.
    unsafe {
        for range in [ENGINE, ARENA] {
            mapping::claim(&range, libc::PROT_NONE, PRIVATE).map_err(explain(addresses))?;
        }
        for shared in [FRAMES, SHARED_TABLES] {
            mapping::replace(&shared, READ_WRITE, SHARED, -1, 0).map_err(explain(addresses))?;
        }
        mapping::replace(&PRIVATE_TABLES, READ_WRITE, PRIVATE, -1, 0)
            .map_err(explain(addresses))?;
        let _ = mapping::advise(&PRIVATE_TABLES, libc::MADV_NOHUGEPAGE);
        control()
            .view_file
            .create(c"nvthreads-persistent", VIEW.len())
            .map_err(explain("memfd_create"))?;
        control()
            .volatile_file
            .create(c"nvthreads-volatile", TOP)
            .map_err(explain("memfd_create"))?;
        mapping::replace(&SHARED_VIEW, READ_WRITE, libc::MAP_SHARED, control_file(), 0)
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
        signal::set_action(
            signal as i32,
            (signal as i32 == libc::SIGCHLD).then_some(&Action::default()),
        )
    }));
    control().actions.with(|shared| *shared = actions);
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
    sys::die_with(super::settings().pid);
    control().first_thread.store(sys::pid(), Relaxed);
    let shared = File::open("/proc/self/pagemap").and_then(|pagemap| {
        // SAFETY: this is the only thread, and nothing else is on the side stack.
        Ok(control().world.with(|world| unsafe {
            sys::on_stack(SIDE_STACK, || volatile::share(world, &pagemap))
        })?)
    });
    shared.unwrap_or_else(|cause| stop(format_args!("cannot share the program's memory: {cause}")));
    let _ = setrlimit(Resource::Fsize, file_size);
    control().opened.wait(|| {
        control().supervised.load(Acquire) && (control().ready.load(Acquire) || !has_store())
    });

    let stack = signal::install(actions);
    gate::become_thread(0, mask, NONE);
    let local = layout::local();
    local.clear_on_exit.set(clear_on_exit);
    local.signals.stack.set(stack);
    enter_stage(Stage::Running);
    set_mask(mask & !RESERVED);
}
