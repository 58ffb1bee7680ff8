//! What belongs to a process rather than a thread: its id, timers, limits and processor time.
//!
//! To the outside, the supervisor is the program's process. It keeps what there is one of.

#![allow(non_upper_case_globals, reason = "libc's names")]

use std::time::Duration;

use libc::*;

use super::call::Call;
use crate::isolated::state::{Order, is_ours, kernel_id, order, program_id};
use crate::isolated::supervisor::{self, Data, Request};
use crate::os::sys::{self, clock_of};
use crate::os::{Outcome, output};
use crate::settings::settings;

/// The low bits in the number of a clock that counts one thread's processor time exactly.
const THREAD_CLOCK: i32 = 6;

/// `None` for a call that needs no mending.
pub fn mend(call: &mut Call<'_>) -> Option<Outcome> {
    let me = call.local.pid.get();
    let own_id = program_id(me);
    let is_own = [0, settings().pid].contains(&call.int(0));
    Some(match call.number {
        SYS_getpid => Ok(settings().pid as usize),
        SYS_gettid => Ok(own_id as usize),
        SYS_set_tid_address => {
            call.local.clear_on_exit.set(call.arguments[0]);
            Ok(own_id as usize)
        }
        SYS_sched_setaffinity
        | SYS_sched_getaffinity
        | SYS_sched_setscheduler
        | SYS_sched_getscheduler
        | SYS_sched_setparam
        | SYS_sched_getparam
        | SYS_sched_setattr
        | SYS_sched_getattr
        | SYS_sched_rr_get_interval => of_thread(call, 0),
        SYS_setpriority | SYS_getpriority if call.int(0) == PRIO_PROCESS as i32 => {
            of_thread(call, 1)
        }
        // The supervisor has none of the program's memory.
        SYS_process_vm_readv | SYS_process_vm_writev if is_ours(call.int(0)) => {
            call.arguments[0] = me as usize;
            call.forward()
        }

        SYS_getppid | SYS_getpgrp | SYS_alarm | SYS_timer_getoverrun | SYS_timer_delete => {
            delegate::<(), ()>(call, None, None)
        }
        SYS_getpgid | SYS_getsid | SYS_setsid => delegate::<(), ()>(call, None, None),
        SYS_setpgid => set_group(call, is_own),
        SYS_getitimer if call.int(0) == ITIMER_REAL => {
            delegate::<(), itimerval>(call, None, Some(1))
        }
        SYS_setitimer if call.int(0) == ITIMER_REAL => {
            delegate::<itimerval, itimerval>(call, Some(1), Some(2))
        }
        SYS_timer_create => {
            call.arguments[0] = process_clock(call.int(0), me).unwrap_or(call.int(0)) as usize;
            delegate::<sigevent, i32>(call, Some(1), Some(2))
        }
        SYS_timer_settime => delegate::<itimerspec, itimerspec>(call, Some(2), Some(3)),
        SYS_timer_gettime => delegate::<(), itimerspec>(call, None, Some(1)),
        SYS_prctl if call.int(0) == PR_SET_PDEATHSIG => delegate::<(), ()>(call, None, None),
        SYS_prctl if call.int(0) == PR_GET_PDEATHSIG => delegate::<(), i32>(call, None, Some(1)),

        SYS_setrlimit => set_limit(call, 0, 1),
        SYS_prlimit64 if is_own => {
            call.arguments[0] = 0;
            set_limit(call, 1, 2)
        }

        SYS_clock_gettime
            if [CLOCK_PROCESS_CPUTIME_ID, clock_of(0), clock_of(settings().pid)]
                .contains(&call.int(0)) =>
        {
            let time = processor_time();
            call.write(call.arguments[1], sys::timespec(time))
        }
        SYS_clock_gettime | SYS_clock_getres if call.int(0) < 0 => {
            call.arguments[0] = process_clock(call.int(0), me).unwrap_or(call.int(0)) as usize;
            call.forward()
        }
        SYS_getrusage if call.int(0) == RUSAGE_SELF => usage(call),
        SYS_getrusage if call.int(0) == RUSAGE_CHILDREN => {
            call.write(call.arguments[1], supervisor::ask(Request::ChildrensUsage).usage)
        }
        SYS_times => times(call),
        _ => return None,
    })
}

/// Forwards a call in which one argument is a thread's id.
fn of_thread(call: &mut Call<'_>, index: usize) -> Outcome {
    call.arguments[index] = kernel_id(call.int(index)) as usize;
    call.forward()
}

/// Has the supervisor make the call. It reads an `I` through one argument, and writes an `O` through another.
pub fn delegate<I: Copy, O: Copy>(
    call: &Call<'_>,
    reads: Option<usize>,
    writes: Option<usize>,
) -> Outcome {
    let [reads, writes] =
        [reads, writes].map(|index| index.filter(|&index| call.arguments[index] != 0));
    let mut data = Data::default();
    const { assert!(size_of::<I>() <= size_of::<Data>() && size_of::<O>() <= size_of::<Data>()) };
    if let Some(index) = reads {
        call.write(output(&mut data), call.read::<I>(call.arguments[index])?)?;
    }
    let mut answer = supervisor::ask(Request::Call {
        number: call.number,
        arguments: call.arguments,
        reads,
        writes,
        data,
    });
    if let (Some(index), Ok(_)) = (writes, answer.outcome) {
        call.write(call.arguments[index], call.read::<O>(output(&mut answer.data))?)?;
    }
    answer.outcome
}

/// The threads follow the supervisor into a group, or the terminal would take them for a background job.
fn set_group(call: &mut Call<'_>, is_own: bool) -> Outcome {
    delegate::<(), ()>(call, None, None)?;
    if is_own {
        let group = if call.int(1) == 0 { settings().pid as usize } else { call.arguments[1] };
        call.arguments[..2].copy_from_slice(&[0, group]);
        if call.make().is_ok() {
            order(call.local, Order::Call(SYS_setpgid, call.arguments));
        }
    }
    Ok(0)
}

fn set_limit(call: &mut Call<'_>, resource: usize, new: usize) -> Outcome {
    let limit = call.optional::<[u64; 2]>(new)?;
    call.forward()?;
    if let Some(limit) = limit {
        order(call.local, Order::Limit(call.arguments[resource], limit));
    }
    Ok(0)
}

/// For the clock of one thread's time, that of its process. The whole program's is the caller's.
fn process_clock(clock: i32, me: i32) -> Option<i32> {
    match clock {
        CLOCK_THREAD_CPUTIME_ID | CLOCK_PROCESS_CPUTIME_ID => Some(clock_of(me)),
        ..0 if clock & 7 == THREAD_CLOCK || !(clock >> 3) == 0 => {
            Some(clock_of(if !(clock >> 3) == 0 { me } else { kernel_id(!(clock >> 3)) }))
        }
        _ => None,
    }
}

/// The time that all threads have run. The supervisor adds it up, since only it knows at each moment
/// which threads it has reaped.
fn processor_time() -> Duration {
    Duration::from_nanos(supervisor::ask(Request::ProcessorTime).outcome.unwrap_or_default() as u64)
}

/// The caller's own figures, with the other threads' time added to its user time.
fn usage(call: &mut Call<'_>) -> Outcome {
    call.forward()?;
    let mut usage: rusage = call.read(call.arguments[1])?;
    let system = Duration::new(usage.ru_stime.tv_sec as u64, usage.ru_stime.tv_usec as u32 * 1000);
    let user = processor_time().saturating_sub(system);
    usage.ru_utime =
        timeval { tv_sec: user.as_secs() as i64, tv_usec: user.subsec_micros().into() };
    call.write(call.arguments[1], usage)
}

fn times(call: &mut Call<'_>) -> Outcome {
    const TICK_MICROS: i64 = 10_000;
    let now = call.forward()?;
    if let Some(mut times) = call.optional::<tms>(0)? {
        let children = supervisor::ask(Request::ChildrensUsage).usage;
        let ticks = |time: timeval| (time.tv_sec * 1_000_000 + time.tv_usec) / TICK_MICROS;
        times.tms_utime =
            (processor_time().as_micros() as i64 / TICK_MICROS - times.tms_stime).max(0);
        (times.tms_cutime, times.tms_cstime) = (ticks(children.ru_utime), ticks(children.ru_stime));
        call.write(call.arguments[0], times)?;
    }
    Ok(now)
}
