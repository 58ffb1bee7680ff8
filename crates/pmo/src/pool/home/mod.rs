//! `PMO_HOME`: a directory with one subdirectory for each pool, and the registry.

mod admin;
mod decisions;
mod files;
mod hold;
mod info;
mod label;
mod registry;
mod repair;
mod snapshots;
mod spaces;
mod stored;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) use hold::Hold;
pub use info::{Info, Usage};
pub(super) use label::Label;
pub use repair::{Lost, Repair};

use crate::directory::{self, Kind};
use crate::storage::{Disk, Packed, Storage};
use crate::store::{Summary, summary};
use crate::{Error, Result};

/// The names of the registry's files begin with this.
const RESERVED: &str = ".nvthreads-";
const LONGEST_NAME: usize = 255;

/// A directory of pools; or the file of one pool that `pmemobj_create` made, and nothing else.
#[derive(Clone)]
pub struct Home {
    storage: Arc<dyn Storage>,
    /// If it is one pool in a packed file, that pool's name.
    only: Option<Arc<str>>,
}

impl std::fmt::Debug for Home {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Home").field(&self.path()).finish()
    }
}

impl Home {
    /// `$PMO_HOME`, or else `nvthreads/pools` in the user's XDG data directory.
    pub fn from_env() -> Result<Self> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let data = variable("XDG_DATA_HOME").filter(|path| path.is_absolute());
        let data = data.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
        let path = variable("PMO_HOME").or_else(|| Some(data?.join("nvthreads/pools")));
        Self::at(
            path.ok_or_else(|| Error::refused(libc::ENOENT, "no home directory: set PMO_HOME"))?,
        )
    }

    /// The pools in `path`, which is made along with the first of them.
    pub fn at(path: impl AsRef<Path>) -> Result<Self> {
        let Some(packed) = Packed::at(path.as_ref())? else {
            return Ok(Self::on(Arc::new(Disk::new(path.as_ref())?)));
        };
        let name = packed.path().file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Self { storage: Arc::new(packed), only: Some(name) })
    }

    /// Commits and decisions go through `storage`, which must be backed by a real directory.
    pub(super) fn on(storage: Arc<dyn Storage>) -> Self {
        Self { storage, only: None }
    }

    /// If this is the file of one pool, the name of that pool, which is the file's.
    pub fn only_pool(&self) -> Option<&str> {
        self.only.as_deref()
    }

    /// Refuses what only a directory of pools allows. `instead` is what to do with a file.
    fn refuse_file(&self, instead: &str) -> Result<()> {
        self.only_pool().map_or(Ok(()), |name| {
            let path = self.path().display();
            let message =
                format!("{path} is one pool, {name:?}, and no directory of pools: {instead}");
            Err(Error::refused(libc::ENOTSUP, message))
        })
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        self.storage.path()
    }

    /// The names of the pools, sorted. Those that the caller may not read are included.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = self.entries()?;
        if self.only.is_some() {
            return Ok(names);
        }
        names.retain(|name| {
            let is_pool = |path: PathBuf| match directory::kind(&path) {
                Ok(kind) => kind == Kind::Pool,
                Err(Error::Foreign { path: culprit, .. }) => culprit != path,
                Err(error) => !matches!(error.errno(), libc::ENOENT | libc::ENOTDIR),
            };
            (name != "lost+found" || self.peek(name).is_ok())
                && self.directory(name).is_ok_and(is_pool)
        });
        Ok(names)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.path() == other.path()
            || self.path().canonicalize().ok() == other.path().canonicalize().ok()
    }

    fn entries(&self) -> Result<Vec<String>> {
        match self.only_pool() {
            Some(name) => Ok(vec![name.into()]),
            None if self.path().exists() => self.storage.list(),
            None => Ok(Vec::new()),
        }
    }

    /// Where the pool `name` is or would be.
    pub(super) fn directory(&self, name: &str) -> Result<PathBuf> {
        if self.only_pool() == Some(name) {
            return Ok(self.path().into());
        }
        self.refuse_file("`cp` makes another while it is closed")?;
        let (errno, rule) = match name {
            "" | "." | ".." => (libc::EINVAL, "it cannot be empty, `.` or `..`"),
            _ if name.contains(['/', '\0']) => (libc::EINVAL, "it cannot hold `/` or a NUL"),
            _ if name.starts_with(RESERVED) => {
                (libc::EINVAL, "names that begin so are the registry's")
            }
            _ if name.len() > LONGEST_NAME => (libc::ENAMETOOLONG, "it is longer than 255 bytes"),
            _ => return self.unless_planted(self.path().join(name)),
        };
        Err(Error::refused(errno, format!("{name:?} is no name for a pool: {rule}")))
    }

    /// Refuses a symbolic link by which another user of a shared home could lead to any directory.
    fn unless_planted(&self, path: PathBuf) -> Result<PathBuf> {
        match path.symlink_metadata() {
            Ok(link) if link.is_symlink() && !self.trusts(link.uid()) => {
                let (path, owner) = (path.display(), link.uid());
                let message = format!("{path}: a symbolic link of user {owner} is not followed");
                Err(Error::refused(libc::EACCES, message))
            }
            _ => Ok(path),
        }
    }

    /// Whether `user` is the caller, or could replace the caller's pools anyway.
    fn trusts(&self, user: u32) -> bool {
        [0, rustix::process::geteuid().as_raw()].contains(&user)
            || self.path().metadata().is_ok_and(|home| home.uid() == user)
    }

    /// What can be known of a pool without its key or a hold on it.
    pub(super) fn peek(&self, name: &str) -> Result<(Label, Summary)> {
        let directory = Disk::new(&self.directory(name)?)?;
        let disk = if self.only.is_some() { &*self.storage } else { &directory };
        match directory::kind_on(disk) {
            Ok(Kind::Pool) => {}
            Ok(kind) => {
                let (found, wanted) = (kind.name(), Kind::Pool.name());
                return Err(Error::OtherKind { path: disk.path().into(), found, wanted });
            }
            Err(error) if error.errno() == libc::ENOENT => return Err(self.no_such_pool(name)),
            Err(error) => return Err(error),
        }
        let summary = summary(disk)?;
        Ok((Label::parse(&summary.label, disk.path())?, summary))
    }

    fn no_such_pool(&self, name: &str) -> Error {
        Error::refused(
            libc::ENOENT,
            format!("no pool is named {name:?} in {}", self.path().display()),
        )
    }
}
