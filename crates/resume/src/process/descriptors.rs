//! A process's table of descriptors. What they lead to is among the commit's objects.

use std::io;
use std::path::Path;

use libc::*;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::files::found::Found;
use crate::files::watch::{self, Watch};
use crate::notice::say;
use crate::objects::events::Interest;
use crate::objects::locks::{self, Lock};
use crate::objects::open::{Directory, Opened};
use crate::objects::save::Saver;
use crate::objects::{Notes, Objects, Target};
use crate::sys::parallel;
use crate::sys::proc;
use crate::trace::courier::Courier;
use crate::trace::handle::Handle;
use crate::trace::remote::Remote;

#[derive(Serialize, Deserialize)]
pub struct Descriptor {
    pub fd: i32,
    pub description: usize,
    pub closes_on_exec: bool,
    pub locks: Vec<Lock>,
    /// If it is the job's first descriptor of an epoll set.
    pub interests: Vec<Interest>,
}

impl Descriptor {
    pub fn is_sound(&self, objects: &Objects) -> bool {
        self.fd >= 0 && self.description < objects.descriptions.len()
    }

    /// Refuses if another process has taken a lock that was held through it.
    pub fn verify(&self, objects: &Objects) -> Result<()> {
        let path = objects.descriptions[self.description].target.path();
        path.map_or(Ok(()), |path| self.locks.iter().try_for_each(|lock| lock.verify(path)))
    }
}

/// Returns the table, and the watches that it needs.
pub fn save(handle: &Handle, saver: &mut Saver) -> Result<(Vec<Descriptor>, Vec<Watch>)> {
    let (task, mut table, mut watches) = (handle.task, Vec::new(), Vec::new());
    let shown = proc::Table::open(task)?;
    let examine =
        |&fd: &i32| -> io::Result<_> { Ok((fd, Found::lent(&shown, fd)?, shown.fields(fd)?)) };
    let numbers = proc::descriptors(task)?;
    for examined in numbers.chunks(2048).flat_map(|some| parallel::map(some, 64, examine)) {
        let (fd, file, fields) = examined?;
        let (description, is_new) = saver.describe(handle, fd, &file, &fields)?;
        let position = saver.unmarked(description).map_or_else(|| fields.position(), Ok)?;
        watches.extend(watch::needed_at(position, fd, &file, &fields)?);
        let is_stream = matches!(saver.objects.descriptions[description].target, Target::Stream(_));
        table.push(Descriptor {
            fd,
            description,
            closes_on_exec: fields.flags()? & O_CLOEXEC != 0,
            locks: locks::save(&fields)?,
            interests: if is_new && !is_stream {
                Interest::all(task, &fields)?
            } else {
                Vec::new()
            },
        });
    }
    Ok((table, watches))
}

/// Fills the table of a process that has no descriptor, through its first thread.
pub fn restore(
    table: &[Descriptor],
    remote: &Remote,
    opened: &mut Opened,
    directory: &Directory,
    notes: &mut Notes,
) -> Result<()> {
    let mut courier = Courier::open(remote, remote.task)?;
    let unused =
        (0..).find(|&fd| table.get(fd).is_none_or(|descriptor| descriptor.fd != fd as i32));
    courier.move_to(remote, unused.expect("the table ends") as u64)?;
    for &Descriptor { fd, description, closes_on_exec, .. } in table {
        let file = opened.description(description, directory, notes)?;
        let what = || format!("restore descriptor {fd}");
        let new = courier.give(remote, &*file).to(&what())?;
        if let Err(error) = remote.renumber(new, fd as u64) {
            // A descriptor can be inherited with a number that the limit lets nobody give.
            if !matches!(opened.saved.descriptions[description].target, Target::Stream(3..)) {
                return Err(error).to(&what());
            }
            say(format_args!("warning: inherited descriptor {fd} is above the limit, and closed"));
            remote.close(new)?;
            continue;
        }
        if closes_on_exec {
            remote.call(SYS_fcntl, &[fd as u64, F_SETFD as u64, FD_CLOEXEC as u64])?;
        }
    }
    courier.close(remote)?;
    // Only now: closing any descriptor of a file drops the process's locks on it.
    for Descriptor { fd, description, locks, interests, .. } in table {
        let (fd, target) = (*fd as u64, &opened.saved.descriptions[*description].target);
        let path = target.path().map_or(Path::new("a file"), |path| path);
        locks.iter().try_for_each(|lock| lock.restore(remote, fd, path))?;
        if let Target::Event(event) = target {
            event.connect(remote, fd)?;
        }
        let added = interests.iter().try_for_each(|interest| interest.restore(remote, fd));
        added.to("restore an epoll set; are the streams of the same kinds as before")?;
    }
    Ok(())
}
