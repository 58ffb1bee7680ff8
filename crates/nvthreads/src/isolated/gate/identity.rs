//! Who the program is, and what it has given up.
//!
//! The supervisor executes the program's successor, so it must have no privilege that the program
//! has dropped. Where it cannot follow, `exec` is refused.

#![allow(non_upper_case_globals, reason = "libc's names")]

use std::sync::atomic::Ordering::Relaxed;

use libc::*;

use super::call::Call;
use super::gate_table;
use super::process::delegate;
use crate::isolated::state::{Order, order, threads};
use crate::isolated::supervisor::while_polled;
use crate::os::{Errno, Outcome, output, say, sys};
use crate::settings::settings;

const CONFINING: [i32; 3] = [PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_SECUREBITS];

/// `None` for a call that needs no mending.
pub fn mend(call: &mut Call<'_>) -> Option<Outcome> {
    let sets_filter = call.int(0) as u32 <= SECCOMP_SET_MODE_FILTER;
    Some(match call.number {
        SYS_setuid | SYS_setgid | SYS_setreuid | SYS_setregid | SYS_setresuid | SYS_setresgid => {
            set_identity(call)
        }
        SYS_setfsuid | SYS_setfsgid => call.make().inspect(|_| sys::die_with(settings().pid)),
        SYS_setgroups => set_groups(call),
        SYS_prctl if call.int(0) == PR_SET_DUMPABLE => call.make().and_then(|_| {
            order(call.local, Order::Call(SYS_prctl, call.arguments));
            delegate::<(), ()>(call, None, None)
        }),

        SYS_seccomp
            if sets_filter
                && call.arguments[1] & SECCOMP_FILTER_FLAG_TSYNC as usize != 0
                && threads().live().nth(1).is_some() =>
        {
            say(format_args!("refused a seccomp filter for all threads: set it before they start"));
            Err(Errno(EINVAL))
        }
        SYS_seccomp if sets_filter => confine(call),
        SYS_prctl if CONFINING.contains(&call.int(0)) => confine(call),
        SYS_unshare if call.int(0) & !(CLONE_FS | CLONE_FILES | CLONE_SYSVSEM) != 0 => {
            confine(call)
        }
        SYS_capset | SYS_landlock_restrict_self | SYS_setns => confine(call),
        _ => return None,
    })
}

/// glibc has every thread make this call. The supervisor follows, or they could not signal it.
fn set_identity(call: &mut Call<'_>) -> Outcome {
    while_polled(|| {
        call.make()?;
        // The kernel forgets this when the identity changes.
        sys::die_with(settings().pid);
        // After the first thread's request, the supervisor has that identity and may refuse the others'.
        let _ = delegate::<(), ()>(call, None, None);
        Ok(0)
    })
}

fn set_groups(call: &mut Call<'_>) -> Outcome {
    call.forward()?;
    gate_table().groups.with(|groups| {
        for (index, group) in groups.iter_mut().take(call.int(0) as usize).enumerate() {
            *group = call.read(call.arguments[1] + index * size_of::<gid_t>())?;
        }
        call.arguments[1] = output(groups);
        delegate::<(), ()>(call, None, None)
    })
}

fn confine(call: &mut Call<'_>) -> Outcome {
    call.forward().inspect(|_| gate_table().confined.store(true, Relaxed))
}

/// Whether a new program would be as confined as this one.
pub fn check_exec() -> Outcome {
    if !gate_table().confined.load(Relaxed) {
        return Ok(0);
    }
    say(format_args!(
        "refused an exec that would undo the program's change of capabilities, namespaces, seccomp \
         or Landlock: make that change before nvthreads starts"
    ));
    Err(Errno(EPERM))
}
