//! The system calls that touch files, and what each means for the journal.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use libc::*;

use super::found::{Found, Place, without_deleted};
use super::journal::Journal;
use super::watch;
use crate::error::{Error, Result};
use crate::name::Name;
use crate::sys::memory::Memory;
use crate::sys::proc::{self, Fields};
use crate::sys::task::Task;

/// What remains to be done if a call succeeds.
pub enum Afterwards {
    /// Review the descriptor that it returns.
    ReviewResult,
    Review(i32),
    Renamed {
        from: Name,
        to: Name,
        exchange: bool,
    },
    Linked(Name),
    /// It mapped a file that could be written through the mapping.
    WatchMappings,
}

/// What is to become of a call.
#[derive(Default)]
pub enum Verdict {
    #[default]
    Run,
    /// It must run in a way that shows its outcome.
    Follow(Afterwards),
    /// The tracer has removed this file for it.
    Shelved(Name),
    /// Only some megabytes of old bytes were saved, so that others need not wait. Ask again.
    Unfinished,
}

/// How the tracer has come to see a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    /// It will see the outcome too.
    Stop,
    /// It will not. Unless the verdict is to run the call, not all has been recorded.
    Request { may_shelve: bool },
}

/// At the entry to the system call `number` of `task`: records how to undo it. The journal must
/// have taken the notes of all agents.
pub fn before(
    journal: &mut Journal,
    task: Task,
    (number, args): (i64, [u64; 6]),
    sight: Sight,
) -> Result<Verdict> {
    match (Call { journal, task, sight }).record(number, args) {
        // The tracer stumbled over the arguments, as the call itself is about to.
        Err(Error::System { cause, .. }) if dooms_the_call(&cause, task) => Ok(Verdict::Run),
        outcome => outcome,
    }
}

/// After a call has been recorded: lets agents make the next ones of its kind, where that is safe.
pub fn permit(
    journal: &mut Journal,
    task: Task,
    (number, args): (i64, [u64; 6]),
    may_shelve: bool,
) -> Option<()> {
    let read = |base: u64, path| Place::read(task, base as i32, path).ok();
    let place = match number {
        SYS_pwrite64 => return journal.permit_file(&proc::fd_path(task, args[0] as i32), args[3]),
        SYS_mkdir | SYS_unlink => read(AT_FDCWD as u64, args[0])?,
        SYS_mkdirat => read(args[0], args[1])?,
        SYS_unlinkat if args[2] as i32 == 0 => read(args[0], args[1])?,
        _ => match opened(task, number, args)? {
            (place, flags) if flags & O_CREAT != 0 => place,
            (place, _) => {
                let (base, name) = place.base().and_then(|it| Some((it, it.read_link().ok()?)))?;
                journal.permit_directory(base, &name, may_shelve);
                return Some(());
            }
        },
    };
    let entry = place.entry(&mut journal.epoch.directories).ok()?;
    journal.permit_directory(&place.directory(task)?, entry.parent()?, may_shelve);
    Some(())
}

impl Verdict {
    pub fn work(self) -> Option<Afterwards> {
        if let Self::Follow(work) = self { Some(work) } else { None }
    }
}

/// The file that a call removes, if it does.
pub fn unlinked(
    journal: &mut Journal,
    task: Task,
    number: i64,
    [a, b, c, ..]: [u64; 6],
) -> io::Result<Option<Name>> {
    let place = match number {
        SYS_unlink => Place::read(task, AT_FDCWD, a)?,
        SYS_unlinkat if c as i32 == 0 => Place::read(task, a as i32, b)?,
        _ => return Ok(None),
    };
    place.is_plain().then(|| place.entry(&mut journal.epoch.directories)).transpose()
}

/// The path and the flags of a call that opens a file.
pub fn opened(task: Task, number: i64, [a, b, c, ..]: [u64; 6]) -> Option<(Place, i32)> {
    let (directory, path, flags) = match number {
        SYS_open => (AT_FDCWD, a, b as i32),
        SYS_openat => (a as i32, b, c as i32),
        SYS_creat => (AT_FDCWD, a, O_CREAT | O_WRONLY | O_TRUNC),
        _ => return None,
    };
    Some((Place::read(task, directory, path).ok()?, flags))
}

fn dooms_the_call(cause: &io::Error, task: Task) -> bool {
    match cause.raw_os_error() {
        Some(ENOENT | ENOTDIR | ELOOP | ENAMETOOLONG | EFAULT | ESRCH) => true,
        Some(EACCES) => std::fs::read_link(proc::path(task, "cwd")).is_ok(),
        _ => cause.kind() == ErrorKind::NotFound,
    }
}

struct Call<'a> {
    journal: &'a mut Journal,
    task: Task,
    sight: Sight,
}

impl Call<'_> {
    fn record(&mut self, number: i64, [a, b, c, d, e, f]: [u64; 6]) -> Result<Verdict> {
        const HERE: u64 = AT_FDCWD as u64;
        let task = self.task;
        let place = |directory: u64, path| Place::read(task, directory as i32, path);
        let known = &mut self.journal.epoch.directories;
        let mut entry = |directory, path| place(directory, path)?.entry(known);
        match number {
            SYS_open => return self.open(&place(HERE, a)?, b as i32),
            SYS_openat => return self.open(&place(a, b)?, c as i32),
            SYS_openat2 => {
                let [flags, _, resolve]: [u64; 3] = Memory(task).read(c)?;
                if resolve & RESOLVE_IN_ROOT != 0
                    && flags as i32 & (O_ACCMODE | O_CREAT | O_TRUNC) != 0
                {
                    return Err(Error::Unsaveable(
                        "a file under a root directory of its own".into(),
                    ));
                }
                return self.open(&place(a, b)?, flags as i32);
            }
            SYS_creat => return self.open(&place(HERE, a)?, O_CREAT | O_WRONLY | O_TRUNC),
            SYS_rename | SYS_renameat | SYS_renameat2 => {
                let [a, b, c, d] =
                    if number == SYS_rename { [HERE, a, HERE, b] } else { [a, b, c, d] };
                let (from, to) = (entry(a, b)?, entry(c, d)?);
                return self.rename(from, to, if number == SYS_renameat2 { e as u32 } else { 0 });
            }
            SYS_memfd_create | SYS_dup | SYS_dup2 | SYS_dup3 => {
                return Ok(Verdict::Follow(Afterwards::ReviewResult));
            }
            SYS_fcntl if b as i32 != F_SETFL => {
                return Ok(Verdict::Follow(Afterwards::ReviewResult));
            }
            SYS_fcntl | SYS_lseek => return Ok(Verdict::Follow(Afterwards::Review(a as i32))),
            SYS_mmap => return self.map(e as i32, c as i32, f..f.saturating_add(b)),
            SYS_mprotect | SYS_pkey_mprotect => {
                watch::before_remapping(self.journal, task, a, b, 0)
            }
            SYS_madvise if c as i32 == MADV_REMOVE => {
                watch::before_remapping(self.journal, task, a, b, 0)
            }
            SYS_mremap => watch::before_remapping(self.journal, task, a, b, c),
            SYS_mkdir | SYS_mkdirat => {
                let name = if number == SYS_mkdir { entry(HERE, a) } else { entry(a, b) }?;
                self.journal.creates_directory(&name)
            }
            SYS_mknod | SYS_mknodat | SYS_symlink | SYS_symlinkat => {
                let name = match number {
                    SYS_mknod => entry(HERE, a),
                    SYS_mknodat => entry(a, b),
                    SYS_symlink => entry(HERE, b),
                    _ => entry(b, c),
                }?;
                self.journal.creates(&name)
            }
            SYS_bind => self.bind(b, c),
            SYS_link | SYS_linkat => {
                let [a, b, c, d, e] =
                    if number == SYS_link { [HERE, a, HERE, b, 0] } else { [a, b, c, d, e] };
                let (name, follow) =
                    (entry(c, d)?, e as i32 & (AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0);
                return self.link(&place(a, b)?.find(follow)?, name);
            }
            SYS_unlink => return self.remove(&place(HERE, a)?, true),
            SYS_rmdir => return self.remove(&place(HERE, a)?, false),
            SYS_unlinkat => return self.remove(&place(a, b)?, c as i32 == 0),
            SYS_chmod => self.journal.changes_mode(&place(HERE, a)?.find(true)?),
            SYS_fchmod if self.is_new(a) => Ok(()),
            SYS_fchmod => self.journal.changes_mode(&Found::descriptor(task, a as i32)?),
            SYS_fchmodat | SYS_fchmodat2 => self.journal.changes_mode(&place(a, b)?.find(true)?),
            _ => return self.change_contents(number, [a, b, c, d, e, f]),
        }?;
        Ok(Verdict::Run)
    }

    fn change_contents(&mut self, number: i64, [a, b, c, d, e, _]: [u64; 6]) -> Result<Verdict> {
        const END: u64 = u64::MAX;
        let task = self.task;
        let file = |fd: u64| Found::descriptor(task, fd as i32);
        let vector_len = || -> io::Result<u64> {
            let len = |index: u64| Memory(task).read::<u64>(b + 16 * index + 8);
            (0..c.min(1024)).try_fold(0u64, |sum, index| Ok(sum.saturating_add(len(index)?)))
        };
        match number {
            SYS_truncate => self.overwrite(&Place::read(task, AT_FDCWD, a)?.find(true)?, b..END),
            SYS_ftruncate => self.overwrite(&file(a)?, b..END),
            // Cloning into an empty file, which `cp` tries for each, is like an append.
            SYS_ioctl if proc::fd_path(task, a as i32).metadata()?.len() == 0 => Ok(Verdict::Run),
            SYS_ioctl => self.overwrite(&file(a)?, 0..END),
            SYS_fallocate if b as i32 & !FALLOC_FL_KEEP_SIZE == 0 => Ok(Verdict::Run),
            SYS_fallocate
                if b as i32 & (FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE) != 0 =>
            {
                self.write(a, Some(c), END)
            }
            SYS_fallocate => self.write(a, Some(c), d),
            SYS_write => self.write(a, None, c),
            SYS_writev => self.write(a, None, vector_len()?),
            SYS_sendfile => self.write(a, None, d),
            SYS_pwrite64 => self.write(a, Some(d), c),
            SYS_pwritev | SYS_pwritev2 => self.write(a, (d != !0).then_some(d), vector_len()?),
            SYS_copy_file_range | SYS_splice => {
                self.write(c, (d != 0).then(|| Memory(task).read(d)).transpose()?, e)
            }
            _ => Ok(Verdict::Run),
        }
    }

    fn overwrite(&mut self, file: &Found, bytes: Range<u64>) -> Result<Verdict> {
        let is_done = self.journal.saves(file, bytes, self.sight != Sight::Stop)?;
        Ok(if is_done { Verdict::Run } else { Verdict::Unfinished })
    }

    /// A quick look at whether the file behind `fd` is new since the commit.
    fn is_new(&self, fd: u64) -> bool {
        let name = proc::fd_path(self.task, fd as i32).read_link();
        name.is_ok_and(|name| without_deleted(&name).is_none() && self.journal.is_new(&name))
    }

    fn remove(&mut self, place: &Place, is_unlink: bool) -> Result<Verdict> {
        let name = place.entry(&mut self.journal.epoch.directories)?;
        let may_shelve = self.sight == Sight::Request { may_shelve: true };
        if may_shelve && is_unlink && place.is_plain() && self.journal.shelves(&name)? {
            return Ok(Verdict::Shelved(name));
        }
        self.journal.removes(&name).and(Ok(Verdict::Run))
    }

    /// A new file needs no review: nothing in it can be lost, and the next commit looks at all
    /// descriptors.
    fn open(&mut self, place: &Place, flags: i32) -> Result<Verdict> {
        let (writes, follows) = (flags & O_ACCMODE != O_RDONLY, flags & O_NOFOLLOW == 0);
        let unless_new = |is_new: bool| match writes && (!is_new || flags & O_APPEND != 0) {
            true => Verdict::Follow(Afterwards::ReviewResult),
            false => Verdict::Run,
        };
        if flags & O_PATH != 0 || flags & O_TMPFILE == O_TMPFILE {
            return Ok(unless_new(flags & O_PATH != 0));
        }
        if flags & (O_ACCMODE | O_CREAT | O_TRUNC) == O_RDONLY && !place.is_in_kernel() {
            self.journal.opens(place.spelling()?, follows);
            return Ok(Verdict::Run);
        }
        if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL {
            let name = place.entry(&mut self.journal.epoch.directories)?;
            self.journal.creates(&name)?;
            return Ok(unless_new(true));
        }
        let file = match place.find(follows) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && flags & O_CREAT != 0 => {
                let name = place.created_entry(&mut self.journal.epoch.directories)?;
                self.journal.creates_absent(&name)?;
                return Ok(unless_new(true));
            }
            found => found?,
        };
        let is_new = self.journal.reopens(&place.spelling()?, &file);
        let is_emptied = flags & O_TRUNC != 0
            && file.holds_data()
            && rustix::fs::access(file.handle(), rustix::fs::Access::WRITE_OK).is_ok();
        if is_emptied && matches!(self.overwrite(&file, 0..u64::MAX)?, Verdict::Unfinished) {
            return Ok(Verdict::Unfinished);
        } else if !is_emptied && !writes {
            self.journal.reads(&file);
        }
        Ok(if file.holds_data() { unless_new(is_new || is_emptied) } else { Verdict::Run })
    }

    fn rename(&mut self, from: Name, to: Name, flags: u32) -> Result<Verdict> {
        let exchange = flags & RENAME_EXCHANGE != 0;
        if from == to
            || flags & RENAME_NOREPLACE != 0 && to.symlink_metadata().is_ok()
            || !exchange && self.journal.renames_new(&from, &to)?
        {
            return Ok(Verdict::Run);
        }
        if self.sight == Sight::Stop {
            self.journal.renames(&from, &to, exchange)?;
        }
        Ok(Verdict::Follow(Afterwards::Renamed { from, to, exchange }))
    }

    fn link(&mut self, file: &Found, name: Name) -> Result<Verdict> {
        self.journal.links(file, &name)?;
        Ok(Verdict::Follow(Afterwards::Linked(name)))
    }

    /// A write at `offset`, or else at the descriptor's position.
    fn write(&mut self, fd: u64, offset: Option<u64>, len: u64) -> Result<Verdict> {
        let file = proc::fd_path(self.task, fd as i32).metadata()?;
        if !file.is_file() {
            return Ok(Verdict::Run);
        }
        let position = || Fields::of_descriptor(self.task, fd as i32)?.position();
        let start = offset.map_or_else(position, Ok)?;
        // Other threads may move the position by writes of their own before this one runs.
        let slack = if offset.is_some() { 0 } else { len.saturating_mul(16) };
        let bytes = start..start.saturating_add(len).saturating_add(slack);
        if self.journal.covers(&file, &bytes) {
            return Ok(Verdict::Run);
        }
        self.overwrite(&Found::descriptor(self.task, fd as i32)?, bytes)
    }

    fn map(&mut self, fd: i32, access: i32, bytes: Range<u64>) -> Result<Verdict> {
        if Fields::of_descriptor(self.task, fd)?.flags()? & O_ACCMODE != O_RDWR {
            return Ok(Verdict::Run);
        }
        if access & PROT_WRITE != 0 {
            let end = bytes.end.checked_next_multiple_of(storage::PAGE as u64).unwrap_or(u64::MAX);
            self.journal.overwrites(&Found::descriptor(self.task, fd)?, bytes.start..end)?;
        }
        Ok(Verdict::Follow(Afterwards::WatchMappings))
    }

    /// Binding a Unix socket to a path creates a file.
    fn bind(&mut self, address: u64, len: u64) -> Result<()> {
        let bytes = Memory(self.task).read_bytes(address, (len as u32).min(128) as usize)?;
        match socket_path(&bytes) {
            Some(_) => {
                let place = Place::read(self.task, AT_FDCWD, address + 2)?;
                let name = place.entry(&mut self.journal.epoch.directories)?;
                self.journal.creates(&name)
            }
            None => Ok(()),
        }
    }
}

/// The file that a socket address names, if any.
pub fn socket_path(address: &[u8]) -> Option<&std::path::Path> {
    let path = address.strip_prefix(&(AF_UNIX as u16).to_ne_bytes())?.split(|&b| b == 0).next()?;
    (!path.is_empty()).then(|| std::ffi::OsStr::from_bytes(path).as_ref())
}
