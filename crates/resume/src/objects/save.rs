//! Finds out what each descriptor of the stopped job leads to, and which of them share it.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::*;

use super::alike::{self, Alike, Held, Marks};
use super::events::Event;
use super::inotify::Inotify;
use super::listing::Listing;
use super::terminal::{self, Modes};
use super::{Description, Notes, Objects, Target, Unlinked, pipes, queues, sockets, system_v};
use crate::error::{Error, Result};
use crate::files::found::{Found, Inode, is_kernel_file};
use crate::files::journal::Journal;
use crate::files::kept::{Contents, KeptFiles};
use crate::files::manifest::{Change, Usage};
use crate::files::writing::Writing;
use crate::intercept::ids::{self, Ids};
use crate::name::Name;
use crate::store::pages::Space;
use crate::streams::Streams;
use crate::sys::proc::{self, Fields};
use crate::sys::task::Task;
use crate::sys::{descriptor, settings};
use crate::trace::handle::Handle;

/// What the descriptors and mappings mean for the rest of a commit.
#[derive(Default)]
pub struct Holdings {
    pub changes: Vec<Change>,
    pub writing: Vec<Writing>,
    pub kept: Vec<(Found, Contents)>,
    /// Kept files that have a writable shared mapping.
    pub written_through: Vec<Inode>,
}

/// What the job's files are recorded in.
pub struct Files<'a> {
    pub streams: &'a Streams,
    pub journal: &'a Journal,
    pub kept: &'a mut KeptFiles,
    pub holdings: Holdings,
}

/// Descriptions can be the same only if these are: the file, its name, the flags, the position
/// and the number of an eventfd.
type Likeness = (Inode, Name, i32, u64, u64);

/// The objects that have been found so far.
#[derive(Default)]
struct Seen {
    alike: foldhash::HashMap<Likeness, Alike>,
    marks: Marks,
    /// The spaces of the files with no name.
    unlinked: HashSet<Space>,
    streams: HashMap<i32, usize>,
    pipes: pipes::Seen,
    sockets: sockets::Seen,
    terminals: terminal::Seen,
    queues: queues::Seen,
    /// Copies of the descriptors that are on their way through sockets.
    in_flight: Vec<File>,
}

pub struct Saver<'a> {
    pub files: Files<'a>,
    pub objects: Objects,
    pub notes: &'a mut Notes,
    pub ids: &'a Ids,
    /// What the job calls its processes, groups and sessions, by the tracer's ids for them.
    names: HashMap<i32, i32>,
    seen: Seen,
}

impl<'a> Saver<'a> {
    pub fn new(
        files: Files<'a>,
        notes: &'a mut Notes,
        ids: &'a Ids,
        names: HashMap<i32, i32>,
    ) -> Result<Self> {
        let mut objects =
            Objects { system_v: system_v::save(&mut notes.ipc)?, ..Objects::default() };
        let mut seen = Seen::default();
        seen.queues.add_named(&mut notes.ipc, &mut objects.queues)?;
        Ok(Self { files, objects, notes, ids, names, seen })
    }

    /// Once all descriptors have been seen: settles what depends on the other end. A failure leaves
    /// in `holder` a thread that it is due to.
    pub fn join_ends(&mut self, holder: &mut Option<Task>) -> Result<()> {
        let seen = std::mem::take(&mut self.seen);
        self.notes.ranks = seen.alike.values().flat_map(Alike::ranks).collect();
        seen.pipes.require_both_ends(holder)?;
        self.objects.terminals = seen.terminals.save(&self.names, holder)?;
        seen.sockets.join(&mut self.objects.sockets, &mut self.notes.sockets, &self.names, holder)
    }

    /// The index of the description behind descriptor `fd`, and whether it is new.
    pub fn describe(
        &mut self,
        handle: &Handle,
        fd: i32,
        file: &Found,
        fields: &Fields,
    ) -> Result<(usize, bool)> {
        if let Some(index) = self.seen.marks.find((handle.task, fd))? {
            return Ok((index, false));
        }
        let (flags, mut position) = (fields.flags()? & !O_CLOEXEC, fields.position()?);
        let kind = file.metadata.file_type();
        // These can be opened twice to other effect, and their inode does not tell.
        let is_ambiguous =
            is_anonymous(file) || kind.is_char_device() && major(file.metadata.rdev()) == 5;
        let index = self.objects.descriptions.len();
        let target = match self.stream((handle.task, fd), file, flags, is_ambiguous)? {
            Some((Target::Stream(stream), _)) => {
                let first = *self.seen.streams.entry(stream).or_insert(index);
                if first != index {
                    return Ok((first, false));
                }
                Some(Target::Stream(stream))
            }
            again => {
                let number = fields.number("eventfd-id", 10).unwrap_or(0);
                let likeness = (file.inode(), file.name.clone(), flags, position, number);
                let alike = self.seen.alike.entry(likeness).or_default();
                let must_ask =
                    (is_ambiguous || kind.is_file() || kind.is_dir()) && flags & O_PATH == 0;
                let marks = kind.is_file().then_some(&mut self.seen.marks);
                let same = match alike.first().filter(|_| !must_ask) {
                    Some(first) => first,
                    None => {
                        let new = ((handle.task, fd), index);
                        alike.find_or_add(new, &self.notes.ranks, || handle.take(fd), marks)?
                    }
                };
                if same != index {
                    return Ok((same, false));
                }
                position = position.saturating_sub(again.as_ref().map_or(0, |again| again.1));
                again.map(|again| again.0)
            }
        };
        // The place is taken first, since a socket's queue can add further descriptions.
        let (modes, owner) = (None, self.owner(handle, fd, flags)?);
        let place = Description { target: Target::Stream(0), flags, position, modes, owner };
        self.objects.descriptions.push(place);
        let target = target.map_or_else(|| self.target(handle, fd, file, fields), Ok)?;
        let modes = match &target {
            &Target::Stream(stream) if kind.is_char_device() => {
                Modes::save(settings::duplicate(stream)?)
            }
            Target::Path(path) if path.as_os_str() == "/dev/tty" => Modes::save(handle.take(fd)?),
            _ => None,
        };
        let description = &mut self.objects.descriptions[index];
        (description.target, description.modes) = (target, modes);
        Ok((index, true))
    }

    /// The true position of a description, if the tracer has moved it to tell it from others.
    pub fn unmarked(&self, description: usize) -> Option<u64> {
        self.seen.marks.true_position(description)
    }

    fn owner(&self, handle: &Handle, fd: i32, flags: i32) -> io::Result<Option<i32>> {
        if flags & O_ASYNC == 0 {
            return Ok(None);
        }
        let owner = descriptor::owner(handle.take(fd)?, None)?;
        Ok(self.names.get(&owner.abs()).map(|name| name * owner.signum()))
    }

    /// The inherited stream that a descriptor stems from, and where the job's part of it begins.
    fn stream(
        &self,
        held: Held,
        file: &Found,
        flags: i32,
        is_ambiguous: bool,
    ) -> Result<Option<(Target, u64)>> {
        let matches = self.files.streams.matches(held.1, file, flags);
        let is_null =
            file.metadata.file_type().is_char_device() && major(file.metadata.rdev()) == 1;
        if !(file.metadata.is_file() || is_ambiguous || is_null) {
            return Ok(matches.first().map(|first| (Target::Stream(first.fd), 0)));
        }
        let candidates = match is_anonymous(file) {
            true => self.files.streams.anonymous(),
            false => matches.iter().map(|stream| stream.fd).collect(),
        };
        for stream in candidates {
            if alike::are_same(held, (proc::own(), stream), || settings::duplicate(stream))? {
                return Ok(Some((Target::Stream(stream), 0)));
            }
        }
        Ok(matches.iter().find_map(|output| Some((Target::StreamAgain(output.fd), output.start?))))
    }

    fn target(
        &mut self,
        handle: &Handle,
        fd: i32,
        file: &Found,
        fields: &Fields,
    ) -> Result<Target> {
        let (flags, take) = (fields.flags()?, || handle.take(fd));
        let (kind, shown) = (file.metadata.file_type(), file.name.to_string_lossy());
        if let Some(kind) = shown.strip_prefix("anon_inode:") {
            return Ok(match kind.trim_matches(['[', ']']) {
                "inotify" => Target::Inotify(Inotify::save(&take()?, fields, &self.notes.watched)?),
                "pidfd" => match fields.number("Pid", 10)? as i32 {
                    -1 => Target::Process(None),
                    id => Target::Process(Some(*self.names.get(&id).ok_or_else(|| {
                        Error::Unsaveable("a pidfd of a process outside the job".into())
                    })?)),
                },
                kind => Target::Event(Event::save(kind, fields, take)?),
            });
        }
        if is_kernel_file(&file.name) {
            return Ok(Target::Path(ids::rename(&file.name, |id| self.ids.known(id)).into()));
        }
        if flags & O_PATH != 0 && !kind.is_file() && !file.is_unlinked && file.name.is_absolute() {
            return Ok(Target::Path(file.name.clone()));
        }
        if kind.is_fifo() {
            return Ok(Target::Pipe(self.seen.pipes.add(
                handle.task,
                file,
                flags,
                take,
                &mut self.objects.pipes,
            )?));
        }
        if kind.is_socket() {
            return self.socket(handle, fd, file.inode().1).map(Target::Socket);
        }
        if queues::is_queue(file) {
            return Ok(Target::Queue(self.seen.queues.add(file, &mut self.objects.queues)?));
        }
        if kind.is_file() {
            return self.regular_file(file, flags);
        }
        let device = file.metadata.rdev();
        if kind.is_char_device()
            && let Some(target) = self.seen.terminals.add(handle.task, file, take)?
        {
            return Ok(target);
        }
        let has_no_state =
            matches!((major(device), minor(device)), (1, 3 | 5 | 7 | 8 | 9) | (5, 0));
        if file.is_unlinked || !file.name.is_absolute() {
            Err(Error::Unsaveable(format!("the nameless {shown}")))
        } else if kind.is_dir() && fields.position()? != 0 {
            Ok(Target::Listing(Listing::save(file, fields.position()?)?))
        } else if kind.is_dir() || kind.is_char_device() && has_no_state {
            Ok(Target::Path(file.name.clone()))
        } else {
            Err(Error::Unsaveable(format!("the device {shown}")))
        }
    }

    fn socket(&mut self, handle: &Handle, fd: i32, inode: u64) -> Result<usize> {
        let (saved, notes) = (&mut self.objects.sockets, &self.notes.sockets);
        let (index, rights) = self.seen.sockets.add(handle, fd, inode, saved, notes)?;
        for (message, file) in rights {
            let (own, fd) = (Handle::own(), file.as_raw_fd());
            self.seen.in_flight.push(file);
            let (found, fields) =
                (Found::descriptor(own.task, fd)?, Fields::of_descriptor(own.task, fd)?);
            if fields.all("tfd").next().is_some() {
                return Err(Error::Passing(
                    "an epoll set that is on its way through a socket".into(),
                ));
            }
            let (description, _) = self.describe(&own, fd, &found, &fields)?;
            self.objects.sockets[index].waiting[message].rights.push(description);
        }
        Ok(index)
    }

    fn regular_file(&mut self, file: &Found, flags: i32) -> Result<Target> {
        let Files { journal, kept, holdings, .. } = &mut self.files;
        let Some(name) = journal.stash.name_of(file)?.filter(|name| name.is_absolute()) else {
            if flags & O_ACCMODE != O_RDONLY {
                journal.stash.require_nameless(file)?;
            }
            let contents = kept.want(file, 0)?;
            if self.seen.unlinked.insert(contents.space) {
                holdings.kept.push((Found::open(&file.handle(), true)?, contents));
                let (name, mode) = (file.name.clone(), file.metadata.mode());
                self.objects.unlinked.push(Unlinked { name, contents, mode });
            }
            return Ok(Target::Unlinked(contents.space));
        };
        if journal.exempt.contains(&file.inode()) {
            return Ok(Target::Path(name));
        }
        if flags & O_ACCMODE == O_RDONLY {
            holdings.changes.push(Change::Read(name.clone(), (&file.metadata).into()));
        } else {
            holdings.writing.push(Writing::new(file, name.clone(), Usage::Open));
        }
        Ok(Target::Path(name))
    }
}

fn is_anonymous(file: &Found) -> bool {
    file.name.as_os_str().as_encoded_bytes().starts_with(b"anon_inode:")
}
