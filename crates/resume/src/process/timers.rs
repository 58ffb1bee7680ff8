//! Interval timers and POSIX timers. Each goes on with the time that it had left.

use std::io;

use libc::*;
use serde::{Deserialize, Serialize};

use crate::intercept::ids::Ids;
use crate::sys::proc::{self, Fields};
use crate::sys::task::Task;
use crate::trace::remote::Remote;

/// An interval and the time left, each in seconds and a fraction.
type Setting = [u64; 4];

#[derive(Default, Serialize, Deserialize)]
pub struct Timers {
    intervals: Vec<Setting>,
    posix: Vec<Timer>,
}

#[derive(Serialize, Deserialize)]
struct Timer {
    id: u64,
    clock: u64,
    signal: u64,
    value: u64,
    notify: i32,
    /// As the program knows it.
    thread: i32,
    setting: Setting,
}

impl Timers {
    pub fn save(remote: &Remote, known_id: impl Fn(Task) -> i32, ids: &Ids) -> io::Result<Self> {
        let intervals =
            (0..3).map(|which| remote.fetch(SYS_getitimer, &[which])).collect::<io::Result<_>>()?;
        let mut posix = Vec::new();
        for fields in Fields::of_timers(remote.task)? {
            let id = fields.number("ID", 10)?;
            let mut signal = fields.all("signal").flat_map(|text| text.split('/'));
            let mut notify = fields.all("notify").flat_map(|text| text.split(['/', '.']));
            posix.push(Timer {
                id,
                clock: ids.known_clock(fields.number("ClockID", 10)? as i32) as u64,
                signal: proc::number(signal.next(), 10)?,
                value: proc::number(signal.next(), 16)?,
                notify: match (notify.next(), notify.next()) {
                    (Some("none"), _) => SIGEV_NONE,
                    (_, Some("tid")) => SIGEV_THREAD_ID,
                    _ => SIGEV_SIGNAL,
                },
                thread: known_id(Task(proc::number(notify.next(), 10)? as i32)),
                setting: remote.fetch(SYS_timer_gettime, &[id])?,
            });
        }
        posix.sort_by_key(|timer| timer.id);
        Ok(Self { intervals, posix })
    }

    pub fn is_empty(&self) -> bool {
        self.posix.is_empty() && self.intervals.iter().all(|setting| *setting == [0; 4])
    }

    /// Once all threads exist.
    pub fn restore(&self, remote: &Remote, ids: &Ids) -> io::Result<()> {
        for (which, mut setting) in (0..).zip(self.intervals.iter().copied()) {
            if setting[2..] == [0, 0] {
                // One that repeats stands still while its signal is pending.
                setting.copy_within(..2, 2);
            }
            remote.call(SYS_setitimer, &[which, remote.put(&setting)?])?;
        }
        for timer in &self.posix {
            let (notify, thread) = match ids.real(timer.thread) {
                0 if timer.notify == SIGEV_THREAD_ID => (SIGEV_NONE, 0),
                thread => (timer.notify, thread),
            };
            let event =
                [timer.value, timer.signal | (notify as u64) << 32, thread as u64, 0, 0, 0, 0, 0];
            let clock = ids.real_clock(timer.clock as i32) as u64;
            // The kernel hands out ids in order.
            loop {
                let id =
                    remote.fetch::<u32>(SYS_timer_create, &[clock, remote.put(&event)?])?.into();
                if id >= timer.id {
                    break;
                }
                remote.call(SYS_timer_delete, &[id])?;
            }
            remote.call(SYS_timer_settime, &[timer.id, 0, remote.put(&timer.setting)?])?;
        }
        Ok(())
    }
}
