//! Making, opening, changing and destroying the store of a pool.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Hold, Home, Label};
use crate::directory::{self, Directory, Kind, Lock};
use crate::storage::{Access, Disk, Storage};
use crate::store::{self, Contents, Key, PoolOptions, Progress, Snapshot, Store};
use crate::{Error, Result};

const LINGERING: Duration = Duration::from_secs(5);
const LOG_LIMIT: u64 = 256 << 20;

impl Home {
    /// Makes a pool's store, which exists once this returns and not before.
    pub(in crate::pool) fn create_store(
        &self,
        name: &str,
        (limit, mode): (u64, u32),
        key: Option<&Key>,
    ) -> Result<(Hold, Store)> {
        check_mode(mode)?;
        self.make_store(name, |directory| {
            let label = Label::new(self.take_id(name)?, name, limit);
            self.sync()?;
            let pool = PoolOptions { key, label: Some(label.bytes()), ..PoolOptions::default() };
            Ok((Store::in_directory(directory, &options(), &pool)?, mode))
        })
    }

    /// Turns the empty file at `path` into a pool. No registry knows its id, so that is random.
    pub(in crate::pool) fn in_new_file(path: &Path, limit: u64) -> Result<Self> {
        let id = u32::from_le_bytes(crate::random::bytes()).max(1);
        Store::format_packed(path, Label::new(id, "", limit).bytes(), limit)?;
        Self::at(path)
    }

    /// Holds a new directory for `name`, which `fill` publishes and chooses the mode of. After an
    /// error, nothing is left of it.
    pub(super) fn make_store<T>(
        &self,
        name: &str,
        fill: impl FnOnce(Directory) -> Result<(T, u32)>,
    ) -> Result<(Hold, T)> {
        self.refuse_file("`cp` makes another while it is closed")?;
        let path = self.directory(name)?;
        let is_vacant = || match directory::kind(&path) {
            Err(error) if error.errno() == libc::ENOENT => Ok(()),
            _ => Err(Error::refused(
                libc::EEXIST,
                format!("{}: a pool or file of this name exists", path.display()),
            )),
        };
        is_vacant()?;
        directory::create_durably(&path)?;
        directory::make_private(&Disk::new(&path)?)?;
        let hold = Hold::acquire(&path, Access::Write)
            .map_err(|error| is_vacant().err().unwrap_or(error))?;
        is_vacant()?;
        let create = || {
            let (made, mode) = fill(Directory::on(self.files(name)?, Kind::Pool)?)?;
            set_mode(&path, mode).map(|()| made)
        };
        match create() {
            Ok(made) => Ok((hold, made)),
            Err(error) => {
                let _ = remove(&path, hold);
                Err(error)
            }
        }
    }

    /// Opens a pool that the caller holds for writing, lets `look` read it, and then recovers it.
    pub(in crate::pool) fn open_store<T>(
        &self,
        name: &str,
        key: Option<&Key>,
        look: impl FnOnce(&Contents) -> Result<T>,
    ) -> Result<(Store, T)> {
        self.recover_store(name, key, Progress::default(), look)
    }

    /// Like `open_store`, telling `progress`.
    pub(in crate::pool) fn recover_store<T>(
        &self,
        name: &str,
        key: Option<&Key>,
        progress: Progress,
        look: impl FnOnce(&Contents) -> Result<T>,
    ) -> Result<(Store, T)> {
        let options = store::Options { progress, ..options() };
        self.peek(name)?;
        let directory = Directory::on(self.files(name)?, Kind::Pool)?;
        self.with_options(key, |pool| Store::after_a_look(directory, &options, pool, look))
    }

    /// Opens a pool that the caller holds for reading.
    pub(in crate::pool) fn open_snapshot(&self, name: &str, key: Option<&Key>) -> Result<Snapshot> {
        self.with_options(key, |pool| Snapshot::of_pool(&self.files(name)?, pool))
    }

    pub(in crate::pool) fn with_options<T>(
        &self,
        key: Option<&Key>,
        open: impl FnOnce(&PoolOptions<'_>) -> T,
    ) -> T {
        open(&PoolOptions {
            key,
            decided: Some(&|transaction| self.is_decided(transaction)),
            ..PoolOptions::default()
        })
    }

    /// Deletes a pool, however damaged, that nobody has attached. Its id is never given again.
    pub fn destroy(&self, name: &str) -> Result<()> {
        self.refuse_file("`rm` deletes it")?;
        let path = self.directory(name)?;
        let id = match self.peek(name) {
            Ok((label, _)) => Some(label.id),
            Err(error @ Error::OtherKind { .. }) => return Err(error),
            Err(error) if !path.exists() => return Err(error),
            Err(_) => None,
        };
        // The right to write a pool is not the right to delete it.
        let writable = rustix::fs::accessat(
            rustix::fs::CWD,
            &path,
            rustix::fs::Access::WRITE_OK,
            rustix::fs::AtFlags::EACCESS,
        );
        writable.map_err(|errno| Error::io(&path, "delete the pool")(errno.into()))?;
        let lock = directory::lock_store(&Disk::new(&path)?, Duration::ZERO)?;
        id.inspect(|&id| self.retire_id(id, name));
        remove(&path, lock)?;
        self.sync()
    }

    /// Sets who may attach a pool, as `chmod` does for a file. Only its owner may.
    pub fn chmod(&self, name: &str, mode: u32) -> Result<()> {
        self.refuse_file("`chmod` changes its mode")?;
        check_mode(mode)?;
        let path = self.directory(name)?;
        match directory::kind(&path) {
            Ok(Kind::Pool) => set_mode(&path, mode),
            _ => self.peek(name).map(drop),
        }
    }

    /// Gives a copied pool an id of its own, and returns it. A pool that is no copy is refused,
    /// because ObjectIDs elsewhere would no longer find it.
    ///
    /// A snapshot becomes a pool that can be written. If its original is not in this home, it takes
    /// the original's id, which its own ObjectIDs name.
    pub fn adopt(&self, name: &str, key: Option<&Key>) -> Result<u32> {
        let (label, _) = self.peek(name)?;
        let is_absent = |&id: &u32| self.name_of(id).is_err_and(|it| it.errno() == libc::ENOENT);
        let vacant = label.snapshot_of().filter(is_absent);
        if vacant.is_none() && self.refuse_copy(name, label.id).is_ok() {
            let why = match label.snapshot_of() {
                Some(_) => "is a snapshot beside its original: roll back to it, or adopt a copy",
                None => "already has its own id",
            };
            return Err(Error::refused(libc::EINVAL, format!("pool {name:?} {why}")));
        }
        let _lock = Lock::acquire(&self.directory(name)?, Access::Write, Duration::ZERO)?;
        let (mut store, ()) = self.open_store(name, key, |_| Ok(()))?;
        let label = match vacant.inspect(|&id| self.retire_id(id, name)) {
            Some(_) => label.for_original(name),
            None => label.for_copy(self.take_id(name)?, name),
        };
        self.sync()?;
        store.relabel(label.bytes())?;
        store.close_compact().map(|()| label.id)
    }
}

pub(super) fn options() -> store::Options {
    store::Options { log_limit: LOG_LIMIT, ..store::Options::default() }
}

fn check_mode(mode: u32) -> Result<()> {
    if mode & !0o777 != 0 {
        return Err(Error::refused(libc::EINVAL, format!("mode {mode:o} has bits beyond 777")));
    }
    Ok(())
}

/// The data gets `mode`. The owner keeps the use of the rest, so as to change or delete the pool.
fn set_mode(directory: &Path, mode: u32) -> Result<()> {
    let chmod = |path: &Path, mode| {
        fs::set_permissions(path, Permissions::from_mode(mode))
            .map_err(Error::io(path, "change the mode"))
    };
    let (disk, readers) = (Disk::new(directory)?, mode & 0o444);
    chmod(directory, 0o700 | readers | readers >> 2)?;
    for name in disk.list()? {
        let path = directory.join(&name);
        if !path.is_symlink() {
            chmod(&path, mode & 0o666 | if directory::is_frame(&name) { 0o600 } else { 0 })?;
        }
    }
    disk.sync()
}

/// Deletes a store that the caller holds, and its directory unless other files are in it.
fn remove<Held>(path: &Path, hold: Held) -> Result<()> {
    let disk = Disk::new(path)?;
    directory::discard_on(&disk)?;
    disk.sync()?;
    disk.list()?
        .iter()
        .filter(|name| directory::is_frame(name))
        .try_for_each(|name| disk.remove(name))?;
    // FUSE and NFS keep a deleted file under a hidden name until shortly after it is closed.
    drop(hold);
    let (start, lingers) = (Instant::now(), |name: &String| {
        name.starts_with(".fuse_hidden") || name.starts_with(".nfs")
    });
    while disk.list()?.iter().any(lingers) && start.elapsed() < LINGERING {
        std::thread::sleep(Duration::from_millis(2));
    }
    let removed = if path.is_symlink() { fs::remove_file(path) } else { fs::remove_dir(path) };
    removed.map_err(Error::io(path, "remove the directory"))
}
