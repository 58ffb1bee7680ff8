//! Keeps processor time from running backwards. The kernel counts it from zero for a restored
//! process, so the time from before the commit is added to each reading.

use std::io;
use std::ops::{Add, AddAssign};

use libc::*;
use serde::{Deserialize, Serialize};

use crate::sys::memory::Memory;
use crate::sys::task::{Regs, Task};
use crate::trace::filter::{Filter, Test};

/// The unit of `times` and of `/proc`, in a second.
const TICKS: u64 = 100;

/// Processor time, in ticks.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    user: u32,
    system: u32,
}

impl Usage {
    pub fn new(user: u64, system: u64) -> Self {
        Self { user: user as u32, system: system as u32 }
    }

    /// No less than any finer reading that `/proc` has rounded down to this.
    pub fn rounded_up(self) -> Self {
        self + Self::new(1, 1)
    }

    /// Adds it to the `rusage` at `address`.
    pub fn add_to_record(self, task: Task, address: u64) -> io::Result<()> {
        add_to_time(task, address, self.user.into(), 1_000_000)?;
        add_to_time(task, address + 16, self.system.into(), 1_000_000)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let system = self.system.saturating_add(other.system);
        Self { user: self.user.saturating_add(other.user), system }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// What a process, and the children that it has waited for, have used.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub own: Usage,
    pub children: Usage,
}

pub const CALLS: [i64; 3] = [SYS_clock_gettime, SYS_getrusage, SYS_times];

pub fn select(filter: &mut Filter) {
    filter.select(&[SYS_getrusage, SYS_times], &[]);
    let clocks = [CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID].map(|id| Test::Is(0, id));
    for clock in clocks.into_iter().chain([Test::Has(0, i32::MIN)]) {
        filter.select(&[SYS_clock_gettime], &[clock]);
    }
    for has_record in [Test::Has(3, !0), Test::IsLarge(3)] {
        filter.select(&[SYS_wait4], &[has_record]);
    }
}

/// After one of [`CALLS`] has succeeded: adds what the process and the thread had used before.
/// `of_thread` tells that of another thread, by its id.
pub fn correct(
    task: Task,
    regs: &Regs,
    process: Account,
    of_thread: impl Fn(Option<i32>) -> Usage,
) -> io::Result<()> {
    let [first, second, ..] = regs.args();
    let used = match (regs.call, first as i32) {
        (SYS_times, _) if first == 0 => return Ok(()),
        (SYS_times, _) => {
            let Account { own, children } = process;
            let before = [own.user, own.system, children.user, children.system];
            let now: [u64; 4] = Memory(task).read(first)?;
            let sums: [u64; 4] = std::array::from_fn(|at| now[at] + u64::from(before[at]));
            return Memory(task).write(first, &sums);
        }
        (SYS_getrusage, RUSAGE_SELF) | (SYS_clock_gettime, CLOCK_PROCESS_CPUTIME_ID) => process.own,
        (SYS_getrusage, RUSAGE_CHILDREN) => process.children,
        (SYS_getrusage, _) | (_, CLOCK_THREAD_CPUTIME_ID) => of_thread(None),
        // A negative clock holds an id, and a bit that says whether it is a thread's.
        (_, clock @ ..0) if clock & 4 != 0 => of_thread(Some(!(clock >> 3)).filter(|&id| id != 0)),
        (_, clock @ ..0) if clock & 3 != 3 => process.own,
        _ => return Ok(()),
    };
    match regs.call {
        SYS_getrusage => used.add_to_record(task, second),
        _ => {
            add_to_time(task, second, u64::from(used.user) + u64::from(used.system), 1_000_000_000)
        }
    }
}

/// Adds to the seconds and the fraction at `address`, of which a second has `parts`.
fn add_to_time(task: Task, address: u64, ticks: u64, parts: u64) -> io::Result<()> {
    let [seconds, fraction]: [u64; 2] = Memory(task).read(address)?;
    let fraction = fraction + ticks % TICKS * (parts / TICKS);
    Memory(task).write(address, &[seconds + ticks / TICKS + fraction / parts, fraction % parts])
}
