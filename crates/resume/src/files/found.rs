//! Finds the file that a traced thread means by a path or a descriptor.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::shelf;
use crate::life::signs;
use crate::name::Name;
use crate::sys::memory::Memory;
use crate::sys::proc;
use crate::sys::task::Task;
use crate::volume;

/// A device and an inode number. They tell files apart during a run, and are never stored.
pub type Inode = (u64, u64);

pub fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino())
}

/// A path argument, spelled so that it means the same to the tracer.
pub struct Place {
    path: PathBuf,
    /// The link in `/proc` that a relative path begins with.
    base: Option<PathBuf>,
}

pub fn leads_to(path: &Path, file: Inode) -> bool {
    path.symlink_metadata().is_ok_and(|found| inode(&found) == file)
}

/// The names that directories had when they were last looked for.
pub type Directories = foldhash::HashMap<Inode, Name>;

impl Place {
    /// The string at `address`, relative to the descriptor `directory`.
    pub fn read(task: Task, directory: i32, address: u64) -> io::Result<Self> {
        const OWN: [(&str, &str); 6] = [
            ("/proc/self", ""),
            ("/proc/thread-self", ""),
            ("/dev/fd", "fd"),
            ("/dev/stdin", "fd/0"),
            ("/dev/stdout", "fd/1"),
            ("/dev/stderr", "fd/2"),
        ];
        let bytes = if address == 0 { Vec::new() } else { Memory(task).read_string(address)? };
        let path = Name::from(bytes);
        if path.is_absolute() {
            let own = OWN.iter().find(|own| path.starts_with(own.0));
            let moved = own.and_then(|(from, to)| path.moved(from.as_ref(), &proc::path(task, to)));
            return Ok(Self { path: moved.unwrap_or(path).to_path_buf(), base: None });
        }
        let base = match directory {
            libc::AT_FDCWD => proc::path(task, "cwd"),
            fd => proc::fd_path(task, fd),
        };
        Ok(match path.as_os_str().is_empty() {
            true => Self { path: base, base: None },
            false => Self { path: base.join(path), base: Some(base) },
        })
    }

    /// Whether it is spelled as one of the kernel's files, whose meaning may not last.
    pub fn is_in_kernel(&self) -> bool {
        self.base.is_none() && is_kernel_file(&self.path)
    }

    pub fn base(&self) -> Option<&Path> {
        self.base.as_deref()
    }

    /// The directory that it is in, on the mount that `task` has. A resumed job has mounts of its own.
    pub fn directory(&self, task: Task) -> Option<PathBuf> {
        let above = self.path.parent()?;
        let rooted = || Some(proc::path(task, "root").join(above.strip_prefix("/").ok()?));
        if self.base.is_some() { Some(above.into()) } else { rooted() }
    }

    /// Whether it ends in a name, and not in a slash or a dot.
    pub fn is_plain(&self) -> bool {
        let last = self.path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next();
        self.path.file_name().map(OsStr::as_bytes) == last
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.path.metadata()
    }

    /// The path as the program spelled it, made absolute.
    pub fn spelling(&self) -> io::Result<PathBuf> {
        let Some(base) = &self.base else { return Ok(self.path.clone()) };
        let relative = &self.path.as_os_str().as_bytes()[base.as_os_str().len() + 1..];
        Ok(fs::read_link(base)?.join(OsStr::from_bytes(relative)))
    }

    pub fn find(&self, follow_link: bool) -> io::Result<Found> {
        Found::open(&self.path, follow_link)
    }

    /// The absolute name of this directory entry, which need not exist.
    pub fn entry(&self, known: &mut Directories) -> io::Result<Name> {
        let (parent, name) =
            self.path.parent().zip(self.path.file_name()).ok_or(io::ErrorKind::NotFound)?;
        let file = inode(&parent.metadata()?);
        // Someone else may have renamed it.
        if let Some(directory) = known.get(&file).filter(|directory| leads_to(directory, file)) {
            return Ok(directory.join(name).into());
        }
        let directory = Found::open(parent, true)?;
        known.insert(directory.inode(), directory.name.clone());
        Ok(directory.name.join(name).into())
    }

    /// The entry that creating a file here makes, which a dangling symbolic link puts elsewhere.
    pub fn created_entry(&self, known: &mut Directories) -> io::Result<Name> {
        let entry = self.entry(known)?;
        match fs::read_link(&entry) {
            Ok(target) => Self { path: entry.with_file_name("").join(target), base: None }
                .created_entry(known),
            Err(_) => Ok(entry),
        }
    }
}

/// A file that exists, held so that it cannot be swapped for another.
pub struct Found {
    hold: Hold,
    pub metadata: Metadata,
    /// Absolute, with no symbolic link in it.
    pub name: Name,
    /// Whether that name has been removed.
    pub is_unlinked: bool,
}

enum Hold {
    Own(File),
    /// The link in `/proc` to a descriptor of a stopped process.
    Lent(PathBuf),
}

impl Found {
    /// Like [`Found::descriptor`] at less cost, for as long as the process is stopped.
    pub fn lent(table: &proc::Table, fd: i32) -> io::Result<Self> {
        let link = proc::fd_path(table.task, fd);
        Ok(Self::new(table.link(fd)?, link.metadata()?, Hold::Lent(link)))
    }

    pub fn descriptor(task: Task, fd: i32) -> io::Result<Self> {
        Self::open(&proc::fd_path(task, fd), true)
    }

    pub fn open(path: &Path, follow_link: bool) -> io::Result<Self> {
        let flags = libc::O_PATH | if follow_link { 0 } else { libc::O_NOFOLLOW };
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        Ok(Self::new(fs::read_link(handle(&file))?, file.metadata()?, Hold::Own(file)))
    }

    fn new(link: PathBuf, metadata: Metadata, hold: Hold) -> Self {
        let is_there = || fs::metadata(&link).is_ok_and(|there| inode(&there) == inode(&metadata));
        let former = without_deleted(&link).filter(|_| !is_there());
        let is_unlinked = former.is_some() || is_hidden(&link);
        Self { hold, name: former.unwrap_or(&link).into(), metadata, is_unlinked }
    }

    pub fn inode(&self) -> Inode {
        inode(&self.metadata)
    }

    /// How many names it has, not counting one that only hides it.
    pub fn links(&self) -> u64 {
        // After a change of its length or mode, FUSE caches a count that includes the hidden name.
        let ask_anew =
            || statx(CWD, self.handle(), AtFlags::STATX_FORCE_SYNC, StatxFlags::NLINK).ok();
        let fresh = (self.is_unlinked && self.metadata.nlink() > 0).then(ask_anew).flatten();
        fresh
            .map_or(self.metadata.nlink(), |it| it.stx_nlink.into())
            .saturating_sub(volume::is_hidden(&self.name).into())
    }

    /// A path that leads to it even if it has no name.
    pub fn handle(&self) -> PathBuf {
        match &self.hold {
            Hold::Own(file) => handle(file),
            Hold::Lent(link) => link.clone(),
        }
    }

    pub fn reader(&self) -> io::Result<File> {
        despite_mode(&self.handle(), || File::open(self.handle()))
    }

    /// Whether it is a regular file that stores what is written to it.
    pub fn holds_data(&self) -> bool {
        self.metadata.is_file() && !is_kernel_file(&self.name)
    }
}

/// The symbolic links that lead the absolute `path` to its file, each with its target.
pub fn links_in(path: &Path) -> Vec<(Name, Name)> {
    const MOST_LINKS: usize = 40;
    let (mut links, mut done, mut rest) = (Vec::new(), PathBuf::new(), path.to_owned());
    while let Some(next) = rest.iter().next().map(OsStr::to_owned) {
        rest = rest.iter().skip(1).collect();
        if next == ".." {
            done.pop();
            continue;
        }
        done.push(next);
        if is_kernel_file(&done) || links.len() == MOST_LINKS {
            break;
        }
        if let Ok(target) = fs::read_link(&done) {
            rest = target.join(rest);
            links.push((done.components().collect::<PathBuf>().into(), target.into()));
            done.pop();
        }
    }
    links
}

/// Whether `path` is where a file system, or the tracer, has put a file that was removed.
pub fn is_hidden(path: &Path) -> bool {
    volume::is_hidden(path) || shelf::parse(path).is_some()
}

/// When a file was born, in nanoseconds, if its file system tells.
pub fn birth(file: &Metadata) -> Option<i64> {
    file.created().ok().map(signs::moment)
}

/// Whether `path` is one of several hard links to a file.
pub fn has_other_names(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_file() && file.nlink() > 1)
}

pub fn is_kernel_file(path: &Path) -> bool {
    let top = path.has_root().then(|| path.iter().nth(1)).flatten();
    top.is_some_and(|top| top == "proc" || top == "sys")
}

/// `path` without the mark that `/proc` puts on a removed file, if it has that.
pub fn without_deleted(path: &Path) -> Option<&Path> {
    Some(Path::new(OsStr::from_bytes(path.as_os_str().as_bytes().strip_suffix(b" (deleted)")?)))
}

fn handle(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Runs `open`, if need be with the owner briefly allowed to read and write: a program can hold a
/// descriptor that the mode of its file would not grant again.
pub fn despite_mode<T>(path: &Path, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match open() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mode = fs::metadata(path)?.permissions();
            fs::set_permissions(path, Permissions::from_mode(mode.mode() | 0o600))
                .or(Err(error))?;
            let opened = open();
            fs::set_permissions(path, mode)?;
            opened
        }
        outcome => outcome,
    }
}
