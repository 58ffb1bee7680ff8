//! The directory of a store of any kind: its identity, its lock, and its making and discarding.
//!
//! | The directory holds | It is |
//! |---|---|
//! | `identity` | a store |
//! | `identity.unfinished` | half made or half discarded: emptied and made anew |
//! | nothing, or only `lock` | made anew |
//! | anything else | foreign or damaged: refused and left alone |

mod identity;
mod lock;
mod owner;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use identity::Kind;
pub use lock::Lock;
pub use owner::make_private;

use crate::{Access, Disk, Storage};
use crate::{Error, Result};

/// The names of a store's own files. Nothing else is ever deleted.
const OWN_FILES: &[&str] = &[
    "control",
    "image",
    "log",
    "seals",
    "pages",
    "stash",
    "state",
    "state.alive",
    "state.command",
    "state.ipc",
    "state.moves",
    "state.moves.new",
    "state.notes",
    "state.process",
    "state.result",
];
/// These, with a dot and a number, are its own too.
const NUMBERED_FILES: &[&str] = &["table", "journal", "files"];
/// So is the name of any of them, or of the identity, with this ending.
pub(crate) const SPARE: &str = ".spare";

/// The processes of a killed run take a moment to notice.
const GRACE: Duration = Duration::from_secs(1);

/// A store's directory, held for writing.
pub struct Directory {
    storage: Arc<dyn Storage>,
    lock: Option<Lock>,
    new: bool,
}

impl Directory {
    /// Opens or makes the directory, and locks it. If it [`is_new`](Self::is_new), create and sync
    /// the store's first files and then call [`publish`](Self::publish).
    pub fn open(path: &Path, kind: Kind) -> Result<Self> {
        Self::open_through(path, kind, |disk| Ok(Arc::new(disk)))
    }

    /// Like `open`, with all durable writes going through what `wrap` returns.
    pub fn open_through(
        path: &Path,
        kind: Kind,
        wrap: impl FnOnce(Disk) -> Result<Arc<dyn Storage>>,
    ) -> Result<Self> {
        let disk = Disk::new(path)?;
        create_durably(disk.path())?;
        // Locking would already make a shared pool private.
        Kind::read(&disk)?.map_or(Ok(()), |found| expect(&disk, found, kind))?;
        let lock = lock_own_store(&disk)?;
        Ok(Self { lock: Some(lock), ..Self::on(wrap(disk)?, kind)? })
    }

    /// Like `open`, on storage that needs no lock, such as a simulator.
    pub fn on(storage: Arc<dyn Storage>, kind: Kind) -> Result<Self> {
        let found = classify(&*storage)?;
        match found {
            Some(found) => {
                expect(&*storage, found, kind)?;
                kind.keep_twice(&*storage);
                sync_all(&*storage)?;
            }
            None => {
                remove_own_files(&*storage)?;
                kind.write(&*storage, identity::UNFINISHED)?;
                storage.sync()?;
                kind.write(&*storage, identity::SPARE)?;
            }
        }
        Ok(Self { storage, lock: None, new: found.is_none() })
    }

    /// Whether the store has yet to be published. A crash before that leaves no store.
    pub fn is_new(&self) -> bool {
        self.new
    }

    /// Makes a new store exist, atomically and durably, with the files created so far.
    pub fn publish(&mut self) -> Result<()> {
        if self.new {
            self.storage.sync()?;
            self.storage.rename(identity::UNFINISHED, identity::NAME)?;
            self.storage.sync()?;
            self.new = false;
        }
        Ok(())
    }

    /// The files.
    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.storage
    }

    /// The directory's absolute path.
    pub fn path(&self) -> &Path {
        self.storage.path()
    }

    /// The lock, whose descriptor closes on `exec`.
    pub fn lock(&self) -> Option<&Lock> {
        self.lock.as_ref()
    }
}

fn expect(storage: &dyn Storage, found: Kind, wanted: Kind) -> Result<()> {
    let path = storage.path().into();
    (found == wanted).then_some(()).ok_or(Error::OtherKind {
        path,
        found: found.name(),
        wanted: wanted.name(),
    })
}

/// The kind of the store at `path`. Changes nothing.
pub fn kind(path: &Path) -> Result<Kind> {
    kind_on(&Disk::new(path)?)
}

/// The kind of the store in `storage`; `ENOENT` if none has been made there yet.
pub fn kind_on(storage: &dyn Storage) -> Result<Kind> {
    classify(storage)?.ok_or_else(|| {
        let path = storage.path().display();
        Error::refused(libc::ENOENT, format!("{path}: no store has been made here yet"))
    })
}

/// Whether a run holds the store at `path`. Does not disturb the lock.
pub fn is_running(path: &Path) -> Result<bool> {
    Lock::would_refuse(path, Access::Read)
}

/// Deletes the store at `path`, of any kind and however damaged, if there is one. The directory,
/// its lock and any file that is not the store's own stay. A store in use is refused.
pub fn discard(path: &Path) -> Result<()> {
    let disk = Disk::new(path)?;
    if !path.exists() {
        return Ok(());
    }
    let _lock = lock_own_store(&disk)?;
    discard_on(&disk)
}

/// Like `discard`, on storage that needs no lock.
pub fn discard_on(storage: &dyn Storage) -> Result<()> {
    let names = storage.list()?;
    if names.iter().any(|name| name == identity::NAME) {
        storage.rename(identity::NAME, identity::UNFINISHED)?;
    } else {
        storage.create(identity::UNFINISHED)?;
    }
    storage.sync()?;
    remove_own_files(storage)
}

/// Locks a directory, but leaves no lock file in a foreign one.
pub fn lock_store(disk: &Disk, grace: Duration) -> Result<Lock> {
    refuse_foreign(disk)?;
    Lock::acquire(disk.path(), Access::Write, grace)
}

/// Like `lock_store`, for a store that only its owner may write.
fn lock_own_store(disk: &Disk) -> Result<Lock> {
    refuse_foreign(disk)?;
    make_private(disk)?;
    Lock::acquire(disk.path(), Access::Write, GRACE)
}

fn refuse_foreign(disk: &Disk) -> Result<()> {
    let names = disk.list()?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let has_identity = has(identity::NAME) || has(identity::UNFINISHED);
    let is_known = |name: &String| {
        (is_own(name) || is_frame(name)) && (has_identity || !disk.path().join(name).is_dir())
    };
    if !has(lock::NAME) || !names.iter().all(is_known) {
        classify(disk)?;
    }
    Ok(())
}

/// Commits will rest on these files, which may have been copied here a moment ago, or been left by
/// a process that was killed just before a sync.
fn sync_all(storage: &dyn Storage) -> Result<()> {
    for name in storage.list()?.iter().filter(|name| is_own(name) || *name == identity::NAME) {
        match storage.open(name, Access::Read) {
            // Whoever needs the file will say so, unless it is meant to be a directory.
            Err(Error::Damaged { .. }) => {}
            Err(_) if name.ends_with(SPARE) => {}
            file => file?.sync()?,
        }
    }
    storage.sync()
}

/// The table at the top of this file; `None` is "made anew".
fn classify(storage: &dyn Storage) -> Result<Option<Kind>> {
    let names = storage.list()?;
    if let Some(kind) = Kind::read(storage)? {
        return Ok(Some(kind));
    }
    let mut others = names.iter().filter(|name| !is_frame(name) && *name != "lost+found");
    if names.iter().any(|name| name == identity::UNFINISHED) || others.clone().next().is_none() {
        return Ok(None);
    }
    Err(match others.find(|name| !is_own(name)) {
        Some(name) => Error::Foreign {
            path: storage.path().into(),
            cause: format!(
                "it holds other files, such as `{name}`; choose a new or empty directory"
            ),
        },
        None => Error::damaged(storage.path().join(identity::NAME), "the file is missing"),
    })
}

fn is_own(name: &str) -> bool {
    let is_numbered = |(stem, number): (&str, &str)| {
        NUMBERED_FILES.contains(&stem) && number.parse::<u32>().is_ok()
    };
    OWN_FILES.contains(&name)
        || name.split_once('.').is_some_and(is_numbered)
        || name.strip_suffix(SPARE).is_some_and(|of| of == identity::NAME || is_own(of))
        || ["image", "seals", "seals.spare"].iter().any(|stem| segment_number(name, stem).is_some())
}

/// The K of a file `stem.K`. A user's copy, such as `image.20250101`, has none.
pub fn segment_number(name: &str, stem: &str) -> Option<u64> {
    let digits = name.strip_prefix(stem)?.strip_prefix('.')?;
    digits
        .parse()
        .ok()
        .filter(|number| (1..=64).contains(number) && !digits.starts_with(['0', '+']))
}

/// Whether `name` is one of the files that this module keeps.
pub fn is_frame(name: &str) -> bool {
    [lock::NAME, identity::NAME, identity::UNFINISHED].contains(&name)
}

fn remove_own_files(storage: &dyn Storage) -> Result<()> {
    for name in storage.list()?.iter().filter(|name| is_own(name)) {
        match storage.remove(name) {
            Err(error) if error.errno() == libc::EISDIR => {
                let path = storage.path().join(name);
                std::fs::remove_dir_all(&path).map_err(Error::io(&path, "remove"))?;
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Makes the absolute `path` and its missing parents, private to the user, and syncs their entries.
pub fn create_durably(path: &Path) -> Result<()> {
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.map_err(Error::io(path, "create the directory"))?;
    // A directory that exists may be as new: made by hand, or by a run that was killed right here.
    for parent in path.ancestors().skip(1).take(missing.max(1)) {
        match Disk::new(parent)?.sync() {
            // The parent may be unreadable, or be on a file system that is never written.
            Err(error)
                if missing == 0
                    && matches!(error.errno(), libc::EACCES | libc::EINVAL | libc::EROFS) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}
