//! Keeps a resumed program's monotonic clocks from jumping when the machine's have restarted.
//!
//! A time namespace does it all. Without one, the vDSO's stand-in shifts what the program reads,
//! and the deadlines that it passes to the kernel are shifted back here.

use std::fs;
use std::io;

use libc::*;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::sys::memory::Memory;
use crate::sys::proc::Fields;
use crate::sys::task::{Regs, Task};
use crate::trace::filter::{Filter, Test};

const BILLION: i64 = 1_000_000_000;

/// Readings of the two clocks that start at boot, or differences between them, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clocks {
    pub monotonic: i64,
    pub boottime: i64,
}

impl Clocks {
    /// The tracer's.
    pub fn now() -> Self {
        let [monotonic, boottime] = [ClockId::Monotonic, ClockId::Boottime]
            .map(clock_gettime)
            .map(|time| time.tv_sec * BILLION + time.tv_nsec);
        Self { monotonic, boottime }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            monotonic: self.monotonic + other.monotonic,
            boottime: self.boottime + other.boottime,
        }
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(Self { monotonic: -other.monotonic, boottime: -other.boottime })
    }

    /// This shift for the clock with the number `clock`, as a `timespec`.
    pub fn of(self, clock: i32) -> [i64; 2] {
        let nanos = match clock {
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE => self.monotonic,
            CLOCK_BOOTTIME => self.boottime,
            _ => 0,
        };
        [nanos.div_euclid(BILLION), nanos.rem_euclid(BILLION)]
    }

    /// The offsets of a time namespace whose clocks are this far ahead of the tracer's.
    pub fn namespace_offsets(self) -> io::Result<String> {
        let own = fs::read_to_string("/proc/self/timens_offsets")?;
        let numbers: Vec<i64> = own.split_whitespace().filter_map(|w| w.parse().ok()).collect();
        let [a, b, c, d] = numbers[..] else { return Err(io::ErrorKind::Unsupported.into()) };
        let total = self.plus(Self { monotonic: a * BILLION + b, boottime: c * BILLION + d });
        let ([a, b], [c, d]) = (total.of(CLOCK_MONOTONIC), total.of(CLOCK_BOOTTIME));
        Ok(format!("monotonic {a} {b}\nboottime {c} {d}\n"))
    }

    /// Selects the calls that take a deadline.
    pub fn select(filter: &mut Filter) {
        let monotonic = Test::Lacks(1, FUTEX_CLOCK_REALTIME);
        for has_timeout in [Test::Has(3, !0), Test::IsLarge(3)] {
            filter.select(&[SYS_futex], &[monotonic, Test::Has(1, 8), has_timeout]);
        }
        let timers = [SYS_clock_nanosleep, SYS_timer_settime, SYS_timerfd_settime];
        filter.select(&timers, &[Test::Has(1, TIMER_ABSTIME)]);
    }

    /// At the entry to a call: takes this shift off its deadline.
    pub fn unshift(self, task: Task, regs: &mut Regs) -> io::Result<()> {
        let args = regs.args();
        let absolute = args[1] as i32 & TIMER_ABSTIME != 0;
        // The argument, the number of `timespec`s behind it, of which the last is the deadline.
        let (index, count, clock) = match regs.call {
            SYS_futex => match args[1] as i32 & !FUTEX_PRIVATE_FLAG {
                FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI | FUTEX_LOCK_PI2 => (3, 1, 1),
                _ => return Ok(()),
            },
            SYS_clock_nanosleep if absolute => (2, 1, args[0]),
            SYS_timerfd_settime if absolute => {
                (2, 2, Fields::of_descriptor(task, args[0] as i32)?.number("clockid", 10)?)
            }
            SYS_timer_settime if absolute => {
                let is_it = |timer: &Fields| timer.number("ID", 10).ok() == Some(args[0]);
                let Some(timer) = Fields::of_timers(task)?.into_iter().find(is_it) else {
                    return Ok(());
                };
                (2, 2, timer.number("ClockID", 10)?)
            }
            _ => return Ok(()),
        };
        let read = |item: u64| Memory(task).read::<[i64; 2]>(args[index] + 16 * item);
        let mut times = (0..count).map(read).collect::<io::Result<Vec<_>>>()?;
        let (deadline, shift) = (&mut times[count as usize - 1], self.of(clock as i32));
        if *deadline != [0, 0] && (0..BILLION).contains(&deadline[1]) {
            let nanos = deadline[1] - shift[1];
            let seconds = deadline[0].saturating_sub(shift[0] + i64::from(nanos < 0));
            *deadline = [seconds, nanos.rem_euclid(BILLION)].max([0, 1]);
        }
        regs.set_arg(index, regs.spare_stack(32));
        Memory(task).write(regs.args()[index], &times[..])
    }
}
