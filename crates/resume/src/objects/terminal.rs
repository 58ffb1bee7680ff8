//! Pseudo-terminals that the job has made, and the modes of the terminal that it runs on.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use libc::*;
use rustix::event::PollFlags;
use rustix::pty::{self, OpenptFlags};
use serde::{Deserialize, Serialize};

use super::Target;
use crate::error::{Error, Result};
use crate::files::found::Found;
use crate::sys::descriptor::{exchange, readiness};
use crate::sys::proc;
use crate::sys::task::Task;

/// The kernel's `termios`: the flags for input, output, control and the line, and the special keys.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Modes(pub [u32; 9]);

impl Modes {
    /// `None` unless `file` is a terminal that the job has taken over, as an editor does.
    pub fn save(file: impl AsFd) -> Option<Self> {
        let modes = Self::of(file).ok()?;
        (modes.0[3] & (ICANON | ECHO) != ICANON | ECHO && is_in_foreground()).then_some(modes)
    }

    /// Does nothing if `file` is no terminal now.
    pub fn restore(&self, file: impl AsFd) {
        if is_in_foreground() {
            let _ = self.set(file);
        }
    }

    fn of(file: impl AsFd) -> io::Result<Self> {
        exchange(file, TCGETS, [0; 9]).map(Self)
    }

    fn set(self, file: impl AsFd) -> io::Result<()> {
        exchange(file, TCSETS, self.0).map(drop)
    }

    /// With bytes passed on as they are, but for the `kept` flags of the line.
    fn plain(mut self, kept: u32) -> Self {
        (self.0[0], self.0[1], self.0[3]) = (0, 0, self.0[3] & kept);
        self
    }
}

/// If not, the modes are those of the shell or of another job.
fn is_in_foreground() -> bool {
    proc::stat(proc::own()).is_ok_and(|stat| stat.tpgid == stat.pgrp)
}

#[derive(Serialize, Deserialize)]
pub struct Terminal {
    modes: Modes,
    size: [u16; 4],
    /// The session that it controls, and the group in its foreground.
    pub session: Option<i32>,
    pub foreground: Option<i32>,
    /// What waits to be read from the slave, and from the master.
    input: Vec<u8>,
    output: Vec<u8>,
}

pub struct Made {
    pub master: File,
    pub slave: File,
}

/// The terminals that a commit has found so far: the number of each, its master, whether
/// the job has its slave open, and a thread that holds it.
#[derive(Default)]
pub struct Seen(Vec<(u32, Option<File>, bool, Task)>);

impl Seen {
    /// Notes a device, if it is an end of a pseudo-terminal. `take` makes a duplicate of it.
    pub fn add(
        &mut self,
        holder: Task,
        file: &Found,
        take: impl Fn() -> io::Result<File>,
    ) -> Result<Option<Target>> {
        let of_slave = |device| (major(device) == 136).then(|| minor(device));
        let (number, master) = match (major(file.metadata.rdev()), minor(file.metadata.rdev())) {
            (5, 2) => {
                let master = take()?;
                (Some(exchange(&master, TIOCGPTN, 0)?), Some(master))
            }
            // `/dev/tty` may stand for one of them.
            (5, 0) => {
                let device = exchange(take()?, TIOCGDEV, 0u32).unwrap_or(0);
                let is_own = proc::stat(proc::own())?.tty_nr as u32 == device;
                (of_slave(device.into()).filter(|_| !is_own), None)
            }
            _ => (of_slave(file.metadata.rdev()), None),
        };
        let Some(number) = number else { return Ok(None) };
        let index = self.0.iter().position(|seen| seen.0 == number).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push((number, None, false, holder));
        }
        self.0[index].2 |= master.is_none();
        let Some(master) = master else { return Ok(Some(Target::Slave(index))) };
        self.0[index].1 = Some(master);
        Ok(Some(Target::Master(index)))
    }

    pub fn save(
        self,
        names: &HashMap<i32, i32>,
        holder: &mut Option<Task>,
    ) -> Result<Vec<Terminal>> {
        let save = |(number, master, has_slave, task): (u32, Option<File>, bool, Task)| {
            *holder = Some(task);
            let master = master.ok_or(Error::Passing(format!("the device /dev/pts/{number}")))?;
            // The slave is a stranger's, or has never been opened, which looking at it would change.
            if !has_slave && !readiness(&master)?.contains(PollFlags::HUP) {
                return Err(Error::Passing("the device /dev/ptmx without its other end".into()));
            }
            Terminal::save(master, names)
        };
        self.0.into_iter().map(save).collect()
    }
}

impl Terminal {
    /// A terminal's bytes can be seen only by reading them, so they are put back afterwards.
    fn save(master: File, names: &HashMap<i32, i32>) -> Result<Self> {
        let name = |request| names.get(&exchange(&master, request, 0).ok()?).copied();
        let (session, foreground) = (name(TIOCGSID), name(TIOCGPGRP));
        let (modes, size) = (Modes::of(&master)?, exchange(&master, TIOCGWINSZ, [0; 4])?);
        let made = Made::of(master)?;
        let output = drain(&made.master)?;
        let mut raw = modes.plain(0);
        // With no least count of bytes, a single one can be read.
        raw.0[5] &= 0xffff;
        raw.set(&made.slave)?;
        let input = drain(&made.slave);
        let terminal =
            Self { modes, size, session, foreground, input: input.unwrap_or_default(), output };
        terminal.fill(&made)?;
        Ok(terminal)
    }

    pub fn create(&self) -> io::Result<Made> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::unlockpt(&master)?;
        exchange(&master, TIOCSWINSZ, self.size)?;
        let made = Made::of(master.into())?;
        self.fill(&made).and(Ok(made))
    }

    /// Puts the bytes into an empty terminal, and leaves it with its modes.
    fn fill(&self, Made { master, slave }: &Made) -> io::Result<()> {
        let is_by_lines = self.modes.0[3] & ICANON != 0;
        self.modes.plain(ICANON).set(slave)?;
        { slave }.write_all(&self.output)?;
        if !self.input.is_empty() {
            // A terminal holds the end of a file as a zero.
            let end = self.modes.0[5].to_le_bytes()[1];
            let typed =
                self.input.iter().map(|&byte| if is_by_lines && byte == 0 { end } else { byte });
            { master }.write_all(&typed.collect::<Vec<_>>())?;
            // The kernel takes the bytes in later, by the modes of that moment, or when polled.
            readiness(slave)?;
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        self.modes.set(slave)
    }
}

impl Made {
    fn of(master: File) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
        rustix::io::ioctl_fionbio(&slave, true)?;
        Ok(Self { master, slave: slave.into() })
    }
}

/// All that can be read without waiting.
fn drain(mut end: &File) -> io::Result<Vec<u8>> {
    let (mut bytes, mut buffer) = (Vec::new(), [0; 4096]);
    while readiness(end)?.contains(PollFlags::IN) {
        match end.read(&mut buffer)? {
            0 => break,
            len => bytes.extend(&buffer[..len]),
        }
    }
    Ok(bytes)
}
