//! The program's calls on a `--file`, served from its replica.
//!
//! Descriptors are real, and keep their positions, flags and locks. Each is recognized by its inode
//! at every call, so it does not matter how the program came by it.

#![allow(unsafe_code)]
#![allow(non_upper_case_globals, reason = "libc's names")]

use libc::*;
use pmo::PAGE;

use super::call::Call;
use crate::isolated::files::{self, Contents, File};
use crate::isolated::volatile::Space;
use crate::os::{Errno, Outcome, PRIVATE, READ_WRITE, input, mapping, say, sys};
use crate::settings::settings;

fn by_descriptor(fd: i32) -> Option<File> {
    by_path(fd, input(c""), AT_EMPTY_PATH).filter(|_| fd >= 0)
}

fn by_path(directory: i32, path: usize, flags: i32) -> Option<File> {
    files::status(directory, path, flags)
        .ok()
        .and_then(|status| files::identified(status.st_dev, status.st_ino))
}

fn flags_of(fd: i32) -> Outcome<i32> {
    // SAFETY: the call takes no memory.
    unsafe { sys::call(SYS_fcntl, [fd as usize, F_GETFL as usize]) }.map(|flags| flags as i32)
}

fn seek(fd: i32, offset: usize, whence: i32) -> Outcome {
    // SAFETY: the call takes no memory.
    unsafe { sys::call(SYS_lseek, [fd as usize, offset, whence as usize]) }
}

fn refuse(file: File, what: &str, errno: i32) -> Outcome {
    say(format_args!("refused to {what} {}, which --file protects", file.path().display()));
    Err(Errno(errno))
}

/// `None` for a call that concerns no `--file`.
#[inline]
pub fn mend(call: &mut Call<'_>) -> Option<Outcome> {
    if settings().files.is_empty() {
        None
    } else {
        by_address(call).or_else(|| by_name(call)).or_else(|| by_fd(call))
    }
}

/// A mapping is a part of the replica, which stays where and as it is.
fn by_address(call: &mut Call<'_>) -> Option<Outcome> {
    let [address, _, new_length, flags, ..] = call.arguments;
    let (file, offset) = files::at(address)?;
    Some(match call.number {
        SYS_munmap | SYS_mprotect | SYS_madvise | SYS_mlock | SYS_munlock => Ok(0),
        SYS_mremap if flags as i32 & !MREMAP_MAYMOVE == 0 => file.map(offset, new_length),
        SYS_msync if call.int(2) & MS_SYNC == 0 => {
            if !call.local.holds_locks() {
                call.local.release();
            }
            Ok(0)
        }
        SYS_msync => sync(call),
        _ => return None,
    })
}

/// Inside a section, its outermost unlock waits for the disk instead.
fn sync(call: &Call<'_>) -> Outcome {
    let _ = call.local.checkpoint();
    Ok(0)
}

fn by_name(call: &mut Call<'_>) -> Option<Outcome> {
    let [a, b, c, d, ..] = call.arguments;
    let entry = |directory: usize, path: usize| {
        call.text(path).ok().map(|text| std::hint::black_box(text.count_bytes()))?;
        by_path(directory as i32, path, AT_SYMLINK_NOFOLLOW)
    };
    let here = AT_FDCWD as usize;
    Some(match call.number {
        SYS_open => return truncating_open(call, here, a, 1),
        SYS_openat => return truncating_open(call, a, b, 2),
        SYS_creat => {
            (call.number, call.arguments) =
                (SYS_open, [a, (O_CREAT | O_WRONLY | O_TRUNC) as usize, b, 0, 0, 0]);
            return truncating_open(call, here, a, 1);
        }
        SYS_openat2 | SYS_io_setup => Err(Errno(ENOSYS)),
        SYS_truncate => {
            call.prepare_buffers();
            resize(call, by_path(AT_FDCWD, a, 0)?, b)
        }
        SYS_unlink => refuse(entry(here, a)?, "remove", EBUSY),
        SYS_unlinkat => refuse(entry(a, b)?, "remove", EBUSY),
        SYS_rename => {
            refuse(entry(here, a).or_else(|| entry(here, b))?, "rename or replace", EBUSY)
        }
        SYS_renameat | SYS_renameat2 => {
            refuse(entry(a, b).or_else(|| entry(c, d))?, "rename or replace", EBUSY)
        }
        // Its time tells whether someone else has changed it, and is set when it is written back.
        SYS_utimensat | SYS_futimesat if b == 0 => by_descriptor(a as i32).map(|_| Ok(0))?,
        SYS_utimensat | SYS_futimesat | SYS_utime | SYS_utimes => {
            call.prepare_buffers();
            let (directory, path) =
                if [SYS_utime, SYS_utimes].contains(&call.number) { (here, a) } else { (a, b) };
            by_path(directory as i32, path, AT_EMPTY_PATH).map(|_| Ok(0))?
        }
        SYS_stat | SYS_lstat | SYS_fstat => status(call, b),
        SYS_newfstatat => status(call, c),
        SYS_statx => extended_status(call),
        _ => return None,
    })
}

fn truncating_open(
    call: &mut Call<'_>,
    directory: usize,
    path: usize,
    flags: usize,
) -> Option<Outcome> {
    (call.int(flags) & O_TRUNC != 0).then(|| call.prepare_buffers())?;
    let file = by_path(directory as i32, path, 0)?;
    call.arguments[flags] &= !(O_TRUNC as usize);
    Some(call.forward().and_then(|fd| resize(call, file, 0).and(Ok(fd))))
}

fn resize(call: &Call<'_>, file: File, length: usize) -> Outcome {
    isize::try_from(length).or(Err(Errno(EINVAL)))?;
    file.with(call.local, |contents| contents.set_length(length))
}

fn status(call: &mut Call<'_>, place: usize) -> Outcome {
    call.forward()?;
    let mut status: stat = call.read(place)?;
    let Some(file) = files::identified(status.st_dev, status.st_ino) else { return Ok(0) };
    status.st_size = file.with(call.local, |contents| contents.length()) as i64;
    status.st_blocks = (status.st_size + 511) / 512;
    call.write(place, status)
}

fn extended_status(call: &mut Call<'_>) -> Outcome {
    call.forward()?;
    let mut status: statx = call.read(call.arguments[4])?;
    let device = makedev(status.stx_dev_major, status.stx_dev_minor);
    let Some(file) = files::identified(device, status.stx_ino) else { return Ok(0) };
    status.stx_size = file.with(call.local, |contents| contents.length()) as u64;
    status.stx_blocks = status.stx_size.div_ceil(512);
    call.write(call.arguments[4], status)
}

fn by_fd(call: &mut Call<'_>) -> Option<Outcome> {
    let (fd, [_, b, c, d, ..]) = (call.int(0), call.arguments);
    let file = || by_descriptor(fd);
    let writable = || {
        flags_of(fd)
            .and_then(|flags| (flags & O_ACCMODE != O_RDONLY).then_some(0).ok_or(Errno(EBADF)))
    };
    Some(match call.number {
        SYS_read | SYS_pread64 | SYS_readv | SYS_preadv | SYS_preadv2 => {
            transfer(call, file()?, false)
        }
        SYS_write | SYS_pwrite64 | SYS_writev | SYS_pwritev | SYS_pwritev2 => {
            transfer(call, file()?, true)
        }
        SYS_fsync | SYS_fdatasync | SYS_sync_file_range => file().map(|_| sync(call))?,
        SYS_ftruncate => file()
            .map(|file| writable().or(Err(Errno(EINVAL))).and_then(|_| resize(call, file, b)))?,
        SYS_fallocate => file().map(|file| {
            writable()
                .and_then(|_| file.with(call.local, |contents| allocate(contents, b as i32, c, d)))
        })?,
        SYS_lseek if ![SEEK_SET, SEEK_CUR].contains(&(c as i32)) => {
            let length = file()?.with(call.local, |contents| contents.length());
            match c as i32 {
                SEEK_END => seek(fd, length.wrapping_add(b), SEEK_SET),
                SEEK_DATA | SEEK_HOLE if b >= length => Err(Errno(ENXIO)),
                SEEK_DATA => seek(fd, b, SEEK_SET),
                SEEK_HOLE => seek(fd, length, SEEK_SET),
                _ => Err(Errno(EINVAL)),
            }
        }
        SYS_mmap if call.int(3) & MAP_ANONYMOUS == 0 => map(call, by_descriptor(call.int(4))?),
        // These would go to the disk. Their callers fall back to reading and writing.
        SYS_sendfile => file().or_else(|| by_descriptor(b as i32)).map(|_| Err(Errno(EINVAL)))?,
        SYS_splice => file().or_else(|| by_descriptor(c as i32)).map(|_| Err(Errno(EINVAL)))?,
        SYS_copy_file_range => {
            file().or_else(|| by_descriptor(c as i32)).map(|_| Err(Errno(EXDEV)))?
        }
        SYS_ioctl if b as u32 == FICLONE as u32 => {
            file().or_else(|| by_descriptor(c as i32)).map(|_| Err(Errno(EXDEV)))?
        }
        SYS_ioctl if b as u32 == FICLONERANGE as u32 => {
            let source = || by_descriptor(call.read::<i64>(c).ok()? as i32);
            file().or_else(source).map(|_| Err(Errno(EXDEV)))?
        }
        _ => return None,
    })
}

fn allocate(contents: &mut Contents<'_>, mode: i32, offset: usize, length: usize) -> Outcome {
    let end = (offset as isize)
        .checked_add(length as isize)
        .filter(|&end| offset < end as usize && end > 0);
    let end = end.ok_or(Errno(EINVAL))? as usize;
    match mode & !FALLOC_FL_KEEP_SIZE {
        0 => {}
        FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE => contents.zero(offset..end),
        _ => return Err(Errno(EOPNOTSUPP)),
    }
    if mode & FALLOC_FL_KEEP_SIZE == 0 && end > contents.length() {
        contents.set_length(end)
    } else {
        Ok(0)
    }
}

fn transfer(call: &Call<'_>, file: File, writes: bool) -> Outcome {
    let (fd, [_, buffers, count, offset, _, more]) = (call.int(0), call.arguments);
    let (flags, is_second_form) =
        (flags_of(fd)?, [SYS_preadv2, SYS_pwritev2].contains(&call.number));
    let more = if is_second_form { more as i32 } else { 0 };
    let at_position = [SYS_read, SYS_write, SYS_readv, SYS_writev].contains(&call.number)
        || is_second_form && offset == usize::MAX;
    if flags & O_ACCMODE == if writes { O_RDONLY } else { O_WRONLY } || flags & O_PATH != 0 {
        return Err(Errno(EBADF));
    } else if !at_position && offset > isize::MAX as usize {
        return Err(Errno(EINVAL));
    }
    let is_vector = ![SYS_read, SYS_write, SYS_pread64, SYS_pwrite64].contains(&call.number);
    let piece = |index: usize| {
        if is_vector {
            call.read::<[usize; 2]>(buffers + index * size_of::<iovec>())
        } else {
            Ok([buffers, count])
        }
    };
    let moved = file.with(call.local, |contents| {
        let start = match at_position {
            _ if writes && (flags & O_APPEND != 0 || more & RWF_APPEND != 0) => contents.length(),
            true => seek(fd, 0, SEEK_CUR)?,
            false => offset,
        };
        let mut at = start;
        for index in 0..if is_vector { count as u32 as usize } else { 1 } {
            let [buffer, length] = piece(index)?;
            if length > 0 {
                call.read::<u8>(buffer)?;
                // SAFETY: the program gave this buffer for this call.
                at += unsafe {
                    if writes {
                        contents.write(at, buffer, length)?
                    } else {
                        contents.read(at, buffer, length)
                    }
                };
            }
        }
        if at_position {
            seek(fd, at, SEEK_SET)?;
        }
        Ok(at - start)
    })?;
    if writes && (flags & O_DSYNC != 0 || more & (RWF_DSYNC | RWF_SYNC) != 0) {
        sync(call)?;
    }
    Ok(moved)
}

fn map(call: &Call<'_>, file: File) -> Outcome {
    let ([address, length, .., offset], prot, flags) = (call.arguments, call.int(2), call.int(3));
    let (access, shared) = (flags_of(call.int(4))? & O_ACCMODE, flags & MAP_SHARED != 0);
    let fixed = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE);
    if length == 0 || !offset.is_multiple_of(PAGE) {
        return Err(Errno(EINVAL));
    } else if access == O_WRONLY || access == O_RDONLY && shared && prot & PROT_WRITE != 0 {
        return Err(Errno(EACCES));
    } else if shared {
        let mapped = file.map(offset, length)?;
        return if fixed == 0 || mapped == address {
            Ok(mapped)
        } else {
            refuse(file, "choose the address for", EINVAL)
        };
    }
    let range = address..address.saturating_add(length);
    let arguments = mapping::arguments(&range, READ_WRITE, PRIVATE | fixed, -1, 0);
    let copy = Space::with(call.local, |space| space.mmap(arguments))?;
    // SAFETY: the mapping was just made, with that length.
    file.with(call.local, |contents| unsafe { contents.read(offset, copy, length) });
    Space::with(call.local, |space| space.mprotect(copy, length, prot)).and(Ok(copy))
}
