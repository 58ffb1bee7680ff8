//! Hides the tracer's interruptions from a thread that is blocked in a system call.
//!
//! | An interrupted call | is mended by |
//! |---|---|
//! | restarts as `restart_syscall`, which a new process cannot | remembering the real call |
//! | fails with `EINTR`, though no handler ran | restarting it with the time that is left |
//! | moved only part of its bytes | moving the rest |
//!
//! Such a thread is followed until its call really ends.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use libc::*;
use serde::{Deserialize, Serialize};

use super::transfers;
use crate::sys::descriptor;
use crate::sys::memory::Memory;
use crate::sys::proc;
use crate::sys::signals;
use crate::sys::task::{Regs, Task};

/// Results with which the kernel restarts a call: always, unless a handler runs, or through
/// `restart_syscall`.
pub const RESTART: i64 = -513;
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_BY_BLOCK: i64 = -516;
const RESTARTS: std::ops::RangeInclusive<i64> = RESTART_BY_BLOCK..=-512;

/// A call that was interrupted and has not ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct Wait {
    call: i64,
    rip: u64,
    rsp: u64,
    /// The bytes moved so far.
    moved: u64,
    /// How long it had waited at `seen`. Time before the first interruption is unknown.
    waited: Duration,
    #[serde(skip, default = "Instant::now")]
    seen: Instant,
}

/// At a trap, or before `signal` is delivered: makes sure that an interrupted call goes on.
pub fn interrupted(wait: &mut Option<Wait>, task: Task, signal: Option<i32>) -> io::Result<()> {
    let mut regs = task.regs()?;
    let before = (regs.rax, regs.rip);
    if let Some(wait) = wait.as_ref().filter(|wait| regs.call < 0 && regs.rip + 2 == wait.rip) {
        // The kernel has already stepped back to repeat the call.
        (regs.call, regs.rip) = (regs.rax, wait.rip);
        regs.rax = if regs.call == SYS_restart_syscall { RESTART_BY_BLOCK } else { wait.restart() };
    }
    if wait.is_none() && regs.call >= 0 && regs.call != SYS_restart_syscall {
        let (call, rip, rsp) = (regs.call, regs.rip, regs.rsp);
        let mut new =
            Wait { call, rip, rsp, moved: 0, waited: Duration::ZERO, seen: Instant::now() };
        if regs.rax == RESTART_BY_BLOCK {
            *wait = Some(new);
        } else if fails_needlessly(&regs) || transfers::was_cut_short(task, &regs) {
            new.moved = regs.rax.max(0) as u64;
            regs.rax = new.restart();
            *wait = Some(new);
        }
    }
    if let (Some(signal), Some(moved @ 1..)) = (signal, wait.as_ref().map(|wait| wait.moved))
        && proc::status(task)?.sigcgt & signals::bit(signal) != 0
    {
        (regs.rax, *wait) = (moved as i64, None);
    }
    if (regs.rax, regs.rip) == before { Ok(()) } else { task.set_regs(&regs) }
}

/// At the entry to a call: cuts its arguments down to what is left of the wait.
pub fn entered(wait: &mut Option<Wait>, task: Task, regs: &mut Regs) -> io::Result<()> {
    wait.take_if(|wait| (regs.rip, regs.rsp) != (wait.rip, wait.rsp));
    let Some(wait) = wait.as_ref().filter(|wait| regs.call == wait.call) else { return Ok(()) };
    let (memory, args) = (Memory(task), regs.args());
    let shorten = |regs: &mut Regs, index: usize, source: u64, by: Duration| {
        let [seconds, nanos]: [u64; 2] = memory.read(source)?;
        let left = Duration::new(seconds, nanos as u32).saturating_sub(by);
        regs.set_arg(index, regs.spare_stack(16));
        memory.write(regs.spare_stack(16), &[left.as_secs(), left.subsec_nanos().into()])
    };
    if wait.moved > 0 {
        *regs = transfers::rest(task, regs, wait.moved).unwrap_or(*regs);
    } else if let Some(index) = milliseconds(regs.call).filter(|&index| args[index] as i32 > 0) {
        let left = (args[index] as u32).saturating_sub(wait.waited().as_millis() as u32);
        regs.set_arg(index, left.into());
    } else if let Some(index) = timespec(regs).filter(|&index| args[index] != 0) {
        match (regs.call, args.get(index + 1)) {
            // The kernel has stored exactly what is left.
            (SYS_nanosleep | SYS_clock_nanosleep, Some(&left @ 1..)) => {
                shorten(regs, index, left, Duration::ZERO)?;
            }
            _ => shorten(regs, index, args[index], wait.waited())?,
        }
    }
    Ok(())
}

/// At the exit from a call, whose arguments are the program's own again: ends the wait, or makes
/// the call go on.
pub fn left(wait: &mut Option<Wait>, task: Task, regs: &mut Regs) -> io::Result<()> {
    let Some(mut current) = wait.take() else { return Ok(()) };
    let mut goes_on = RESTARTS.contains(&regs.rax) || fails_needlessly(regs);
    if current.moved > 0 {
        current.moved += regs.rax.max(0) as u64;
        goes_on |= regs.rax > 0 && transfers::rest(task, regs, current.moved).is_some();
        regs.rax = current.moved as i64;
    }
    if goes_on {
        if regs.rax != RESTART_BY_BLOCK {
            regs.rax = current.restart();
        }
        *wait = Some(current);
        task.interrupt()?;
    }
    Ok(())
}

/// Ends a wait on `socket` if its own timeout has passed, which each restart would set going anew.
/// Returns whether it has.
pub fn expire(wait: &mut Option<Wait>, socket: &File, option: i32, regs: &mut Regs) -> bool {
    let [seconds, micros] = descriptor::option(socket, SOL_SOCKET, option).unwrap_or_default();
    let timeout = Duration::from_secs(seconds) + Duration::from_micros(micros);
    let Some(expired) = wait.take_if(|wait| !timeout.is_zero() && wait.waited() >= timeout) else {
        return false;
    };
    regs.rax = -i64::from(if expired.call == SYS_connect { EINPROGRESS } else { EAGAIN });
    true
}

/// Whether the thread will go back into the call that it is leaving, unless a handler runs.
pub fn goes_on(regs: &Regs) -> bool {
    regs.call >= 0 && RESTARTS.contains(&regs.rax)
}

/// Rewrites a thread's state so that a new process can continue it.
pub fn for_commit(wait: Option<&Wait>, regs: &mut Regs) -> Option<Wait> {
    if regs.call >= 0 && regs.rax == RESTART_BY_BLOCK {
        (regs.call, regs.rax) =
            wait.map_or((regs.call, -i64::from(EINTR)), |wait| (wait.call, wait.restart()));
    }
    wait.map(|wait| Wait { waited: wait.waited(), ..wait.clone() })
}

impl Wait {
    fn waited(&self) -> Duration {
        self.waited + self.seen.elapsed()
    }

    /// The option that limits it, if it is on a socket and has moved nothing.
    pub fn timeout_option(&self) -> Option<i32> {
        socket_timeout(self.call).filter(|_| self.moved == 0)
    }

    pub fn is_sound(&self) -> bool {
        (self.moved | self.waited.as_secs()) >> 62 == 0
    }

    /// Lets no time have passed since the commit.
    pub fn resumed(self) -> Self {
        Self { seen: Instant::now(), ..self }
    }

    fn restart(&self) -> i64 {
        if self.moved > 0 { RESTART } else { RESTART_UNLESS_HANDLED }
    }
}

fn fails_needlessly(regs: &Regs) -> bool {
    let sensitive = matches!(
        regs.call,
        SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_rt_sigtimedwait | SYS_semop
    ) || matches!(regs.call, SYS_semtimedop | SYS_io_getevents);
    regs.rax == -i64::from(EINTR) && (sensitive || socket_timeout(regs.call).is_some())
}

/// The option that limits how long `call` waits, if its descriptor is a socket.
fn socket_timeout(call: i64) -> Option<i32> {
    let receives =
        [SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_accept, SYS_accept4];
    let sends = [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_connect];
    receives.contains(&call).then_some(SO_RCVTIMEO).or(sends.contains(&call).then_some(SO_SNDTIMEO))
}

/// Which argument is a timeout in milliseconds.
fn milliseconds(call: i64) -> Option<usize> {
    match call {
        SYS_poll => Some(2),
        SYS_epoll_wait | SYS_epoll_pwait => Some(3),
        _ => None,
    }
}

/// Which argument points at a relative timeout.
fn timespec(regs: &Regs) -> Option<usize> {
    match regs.call {
        SYS_nanosleep => Some(0),
        SYS_clock_nanosleep | SYS_rt_sigtimedwait => Some(2),
        SYS_epoll_pwait2 | SYS_semtimedop => Some(3),
        SYS_futex if regs.args()[1] as i32 & FUTEX_CMD_MASK == FUTEX_WAIT => Some(3),
        SYS_io_getevents => Some(4),
        _ => None,
    }
}
