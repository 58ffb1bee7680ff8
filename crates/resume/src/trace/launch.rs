//! Brings a new process up to its first instruction, in namespaces if they are wanted and allowed.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::process::{Pid, WaitOptions, getegid, geteuid, waitpid};

use crate::error::{Context, Error, Result};
use crate::sys::notify::Listener;
use crate::sys::proc;
use crate::sys::signals::{self, Inherited};
use crate::sys::spawn::{Child, Launch, Namespaces};
use crate::sys::task::Task;
use crate::sys::wait::{self, Event};

/// A process that has just executed its program.
pub struct Started {
    pub task: Task,
    pub listener: Option<Listener>,
    reaper: Option<Task>,
}

impl Started {
    /// Once the job has ended: waits for the first process of its namespaces, so that `time` counts
    /// what the job has used.
    pub fn reap(&self) {
        if let Some(reaper) = self.reaper.and_then(|reaper| Pid::from_raw(reaper.0)) {
            // It may have been waited for among the job's threads.
            let _ = waitpid(Some(reaper), WaitOptions::from_bits_retain(libc::__WALL as u32));
        }
    }
}

pub fn c_string(text: impl AsRef<OsStr>) -> Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|cause| Error::Exec(cause.into()))
}

/// Traces `child` and lets it execute the program. It is left stopped at the exit from that call.
pub fn start(mut child: Child) -> Result<Started> {
    let task = child.task;
    task.seize().to("trace the program; is it traced already, or is ptrace forbidden here")?;
    child.release()?;
    loop {
        match wait::next_of(task)? {
            Event::Ended(status) => {
                let errno = status.code().unwrap_or(libc::EINTR);
                return Err(Error::Exec(io::Error::from_raw_os_error(errno)));
            }
            Event::Exec => task.follow(0)?,
            Event::Exit => break,
            Event::Signal(signal) => task.run(signal)?,
            _ => task.run(0)?,
        }
    }
    let is_too_old = task.rseq().is_err_and(|error| error.raw_os_error() == Some(libc::EIO));
    if is_too_old || !task.regs()?.is_64_bit() {
        signals::send(task, libc::SIGKILL);
        let why = match is_too_old {
            true => "this kernel is too old to commit it, which takes Linux 5.13 with rseq",
            false => "it is a 32-bit program",
        };
        return Err(io::Error::other(why)).to("run the program");
    }
    Ok(Started { task, listener: child.listener(), reaper: child.reaper })
}

/// Namespaces in which a process has the id `pid`, and the clocks have these offsets.
pub fn namespaces(pid: i32, highest_id: i32, clock_offsets: String) -> io::Result<Namespaces> {
    let limit = std::fs::read_to_string("/proc/sys/kernel/pid_max")?.trim().parse().unwrap_or(0);
    if highest_id >= limit {
        return Err(io::Error::other("the ids are too high for this machine"));
    }
    // In a user namespace, a privileged program would lose its rights over the machine.
    let id_maps = (proc::status(proc::own())?.capeff == 0)
        .then(|| [geteuid().as_raw(), getegid().as_raw()].map(|id| format!("{id} {id} 1")));
    Ok(Namespaces { pid, last_id: highest_id.to_string(), clock_offsets, id_maps })
}

/// Whether this user may make the namespaces.
pub fn try_namespaces() -> io::Result<()> {
    let signals = Inherited::take_over();
    let (program, arguments, environment, filter, quick_filter, replacements) = Default::default();
    let launch = Launch {
        program,
        arguments,
        environment,
        filter,
        quick_filter,
        replacements,
        signals: &signals,
    };
    let outcome = namespaces(2, 2, "monotonic 0 0".into())
        .and_then(|wanted| launch.spawn(Some(&wanted)).map(drop));
    signals.give_back();
    outcome
}
