//! Restores the table of descriptors, by calls that the new process makes.
//!
//! What several descriptors may lead to is first set aside above the highest number.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use libc::*;

use super::descriptors::{Descriptor, KnownSockets, Table, Target, Unlinked};
use super::pipes::Channel;
use crate::error::{Context, Result};
use crate::files::found::{Found, despite_mode, is_kernel_file};
use crate::files::kept::KeptFiles;
use crate::store::pages::{Pages, Space};
use crate::streams::Streams;
use crate::sys::proc;
use crate::trace::remote::Remote;

/// The descriptors that have been set aside.
#[derive(Default)]
pub struct Aside {
    streams: HashMap<i32, u64>,
    channels: Vec<[u64; 2]>,
    pub unlinked: HashMap<Space, u64>,
}

impl Table {
    /// Refuses if another process has taken a lock that the program held.
    pub fn verify(&self) -> Result<()> {
        self.descriptors.iter().try_for_each(|descriptor| match descriptor.target.path() {
            Some(path) => descriptor.locks.iter().try_for_each(|lock| lock.verify(path)),
            None => Ok(()),
        })
    }

    /// The first step, after which files can be mapped.
    pub fn set_aside(
        &self,
        remote: &Remote,
        pages: &Pages,
        kept: &mut KeptFiles,
        sockets: &mut KnownSockets,
    ) -> Result<Aside> {
        let inherited = proc::descriptors(remote.task)?;
        let highest =
            self.descriptors.iter().map(|descriptor| &descriptor.fd).chain(&inherited).max();
        let above = highest.map_or(0, |&fd| fd as u64 + 1);
        let raise = |fd: u64| {
            let high = remote.call(SYS_fcntl, &[fd, F_DUPFD as u64, above])?;
            remote.close(fd).and(Ok(high))
        };
        let mut aside = Aside::default();
        for fd in inherited {
            aside.streams.insert(fd, raise(fd as u64)?);
        }
        for channel in &self.channels {
            let [first, second] = channel.create(remote).to("restore a pipe or socket pair")?;
            if let Channel::Pair { .. } = channel {
                sockets.add_pair(remote.task, [first as i32, second as i32])?;
            }
            aside.channels.push([raise(first)?, raise(second)?]);
        }
        for Unlinked { name, contents, .. } in &self.unlinked {
            let fd = raise(create_unlinked(remote, name).on(name, "create again")?)?;
            let found = Found::descriptor(remote.task, fd as i32)?;
            contents.restore(pages, &File::options().write(true).open(found.handle())?, name, 0)?;
            kept.adopt(&found, 0, *contents)?;
            aside.unlinked.insert(contents.space, fd);
        }
        Ok(aside)
    }

    /// The second step, once the threads exist: their files in `/proc` may be among the descriptors.
    pub fn restore(&self, remote: &Remote, aside: &Aside, streams: &Streams) -> Result<()> {
        for descriptor in &self.descriptors {
            descriptor.restore(remote, aside, streams)?;
        }
        // Only now: a mode may not allow opening the file again.
        for Unlinked { name, contents, mode } in &self.unlinked {
            let args = [aside.unlinked[&contents.space], (mode & 0o7777).into()];
            remote.call(SYS_fchmod, &args).on(name, "set the mode")?;
        }
        let others = aside.streams.values().chain(aside.unlinked.values());
        for &fd in others.chain(aside.channels.iter().flatten()) {
            remote.close(fd)?;
        }
        // Only now: closing any descriptor of a file drops the process's locks on it.
        for Descriptor { fd, target, locks, .. } in &self.descriptors {
            let path = target.path().map_or(Path::new("a file"), |path| path);
            locks.iter().try_for_each(|lock| lock.restore(remote, *fd as u64, path))?;
            if let Target::Event(event) = target {
                event
                    .connect(remote, *fd as u64)
                    .to("restore an epoll set; are the streams of the same kinds as before")?;
            }
        }
        Ok(())
    }
}

impl Descriptor {
    fn restore(&self, remote: &Remote, aside: &Aside, streams: &Streams) -> Result<()> {
        let (fd, flags) =
            (self.fd as u64, self.flags & !(O_TMPFILE | O_NOFOLLOW | O_CLOEXEC | O_ASYNC));
        let duplicate = |from: u64| remote.call(SYS_dup2, &[from, fd]);
        let again = |fd: u64| remote.open(format!("/proc/self/fd/{fd}").as_ref(), flags);
        let nothing = || remote.open("/dev/null".as_ref(), O_RDWR);
        let (new, position) = match &self.target {
            Target::Same(first) => (duplicate(*first as u64)?, 0),
            Target::Stream(stream) => {
                (aside.streams.get(stream).map_or_else(nothing, |&s| duplicate(s))?, 0)
            }
            Target::StreamAgain(stream) => {
                (again(aside.streams[stream])?, streams.start_of(*stream) + self.position)
            }
            Target::Unlinked(space) => (again(aside.unlinked[space])?, self.position),
            // What such a file describes, a control group say, may be gone.
            Target::Path(path) if is_kernel_file(path) || path.as_os_str() == "/dev/tty" => {
                (remote.open(&own_entry(path), flags).or_else(|_| nothing())?, self.position)
            }
            Target::Path(path) => {
                let flags =
                    flags | if path.is_symlink() && flags & O_PATH != 0 { O_NOFOLLOW } else { 0 };
                (
                    despite_mode(path, || remote.open(path, flags)).on(path, "open again")?,
                    self.position,
                )
            }
            Target::Listing(listing) => {
                let position = listing.position_now(self.position)?;
                (remote.open(&listing.name, flags).on(&listing.name, "open again")?, position)
            }
            Target::Channel { index, side } => (duplicate(aside.channels[*index][*side])?, 0),
            Target::Socket(socket) => (socket.create(remote)?, 0),
            Target::Event(event) => (event.create(remote)?, 0),
        };
        if new != fd {
            duplicate(new)?;
            remote.close(new)?;
        }
        if position != 0 {
            match remote.call(SYS_lseek, &[fd, position, SEEK_SET as u64]) {
                Err(error) if error.kind() == io::ErrorKind::NotSeekable => {}
                outcome => drop(outcome.to(&format!("restore the position of descriptor {fd}"))?),
            }
        }
        self.modes.iter().for_each(|modes| modes.restore(remote, fd));
        let control =
            |command: i32, value: i32| remote.call(SYS_fcntl, &[fd, command as u64, value as u64]);
        if flags & (O_NONBLOCK | O_PATH) == O_NONBLOCK {
            control(F_SETFL, control(F_GETFL, 0)? as i32 | O_NONBLOCK)?;
        }
        if self.flags & O_CLOEXEC != 0 {
            control(F_SETFD, FD_CLOEXEC)?;
        }
        Ok(())
    }
}

/// `/proc/self/...` for `/proc/ID/...`: the id is that of the old process.
fn own_entry(path: &Path) -> PathBuf {
    let mut parts = path.strip_prefix("/proc").into_iter().flat_map(Path::iter);
    match parts.next().and_then(|id| id.to_str()?.parse::<u32>().ok()) {
        Some(_) => Path::new("/proc/self").iter().chain(parts).collect(),
        None => path.into(),
    }
}

/// A file with no name, if possible on the file system where it had one.
fn create_unlinked(remote: &Remote, name: &Path) -> io::Result<u64> {
    let in_memory = |label: &Path| {
        remote.call(SYS_memfd_create, &[remote.put_path(label)?, MFD_ALLOW_SEALING.into()])
    };
    match name.to_str().and_then(|name| name.strip_prefix("/memfd:")) {
        Some(label) => in_memory(label.as_ref()),
        None => {
            let mut directories = name.ancestors().skip(1).chain([Path::new("/var/tmp")]);
            let on_disk =
                directories.find_map(|directory| remote.open(directory, O_TMPFILE | O_RDWR).ok());
            on_disk.map_or_else(|| in_memory("unlinked".as_ref()), Ok)
        }
    }
}
