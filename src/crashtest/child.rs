//! A process under test, which never outlives the test.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

/// Runs `command`, and kills it and all that it started after `limit`. `None` says that it came
/// to that.
pub fn run_for(command: &mut Command, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let die_with_us = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the closure makes one system call and nothing else.
    unsafe { command.pre_exec(die_with_us) };
    let mut child = command.stdin(Stdio::null()).process_group(0).spawn()?;
    let (pid, start) = (Pid::from_child(&child), Instant::now());
    // Until it is reaped, its id cannot go to another process group.
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let ended = loop {
        let ended = rustix::process::waitid(WaitId::Pid(pid), peek)?.is_some();
        match limit.checked_sub(start.elapsed()) {
            Some(left) if !ended => thread::sleep(left.min(Duration::from_millis(2))),
            _ => break ended,
        }
    };
    let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    child.kill()?;
    let status = child.wait()?;
    Ok((ended || status.code().is_some()).then_some(status))
}
