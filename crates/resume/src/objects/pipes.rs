//! Pipes and named pipes, with the bytes that wait in them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use libc::*;
use rustix::event::PollFlags;
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::files::found::{Found, Inode};
use crate::name::Name;
use crate::sys::descriptor;
use crate::sys::task::Task;

#[derive(Serialize, Deserialize)]
pub struct Pipe {
    /// The path and mode of a named one.
    pub name: Option<(Name, u32)>,
    pub capacity: usize,
    #[serde(with = "serde_bytes")]
    pub waiting: Vec<u8>,
}

/// The pipes that a commit has found so far.
#[derive(Default)]
pub struct Seen {
    indices: HashMap<Inode, usize>,
    named: HashMap<Inode, Ends>,
}

/// Of a named pipe: whether it has a reader and a writer, in the job and at all.
#[derive(Default)]
struct Ends {
    name: Name,
    holder: Option<Task>,
    inside: [bool; 2],
    anywhere: [bool; 2],
}

impl Seen {
    /// Notes an end, of which `take` makes a duplicate, and returns the index of its pipe.
    pub fn add(
        &mut self,
        holder: Task,
        file: &Found,
        flags: i32,
        take: impl Fn() -> io::Result<File>,
        pipes: &mut Vec<Pipe>,
    ) -> Result<usize> {
        let (reads, writes) = (flags & O_ACCMODE != O_WRONLY, flags & O_ACCMODE != O_RDONLY);
        let is_named = file.name.is_absolute() && !file.is_unlinked;
        if is_named {
            let (end, ends) = (take()?, self.named.entry(file.inode()).or_default());
            let state = descriptor::readiness(&end)?;
            (ends.name, ends.holder) = (file.name.clone(), Some(holder));
            ends.inside = [ends.inside[0] | reads, ends.inside[1] | writes];
            ends.anywhere[0] |= writes && !state.contains(PollFlags::ERR);
            // An end that has never had a writer does not hang up, but reads nothing.
            ends.anywhere[1] |= reads
                && !state.contains(PollFlags::HUP)
                && copy(&end, 1).map_or(true, |got| !got.is_empty());
        }
        let index = *self.indices.entry(file.inode()).or_insert(pipes.len());
        if index == pipes.len() {
            let pipe = open(&file.handle(), File::options().read(true))?;
            let len = rustix::io::ioctl_fionread(&pipe).map_err(io::Error::from)? as usize;
            pipes.push(Pipe {
                name: is_named.then(|| (file.name.clone(), file.metadata.mode())),
                capacity: fcntl_getpipe_size(&pipe).map_err(io::Error::from)?,
                waiting: if len > 0 { copy(&pipe, len)? } else { Vec::new() },
            });
            if pipes[index].waiting.len() != len {
                return Err(Error::Passing("a pipe whose bytes cannot be copied".into()));
            }
        }
        if flags & O_DIRECT != 0 && !pipes[index].waiting.is_empty() {
            return Err(Error::Passing("a pipe with unread packets".into()));
        }
        Ok(index)
    }

    /// A stranger at the other end would be gone after a resume, and the job take that for the end.
    pub fn require_both_ends(&self, holder: &mut Option<Task>) -> Result<()> {
        let is_open = |ends: &&Ends| (0..2).any(|side| ends.anywhere[side] && !ends.inside[side]);
        self.named.values().find(is_open).map_or(Ok(()), |ends| {
            *holder = ends.holder;
            let name = ends.name.display();
            Err(Error::Passing(format!(
                "the named pipe {name}, whose other end is outside the job"
            )))
        })
    }
}

impl Pipe {
    /// Returns an end for reading and one for writing. `locate` tells the way to a path of the job.
    pub fn create(&self, locate: &dyn Fn(&Path) -> PathBuf) -> Result<[File; 2]> {
        let ends = match &self.name {
            None => io::pipe()
                .map(|(from, into)| [OwnedFd::from(from).into(), OwnedFd::from(into).into()])?,
            Some((name, mode)) => {
                let path = locate(name);
                if !path.metadata().is_ok_and(|found| found.file_type().is_fifo()) {
                    rustix::fs::mkfifoat(rustix::fs::CWD, &path, (mode & 0o777).into())
                        .on(name, "create again")?;
                }
                let from = open(&path, File::options().read(true)).on(name, "open again")?;
                [from, open(&path, File::options().write(true)).on(name, "open again")?]
            }
        };
        if fcntl_getpipe_size(&ends[1]) != Ok(self.capacity) {
            fcntl_setpipe_size(&ends[1], self.capacity).to("restore the size of a pipe")?;
        }
        rustix::io::ioctl_fionbio(&ends[1], true).to("refill a pipe")?;
        (&ends[1]).write_all(&self.waiting).to("refill a pipe").and(Ok(ends))
    }
}

/// At most `len` of the bytes in `pipe`, which keeps them.
fn copy(pipe: &File, len: usize) -> io::Result<Vec<u8>> {
    let (mut from, into) = io::pipe()?;
    fcntl_setpipe_size(&into, fcntl_getpipe_size(pipe)?)?;
    let mut bytes = vec![0; rustix::pipe::tee(pipe, into, len, SpliceFlags::NONBLOCK)?];
    from.read_exact(&mut bytes).and(Ok(bytes))
}

fn open(path: &Path, options: &mut std::fs::OpenOptions) -> io::Result<File> {
    options.custom_flags(O_NONBLOCK).open(path)
}
