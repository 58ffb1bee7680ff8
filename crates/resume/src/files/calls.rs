//! The system calls that touch files, and what each means for the journal.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use libc::*;

use super::found::{Found, Place};
use super::journal::Journal;
use super::watch;
use crate::error::{Error, Result};
use crate::name::Name;
use crate::sys::memory::Memory;
use crate::sys::proc::Fields;
use crate::sys::task::Task;
use crate::trace::filter::{Filter, Test};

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

/// Selects the calls that need the journal whatever their descriptor. [`watch`] adds others.
pub fn select(filter: &mut Filter) {
    let opens = [SYS_open, SYS_openat, SYS_openat2, SYS_creat];
    let makes = [SYS_mkdir, SYS_mkdirat, SYS_mknod, SYS_mknodat, SYS_bind];
    let links = [SYS_link, SYS_linkat, SYS_symlink, SYS_symlinkat];
    let removes = [SYS_unlink, SYS_unlinkat, SYS_rmdir, SYS_rename, SYS_renameat, SYS_renameat2];
    let writes = [SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_truncate, SYS_ftruncate];
    let others = [SYS_fallocate, SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2];
    filter.select(&[&opens[..], &makes, &links, &removes, &writes, &others].concat(), &[]);
    filter.select(&[SYS_memfd_create], &[]);
    filter.select(&[SYS_mmap], &[Test::Has(3, MAP_SHARED), Test::Lacks(3, MAP_ANONYMOUS)]);
    for has_offset in [Test::Has(3, !0), Test::IsLarge(3)] {
        filter.select(&[SYS_copy_file_range, SYS_splice], &[has_offset]);
    }
    filter.select(&[SYS_madvise], &[Test::Is(2, MADV_REMOVE)]);
    const UNRESERVE_AND_ZERO: [Ioctl; 3] = [0x4030_5829, 0x4030_582b, 0x4030_5839];
    for request in [FICLONE, FICLONERANGE].into_iter().chain(UNRESERVE_AND_ZERO) {
        filter.select(&[SYS_ioctl], &[Test::Is(1, request as i32)]);
    }
}

/// At the entry to the system call `number` of `task`: records how to undo it.
pub fn before(
    journal: &mut Journal,
    task: Task,
    number: i64,
    args: [u64; 6],
) -> Result<Option<Afterwards>> {
    match (Call { journal, task }).record(number, args) {
        // The tracer stumbled over the arguments, as the call itself is about to.
        Err(Error::System { cause, .. }) if dooms_the_call(&cause, task) => Ok(None),
        outcome => outcome,
    }
}

fn dooms_the_call(cause: &io::Error, task: Task) -> bool {
    match cause.raw_os_error() {
        Some(ENOENT | ENOTDIR | ELOOP | ENAMETOOLONG | EFAULT | ESRCH) => true,
        Some(EACCES) => std::fs::read_link(crate::sys::proc::path(task, "cwd")).is_ok(),
        _ => cause.kind() == ErrorKind::NotFound,
    }
}

struct Call<'a> {
    journal: &'a mut Journal,
    task: Task,
}

impl Call<'_> {
    fn record(&mut self, number: i64, [a, b, c, d, e, f]: [u64; 6]) -> Result<Option<Afterwards>> {
        const HERE: u64 = AT_FDCWD as u64;
        const END: u64 = u64::MAX;
        let task = self.task;
        let place = |directory: u64, path| Place::read(task, directory as i32, path);
        let entry = |directory, path| place(directory, path)?.entry();
        let file = |fd: u64| Found::descriptor(task, fd as i32);
        let vector_len = || -> io::Result<u64> {
            let len = |index: u64| Memory(task).read::<u64>(b + 16 * index + 8);
            (0..c.min(1024)).try_fold(0u64, |sum, index| Ok(sum.saturating_add(len(index)?)))
        };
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
            SYS_rename => return self.rename(entry(HERE, a)?, entry(HERE, b)?, 0),
            SYS_renameat => return self.rename(entry(a, b)?, entry(c, d)?, 0),
            SYS_renameat2 => return self.rename(entry(a, b)?, entry(c, d)?, e as u32),
            SYS_memfd_create | SYS_dup | SYS_dup2 | SYS_dup3 => {
                return Ok(Some(Afterwards::ReviewResult));
            }
            SYS_fcntl if b as i32 != F_SETFL => return Ok(Some(Afterwards::ReviewResult)),
            SYS_fcntl | SYS_lseek => return Ok(Some(Afterwards::Review(a as i32))),
            SYS_mmap => return self.map(e as i32, c as i32, f..f.saturating_add(b)),
            SYS_mprotect | SYS_pkey_mprotect => {
                watch::before_remapping(self.journal, task, a, b, 0)
            }
            SYS_madvise if c as i32 == MADV_REMOVE => {
                watch::before_remapping(self.journal, task, a, b, 0)
            }
            SYS_mremap => watch::before_remapping(self.journal, task, a, b, c),
            SYS_mkdir => self.journal.creates_directory(&entry(HERE, a)?),
            SYS_mkdirat => self.journal.creates_directory(&entry(a, b)?),
            SYS_mknod => self.journal.creates(&entry(HERE, a)?),
            SYS_mknodat => self.journal.creates(&entry(a, b)?),
            SYS_symlink => self.journal.creates(&entry(HERE, b)?),
            SYS_symlinkat => self.journal.creates(&entry(b, c)?),
            SYS_bind => self.bind(b, c),
            SYS_link => return self.link(&place(HERE, a)?.find(false)?, entry(HERE, b)?),
            SYS_linkat => {
                let follow = e as i32 & (AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0;
                return self.link(&place(a, b)?.find(follow)?, entry(c, d)?);
            }
            SYS_unlink | SYS_rmdir => self.journal.removes(&entry(HERE, a)?),
            SYS_unlinkat => self.journal.removes(&entry(a, b)?),
            SYS_chmod => self.journal.changes_mode(&place(HERE, a)?.find(true)?),
            SYS_fchmod => self.journal.changes_mode(&file(a)?),
            SYS_fchmodat | SYS_fchmodat2 => self.journal.changes_mode(&place(a, b)?.find(true)?),
            SYS_truncate => self.journal.overwrites(&place(HERE, a)?.find(true)?, b..END),
            SYS_ftruncate => self.journal.overwrites(&file(a)?, b..END),
            SYS_ioctl => self.journal.overwrites(&file(a)?, 0..END),
            SYS_fallocate if b as i32 & !FALLOC_FL_KEEP_SIZE == 0 => Ok(()),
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
            _ => Ok(()),
        }?;
        Ok(None)
    }

    fn open(&mut self, place: &Place, flags: i32) -> Result<Option<Afterwards>> {
        let writes = flags & O_ACCMODE != O_RDONLY;
        let found = place.find(flags & O_NOFOLLOW == 0);
        if let Ok(file) = &found
            && flags & O_PATH == 0
            && (file.holds_data() || file.metadata.is_dir())
        {
            self.journal.follows(place.spelling()?, file);
        }
        match found {
            _ if flags & O_PATH != 0 => return Ok(None),
            _ if flags & O_TMPFILE == O_TMPFILE => {}
            Err(cause) if cause.kind() == ErrorKind::NotFound && flags & O_CREAT != 0 => {
                self.journal.creates(&place.created_entry()?)?;
            }
            Err(cause) => return Err(cause.into()),
            Ok(directory) if directory.metadata.is_dir() => self.journal.lists(&directory),
            Ok(file) if !file.holds_data() => return Ok(None),
            Ok(_) if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return Ok(None),
            Ok(file) if flags & O_TRUNC != 0 => {
                if rustix::fs::access(file.handle(), rustix::fs::Access::WRITE_OK).is_ok() {
                    self.journal.overwrites(&file, 0..u64::MAX)?;
                }
            }
            Ok(file) if !writes => self.journal.reads(&file),
            Ok(_) => {}
        }
        Ok(writes.then_some(Afterwards::ReviewResult))
    }

    fn rename(&mut self, from: Name, to: Name, flags: u32) -> Result<Option<Afterwards>> {
        if from == to || flags & RENAME_NOREPLACE != 0 && to.symlink_metadata().is_ok() {
            return Ok(None);
        }
        let exchange = flags & RENAME_EXCHANGE != 0;
        self.journal.renames(&from, &to, exchange)?;
        Ok(Some(Afterwards::Renamed { from, to, exchange }))
    }

    fn link(&mut self, file: &Found, name: Name) -> Result<Option<Afterwards>> {
        self.journal.links(file, &name)?;
        Ok(Some(Afterwards::Linked(name)))
    }

    /// A write at `offset`, or else at the descriptor's position.
    fn write(&mut self, fd: u64, offset: Option<u64>, len: u64) -> Result<()> {
        let file = Found::descriptor(self.task, fd as i32)?;
        if !file.holds_data() {
            return Ok(());
        }
        let position = || Fields::of_descriptor(self.task, fd as i32)?.position();
        let start = offset.map_or_else(position, Ok)?;
        // Other threads may move the position by writes of their own before this one runs.
        let slack = if offset.is_some() { 0 } else { len.saturating_mul(16) };
        self.journal.overwrites(&file, start..start.saturating_add(len).saturating_add(slack))
    }

    fn map(
        &mut self,
        fd: i32,
        access: i32,
        bytes: std::ops::Range<u64>,
    ) -> Result<Option<Afterwards>> {
        if Fields::of_descriptor(self.task, fd)?.flags()? & O_ACCMODE != O_RDWR {
            return Ok(None);
        }
        if access & PROT_WRITE != 0 {
            let end = bytes.end.checked_next_multiple_of(storage::PAGE as u64).unwrap_or(u64::MAX);
            self.journal.overwrites(&Found::descriptor(self.task, fd)?, bytes.start..end)?;
        }
        Ok(Some(Afterwards::WatchMappings))
    }

    /// Binding a Unix socket to a path creates a file.
    fn bind(&mut self, address: u64, len: u64) -> Result<()> {
        let bytes = Memory(self.task).read_bytes(address, (len as u32).min(128) as usize)?;
        match socket_path(&bytes) {
            Some(_) => {
                self.journal.creates(&Place::read(self.task, AT_FDCWD, address + 2)?.entry()?)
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
