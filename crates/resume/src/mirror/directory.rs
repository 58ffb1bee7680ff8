//! A mirror in a directory, such as one on a file server.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use storage::Disk;
use storage::directory::make_private;

use super::mark::DRAFT;
use crate::error::{Error, Result};
use crate::medium::Mirror;

/// A mirror whose objects are the files in a directory.
pub struct DirectoryMirror(PathBuf);

impl DirectoryMirror {
    /// Makes the directory if need be, but not its parent: that may be a disk that is not mounted.
    pub fn open(path: &Path) -> Result<Self> {
        let failure = |cause: &dyn std::fmt::Display| {
            Error::Mirror(format!("the mirror {} cannot be reached: {cause}", path.display()))
        };
        match DirBuilder::new().mode(0o700).create(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Err(failure(&"the directory above it does not exist"));
            }
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(failure(&cause)),
            _ if !path.is_dir() => return Err(failure(&"it is not a directory")),
            _ => {}
        }
        let mirror = Self(path.canonicalize().map_err(|cause| failure(&cause))?);
        // A directory of other files is refused later, and must stay as it is.
        if mirror
            .list()
            .map_err(|cause| failure(&cause))?
            .iter()
            .all(|object| super::mark::is_ours(&object.0))
        {
            storage::directory::create_durably(&mirror.0)?;
            make_private(&Disk::new(path)?)?;
        }
        Ok(mirror)
    }

    fn sync(&self) -> io::Result<()> {
        match File::open(&self.0)?.sync_all() {
            // Some file systems cannot sync a directory, and need not.
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => Ok(()),
            outcome => outcome,
        }
    }
}

impl Mirror for DirectoryMirror {
    fn name(&self) -> String {
        self.0.display().to_string()
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut objects = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            match entry.metadata() {
                _ if name == "lost+found" || crate::volume::is_hidden(name.as_ref()) => {}
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                found => objects.push((name, found?.len())),
            }
        }
        Ok(objects)
    }

    fn get(&self, name: &str, limit: Option<u64>) -> io::Result<Vec<u8>> {
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(self.0.join(name))?;
        let len = file.metadata()?.len().min(limit.unwrap_or(u64::MAX));
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len as usize)?;
        file.take(len).read_to_end(&mut bytes).and(Ok(bytes))
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.delete(name)?;
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(self.0.join(name))?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        // Nobody here will read it, and the job can use the memory.
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
        self.sync()
    }

    fn put_new(&self, name: &str, bytes: Vec<u8>) -> io::Result<bool> {
        let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT, &self.0)?;
        draft.write_all(&bytes)?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(self.0.join(name)) {
            Ok(_) => self.sync().and(Ok(true)),
            // Another writer deletes the drafts that it finds.
            Err(_) if self.0.join(name).exists() => Ok(false),
            Err(failure) => Err(failure.error),
        }
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.0.join(name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}
