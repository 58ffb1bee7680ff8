//! The end of a thread, and the end of the program by `exit` or `exec`.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::call::Call;
use super::identity;
use crate::commit::Key;
use crate::heap;
use crate::isolated::signal::{self, signal_table};
use crate::isolated::smv;
use crate::isolated::state::{Local, control, ring, threads};
use crate::isolated::supervisor::{self, Request, supervisor_table};
use crate::isolated::sync::{foreign, mutex};
use crate::os::signal::{RESERVED, bit, set_mask};
use crate::os::{Errno, Outcome, sys};
use crate::settings::settings;
use crate::wait::futex::{self, Deadline};

/// How long an exit waits for sections of other threads that its last commit depends on.
const GRACE: Duration = Duration::from_secs(1);

/// glibc has run all destructors. A region that can never finish would hold back all that follows,
/// so it ends here even if a lock is held.
pub fn end_thread(local: &'static Local) -> ! {
    local.note_mask(u64::MAX);
    set_mask(!RESERVED);
    let key = if mutex::bequeath(local) {
        local.show()
    } else {
        let key = local.finish();
        heap::leave(local);
        key
    };
    foreign::trail(sys::thread_pointer()).add(&ring(), key);
    local.settle();
    smv::depart(local, leave)
}

fn leave(local: &'static Local) -> ! {
    // This takes pages' locks, whose holders may stand still for a `fork` that waits for this thread.
    local.critical(|| local.tracker().abandon());
    set_mask(u64::MAX);
    local.slot().inspect(|slot| threads().retire(slot));
    signal_table().pending.route();
    // SAFETY: glibc gave this word for the kernel to clear.
    let word = unsafe {
        std::ptr::with_exposed_provenance::<AtomicU32>(local.clear_on_exit.get()).as_ref()
    };
    sys::exit_and_wake(word.unwrap_or(&AtomicU32::new(0)))
}

/// An exit is clean, and commits, unless it cuts something short: a section, a step of a program that
/// commits explicitly, or whatever a program was doing when it called `_exit` to report a failure.
pub fn end_program(local: &Local, status: usize) -> ! {
    let orderly = status & 0xff == 0 || control().exiting.load(Relaxed) && !settings().explicit;
    if orderly {
        commit_last(local);
    }
    sys::exit(status)
}

fn commit_last(local: &Local) {
    let deadline = Deadline::after(GRACE);
    if local.checkpoint_within(GRACE).is_none() {
        return;
    }
    let key: Key = local.holdings().finished.get().1;
    while !ring().is_kept(key)
        && threads().live().nth(1).is_some()
        && !deadline.remaining().is_zero()
    {
        futex::nap(&AtomicU32::new(0), 0, Duration::from_millis(1));
        local.await_stable();
    }
    control().last_region.store(key, Relaxed);
    control().clean_exit.store(local.pid.get(), Release);
}

/// The supervisor executes the new program, which so keeps the process's id, and opens the store anew.
pub fn exec(call: &mut Call<'_>) -> Outcome {
    let first = usize::from(call.number == libc::SYS_execveat);
    let [path, arguments, environment] = [0, 1, 2].map(|index| call.arguments[first + index]);
    let list = |start: usize| {
        let pointers = (start..).step_by(8).map(|at| call.read::<usize>(at).unwrap_or(0));
        pointers.take_while(|&text| text != 0).map(|text| call.text(text))
    };
    let path = call.text(path)?;
    if call.local.slot.get().is_none() {
        // Reading the strings makes those in persistent memory readable for the kernel.
        list(arguments)
            .chain(list(environment))
            .try_for_each(|text| text.map(|text| _ = std::hint::black_box(text.count_bytes())))?;
        let actions = call.local.with_actions(|actions| *actions);
        signal::uninstall(&actions, |signal, action| {
            action.handler == libc::SIG_IGN && bit(signal) & RESERVED == 0
        });
        set_mask(call.local.signals().mask());
        return call.make();
    }
    identity::check_exec()?;
    let directory = if first == 0 { libc::AT_FDCWD } else { call.int(0) };
    supervisor_table().exec.with(|buffer| {
        buffer.fill(directory, path, list(arguments), list(environment))?;
        commit_last(call.local);
        supervisor::ask(Request::Exec { mask: call.local.signals().mask() })
            .outcome
            .and(Err(Errno(libc::EIO)))
    })
}
