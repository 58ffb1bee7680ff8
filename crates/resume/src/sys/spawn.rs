//! Starts the program, traced and filtered, and if asked in namespaces that give it its old id.
//!
//! Between a fork and its exec or exit, nothing here allocates or takes a lock.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr::null;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::net::RecvFlags;
use rustix::thread::CapabilitySet;

use super::notify::{self, Listener};
use super::signals::Inherited;
use super::task::Task;
use super::{checked, rights, wait};

/// What to execute, and how.
pub struct Launch<'a> {
    pub program: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    /// The instructions of a seccomp filter.
    pub filter: Vec<u64>,
    /// Those of one that notifies. It takes over its calls, if the kernel accepts it.
    pub quick_filter: Vec<u64>,
    /// Descriptors of the tracer, each with the number that it gets in the program.
    pub replacements: Vec<(RawFd, RawFd)>,
    pub signals: &'a Inherited,
}

/// New pid, time and mount namespaces.
pub struct Namespaces {
    /// The id that the program gets.
    pub pid: i32,
    /// New processes get ids above this one, and so none that the job still remembers.
    pub last_id: String,
    /// The text for `timens_offsets`.
    pub clock_offsets: String,
    /// The texts for `uid_map` and `gid_map`, if a user namespace must grant the right.
    pub id_maps: Option<[String; 2]>,
}

/// A process that waits to execute the program. If that fails, its status is the `errno`.
pub struct Child {
    pub task: Task,
    /// The namespaces' first process, a child of the tracer. It ends when all others have.
    pub reaper: Option<Task>,
    go: UnixStream,
}

impl Child {
    pub fn release(&mut self) -> io::Result<()> {
        self.go.write_all(&[0])
    }

    /// Once it has executed the program: what listens to its quick filter.
    pub fn listener(&self) -> Option<Listener> {
        let (_, mut files) = rights::receive(&self.go, &mut [0], RecvFlags::empty()).ok()?;
        files.pop().map(|file| Listener::new(file.into()))
    }
}

impl Launch<'_> {
    pub fn spawn(&self, namespaces: Option<&Namespaces>) -> io::Result<Child> {
        let pointers = |list: &[CString]| -> Vec<_> {
            list.iter().map(|text| text.as_ptr()).chain([null()]).collect()
        };
        let (arguments, environment) = (pointers(&self.arguments), pointers(&self.environment));
        let (wait_to_go, go) = UnixStream::pair()?;
        let become_program = || {
            // SAFETY: this process never drops its copy of `go`.
            unsafe { libc::close(go.as_raw_fd()) };
            (&wait_to_go).read_exact(&mut [0])?;
            self.prepare()?;
            if let Ok(listener) = notify::install(&self.quick_filter) {
                rights::send(&wait_to_go, &[0], &[listener.as_fd()])?;
            }
            // SAFETY: both lists hold C strings that are alive, and end with a null.
            unsafe {
                libc::execvpe(self.program.as_ptr(), arguments.as_ptr(), environment.as_ptr())
            };
            Err(io::Error::last_os_error())
        };
        let Some(namespaces) = namespaces else {
            return Ok(Child { task: fork(become_program)?, reaper: None, go });
        };
        let (mut report, reporter) = io::pipe()?;
        let report_and_become_program = || {
            // The old `/proc` still tells the id that the tracer knows this process by.
            let mut id = [0; 16];
            rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self", &mut id[..])?;
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            rustix::mount::mount(c"proc", c"/proc", c"proc", flags, None)?;
            // Without it, an id is only used again sooner.
            let _ = set(c"/proc/sys/kernel/ns_last_pid", &namespaces.last_id);
            (&reporter).write_all(&id)?;
            become_program()
        };
        // As a child of the first process, a killed program is reaped at once, and the namespaces
        // end without waiting for the machine's own first process.
        let first_process = || {
            fork_with_id(namespaces.pid, 0, report_and_become_program)?;
            reap_all()
        };
        let builder = fork(|| {
            namespaces.enter()?;
            fork_with_id(1, libc::CLONE_PARENT, first_process).map(drop)
        })?;
        drop(reporter);
        match wait::next_of(builder)? {
            wait::Event::Ended(status) if status.success() => {}
            wait::Event::Ended(status) => {
                return Err(io::Error::from_raw_os_error(status.code().unwrap_or(libc::EPERM)));
            }
            _ => unreachable!("a process that is not traced reports only its end"),
        }
        let mut id = [0; 16];
        report.read_exact(&mut id)?;
        let id = String::from_utf8_lossy(&id)
            .trim_end_matches('\0')
            .parse()
            .map_err(io::Error::other)?;
        let reaper = Task(super::proc::stat(Task(id))?.ppid);
        Ok(Child { task: Task(id), reaper: Some(reaper), go })
    }

    fn prepare(&self) -> io::Result<()> {
        for &(from, to) in &self.replacements {
            // SAFETY: nothing in this process uses `to` before the exec.
            checked(unsafe { libc::dup2(from, to) })?;
        }
        self.signals.give_back();
        let program = [self.filter.len() as u64, self.filter.as_ptr() as u64];
        // SAFETY: `program` has the layout of `sock_fprog`, and points at that many instructions.
        let install =
            || checked(unsafe { libc::syscall(libc::SYS_seccomp, 1, NO_SLOWDOWN, &program) });
        if install().is_err() {
            rustix::thread::set_no_new_privs(true)?;
            install()?;
        }
        Ok(())
    }
}

/// Before Linux 5.16 a filter turned on costly defences against speculation, unless told not to.
pub const NO_SLOWDOWN: u64 = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;

impl Namespaces {
    /// Makes them for this process's children.
    fn enter(&self) -> io::Result<()> {
        let user = if self.id_maps.is_some() { libc::CLONE_NEWUSER } else { 0 };
        let kinds = user | libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWTIME;
        // SAFETY: the process has one thread, and keeps its descriptors.
        checked(unsafe { libc::unshare(kinds) })?;
        if let Some([users, groups]) = &self.id_maps {
            set(c"/proc/self/setgroups", "deny")?;
            set(c"/proc/self/uid_map", users)?;
            set(c"/proc/self/gid_map", groups)?;
            // The program needs this across its exec, to choose the ids of its threads.
            let mut sets = rustix::thread::capabilities(None)?;
            sets.inheritable = CapabilitySet::SYS_ADMIN;
            rustix::thread::set_capabilities(None, sets)?;
            rustix::thread::configure_capability_in_ambient_set(CapabilitySet::SYS_ADMIN, true)?;
        }
        set(c"/proc/self/timens_offsets", &self.clock_offsets)?;
        let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        Ok(rustix::mount::mount_change(c"/", one_way)?)
    }
}

/// Waiting, unlike ignoring SIGCHLD, passes the processor time of the job on to the tracer.
fn reap_all() -> io::Result<()> {
    // SAFETY: this process uses no descriptor from now on.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) })?;
    // SAFETY: the call may be given no place for the status.
    while unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::__WALL) } > 0 {}
    Ok(())
}

/// Whether a program could be given `filter` with a listener.
pub fn try_listening(filter: &[u64]) -> io::Result<()> {
    let child = fork(|| {
        rustix::thread::set_no_new_privs(true)?;
        notify::install(filter).map(drop)
    })?;
    match wait::next_of(child)? {
        wait::Event::Ended(status) if !status.success() => {
            Err(io::Error::from_raw_os_error(status.code().unwrap_or(libc::EPERM)))
        }
        _ => Ok(()),
    }
}

/// Does `work` with a process that ends at once, and then waits for that.
pub fn with_ended_process<T>(work: impl FnOnce(Task) -> io::Result<T>) -> io::Result<T> {
    let task = fork(|| Ok(()))?;
    let outcome = work(task);
    wait::next_of(task).and(outcome)
}

fn set(file: &CStr, text: &str) -> io::Result<()> {
    rustix::io::write(rustix::fs::open(file, OFlags::WRONLY, Mode::empty())?, text.as_bytes())?;
    Ok(())
}

fn fork(child: impl FnOnce() -> io::Result<()>) -> io::Result<Task> {
    // SAFETY: the child keeps to the rule at the top of this file, and never returns.
    part(checked(unsafe { libc::fork() })?, child)
}

/// Forks a process with the id `pid` in the new namespace.
fn fork_with_id(pid: i32, flags: i32, child: impl FnOnce() -> io::Result<()>) -> io::Result<Task> {
    let end_signal = if flags == 0 { libc::SIGCHLD as u64 } else { 0 };
    let request = [flags as u64, 0, 0, 0, end_signal, 0, 0, 0, &raw const pid as u64, 1];
    // SAFETY: as for `fork`; `request` has the layout of `clone_args`.
    let id = unsafe { libc::syscall(libc::SYS_clone3, &request, size_of_val(&request)) };
    part(checked(id)? as i32, child)
}

fn part(id: i32, child: impl FnOnce() -> io::Result<()>) -> io::Result<Task> {
    if id != 0 {
        return Ok(Task(id));
    }
    let status = child().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EPERM), |()| 0);
    // SAFETY: it ends the process without running what the parent registered.
    unsafe { libc::_exit(status) }
}
