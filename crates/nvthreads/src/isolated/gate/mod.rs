//! The gate: every system call of the program arrives here, as a SIGSYS from syscall user dispatch.
//!
//! Most are forwarded. The rest would show that threads are processes, and are mended: also when
//! glibc makes them internally, which no interposed symbol could see. Unlike a seccomp filter, the
//! dispatch ends at `exec`, so other programs that this one starts are unaffected.
//!
//! The gate is a critical stretch, but for the moment of a forwarded call. It may be entered from
//! within `malloc`, so only the ends of threads and of the program allocate.

mod buffers;
mod call;
mod children;
mod descriptors;
mod ending;
mod files;
mod forward;
mod frame;
mod handler;
mod identity;
mod memory;
mod process;
mod signals;
mod spawn;

use std::sync::atomic::{AtomicBool, AtomicU32};

pub use handler::install;
use libc::*;
pub use spawn::become_thread;

use self::call::Call;
use super::state::Local;
use crate::layout::{self, table};
use crate::os::signal::Context;
use crate::os::{Errno, Outcome};
use crate::token::Locked;

struct Table {
    signal_files: signals::SignalFiles,
    /// Room for the supplementary groups that the supervisor is to take.
    groups: Locked<[gid_t; 1 << 16]>,
    /// A thread has confined itself in a way that the supervisor cannot follow.
    confined: AtomicBool,
    /// Set by a forked child once the parent may go on.
    child_has_copied: AtomicU32,
}

table!(fn gate_table() -> Table = layout::GATE);

/// Cancellation can strike at any instruction outside the critical stretch, so nothing in this
/// frame may need dropping.
#[inline(never)]
fn pass(local: &'static Local, context: &mut Context) {
    let is_the_programs = !local.is_critical();
    local.enter();
    if is_the_programs {
        local.before_call();
    }
    let result = match dispatch(&mut Call::of(local, context)) {
        Ok(result) => result as i64,
        Err(Errno(errno)) => -i64::from(errno),
    };
    context.machine.gregs[REG_RAX as usize] = result;
    local.leave();
}

#[inline(never)]
#[allow(non_upper_case_globals, reason = "libc's names")]
fn dispatch(call: &mut Call<'_>) -> Outcome {
    match call.number {
        SYS_rt_sigaction => return signals::action(call),
        SYS_rt_sigprocmask => return signals::mask(call),
        SYS_sigaltstack => return signals::stack(call),
        SYS_execve | SYS_execveat => return ending::exec(call),
        SYS_close_range if call.local.slot.get().is_some() => {
            return descriptors::close_range(call);
        }
        // glibc falls back to `clone`, and to asking for the processor's number.
        SYS_clone3 | SYS_rseq | SYS_futex_waitv => return Err(Errno(ENOSYS)),
        _ if call.local.slot.get().is_none() => return call.forward(),
        _ => {}
    }
    if let Some(outcome) = files::mend(call) {
        return outcome;
    }
    match call.number {
        SYS_futex => memory::futex(call),
        SYS_mmap | SYS_munmap | SYS_mremap | SYS_mprotect | SYS_pkey_mprotect | SYS_madvise => {
            memory::map(call)
        }
        SYS_shmat | SYS_shmdt | SYS_brk | SYS_mlock | SYS_mlock2 | SYS_munlock => memory::map(call),
        SYS_mlockall => memory::lock_all(),
        // These would change the address space of one thread, behind the engine's back.
        SYS_mseal | SYS_remap_file_pages | SYS_pkey_alloc => Err(Errno(ENOSYS)),
        SYS_membarrier => memory::barrier(call),
        SYS_io_uring_setup => memory::io_uring(call),

        SYS_kill | SYS_rt_sigqueueinfo => signals::send_to_process(call),
        SYS_tkill | SYS_tgkill | SYS_rt_tgsigqueueinfo => signals::send_to_thread(call),
        SYS_rt_sigpending => signals::pending(call),
        SYS_rt_sigtimedwait => signals::wait(call),
        SYS_signalfd | SYS_signalfd4 => signals::file(call),
        SYS_rt_sigsuspend | SYS_ppoll | SYS_pselect6 | SYS_epoll_pwait | SYS_epoll_pwait2 => {
            signals::with_mask(call)
        }

        SYS_clone | SYS_fork | SYS_vfork => spawn::clone(call),
        SYS_wait4 | SYS_waitid => children::wait(call),
        SYS_exit => ending::end_thread(call.local),
        SYS_exit_group => ending::end_program(call.local, call.arguments[0]),

        SYS_close => descriptors::close(call),
        SYS_dup2 | SYS_dup3 => descriptors::duplicate(call),
        _ => process::mend(call).or_else(|| identity::mend(call)).unwrap_or_else(|| call.forward()),
    }
}
