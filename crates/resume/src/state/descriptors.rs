//! Saves the table of descriptors. [`super::reopen`] restores it.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::*;
use serde::{Deserialize, Serialize};

use super::events::Event;
use super::listing::Listing;
use super::locks::{self, Lock};
use super::pipes::Channel;
use super::sockets::Socket;
use super::terminal::Modes;
use crate::error::{Error, Result};
use crate::files::found::{Found, Inode, is_kernel_file};
use crate::files::journal::Journal;
use crate::files::kept::{Contents, KeptFiles};
use crate::files::manifest::{Change, Usage};
use crate::files::survey::Writing;
use crate::files::watch::{self, Watch};
use crate::name::Name;
use crate::store::pages::{Pages, Space};
use crate::streams::{Saved, Streams};
use crate::sys::proc::{self, Fields};
use crate::sys::task::Task;
use crate::trace::remote::Remote;

#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    pub descriptors: Vec<Descriptor>,
    pub channels: Vec<Channel>,
    pub unlinked: Vec<Unlinked>,
}

/// A file with no name.
#[derive(Serialize, Deserialize)]
pub struct Unlinked {
    /// The one that it had.
    pub name: Name,
    pub contents: Contents,
    pub mode: u32,
}

impl Table {
    pub fn has_unlinked(&self, space: Space) -> bool {
        self.unlinked.iter().any(|file| file.contents.space == space)
    }

    pub fn is_sound(&self, pages: &Pages, streams: &[(i32, Saved)]) -> bool {
        let is_sound = |descriptor: &Descriptor| match descriptor.target {
            Target::StreamAgain(fd) => {
                descriptor.position >> 63 == 0
                    && streams
                        .iter()
                        .any(|stream| stream.0 == fd && matches!(stream.1, Saved::Output { .. }))
            }
            Target::Unlinked(space) => self.has_unlinked(space),
            Target::Channel { index, side } => index < self.channels.len() && side < 2,
            _ => true,
        };
        self.descriptors.iter().all(|descriptor| descriptor.fd >= 0 && is_sound(descriptor))
            && self.unlinked.iter().all(|file| pages.holds(file.contents.space, file.contents.len))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Descriptor {
    pub fd: i32,
    pub flags: i32,
    pub position: u64,
    pub target: Target,
    pub locks: Vec<Lock>,
    pub modes: Option<Modes>,
}

#[derive(Serialize, Deserialize)]
pub enum Target {
    /// A duplicate of a lower descriptor.
    Same(i32),
    /// What was inherited with this number.
    Stream(i32),
    /// That output, opened anew. The position counts from the start of the program's part.
    StreamAgain(i32),
    Path(Name),
    Unlinked(Space),
    Channel {
        index: usize,
        side: usize,
    },
    Socket(Socket),
    Event(Event),
    Listing(Listing),
}

impl Target {
    pub fn path(&self) -> Option<&Name> {
        match self {
            Self::Path(name) | Self::Listing(Listing { name, .. }) => Some(name),
            _ => None,
        }
    }
}

/// What the descriptors and mappings mean for the rest of a commit.
#[derive(Default)]
pub struct Holdings {
    pub changes: Vec<Change>,
    pub writing: Vec<Writing>,
    pub kept: Vec<(Inode, Contents)>,
    /// Kept files that have a writable shared mapping.
    pub written_through: Vec<Inode>,
    pub watches: Vec<Watch>,
}

/// What is known of sockets from one commit to the next, by inode number.
#[derive(Default)]
pub struct KnownSockets {
    /// For each end of a pair: the pair's first end, and its own side.
    pairs: HashMap<u64, (u64, usize)>,
    settled: HashMap<u64, Socket>,
}

impl KnownSockets {
    pub fn add_pair(&mut self, task: Task, fds: [i32; 2]) -> io::Result<()> {
        let [first, second] = fds.map(|fd| proc::fd_path(task, fd).metadata().map(|end| end.ino()));
        let first = first?;
        self.pairs.extend([(first, (first, 0)), (second?, (first, 1))]);
        Ok(())
    }
}

/// What saving the table needs.
pub struct Saver<'a> {
    pub remote: &'a Remote,
    pub streams: &'a Streams,
    pub journal: &'a Journal,
    pub kept: &'a mut KeptFiles,
    pub sockets: &'a mut KnownSockets,
    pub holdings: &'a mut Holdings,
}

impl Saver<'_> {
    pub fn save(mut self) -> Result<Table> {
        let (task, mut table) = (self.remote.task, Table::default());
        let (mut alike, mut channels) = (HashMap::<_, Vec<i32>>::new(), HashMap::new());
        let mut inodes = std::collections::HashSet::new();
        for fd in proc::descriptors(task)? {
            let (file, fields) = (Found::descriptor(task, fd)?, Fields::of_descriptor(task, fd)?);
            let (flags, mut position) = (fields.flags()?, fields.position()?);
            self.holdings.watches.extend(watch::needed(fd, &file, &fields)?);
            inodes.insert(file.metadata.ino());
            let others = alike
                .entry((file.inode(), file.name.clone(), flags & !O_CLOEXEC, position))
                .or_default();
            let target = if let Some((stream, start)) = self.stream(fd, &file, flags)? {
                position = position.saturating_sub(start);
                stream
            } else if let Some(first) =
                self.duplicate_of(fd, flags, others.iter().map(|&o| (task, o)))?
            {
                Target::Same(first)
            } else {
                others.push(fd);
                self.target(fd, &file, &fields, &mut table, &mut channels)?
            };
            let is_device = file.metadata.file_type().is_char_device();
            let modes = is_device.then(|| Modes::save(self.remote, fd as u64)).flatten();
            table.descriptors.push(Descriptor {
                modes,
                fd,
                flags,
                position,
                target,
                locks: locks::save(&fields)?,
            });
        }
        self.sockets.pairs.retain(|inode, _| inodes.contains(inode));
        self.sockets.settled.retain(|inode, _| inodes.contains(inode));
        Ok(table)
    }

    /// Which of `candidates` shares its flags and position with `fd`: the one whose flags change
    /// with those of `fd`. Containers forbid `kcmp`, which would tell.
    fn duplicate_of(
        &self,
        fd: i32,
        flags: i32,
        mut candidates: impl ExactSizeIterator<Item = (Task, i32)> + Clone,
    ) -> io::Result<Option<i32>> {
        if candidates.len() == 0 || flags & O_PATH != 0 {
            return Ok(None);
        }
        let blocking = |(task, fd)| {
            Fields::of_descriptor(task, fd).and_then(|f| f.flags()).map(|f| f & O_NONBLOCK)
        };
        let before = candidates.clone().map(blocking).collect::<io::Result<Vec<_>>>()?;
        let set =
            |flags: i32| self.remote.call(SYS_fcntl, &[fd as u64, F_SETFL as u64, flags as u64]);
        set(flags ^ O_NONBLOCK)?;
        let mut before = before.into_iter();
        let found = candidates.find(|&candidate| blocking(candidate).ok() != before.next());
        set(flags)?;
        Ok(found.map(|candidate| candidate.1))
    }

    fn stream(&self, fd: i32, file: &Found, flags: i32) -> Result<Option<(Target, u64)>> {
        let matches = self.streams.matches(fd, file, flags);
        if !file.metadata.is_file() {
            return Ok(matches.first().map(|first| (Target::Stream(first.fd), 0)));
        }
        if let Some(same) =
            self.duplicate_of(fd, flags, matches.iter().map(|m| (proc::own(), m.fd)))?
        {
            return Ok(Some((Target::Stream(same), 0)));
        }
        Ok(matches.iter().find_map(|output| Some((Target::StreamAgain(output.fd), output.start?))))
    }

    fn target(
        &mut self,
        fd: i32,
        file: &Found,
        fields: &Fields,
        table: &mut Table,
        channels: &mut HashMap<Inode, usize>,
    ) -> Result<Target> {
        let (remote, number, flags) = (self.remote, fd as u64, fields.flags()?);
        let (kind, shown) = (file.metadata.file_type(), file.name.to_string_lossy());
        let mut channel = |key, save: fn(&Remote, u64) -> io::Result<Channel>| {
            if !channels.contains_key(&key) {
                table.channels.push(save(remote, number)?);
            }
            io::Result::Ok(*channels.entry(key).or_insert(table.channels.len() - 1))
        };
        if let Some(kind) = shown.strip_prefix("anon_inode:") {
            return Ok(Target::Event(Event::save(remote, number, kind, fields)?));
        }
        if shown.starts_with("pipe:") {
            let side = usize::from(flags & O_ACCMODE != O_RDONLY);
            return Ok(Target::Channel { index: channel(file.inode(), Channel::save_pipe)?, side });
        }
        if shown.starts_with("socket:") {
            let (device, inode) = file.inode();
            if let Some(&(first, side)) = self.sockets.pairs.get(&inode) {
                let index = channel((device, first), Channel::pair)?;
                table.channels[index].save_end(remote, number, side)?;
                return Ok(Target::Channel { index, side });
            }
            let known = self.sockets.settled.get(&inode).cloned();
            let socket = known.map_or_else(|| Socket::save(remote, number), Ok)?;
            self.sockets.settled.extend(socket.is_settled().then(|| (inode, socket.clone())));
            return Ok(Target::Socket(socket));
        }
        if is_kernel_file(&file.name) {
            return Ok(Target::Path(file.name.clone()));
        }
        if kind.is_file() {
            return self.regular_file(file, flags, table);
        }
        let device = file.metadata.rdev();
        let has_no_state =
            matches!((major(device), minor(device)), (1, 3 | 5 | 7 | 8 | 9) | (5, 0));
        let what = match () {
            _ if file.is_unlinked || !file.name.is_absolute() => "the nameless",
            _ if kind.is_dir() && fields.position()? != 0 => {
                return Ok(Target::Listing(Listing::save(file, fields.position()?)?));
            }
            _ if kind.is_dir() || flags & O_PATH != 0 || kind.is_char_device() && has_no_state => {
                return Ok(Target::Path(file.name.clone()));
            }
            _ if kind.is_fifo() => "the named pipe",
            _ => "the device",
        };
        Err(Error::Unsaveable(format!("{what} {shown}")))
    }

    fn regular_file(&mut self, file: &Found, flags: i32, table: &mut Table) -> Result<Target> {
        let Some(name) = self.journal.stash.name_of(file)?.filter(|name| name.is_absolute()) else {
            if flags & O_ACCMODE != O_RDONLY {
                self.journal.stash.require_nameless(file)?;
            }
            let contents = self.kept.want(file, 0)?;
            if !self.holdings.kept.contains(&(file.inode(), contents)) {
                self.holdings.kept.push((file.inode(), contents));
                let (name, mode) = (file.name.clone(), file.metadata.mode());
                table.unlinked.push(Unlinked { name, contents, mode });
            }
            return Ok(Target::Unlinked(contents.space));
        };
        if self.journal.exempt.contains(&file.inode()) {
            return Ok(Target::Path(name));
        }
        if flags & O_ACCMODE == O_RDONLY {
            self.holdings.changes.push(Change::Read(name.clone(), (&file.metadata).into()));
        } else {
            self.holdings.writing.push(Writing::new(file, name.clone(), Usage::Open));
        }
        Ok(Target::Path(name))
    }
}
