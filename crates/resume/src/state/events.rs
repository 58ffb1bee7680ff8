//! Descriptors that have no file: eventfd, signalfd, timerfd and epoll.

use std::io;

use libc::*;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::sys::proc::{self, Fields};
use crate::trace::remote::Remote;

#[derive(Serialize, Deserialize)]
pub enum Event {
    Counter { value: u64, is_semaphore: bool },
    Signals(u64),
    Timer { clock: u64, setting: [u64; 4], expirations: u64 },
    Poll(Vec<Interest>),
}

#[derive(Serialize, Deserialize)]
pub struct Interest {
    fd: u64,
    events: u32,
    data: u64,
}

impl Event {
    /// `kind` is what follows `anon_inode:` in the descriptor's name.
    pub fn save(remote: &Remote, fd: u64, kind: &str, fields: &Fields) -> Result<Self> {
        Ok(match kind.trim_matches(['[', ']']) {
            "eventfd" => {
                let value = fields.number("eventfd-count", 16)?;
                let told = fields.number("eventfd-semaphore", 10).map(|flag| flag == 1);
                Self::Counter {
                    value,
                    is_semaphore: told.or_else(|_| probe_semaphore(remote, fd, value))?,
                }
            }
            "signalfd" => Self::Signals(fields.number("sigmask", 16)?),
            "timerfd" => {
                // Asking for the setting brings the count up to date.
                let setting = remote.fetch(SYS_timerfd_gettime, &[fd])?;
                let expirations =
                    Fields::of_descriptor(remote.task, fd as i32)?.number("ticks", 10)?;
                Self::Timer { clock: fields.number("clockid", 10)?, setting, expirations }
            }
            "eventpoll" => Self::Poll(
                fields.all("tfd").map(|line| interest(remote, line)).collect::<Result<_>>()?,
            ),
            "io_uring" => return Err(Error::Unsaveable("an io_uring".into())),
            other => return Err(Error::Unsaveable(format!("a descriptor of the kind {other}"))),
        })
    }

    /// Returns a new descriptor.
    pub fn create(&self, remote: &Remote) -> io::Result<u64> {
        match *self {
            Self::Counter { value, is_semaphore } => {
                let fd = remote.call(SYS_eventfd2, &[0, is_semaphore.into()])?;
                remote.call(SYS_write, &[fd, remote.put(&value)?, 8]).and(Ok(fd))
            }
            Self::Signals(mask) => remote.call(SYS_signalfd4, &[!0, remote.put(&mask)?, 8]),
            Self::Timer { clock, setting, expirations } => {
                const SET_TICKS: u64 = 0x4008_5400;
                let fd = remote.call(SYS_timerfd_create, &[clock])?;
                remote.call(SYS_timerfd_settime, &[fd, 0, remote.put(&setting)?])?;
                if expirations > 0 {
                    remote.call(SYS_ioctl, &[fd, SET_TICKS, remote.put(&expirations)?])?;
                }
                Ok(fd)
            }
            Self::Poll(_) => remote.call(SYS_epoll_create1, &[]),
        }
    }

    /// Once all descriptors have their numbers.
    pub fn connect(&self, remote: &Remote, fd: u64) -> io::Result<()> {
        let Self::Poll(interests) = self else { return Ok(()) };
        interests.iter().try_for_each(|interest| {
            let event = [interest.events, interest.data as u32, (interest.data >> 32) as u32];
            remote
                .call(SYS_epoll_ctl, &[fd, EPOLL_CTL_ADD as u64, interest.fd, remote.put(&event)?])
                .map(drop)
        })
    }
}

/// From `5 events: 19 data: 7f00 pos:0 ino:61af sdev:7`.
fn interest(remote: &Remote, line: &str) -> Result<Interest> {
    let words: Vec<_> = line.split([' ', ':']).filter(|word| !word.is_empty()).collect();
    let field = |index: usize, radix| proc::number(words.get(index).copied(), radix);
    let (fd, inode) = (field(0, 10)?, field(8, 16)?);
    let now = proc::fd_path(remote.task, fd as i32).metadata();
    if !now.is_ok_and(|now| std::os::unix::fs::MetadataExt::ino(&now) == inode) {
        return Err(Error::Unsaveable(
            "an epoll set with a descriptor that has been closed".into(),
        ));
    }
    Ok(Interest { fd, events: field(2, 16)? as u32, data: field(4, 16)? })
}

/// Before Linux 6.5 only a read tells: it takes 1 from a semaphore, and all from a counter.
fn probe_semaphore(remote: &Remote, fd: u64, value: u64) -> io::Result<bool> {
    let add = |amount: u64| remote.call(SYS_write, &[fd, remote.put(&amount)?, 8]);
    let take = || {
        let out = remote.room(8)?;
        remote.call(SYS_read, &[fd, out, 8])?;
        remote.memory().read::<u64>(out)
    };
    let added = 2u64.saturating_sub(value);
    add(added)?;
    let taken = take()?;
    match value.checked_sub(value + added - taken) {
        Some(missing) => add(missing)?,
        None => take()?,
    };
    Ok(taken == 1)
}
