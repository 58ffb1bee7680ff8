//! Makes a stopped thread run system calls for the tracer.

use std::cell::Cell;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::filter::Filter;
use crate::sys::memory::Memory;
use crate::sys::task::{Regs, Task};
use crate::sys::wait::{self, Event};
use crate::sys::{signals, spawn};

/// The bytes of address space that hold the arguments of calls.
pub const SCRATCH: u64 = 1 << 20;

/// A borrowed thread. Dropping it puts the thread back as it was, stopped at a trap.
pub struct Remote {
    pub task: Task,
    /// The address of any `syscall` instruction.
    pub gadget: u64,
    /// The registers and blocked signals that the thread gets back.
    pub regs: Regs,
    pub blocked: u64,
    scratch: u64,
    owns_scratch: bool,
    used: Cell<u64>,
    missed_stop: Cell<bool>,
    spawned: Cell<i32>,
}

impl Remote {
    /// Borrows a thread that is stopped at a trap or at the exit of a system call. The scratch
    /// memory goes to `address`, or anywhere if that is 0.
    pub fn new(task: Task, gadget: u64, address: u64) -> io::Result<Self> {
        let mut remote = Self::borrow(task, gadget, 0)?;
        let access = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
        remote.scratch = remote.call(libc::SYS_mmap, &[address, SCRATCH, access, flags, !0])?;
        remote.owns_scratch = true;
        Ok(remote)
    }

    /// Borrows another thread of the same process, which shares the scratch memory.
    pub fn sibling(&self, task: Task) -> io::Result<Self> {
        Self::borrow(task, self.gadget, self.scratch)
    }

    fn borrow(task: Task, gadget: u64, scratch: u64) -> io::Result<Self> {
        let (regs, blocked) = (task.regs()?, task.blocked()?);
        task.block(!0)?;
        let (used, missed_stop, spawned) = Default::default();
        Ok(Self {
            task,
            gadget,
            regs,
            blocked,
            scratch,
            owns_scratch: false,
            used,
            missed_stop,
            spawned,
        })
    }

    pub fn memory(&self) -> Memory {
        Memory(self.task)
    }

    /// Room for `len` bytes, valid until room is asked for after the next call.
    pub fn room(&self, len: usize) -> io::Result<u64> {
        let start = self.used.replace((self.used.get() + len as u64).next_multiple_of(16));
        if self.used.get() > SCRATCH {
            return Err(io::Error::from_raw_os_error(libc::E2BIG));
        }
        Ok(self.scratch + start)
    }

    /// Copies an argument of the next call into the process.
    pub fn put<T: IntoBytes + Immutable + ?Sized>(&self, value: &T) -> io::Result<u64> {
        let address = self.room(size_of_val(value))?;
        self.memory().write(address, value)?;
        Ok(address)
    }

    pub fn put_path(&self, path: &Path) -> io::Result<u64> {
        self.put(&[path.as_os_str().as_bytes(), &[0]].concat()[..])
    }

    pub fn call(&self, number: i64, args: &[u64]) -> io::Result<u64> {
        self.begin(number, args)?;
        self.advance_to(Event::Exit, Task::follow)?;
        self.result()
    }

    fn result(&self) -> io::Result<u64> {
        match self.task.regs()?.rax {
            errno @ -4095..0 => Err(io::Error::from_raw_os_error(-errno as i32)),
            result => Ok(result as u64),
        }
    }

    /// Makes a call whose last argument, after `args`, receives a `T`.
    pub fn fetch<T: FromBytes + IntoBytes>(&self, number: i64, args: &[u64]) -> io::Result<T> {
        let out = self.room(size_of::<T>())?;
        self.call(number, &[args, &[out]].concat())?;
        self.memory().read(out)
    }

    /// For a mapping. `O_APPEND` means nothing to that, and keeps the call from notifying the
    /// tracer, which would be waiting for its end.
    pub fn open(&self, path: &Path, flags: i32) -> io::Result<u64> {
        self.call(libc::SYS_open, &[self.put_path(path)?, (flags | libc::O_APPEND) as u64])
    }

    pub fn close(&self, fd: u64) -> io::Result<()> {
        self.call(libc::SYS_close, &[fd]).map(drop)
    }

    /// Gives descriptor `from` the number `to`.
    pub fn renumber(&self, from: u64, to: u64) -> io::Result<()> {
        if from == to {
            Ok(())
        } else {
            self.call(libc::SYS_dup2, &[from, to]).and_then(|_| self.close(from))
        }
    }

    /// Starts a thread, stopped at a trap. Only in a pid namespace can it be given an `id`.
    pub fn spawn_thread(&self, id: Option<i32>) -> io::Result<Task> {
        let shared = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SYSVSEM;
        self.spawn(shared | libc::CLONE_SIGHAND | libc::CLONE_THREAD, id, 0)
    }

    /// Forks the process, and borrows the child, whose end sends `end_signal`.
    pub fn fork(&self, id: Option<i32>, end_signal: i32) -> io::Result<Self> {
        self.sibling(self.spawn(0, id, end_signal)?)
    }

    fn spawn(&self, flags: i32, id: Option<i32>, end_signal: i32) -> io::Result<Task> {
        if let Some(id) = id {
            let request = [flags as u64, 0, 0, 0, end_signal as u64, 0, 0, 0, self.put(&id)?, 1];
            self.call(libc::SYS_clone3, &[self.put(&request)?, size_of_val(&request) as u64])?;
        } else {
            self.call(libc::SYS_clone, &[(flags | end_signal & 0xff) as u64])?;
        }
        let task = Task(self.spawned.get());
        wait::next_of(task)?;
        Ok(task)
    }

    /// Leaves the thread stopped as it is, for a caller that replaces its memory and registers.
    pub fn abandon(self) {
        std::mem::forget(self);
    }

    /// Makes the process execute `program`, and leaves it stopped before its first instruction.
    pub fn execute(self, program: &Path) -> io::Result<()> {
        let path = self.put_path(program)?;
        let arguments = self.put(&[path, 0])?;
        self.begin(libc::SYS_execve, &[path, arguments, arguments + 8])?;
        loop {
            self.task.follow(0)?;
            match wait::next_of(self.task)? {
                Event::Exit => break,
                Event::Ended(_) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                _ => {}
            }
        }
        self.result().map(|_| self.abandon())
    }

    /// Ends the process with `status`, and passes that end on to its parent.
    pub fn end(self, status: ExitStatus) -> io::Result<()> {
        if let Some(signal) = status.signal() {
            self.call(libc::SYS_prctl, &[libc::PR_SET_DUMPABLE as u64, 0])?;
            self.task.block(!signals::bit(signal))?;
            signals::send(self.task, signal);
        }
        let (task, mut signal) = (self.task, 0);
        // A process that has been killed just now takes no orders, and need not.
        let _ = self.begin(libc::SYS_exit_group, &[status.code().unwrap_or(1) as u64]);
        self.abandon();
        loop {
            let _ = task.run(signal);
            signal = match wait::next_of(task)? {
                Event::Ended(_) => return Ok(()),
                Event::Signal(signal) => signal,
                _ => 0,
            };
        }
    }

    /// Stops the process as job control would. It still runs calls for the tracer.
    pub fn stop(&self) -> io::Result<()> {
        self.begin(libc::SYS_getpid, &[])?;
        signals::send(self.task, libc::SIGSTOP);
        let mut signal = 0;
        loop {
            self.task.run(signal)?;
            signal = match wait::next_of(self.task)? {
                Event::Suspended(_) => return Ok(()),
                Event::Signal(signal) => signal,
                Event::Ended(_) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                _ => 0,
            };
        }
    }

    /// Waits for the report that `child` has stopped, with further `flags`. Returns whether there
    /// was one.
    pub fn take_stop(&self, child: u64, flags: i32) -> io::Result<bool> {
        let (info, flags) =
            (self.room(128)?, flags | libc::WSTOPPED | libc::WNOHANG | libc::__WALL);
        self.call(libc::SYS_waitid, &[libc::P_PID.into(), child, info, flags as u64])?;
        Ok(self.memory().read::<i32>(info + 16)? != 0)
    }

    /// Makes the thread exit once it is given back.
    pub fn exit_afterwards(&mut self) {
        (self.regs.rip, self.regs.rax, self.regs.call) = (self.gadget, libc::SYS_exit, -1);
        self.regs.set_arg(0, 0);
        self.blocked = !0;
    }

    /// Adds a filter to all threads of the process, for good.
    pub fn add_filter(&self, filter: Filter) -> io::Result<()> {
        let code = filter.finish();
        let install = || {
            let program = self.put(&[code.len() as u64, self.put(&code[..])?])?;
            let flags = libc::SECCOMP_FILTER_FLAG_TSYNC | spawn::NO_SLOWDOWN;
            self.call(libc::SYS_seccomp, &[1, flags, program])
        };
        let unprivileged = |_| {
            self.call(libc::SYS_prctl, &[libc::PR_SET_NO_NEW_PRIVS as u64, 1])?;
            install()
        };
        match install().or_else(unprivileged)? {
            0 => Ok(()),
            _ => Err(io::Error::other("one of its threads has a seccomp filter of its own")),
        }
    }

    fn begin(&self, number: i64, args: &[u64]) -> io::Result<()> {
        let mut regs = self.regs;
        (regs.rip, regs.rax, regs.call) = (self.gadget, number, -1);
        regs.set_args(std::array::from_fn(|index| args.get(index).copied().unwrap_or(0)));
        self.used.set(0);
        self.task.set_regs(&regs)
    }

    fn advance_to(&self, goal: Event, step: fn(Task, i32) -> io::Result<()>) -> io::Result<()> {
        loop {
            step(self.task, 0)?;
            match wait::next_of(self.task)? {
                event if event == goal => return Ok(()),
                // In a process that job control has stopped, this is what a trap looks like.
                Event::Suspended(_) if goal == Event::Trap => return Ok(()),
                event @ (Event::Ended(_) | Event::Exec) => {
                    wait::put_back(self.task, event);
                    return Err(io::Error::from_raw_os_error(libc::ESRCH));
                }
                Event::Signal(libc::SIGSTOP) => self.missed_stop.set(true),
                Event::Signal(signal) => {
                    return Err(io::Error::other(format!("a system call raised signal {signal}")));
                }
                Event::Spawned => self.spawned.set(self.task.message()? as i32),
                _ => {}
            }
        }
    }

    /// Going back to a trap lets the kernel restart an interrupted call, as it would have.
    fn give_back(&self) -> io::Result<()> {
        if self.owns_scratch {
            self.call(libc::SYS_munmap, &[self.scratch, SCRATCH])?;
        }
        self.task.set_regs(&self.regs)?;
        self.task.interrupt()?;
        self.advance_to(Event::Trap, Task::run)?;
        self.task.block(self.blocked)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        match self.give_back() {
            Ok(()) if self.missed_stop.get() => signals::send(self.task, libc::SIGSTOP),
            // A thread with the wrong registers must not run on.
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                crate::notice::say(format_args!("lost control of the program: {error}"));
                signals::send(self.task, libc::SIGKILL);
            }
            _ => {}
        }
    }
}
