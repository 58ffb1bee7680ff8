//! Waiting for the program's children. They are the supervisor's, so any thread can wait for any.

use std::sync::atomic::Ordering::Acquire;

use libc::{CLD_CONTINUED, CLD_DUMPED, CLD_EXITED, CLD_KILLED, P_ALL, P_PGID, P_PID};

use super::call::Call;
use crate::isolated::supervisor::{self, Request, supervisor_table};
use crate::os::signal::Info;
use crate::os::{Errno, Outcome, input};

pub fn wait(call: &mut Call<'_>) -> Outcome {
    let [_, second, third, fourth, fifth, _] = call.arguments;
    let is_wait4 = call.number == libc::SYS_wait4;
    let (kind, id, options) = match call.int(0) {
        kind if !is_wait4 => (kind as u32, call.int(1), call.int(3)),
        -1 => (P_ALL, 0, call.int(2) | libc::WEXITED),
        group @ ..=0 => (P_PGID, group.wrapping_neg(), call.int(2) | libc::WEXITED),
        pid => (P_PID, pid, call.int(2) | libc::WEXITED),
    };
    let interruptions = call.local.signals().interruptions(true);
    let answer = loop {
        let events = supervisor_table().child_events.load(Acquire);
        let answer = supervisor::ask(Request::Wait { kind, id, options });
        if answer.outcome? != 0 || options & libc::WNOHANG != 0 {
            break answer;
        } else if interruptions != call.local.signals().interruptions(true) {
            return Err(Errno(libc::EINTR));
        }
        let arguments = [
            input(&supervisor_table().child_events),
            libc::FUTEX_WAIT as usize,
            events as usize,
            0,
            0,
            0,
        ];
        let _ = call.make_openly(libc::SYS_futex, arguments);
    };
    if !is_wait4 {
        return call.write(third, answer.info).and(call.write(fifth, answer.usage));
    }
    if answer.info.pid != 0 {
        call.write(second, status(&answer.info)).and(call.write(fourth, answer.usage))?;
    }
    Ok(answer.info.pid as usize)
}

fn status(info: &Info) -> i32 {
    let value = info.value as i32;
    match info.code {
        CLD_EXITED => value << 8,
        CLD_KILLED => value,
        CLD_DUMPED => value | 0x80,
        CLD_CONTINUED => 0xffff,
        _ => value << 8 | 0x7f,
    }
}
