//! A stopped process, which is made to run system calls only if that turns out to be needed.

use std::cell::OnceCell;
use std::fs::File;
use std::io;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::courier::Courier;
use super::remote::Remote;
use crate::sys::task::Task;
use crate::sys::{proc, settings};

pub struct Handle {
    /// One of its live threads.
    pub task: Task,
    process: Task,
    gadget: u64,
    remote: OnceCell<Remote>,
    courier: OnceCell<Courier>,
}

impl Handle {
    pub fn new(task: Task, process: Task, gadget: u64) -> Self {
        Self { task, process, gadget, remote: OnceCell::new(), courier: OnceCell::new() }
    }

    /// For a first thread that is borrowed already.
    pub fn around(remote: Remote) -> Self {
        let (task, gadget) = (remote.task, remote.gadget);
        Self { task, process: task, gadget, remote: remote.into(), courier: OnceCell::new() }
    }

    /// Undoes [`Handle::around`].
    pub fn into_remote(mut self) -> Remote {
        self.close_courier();
        self.remote.take().expect("it was given one")
    }

    /// For the tracer's own descriptors.
    pub fn own() -> Self {
        Self::new(proc::own(), proc::own(), 0)
    }

    pub fn remote(&self) -> io::Result<&Remote> {
        match self.remote.get() {
            Some(remote) => Ok(remote),
            None => {
                Remote::new(self.task, self.gadget, 0).map(|new| self.remote.get_or_init(|| new))
            }
        }
    }

    /// A duplicate of one of its descriptors.
    pub fn take(&self, fd: i32) -> io::Result<File> {
        if self.process == proc::own() {
            return settings::duplicate(fd);
        }
        let pid = Pid::from_raw(self.process.0).expect("not zero");
        let direct = pidfd_open(pid, PidfdFlags::empty())
            .and_then(|pidfd| pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty()));
        if let Ok(file) = direct {
            return Ok(file.into());
        }
        let remote = self.remote()?;
        match self.courier.get() {
            Some(courier) => courier,
            None => {
                Courier::open(remote, self.process).map(|new| self.courier.get_or_init(|| new))?
            }
        }
        .take(remote, fd)
    }

    fn close_courier(&mut self) {
        if let (Some(courier), Some(remote)) = (self.courier.take(), self.remote.get()) {
            // It fails only if the process has been killed.
            let _ = courier.close(remote);
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close_courier();
    }
}
