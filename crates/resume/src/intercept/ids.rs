//! Keeps the ids that a resumed program knows its threads by, where no pid namespace can.

use std::fs;
use std::io;

use libc::*;

use crate::sys::memory::Memory;
use crate::sys::task::{Regs, Task};
use crate::trace::filter::{Filter, Test};

/// Calls whose first argument, or whose second, is an id.
const FIRST: [i64; 20] = [
    SYS_kill,
    SYS_tkill,
    SYS_tgkill,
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
];
const SECOND: [i64; 4] = [SYS_tgkill, SYS_rt_tgsigqueueinfo, SYS_getpriority, SYS_setpriority];
/// Calls whose first argument is a clock, which may be that of a thread's processor time.
const CLOCKED: [i64; 4] =
    [SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_timer_create];
/// Calls that return an id.
pub const RETURNING: [i64; 3] = [SYS_getpid, SYS_gettid, SYS_getppid];

/// Pairs of the id that the program knows and the thread that has it now. Empty unless translating.
#[derive(Default)]
pub struct Ids(Vec<(i32, Task)>);

impl Ids {
    pub fn select(filter: &mut Filter) {
        filter.select(&FIRST, &[Test::Has(0, !0)]).select(&SECOND, &[Test::Has(1, !0)]);
        filter.select(&CLOCKED, &[Test::Has(0, i32::MIN)]).select(&RETURNING, &[]);
        filter.select(&[SYS_timer_create], &[]);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, known: i32, task: Task) {
        self.0.push((known, task));
    }

    pub fn remove(&mut self, task: Task) {
        self.0.retain(|pair| pair.1 != task);
    }

    /// The id that the program uses for what the kernel calls `real`.
    pub fn known(&self, real: i32) -> i32 {
        self.0.iter().find(|pair| pair.1.0 == real).map_or(real, |pair| pair.0)
    }

    /// The id that the kernel uses for what the program calls `known`.
    pub fn real(&self, known: i32) -> i32 {
        self.0.iter().find(|pair| pair.0 == known).map_or(known, |pair| pair.1.0)
    }

    /// The same for a clock, whose number holds an id if it is negative.
    pub fn real_clock(&self, clock: i32) -> i32 {
        if clock < 0 { !self.real(!(clock >> 3)) << 3 | clock & 7 } else { clock }
    }

    /// At the entry to a call: replaces the ids in its arguments.
    pub fn translate(&self, task: Task, regs: &mut Regs) -> io::Result<()> {
        let (memory, args) = (Memory(task), regs.args());
        for (index, calls) in [&FIRST[..], &SECOND].into_iter().enumerate() {
            if calls.contains(&regs.call) {
                regs.set_arg(index, self.real(args[index] as i32) as u64);
            }
        }
        if CLOCKED.contains(&regs.call) {
            regs.set_arg(0, self.real_clock(args[0] as i32) as u64);
        }
        let replacement = match regs.call {
            SYS_timer_create if args[1] != 0 => {
                let mut event = memory.read_bytes(args[1], 64)?;
                let thread = self.real(memory.read(args[1] + 16)?);
                event[16..20].copy_from_slice(&thread.to_ne_bytes());
                Some((1, event))
            }
            SYS_open => self.real_path(&memory.read_string(args[0])?).map(|path| (0, path)),
            SYS_openat => self.real_path(&memory.read_string(args[1])?).map(|path| (1, path)),
            _ => None,
        };
        if let Some((index, bytes)) = replacement {
            regs.set_arg(index, regs.spare_stack(bytes.len()));
            memory.write(regs.args()[index], &bytes[..])?;
        }
        Ok(())
    }

    /// `/proc/ID/task/ID/...` with real ids, as a C string.
    fn real_path(&self, path: &[u8]) -> Option<Vec<u8>> {
        let mut parts: Vec<_> = str::from_utf8(path)
            .ok()?
            .strip_prefix("/proc/")?
            .split('/')
            .map(String::from)
            .collect();
        for index in 0..parts.len() {
            if let (true, Ok(id)) = (index == 0 || parts[index - 1] == "task", parts[index].parse())
            {
                parts[index] = self.real(id).to_string();
            }
        }
        Some(format!("/proc/{}\0", parts.join("/")).into())
    }

    /// Before a thread or process is made: uses up ids until the kernel is past those that the
    /// program knows, so that the new one cannot be mistaken for an old one.
    pub fn avoid_collision(&self) {
        const MARGIN: i32 = 200;
        let last_given =
            || fs::read_to_string("/proc/sys/kernel/ns_last_pid").ok()?.trim().parse().ok();
        let is_near = |last: i32| self.0.iter().any(|pair| (1..MARGIN).contains(&(pair.0 - last)));
        while !self.is_empty() && last_given().is_some_and(is_near) {
            let Ok(thread) = std::thread::Builder::new().spawn(|| ()) else { return };
            let _ = thread.join();
        }
    }
}
