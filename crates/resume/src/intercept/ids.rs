//! Keeps the ids that a resumed job knows its threads, processes, groups and sessions by, where no
//! pid namespace can. What starts after the resume is known by its real id.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use libc::*;

use crate::sys::memory::Memory;
use crate::sys::task::{Regs, Task};
use crate::trace::filter::{Filter, Test};

/// Calls whose first argument, or whose second, is an id. A negative one is that of a group.
const FIRST: [i64; 23] = [
    SYS_kill,
    SYS_tkill,
    SYS_tgkill,
    SYS_wait4,
    SYS_rt_sigqueueinfo,
    SYS_rt_tgsigqueueinfo,
    SYS_sched_getaffinity,
    SYS_sched_setaffinity,
    SYS_sched_getparam,
    SYS_sched_setparam,
    SYS_sched_getscheduler,
    SYS_sched_setscheduler,
    SYS_sched_getattr,
    SYS_sched_setattr,
    SYS_prlimit64,
    SYS_getpgid,
    SYS_setpgid,
    SYS_getsid,
    SYS_pidfd_open,
    SYS_process_vm_readv,
    SYS_process_vm_writev,
    SYS_move_pages,
    SYS_get_robust_list,
];
const SECOND: [i64; 6] =
    [SYS_tgkill, SYS_rt_tgsigqueueinfo, SYS_getpriority, SYS_setpriority, SYS_setpgid, SYS_waitid];
/// Calls whose first argument is a clock, which may be that of a thread's processor time.
const CLOCKED: [i64; 4] =
    [SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_timer_create];
const RETURNING: [i64; 8] = [
    SYS_getpid,
    SYS_gettid,
    SYS_getppid,
    SYS_getpgid,
    SYS_getpgrp,
    SYS_getsid,
    SYS_setsid,
    SYS_wait4,
];
pub const SPAWNS: [i64; 4] = [SYS_fork, SYS_vfork, SYS_clone, SYS_clone3];

/// Empty unless translating. A pair outlasts its process, whose id must not come to mean a stranger.
#[derive(Default)]
pub struct Ids {
    real: BTreeMap<i32, i32>,
    known: HashMap<i32, i32>,
}

impl Ids {
    pub fn select(filter: &mut Filter) {
        filter.select(&FIRST, &[Test::Has(0, !0)]).select(&SECOND, &[Test::Has(1, !0)]);
        filter.select(&CLOCKED, &[Test::Has(0, i32::MIN)]).select(&RETURNING, &[]);
        filter
            .select(&[SYS_timer_create, SYS_waitid, SYS_open, SYS_openat], &[])
            .select(&SPAWNS, &[]);
        for request in [TIOCSPGRP, TIOCGPGRP, TIOCGSID] {
            filter.select(&[SYS_ioctl], &[Test::Is(1, request as i32)]);
        }
        filter.select(&[SYS_fcntl], &[Test::Is(1, F_SETOWN)]);
        filter.select(&[SYS_prctl], &[Test::Is(0, PR_SET_PTRACER)]);
        filter.select(&[SYS_getsockopt], &[Test::Is(1, SOL_SOCKET), Test::Is(2, SO_PEERCRED)]);
    }

    pub fn is_empty(&self) -> bool {
        self.real.is_empty()
    }

    pub fn add(&mut self, known: i32, task: Task) {
        self.real.insert(known, task.0);
        self.known.insert(task.0, known);
    }

    /// The kernel has given `task` an id that something which has ended may have had.
    pub fn reissued(&mut self, task: Task) {
        if let Some(known) = self.known.remove(&task.0) {
            self.real.remove(&known);
        }
    }

    /// The id that the job uses for what the kernel calls `real`.
    pub fn known(&self, real: i32) -> i32 {
        self.known.get(&real).copied().unwrap_or(real)
    }

    /// The id that the kernel uses for what the job calls `known`.
    pub fn real(&self, known: i32) -> i32 {
        self.real.get(&known.wrapping_abs()).map_or(known, |real| real * known.signum())
    }

    /// The same for a clock, whose number holds an id if it is negative.
    pub fn real_clock(&self, clock: i32) -> i32 {
        if clock < 0 { !self.real(!(clock >> 3)) << 3 | clock & 7 } else { clock }
    }

    /// The other way.
    pub fn known_clock(&self, clock: i32) -> i32 {
        if clock < 0 { !self.known(!(clock >> 3)) << 3 | clock & 7 } else { clock }
    }

    /// At the entry to a call: replaces the ids in its arguments.
    pub fn translate(&self, task: Task, regs: &mut Regs) -> io::Result<()> {
        let (memory, args) = (Memory(task), regs.args());
        let places = [
            FIRST.contains(&regs.call),
            SECOND.contains(&regs.call) && (regs.call, args[0] as u32) != (SYS_waitid, P_PIDFD)
                || (regs.call, args[0] as i32) == (SYS_prctl, PR_SET_PTRACER),
            (regs.call, args[1] as i32) == (SYS_fcntl, F_SETOWN),
        ];
        for index in (0..places.len()).filter(|&index| places[index]) {
            regs.set_arg(index, self.real(args[index] as i32) as u64);
        }
        if CLOCKED.contains(&regs.call) {
            regs.set_arg(0, self.real_clock(args[0] as i32) as u64);
        }
        let path = |index: usize| {
            let known = memory.read_string(args[index])?;
            let real = str::from_utf8(&known).ok().filter(|path| path.starts_with("/proc/"));
            let real = real.map(|path| rename(path.as_ref(), |id| self.real(id)));
            io::Result::Ok(real.map(|path| (index, format!("{}\0", path.display()).into())))
        };
        let replacement = match regs.call {
            SYS_timer_create if args[1] != 0 => {
                let mut event = memory.read_bytes(args[1], 64)?;
                let thread = self.real(memory.read(args[1] + 16)?);
                event[16..20].copy_from_slice(&thread.to_ne_bytes());
                Some((1, event))
            }
            SYS_ioctl if args[1] as u32 == TIOCSPGRP as u32 => {
                Some((2, self.real(memory.read(args[2])?).to_ne_bytes().into()))
            }
            SYS_open => path(0)?,
            SYS_openat => path(1)?,
            _ => None,
        };
        if let Some((index, bytes)) = replacement {
            regs.set_arg(index, regs.spare_stack(bytes.len()));
            memory.write(regs.args()[index], &bytes[..])?;
        }
        Ok(())
    }

    /// Whether [`Ids::correct`] has work after this call.
    pub fn is_told_by(&self, regs: &Regs) -> bool {
        !self.is_empty() && (RETURNING.contains(&regs.call) || told_at(regs).is_some())
    }

    /// After a call has succeeded: replaces the id that it tells.
    pub fn correct(&self, task: Task, regs: &mut Regs) -> io::Result<()> {
        if RETURNING.contains(&regs.call) {
            regs.rax = self.known(regs.rax as i32).into();
        }
        told_at(regs).map_or(Ok(()), |address| self.correct_at(task, address))
    }

    /// Replaces the id at `address`.
    pub fn correct_at(&self, task: Task, address: u64) -> io::Result<()> {
        match self.is_empty() {
            true => Ok(()),
            false => Memory(task).write(address, &self.known(Memory(task).read(address)?)),
        }
    }

    /// Before a thread or process is made: uses up ids until the kernel is past those that the
    /// job knows, so that the new one cannot be mistaken for an old one.
    pub fn avoid_collision(&self) {
        const MARGIN: i32 = 200;
        let read = |name| {
            fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).ok()?.trim().parse().ok()
        };
        let limit: i32 = read("pid_max").unwrap_or(i32::MAX);
        let is_near = |last: i32| {
            self.real.range(last + 1..last + MARGIN).next().is_some() || last + MARGIN > limit
        };
        // Known ids that lie everywhere must not hold the job up for ever.
        for _ in 0..limit {
            if !read("ns_last_pid").is_some_and(is_near) {
                return;
            }
            let Ok(thread) = std::thread::Builder::new().spawn(|| ()) else { return };
            let _ = thread.join();
        }
    }
}

/// Where a call stores an id.
fn told_at(regs: &Regs) -> Option<u64> {
    let [_, second, third, fourth, ..] = regs.args();
    match regs.call {
        SYS_waitid if third != 0 => Some(third + 16),
        SYS_ioctl if [TIOCGPGRP, TIOCGSID].contains(&(second as u32).into()) => Some(third),
        SYS_getsockopt if [second as i32, third as i32] == [SOL_SOCKET, SO_PEERCRED] => {
            Some(fourth)
        }
        _ => None,
    }
}

/// `/proc/ID/task/ID/...` with other ids.
pub fn rename(path: &Path, other: impl Fn(i32) -> i32) -> PathBuf {
    let Some(rest) = path.to_str().and_then(|path| path.strip_prefix("/proc/")) else {
        return path.into();
    };
    let mut parts: Vec<_> = rest.split('/').map(String::from).collect();
    for index in 0..parts.len() {
        if let (true, Ok(id)) = (index == 0 || parts[index - 1] == "task", parts[index].parse()) {
            parts[index] = other(id).to_string();
        }
    }
    format!("/proc/{}", parts.join("/")).into()
}
