//! Forwarding a call, so that the engine's own signals never show.
//!
//! No handler is installed with `SA_RESTART`, so every interruption comes back here. The call is
//! repeated unless a handler of the program ran that would have ended it.

#![allow(unsafe_code)]
#![allow(non_upper_case_globals, reason = "libc's names")]

use std::time::Duration;

use libc::*;

use super::call::Call;
use crate::isolated::smv;
use crate::os::{Errno, Outcome, output, sys};
use crate::wait::futex::Deadline;

/// Where a call has a relative time limit that the kernel does not count down in place.
#[derive(Clone, Copy)]
enum Limit {
    Milliseconds(usize),
    Timespec(usize),
}

impl Call<'_> {
    pub fn forward(&mut self) -> Outcome {
        let (limit, restartable) = (self.limit(), self.is_restartable());
        let deadline = limit.and_then(|limit| self.duration(limit)).map(Deadline::after);
        let (mut arguments, mut left) = (self.arguments, None);
        self.watch_signal_files();
        loop {
            self.prepare_buffers();
            let before = [restartable, false].map(|kind| self.local.signals().interruptions(kind));
            let arrivals = self.local.signals().arrivals();
            let outcome = self.make_openly(self.number, arguments);
            let after = [restartable, false].map(|kind| self.local.signals().interruptions(kind));
            match outcome {
                Err(Errno(EINTR)) if before[0] == after[0] && self.number != SYS_close => {}
                // A handler that ran just before the call may have dropped the buffer's pages.
                Err(Errno(EFAULT)) if before[1] != after[1] => {}
                Err(Errno(EFAULT)) if smv::explain_bad_address(self.local, &arguments) => {}
                Ok(count @ 1..)
                    if before == after && arrivals != self.local.signals().arrivals() =>
                {
                    return Ok(count + self.transfer_rest(count));
                }
                _ => return outcome,
            }
            match limit.zip(deadline.map(|deadline| deadline.remaining())) {
                Some((Limit::Milliseconds(at), time)) => {
                    arguments[at] = time.as_micros().div_ceil(1000) as usize
                }
                Some((Limit::Timespec(at), time)) => {
                    arguments[at] = output(left.insert(sys::timespec(time)))
                }
                None => {}
            }
        }
    }

    /// Goes on with a blocking transfer that one of the engine's signals may have cut short after
    /// `done` bytes, and returns how many more it moved.
    fn transfer_rest(&mut self, mut done: usize) -> usize {
        let [fd, data, length, fourth, ..] = self.arguments;
        let waits_for_all = |flags: usize| flags as i32 & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL;
        let vector_of_message = || {
            self.read::<msghdr>(data)
                .map(|message| (message.msg_iov.addr(), message.msg_iovlen))
                .ok()
        };
        let (number, flags, vector) = match self.number {
            SYS_write => (SYS_write, 0, None),
            SYS_writev => (SYS_write, 0, Some((data, length))),
            SYS_sendto => (SYS_sendto, fourth, None),
            SYS_sendmsg => (SYS_sendto, length, vector_of_message()),
            SYS_recvfrom if waits_for_all(fourth) && is_stream(fd) => (SYS_recvfrom, fourth, None),
            SYS_recvmsg if waits_for_all(length) && is_stream(fd) => {
                (SYS_recvfrom, length, vector_of_message())
            }
            _ => return 0,
        };
        let mut moved = 0;
        for index in 0..vector.map_or(1, |(_, count)| count) {
            let piece = vector
                .map_or(Ok([data, length]), |(at, _)| self.read(at + index * size_of::<iovec>()));
            let Ok([base, size]) = piece else { break };
            let skipped = done.min(size);
            done -= skipped;
            if skipped < size {
                (self.number, self.arguments) =
                    (number, [fd, base + skipped, size - skipped, flags, 0, 0]);
                let count = self.forward().unwrap_or(0);
                moved += count;
                if count < size - skipped {
                    break;
                }
            }
        }
        moved
    }

    fn limit(&self) -> Option<Limit> {
        match self.number {
            SYS_poll => Some(Limit::Milliseconds(2)),
            SYS_epoll_wait | SYS_epoll_pwait => Some(Limit::Milliseconds(3)),
            SYS_nanosleep => Some(Limit::Timespec(0)),
            SYS_clock_nanosleep if self.int(1) & TIMER_ABSTIME == 0 => Some(Limit::Timespec(2)),
            SYS_rt_sigtimedwait => Some(Limit::Timespec(2)),
            SYS_futex if self.int(1) & FUTEX_CMD_MASK == FUTEX_WAIT => Some(Limit::Timespec(3)),
            SYS_semtimedop | SYS_epoll_pwait2 => Some(Limit::Timespec(3)),
            SYS_io_getevents => Some(Limit::Timespec(4)),
            _ => None,
        }
    }

    fn duration(&self, limit: Limit) -> Option<Duration> {
        match limit {
            Limit::Milliseconds(at) => u64::try_from(self.int(at)).ok().map(Duration::from_millis),
            Limit::Timespec(at) => sys::duration(self.optional(at).ok()??),
        }
    }

    /// Whether `SA_RESTART` applies, as signal(7) lists.
    fn is_restartable(&self) -> bool {
        match self.number {
            SYS_futex => self.arguments[3] == 0,
            SYS_pause | SYS_rt_sigsuspend | SYS_select | SYS_pselect6 | SYS_ppoll => false,
            SYS_clock_nanosleep | SYS_msgrcv | SYS_msgsnd | SYS_semop => false,
            _ => self.limit().is_none(),
        }
    }
}

fn is_stream(fd: usize) -> bool {
    let (mut kind, mut size) = (0_i32, size_of::<i32>() as u32);
    let arguments =
        [fd, SOL_SOCKET as usize, SO_TYPE as usize, output(&mut kind), output(&mut size)];
    // SAFETY: the kernel writes an `int` and its size.
    unsafe { sys::call(SYS_getsockopt, arguments) }.is_ok() && kind == SOCK_STREAM
}
