//! Descriptors that have no file: eventfd, signalfd, timerfd and epoll.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use libc::*;
use nix::sys::signalfd::{SfdFlags, SigSet, SignalFd};
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::sys::descriptor;
use crate::sys::proc::{self, Fields};
use crate::sys::task::Task;
use crate::trace::remote::Remote;

#[derive(Serialize, Deserialize)]
pub enum Event {
    Counter {
        value: u64,
        is_semaphore: bool,
    },
    Signals(u64),
    Timer {
        clock: u64,
        setting: [u64; 4],
        expirations: u64,
    },
    /// Its [`Interest`]s go with the descriptors of the first process that holds it.
    Poll,
}

/// A descriptor in an epoll set.
#[derive(Serialize, Deserialize)]
pub struct Interest {
    pub fd: u64,
    pub events: u32,
    pub data: u64,
}

impl Event {
    /// `kind` is what follows `anon_inode:` in the descriptor's name.
    pub fn save(kind: &str, fields: &Fields, take: impl Fn() -> io::Result<File>) -> Result<Self> {
        Ok(match kind {
            "eventfd" => {
                let value = fields.number("eventfd-count", 16)?;
                let told = fields.number("eventfd-semaphore", 10).map(|flag| flag == 1);
                let is_semaphore = told.or_else(|_| probe_semaphore(&take()?, value))?;
                Self::Counter { value, is_semaphore }
            }
            "signalfd" => Self::Signals(fields.number("sigmask", 16)?),
            "timerfd" => {
                // Asking for the setting brings the count up to date.
                let timer = take()?;
                let Itimerspec { it_interval: every, it_value: left } =
                    rustix::time::timerfd_gettime(&timer).map_err(io::Error::from)?;
                let setting =
                    [every.tv_sec, every.tv_nsec, left.tv_sec, left.tv_nsec].map(|n| n as u64);
                let expirations =
                    Fields::of_descriptor(proc::own(), timer.as_raw_fd())?.number("ticks", 10)?;
                Self::Timer { clock: fields.number("clockid", 10)?, setting, expirations }
            }
            "eventpoll" => Self::Poll,
            "io_uring" => return Err(Error::Unsaveable("an io_uring".into())),
            other => return Err(Error::Unsaveable(format!("a descriptor of the kind {other}"))),
        })
    }

    pub fn create(&self) -> io::Result<File> {
        match *self {
            Self::Counter { value, is_semaphore } => {
                let kind =
                    if is_semaphore { EventfdFlags::SEMAPHORE } else { EventfdFlags::empty() };
                let mut counter = File::from(eventfd(0, kind | EventfdFlags::CLOEXEC)?);
                counter.write_all(&value.to_ne_bytes()).and(Ok(counter))
            }
            // The set of nix has no real-time signals, so [`Event::connect`] gives it its mask.
            Self::Signals(_) => {
                let signals = SignalFd::with_flags(&SigSet::empty(), SfdFlags::SFD_CLOEXEC)?;
                Ok(OwnedFd::from(signals).into())
            }
            Self::Timer { clock, setting, expirations } => {
                const SET_TICKS: Ioctl = 0x4008_5400;
                let clock = match clock as i32 {
                    CLOCK_MONOTONIC => TimerfdClockId::Monotonic,
                    CLOCK_BOOTTIME | CLOCK_BOOTTIME_ALARM => TimerfdClockId::Boottime,
                    _ => TimerfdClockId::Realtime,
                };
                let timer = rustix::time::timerfd_create(clock, TimerfdFlags::CLOEXEC)?;
                let time = |at: usize| Timespec {
                    tv_sec: setting[at] as i64,
                    tv_nsec: setting[at + 1] as i64,
                };
                let setting = Itimerspec { it_interval: time(0), it_value: time(2) };
                rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &setting)?;
                if expirations > 0 {
                    descriptor::exchange(&timer, SET_TICKS, expirations)?;
                }
                Ok(timer.into())
            }
            Self::Poll => Ok(epoll::create(epoll::CreateFlags::CLOEXEC)?.into()),
        }
    }

    /// What a process does for it, once all its descriptors have their numbers.
    pub fn connect(&self, remote: &Remote, fd: u64) -> io::Result<()> {
        let Self::Signals(mask) = self else { return Ok(()) };
        remote.call(SYS_signalfd4, &[fd, remote.put(mask)?, 8]).map(drop)
    }
}

impl Interest {
    /// Those of an epoll set of `task`, from lines like `5 events: 19 data: 7f00 pos:0 ino:61af`.
    pub fn all(task: Task, fields: &Fields) -> Result<Vec<Self>> {
        let parse = |line: &str| {
            let words: Vec<_> = line.split([' ', ':']).filter(|word| !word.is_empty()).collect();
            let field = |index: usize, radix| proc::number(words.get(index).copied(), radix);
            let (fd, inode, device) = (field(0, 10)?, field(8, 16)?, field(10, 16)?);
            let is_it =
                |now: std::fs::Metadata| (now.ino(), now.dev()) == (inode, proc::device(device));
            if !proc::fd_path(task, fd as i32).metadata().is_ok_and(is_it) {
                return Err(Error::Passing(
                    "an epoll set with a descriptor that has been closed".into(),
                ));
            }
            Ok(Self { fd, events: field(2, 16)? as u32, data: field(4, 16)? })
        };
        fields.all("tfd").map(parse).collect()
    }

    pub fn restore(&self, remote: &Remote, set: u64) -> io::Result<()> {
        let event = remote.put(&[self.events, self.data as u32, (self.data >> 32) as u32])?;
        remote.call(SYS_epoll_ctl, &[set, EPOLL_CTL_ADD as u64, self.fd, event]).map(drop)
    }
}

/// Before Linux 6.5 only a read tells: it takes 1 from a semaphore, and all from a counter.
fn probe_semaphore(counter: &File, value: u64) -> io::Result<bool> {
    let add = |amount: u64| { counter }.write_all(&amount.to_ne_bytes());
    let take = || {
        let mut taken = [0; 8];
        { counter }.read_exact(&mut taken).map(|()| u64::from_ne_bytes(taken))
    };
    let added = 2u64.saturating_sub(value);
    add(added)?;
    let taken = take()?;
    match value.checked_sub(value + added - taken) {
        Some(missing) => add(missing)?,
        None => drop(take()?),
    }
    Ok(taken == 1)
}
