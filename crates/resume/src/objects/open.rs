//! Makes the objects of a commit again, in the tracer, which then hands them to the processes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use libc::*;
use rustix::fs::{MemfdFlags, Mode, OFlags, fcntl_getfl, fcntl_setfl};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{Description, Notes, Objects, Target, Unlinked, sockets, system_v, terminal};
use crate::error::{Context, Result};
use crate::files::found::{Found, despite_mode, is_kernel_file};
use crate::files::kept::KeptFiles;
use crate::intercept::ids::{self, Ids};
use crate::store::pages::{Pages, Space};
use crate::streams::Streams;
use crate::sys::descriptor::open;
use crate::sys::task::Task;
use crate::sys::{descriptor, proc, spawn};

/// The new objects. Dropping it closes the tracer's descriptors of them.
pub struct Opened<'a> {
    pub saved: &'a Objects,
    /// The root directory of the job, which in a mount namespace is not the tracer's. A file that
    /// was opened through another could not be renamed or linked to.
    root: File,
    /// Each inherited descriptor, and where the job's part of it begins.
    streams: HashMap<i32, (File, u64)>,
    pipes: Vec<[File; 2]>,
    sockets: Vec<sockets::Made>,
    pub terminals: Vec<terminal::Made>,
    queues: Vec<File>,
    pub unlinked: HashMap<Space, File>,
    /// The memory behind each segment that has no name and no id.
    pub segments: Vec<Option<File>>,
    /// Descriptions are opened at their first use and closed after their last, since all together
    /// may be more than one process can hold.
    descriptions: Vec<(usize, Option<Rc<File>>)>,
}

/// How the job's ids lead to the new processes.
pub struct Directory<'a> {
    pub ids: &'a Ids,
    pub tasks: &'a HashMap<i32, Task>,
}

impl<'a> Opened<'a> {
    /// Makes all that has contents. `first` is a new process, and `inherited` its descriptors.
    pub fn new(
        saved: &'a Objects,
        (first, inherited): (Task, Vec<(i32, File)>),
        pages: &Pages,
        (streams, kept): (&Streams, &mut KeptFiles),
        notes: &mut Notes,
    ) -> Result<Self> {
        let root = open(&proc::path(first, "root"), O_PATH)?;
        let mut unlinked = HashMap::new();
        for Unlinked { name, contents, .. } in &saved.unlinked {
            let file = create_unlinked(&root, name).on(name, "create again")?;
            contents.restore(pages, &file, name, 0)?;
            kept.adopt(&Found::descriptor(proc::own(), file.as_raw_fd())?, 0, *contents)?;
            unlinked.insert(contents.space, file);
        }
        system_v::restore(&saved.system_v, &mut notes.ipc)?;
        let segments = saved.segments.iter().map(|segment| segment.restore(pages, &notes.ipc));
        let segments = segments.collect::<Result<_>>()?;
        let pipes = saved.pipes.iter().map(|pipe| pipe.create(&|path| beneath(&root, path)));
        let terminals =
            saved.terminals.iter().map(|terminal| terminal.create().to("make a terminal"));
        let queues = saved.queues.iter().map(|queue| queue.create(&mut notes.ipc));
        let with_start = |(fd, file)| (fd, (file, streams.start_of(fd)));
        Ok(Self {
            saved,
            streams: inherited.into_iter().map(with_start).collect(),
            pipes: pipes.collect::<Result<_>>()?,
            terminals: terminals.collect::<Result<_>>()?,
            queues: queues.collect::<Result<_>>()?,
            sockets: sockets::create(&saved.sockets, &mut notes.sockets)?,
            root,
            unlinked,
            segments,
            descriptions: saved.descriptions.iter().map(|_| (0, None)).collect(),
        })
    }

    /// Once all processes and threads exist: counts the `uses` of descriptions that are to come,
    /// and puts back what waited in sockets.
    pub fn refill(
        &mut self,
        uses: impl Iterator<Item = usize>,
        directory: &Directory,
        notes: &mut Notes,
    ) -> Result<()> {
        let sockets = &self.saved.sockets;
        let in_flight = sockets.iter().flat_map(|socket| &socket.waiting).flat_map(|m| &m.rights);
        uses.chain(in_flight.copied()).for_each(|index| self.descriptions[index].0 += 1);
        for (index, socket) in sockets.iter().enumerate() {
            for message in &socket.waiting {
                let rights =
                    message.rights.iter().map(|&right| self.description(right, directory, notes));
                let rights = rights.collect::<Result<Vec<_>>>()?;
                self.sockets[index]
                    .deliver(socket, &message.bytes, &rights)
                    .to("refill a socket")?;
            }
        }
        sockets.iter().zip(&mut self.sockets).try_for_each(|(socket, made)| made.finish(socket))
    }

    /// One use of a description.
    pub fn description(
        &mut self,
        index: usize,
        directory: &Directory,
        notes: &mut Notes,
    ) -> Result<Rc<File>> {
        let file = match self.descriptions[index].1.take() {
            Some(file) => file,
            None => Rc::new(self.create(&self.saved.descriptions[index], directory, notes)?),
        };
        let (uses, kept) = &mut self.descriptions[index];
        *uses -= 1;
        *kept = (*uses > 0).then(|| Rc::clone(&file));
        Ok(file)
    }

    fn create(
        &self,
        saved: &Description,
        directory: &Directory,
        notes: &mut Notes,
    ) -> Result<File> {
        let flags = saved.flags & !(O_TMPFILE | O_NOFOLLOW | O_ASYNC);
        let again = |file: &File, flags| open(&proc::fd_path(proc::own(), file.as_raw_fd()), flags);
        let nothing = || open("/dev/null".as_ref(), O_RDWR);
        let (mut file, position) = match &saved.target {
            Target::Stream(fd) => {
                (self.streams.get(fd).map_or_else(nothing, |stream| stream.0.try_clone())?, 0)
            }
            Target::StreamAgain(fd) => match self.streams.get(fd) {
                Some((file, start)) => (again(file, flags)?, start + saved.position),
                None => (nothing()?, 0),
            },
            Target::Unlinked(space) => (again(&self.unlinked[space], flags)?, saved.position),
            // What such a file describes, a control group say, may be gone.
            Target::Path(path) if is_kernel_file(path) || path.as_os_str() == "/dev/tty" => {
                let path = beneath(&self.root, &ids::rename(path, |id| directory.ids.real(id)));
                (open(&path, flags).or_else(|_| nothing())?, saved.position)
            }
            Target::Path(path) => (self.open_named(path, flags)?, saved.position),
            Target::Listing(listing) => {
                (self.open_named(&listing.name, flags)?, listing.position_now(saved.position)?)
            }
            // A pipe cannot be opened with `O_DIRECT`, but can be given it.
            Target::Pipe(index) => (again(&self.pipes[*index][0], flags & O_ACCMODE)?, 0),
            Target::Socket(index) => (self.sockets[*index].socket.try_clone()?, 0),
            Target::Master(index) => (self.terminals[*index].master.try_clone()?, 0),
            Target::Slave(index) => (again(&self.terminals[*index].slave, flags)?, 0),
            Target::Queue(index) => (again(&self.queues[*index], flags)?, 0),
            Target::Event(event) => (event.create().to("restore an event descriptor")?, 0),
            Target::Inotify(inotify) => (inotify.create(&mut notes.watched)?, 0),
            Target::Process(id) => match id.and_then(|id| directory.tasks.get(&id)) {
                Some(&task) => (pidfd(task)?, 0),
                None => (spawn::with_ended_process(pidfd)?, 0),
            },
        };
        if position != 0 {
            match file.seek(SeekFrom::Start(position)) {
                Err(error) if error.kind() == io::ErrorKind::NotSeekable => {}
                outcome => drop(outcome.to("restore the position of a descriptor")?),
            }
        }
        saved.modes.iter().for_each(|modes| modes.restore(&file));
        let mut wanted = saved.flags & O_NONBLOCK;
        if let Target::Pipe(_) = saved.target {
            wanted |= saved.flags & O_DIRECT;
        }
        if let Some((id, task)) =
            saved.owner.and_then(|id| Some((id, directory.tasks.get(&id.wrapping_abs())?)))
        {
            descriptor::owner(&file, Some(task.0 * id.signum()))?;
            wanted |= O_ASYNC;
        }
        if wanted != 0 && flags & O_PATH == 0 {
            let all = fcntl_getfl(&file).map(|now| now | OFlags::from_bits_retain(wanted as u32));
            all.and_then(|all| fcntl_setfl(&file, all)).to("restore the flags of a descriptor")?;
        }
        Ok(file)
    }

    fn open_named(&self, path: &Path, flags: i32) -> Result<File> {
        let flags = flags | if path.is_symlink() && flags & O_PATH != 0 { O_NOFOLLOW } else { 0 };
        despite_mode(path, || open(&beneath(&self.root, path), flags)).on(path, "open again")
    }

    /// The last step, once everything has been opened and mapped.
    pub fn finish(self, notes: &Notes) -> Result<()> {
        // Only now: a mode may not allow opening the file again.
        for Unlinked { name, contents, mode } in &self.saved.unlinked {
            let mode = Mode::from_raw_mode(mode & 0o7777);
            rustix::fs::fchmod(&self.unlinked[&contents.space], mode).on(name, "set the mode")?;
        }
        system_v::remove_again(&self.saved.system_v, &notes.ipc)
    }
}

fn beneath(root: &File, path: &Path) -> PathBuf {
    proc::fd_path(proc::own(), root.as_raw_fd()).join(path.strip_prefix("/").unwrap_or(path))
}

fn pidfd(task: Task) -> io::Result<File> {
    Ok(pidfd_open(Pid::from_raw(task.0).expect("not zero"), PidfdFlags::empty())?.into())
}

/// A file with no name, if possible on the file system where it had one.
fn create_unlinked(root: &File, name: &Path) -> io::Result<File> {
    let flags = MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC;
    let in_memory = |label: &str| Ok(rustix::fs::memfd_create(label, flags)?.into());
    if let Some(label) = name.to_str().and_then(|name| name.strip_prefix("/memfd:")) {
        return in_memory(label);
    }
    let mut directories = name.ancestors().skip(1).chain([Path::new("/var/tmp")]);
    let on_disk =
        directories.find_map(|place| open(&beneath(root, place), O_TMPFILE | O_RDWR).ok());
    on_disk.map_or_else(|| in_memory("unlinked"), Ok)
}
