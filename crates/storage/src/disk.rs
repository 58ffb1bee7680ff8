//! Files on a real file system.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libc::O_NOFOLLOW;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rustix::fs::{FallocateFlags, OFlags, fallocate, fcntl_setfl};
use rustix::io::{Errno, retry_on_intr};

use super::dax::{self, DaxFile};
use super::file::next_data;
use super::shared::Stretch;
use super::simulator::mirror::Mirror;
use super::{Access, File, SECTOR, Storage, cut_short};
use crate::{Error, PAGE, Result};

/// A directory on a file system. It holds no descriptor.
#[derive(Clone, Debug)]
pub struct Disk {
    path: PathBuf,
}

impl Disk {
    /// The directory at `path`, which later changes of the working directory do not affect.
    pub fn new(path: &Path) -> Result<Self> {
        Ok(Self { path: std::path::absolute(path).map_err(Error::io(path, "resolve the path"))? })
    }

    /// A file of the user's, opened for writing and made if it is missing, and its directory.
    pub fn existing_or_new(path: &Path) -> Result<(Arc<dyn File>, Self)> {
        let directory = Self::new(path.parent().unwrap_or(path))?;
        let file = directory.file(path, fs::File::options().write(true).create(true), 0)?;
        Ok((file, directory))
    }

    /// The regular file at the absolute `path`, which is no symbolic link.
    pub(crate) fn open_path(path: &Path, access: Access) -> Result<Arc<dyn File>> {
        Self::new(path)?.file(path, fs::File::options().write(access == Access::Write), O_NOFOLLOW)
    }

    /// How commits in this directory reach stable storage, found by trying with a nameless file.
    pub fn back_end(&self) -> Result<&'static str> {
        let file = fs::File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_TMPFILE)
            .mode(0o600)
            .open(&self.path);
        let file = file.map_err(Error::io(&self.path, "make a file to probe with"))?;
        Ok(if dax::can_map(&file) {
            "persistent memory (DAX): MAP_SYNC, cache line write-back and a fence"
        } else if is_tmpfs(&file) {
            "tmpfs: commits survive a killed program, but not a power cut"
        } else {
            "files: write and fdatasync"
        })
    }

    fn file(
        &self,
        name: impl AsRef<Path>,
        options: &mut fs::OpenOptions,
        flags: i32,
    ) -> Result<Arc<dyn File>> {
        let path = self.path.join(name);
        let (file, mirror) = (open_regular(&path, options, flags)?, Mirror::of(&path));
        let is_dax = dax::is_dax(&file);
        let mappable = is_dax && dax::can_map(&file);
        let in_memory = is_dax || is_tmpfs(&file);
        let file = DiskFile {
            path,
            file: RwLock::new(file),
            is_dax,
            in_memory,
            stretch: Mutex::new(None),
        };
        match mirror {
            Some(mirror) => mirror.follow(Arc::new(file)),
            None if mappable => Ok(Arc::new(DaxFile::new(file))),
            None => Ok(Arc::new(file)),
        }
    }

    fn before_link(&self, needs_space: bool) -> io::Result<()> {
        Mirror::of(&self.path).map_or(Ok(()), |mirror| mirror.before_link(needs_space))
    }
}

/// Opens a file for reading and whatever `options` add. A FIFO or device in its place is refused,
/// not waited for.
pub fn open_regular(path: &Path, options: &mut fs::OpenOptions, flags: i32) -> Result<fs::File> {
    let irregular = |what| Error::damaged(path, format!("it is {what}, not a regular file"));
    let file = options.read(true).mode(0o600).custom_flags(flags | libc::O_NONBLOCK).open(path);
    // In a program that has closed its standard streams, whatever it prints would land in the file.
    let file = file.and_then(|file| match file.as_raw_fd() {
        0..=2 => Ok(rustix::io::fcntl_dupfd_cloexec(file, 3)?.into()),
        _ => Ok(file),
    });
    let file = file.map_err(|cause| match cause.raw_os_error() {
        Some(libc::ELOOP) if path.is_symlink() => irregular("a symbolic link"),
        _ => Error::io(path, "open")(cause),
    })?;
    match file.metadata().map_err(Error::io(path, "open"))?.is_file() {
        true => Ok(file),
        false => Err(irregular("a directory, pipe or device")),
    }
}

impl Storage for Disk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
        let mut names: Vec<String> = fs::read_dir(&self.path)
            .and_then(|entries| entries.map(name).collect())
            .map_err(Error::io(&self.path, "list the directory"))?;
        names.sort();
        Ok(names)
    }

    fn create(&self, name: &str) -> Result<Arc<dyn File>> {
        self.before_link(true).map_err(Error::io(&self.path.join(name), "open"))?;
        self.file(name, fs::File::options().write(true).create(true).truncate(true), O_NOFOLLOW)
    }

    fn open(&self, name: &str, access: Access) -> Result<Arc<dyn File>> {
        self.file(name, fs::File::options().write(access == Access::Write), O_NOFOLLOW)
    }

    fn clone_file(&self, source: &Path, name: &str) -> Result<bool> {
        let open =
            |path: &Path, write| open_regular(path, fs::File::options().write(write), O_NOFOLLOW);
        let (source, copy) = (open(source, false)?, open(&self.path.join(name), true)?);
        if rustix::fs::ioctl_ficlone(&copy, &source).is_ok() {
            return Ok(true);
        }
        // It may have failed half way.
        copy.set_len(0).map(|()| false).map_err(Error::io(&self.path.join(name), "set the length"))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.path.join(from);
        self.before_link(false)
            .and_then(|()| fs::rename(&from, self.path.join(to)))
            .map_err(Error::io(&from, "rename"))
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        self.before_link(false)
            .and_then(|()| fs::remove_file(&path))
            .map_err(Error::io(&path, "remove"))
    }

    fn sync(&self) -> Result<()> {
        match Mirror::of(&self.path) {
            Some(mirror) => mirror.sync_directory(&self.path),
            None => fs::File::open(&self.path).and_then(|directory| directory.sync_all()),
        }
        .map_err(Error::io(&self.path, "sync the directory"))
    }
}

/// Whether the file is in memory only.
pub fn is_tmpfs(file: &fs::File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
}

pub(super) struct DiskFile {
    path: PathBuf,
    is_dax: bool,
    in_memory: bool,
    /// Locked for writing while the descriptor is in `O_DIRECT` mode.
    file: RwLock<fs::File>,
    stretch: Mutex<Option<Stretch>>,
}

impl DiskFile {
    pub fn file(&self) -> RwLockReadGuard<'_, fs::File> {
        self.file.read()
    }

    /// False if the file system lacks this kind of `fallocate`.
    fn fallocate(&self, flags: FallocateFlags, range: &Range<u64>) -> io::Result<bool> {
        if range.is_empty() {
            return Ok(true);
        }
        let len = range.end - range.start;
        match retry_on_intr(|| fallocate(&*self.file(), flags, range.start, len)) {
            Ok(()) => Ok(true),
            Err(Errno::OPNOTSUPP) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    fn write_zeros(&self, range: Range<u64>) -> Result<()> {
        let zeros = vec![0; 64 * PAGE];
        range.clone().step_by(zeros.len()).try_for_each(|at| {
            self.write_at(at, &zeros[..zeros.len().min((range.end - at) as usize)])
        })
    }
}

impl File for DiskFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        Ok(self.file().metadata().map_err(Error::io(&self.path, "get the size"))?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file().read_exact_at(buffer, offset).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof => cut_short(&self.path, offset + buffer.len() as u64),
            _ => Error::io(&self.path, "read")(cause),
        })
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file().write_all_at(bytes, offset).map_err(Error::io(&self.path, "write"))
    }

    fn write_bulk(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        if self.in_memory {
            return self.write_at(offset, bytes);
        }
        let file = self.file.write();
        let direct = || {
            fcntl_setfl(&*file, OFlags::DIRECT)?;
            let written = file.write_all_at(bytes, offset);
            fcntl_setfl(&*file, OFlags::empty())?;
            written
        };
        match direct() {
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => {
                file.write_all_at(bytes, offset)
            }
            written => written,
        }
        .map_err(Error::io(&self.path, "write"))
    }

    fn store_in_memory(&self, offset: u64, bytes: &[u8]) -> Result<bool> {
        if !self.in_memory || self.is_dax {
            return Ok(false);
        }
        let mut stretch = self.stretch.lock();
        if stretch.as_mut().is_some_and(|stretch| stretch.store(offset, bytes)) {
            return Ok(true);
        }
        *stretch = Stretch::new(&self.file(), offset);
        Ok(stretch.as_mut().is_some_and(|stretch| stretch.store(offset, bytes)))
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        let done = self.fallocate(FallocateFlags::empty(), &range);
        if !done.map_err(Error::io(&self.path, "allocate space"))? {
            self.write_zeros(self.size()?.max(range.start)..range.end)?;
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<()> {
        *self.stretch.lock() = None;
        self.file().set_len(len).map_err(Error::io(&self.path, "set the length"))
    }

    fn punch_hole(&self, mut range: Range<u64>) -> Result<()> {
        *self.stretch.lock() = None;
        let done = self.fallocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, &range);
        if !done.map_err(Error::io(&self.path, "punch a hole"))? {
            while let Some(data) = self.next_data(range.start)?.filter(|d| d.start < range.end) {
                self.write_zeros(data.start..data.end.min(range.end))?;
                range.start = data.end;
            }
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.file().sync_data().map_err(Error::io(&self.path, "sync"))
    }

    fn block_size(&self) -> usize {
        if self.in_memory { SECTOR } else { PAGE }
    }

    fn atomic_write(&self) -> usize {
        if self.is_dax { size_of::<u64>() } else { SECTOR }
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        next_data(&self.file(), offset).map_err(Error::io(&self.path, "look for data"))
    }
}
