//! What `/proc` says about a thread.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use procfs_core::FromRead;
use procfs_core::process::{MemoryMap, MemoryMaps, Stat, Status};
use rustix::fs::{Mode, OFlags};
use rustix::path::DecInt;

use super::task::Task;

pub fn path(task: Task, file: impl std::fmt::Display) -> PathBuf {
    format!("/proc/{}/{file}", task.0).into()
}

/// The link to what descriptor `fd` refers to.
pub fn fd_path(task: Task, fd: i32) -> PathBuf {
    path(task, format_args!("fd/{fd}"))
}

/// This process.
pub fn own() -> Task {
    Task(std::process::id() as i32)
}

/// What tells this boot from all others.
pub fn boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

pub fn status(task: Task) -> io::Result<Status> {
    parse(task, "status")
}

pub fn stat(task: Task) -> io::Result<Stat> {
    parse(task, "stat")
}

/// Unlike [`stat`], it has the processor time of this thread alone.
pub fn thread_stat(task: Task) -> io::Result<Stat> {
    parse(task, &format!("task/{}/stat", task.0))
}

/// Of the ids that `status` lists for nested pid namespaces, the one that the process itself sees.
pub fn innermost(ids: &Option<Vec<i32>>, real: i32) -> i32 {
    ids.as_ref().and_then(|ids| ids.last()).copied().unwrap_or(real)
}

/// The device that `stat` gives for one that `fdinfo` shows in the kernel's own form.
pub fn device(shown: u64) -> u64 {
    libc::makedev((shown >> 20) as u32, shown as u32 & 0xf_ffff)
}

pub fn has_swap() -> bool {
    fs::read_to_string("/proc/swaps").is_ok_and(|areas| areas.lines().count() > 1)
}

/// The mappings in the user's half of the address space. `with_flags` costs a walk of all pages.
pub fn maps(task: Task, with_flags: bool) -> io::Result<Vec<MemoryMap>> {
    let mut maps = parse::<MemoryMaps>(task, if with_flags { "smaps" } else { "maps" })?.0;
    maps.retain(|map| map.address.0 >> 63 == 0);
    Ok(maps)
}

/// The exact name of a mapping's file, which `maps` may have escaped or trimmed.
pub fn mapped_file(task: Task, map: &MemoryMap) -> io::Result<PathBuf> {
    fs::read_link(mapping_link(task, map))
}

/// Whether a mapping's file was open for writing, so that `mprotect` can make it writable.
pub fn may_write(task: Task, map: &MemoryMap) -> io::Result<bool> {
    Ok(!mapping_link(task, map).symlink_metadata()?.permissions().readonly())
}

fn mapping_link(task: Task, map: &MemoryMap) -> PathBuf {
    path(task, format_args!("map_files/{:x}-{:x}", map.address.0, map.address.1))
}

/// The open descriptors, ascending.
pub fn descriptors(task: Task) -> io::Result<Vec<i32>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(path(task, "fd"))? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

fn parse<T: FromRead>(task: Task, file: &str) -> io::Result<T> {
    let bytes = fs::read(path(task, file))?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).map_err(io::Error::other)
}

/// The directories that describe the descriptors of a thread, held open for asking about many.
pub struct Table {
    pub task: Task,
    links: fs::File,
    fields: fs::File,
}

impl Table {
    pub fn open(task: Task) -> io::Result<Self> {
        let open = |name| fs::File::open(path(task, name));
        Ok(Self { task, links: open("fd")?, fields: open("fdinfo")? })
    }

    pub fn link(&self, fd: i32) -> io::Result<PathBuf> {
        let target = rustix::fs::readlinkat(&self.links, DecInt::new(fd), Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    pub fn fields(&self, fd: i32) -> io::Result<Fields> {
        let file =
            rustix::fs::openat(&self.fields, DecInt::new(fd), OFlags::CLOEXEC, Mode::empty());
        Fields::read(file?.into())
    }
}

/// A file of `key: value` lines for which procfs has no type: `fdinfo/N` and `timers`.
pub struct Fields(String);

impl Fields {
    pub fn of_descriptor(task: Task, fd: i32) -> io::Result<Self> {
        Self::read(fs::File::open(path(task, format_args!("fdinfo/{fd}")))?)
    }

    fn read(mut file: fs::File) -> io::Result<Self> {
        let mut text = vec![0; 256];
        // The kernel fills the buffer if it can, so most take one call. A commit reads thousands.
        let len = file.read(&mut text)?;
        if len == text.len() {
            file.read_to_end(&mut text)?;
        } else {
            text.truncate(len);
        }
        String::from_utf8(text).map(Self).map_err(io::Error::other)
    }

    /// One for each POSIX timer.
    pub fn of_timers(task: Task) -> io::Result<Vec<Self>> {
        let text = fs::read_to_string(path(task, "timers"))?;
        let lines: Vec<_> = text.lines().collect();
        Ok(lines.chunk_by(|_, next| !next.starts_with("ID:")).map(|t| Self(t.join("\n"))).collect())
    }

    /// The values of all lines with this key.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0
            .lines()
            .filter_map(move |line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    }

    pub fn number(&self, key: &str, radix: u32) -> io::Result<u64> {
        number(self.all(key).next(), radix)
    }

    /// The position of a descriptor.
    pub fn position(&self) -> io::Result<u64> {
        self.number("pos", 10)
    }

    /// The flags of a descriptor.
    pub fn flags(&self) -> io::Result<i32> {
        Ok(self.number("flags", 8)? as i32)
    }
}

/// One number of a [`Fields`] value. A negative one wraps.
pub fn number(text: Option<&str>, radix: u32) -> io::Result<u64> {
    let parsed = text.and_then(|text| i128::from_str_radix(text, radix).ok());
    parsed.map(|value| value as u64).ok_or_else(|| io::Error::other("/proc has an unknown format"))
}
