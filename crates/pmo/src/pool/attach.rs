//! Creating and attaching pools, by name or by following an ObjectID.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};

use domains::{Backend, Guarantee};

use super::attachment::Attachment;
use super::fork::lock;
use super::header::Header;
use super::home::{Hold, Label};
use super::memory::{Mapping, Pin, Placement, load};
use super::process::Process;
use super::resident::Resident;
use super::writer::{Digests, Writer};
use super::{Home, MAX_SIZE, MIN_LIMIT, SPACE_LIMIT};
use crate::heap::BLOCK;
use crate::storage::Access;
use crate::store::{Contents, Follower, Key, Progress, Store};
use crate::{Error, Result, directory};

/// How to attach a pool.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub access: Access,
    pub key: Option<&'a Key>,
    pub verify: bool,
    pub guarded: Option<Guarantee>,
    /// The caller named the pool, and did not just follow an ObjectID into it.
    pub explicit: bool,
    /// Beside any writer, with no hold.
    pub follow: bool,
    pub progress: Option<&'a Progress>,
}

impl Request<'_> {
    /// For a pool that an ObjectID leads to.
    pub fn implied(access: Access) -> Self {
        Self {
            access,
            key: None,
            verify: true,
            guarded: None,
            explicit: false,
            follow: false,
            progress: None,
        }
    }

    /// Refuses a guarantee that cannot be given, before anything is made or locked.
    fn is_possible(&self) -> Result<()> {
        Ok(self.guarded.map(Backend::of).transpose().map(drop)?)
    }

    fn progress(&self) -> Progress {
        self.progress.cloned().unwrap_or_default()
    }
}

/// The id of the pool that `oid` names.
#[inline]
pub(crate) fn pool_id(oid: u64) -> Result<u32> {
    match (oid >> 32) as u32 {
        0 if oid == 0 => Err(Error::refused(libc::EINVAL, "the ObjectID is null")),
        0 => {
            Err(Error::refused(libc::EINVAL, format!("{oid:#x} is no ObjectID: its pool id is 0")))
        }
        id => Ok(id),
    }
}

impl Attachment {
    pub(super) fn create(
        home: &Home,
        name: &str,
        (size, limit, mode): (u64, u64, u32),
        (key, guarded): (Option<&Key>, Option<Guarantee>),
    ) -> Result<Arc<Self>> {
        let request = Request {
            access: Access::Write,
            key,
            verify: false,
            guarded,
            explicit: true,
            follow: false,
            progress: None,
        };
        request.is_possible()?;
        if !(MIN_LIMIT..=MAX_SIZE).contains(&limit) || size > limit {
            let rule = format!(
                "a pool's limit is from {MIN_LIMIT} to {MAX_SIZE} bytes, and its size at most that"
            );
            return Err(Error::refused(
                libc::EINVAL,
                format!("size {size} with limit {limit}: {rule}"),
            ));
        }
        Self::make(home, name, (size, limit - limit % BLOCK, mode), request)
    }

    pub(super) fn create_space(home: &Home, name: &str) -> Result<Arc<Self>> {
        Self::make(home, name, (0, SPACE_LIMIT, 0o600), Request::implied(Access::Write))
    }

    /// Attaches a space, for reading if it is a snapshot. No ObjectID leads there, and the process
    /// does not list it.
    pub(super) fn space(home: &Home, name: &str) -> Result<Arc<Self>> {
        let (label, _) = home.peek(name)?;
        let access = if label.snapshot_of().is_some() { Access::Read } else { Access::Write };
        Self::anew(home, (name, label), Request::implied(access))
    }

    fn make(
        home: &Home,
        name: &str,
        (size, limit, mode): (u64, u64, u32),
        request: Request<'_>,
    ) -> Result<Arc<Self>> {
        let process = Process::current();
        let _attaching = lock(&process.attaching);
        let marker = marker(process, home)?;
        let (hold, store) = home.create_store(name, (limit, mode), request.key)?;
        let made = Loaded::new(&store, &home.directory(name)?, request).and_then(|loaded| {
            let pool = Self::assemble(home, name, loaded, (hold, marker), Some(store), request)?;
            pool.lock()?.start_with(size.next_multiple_of(BLOCK).min(limit))?;
            Ok(pool)
        });
        made.inspect_err(|_| drop(home.destroy(name)))
    }

    pub(super) fn by_name(home: &Home, name: &str, request: Request<'_>) -> Result<Arc<Self>> {
        request.is_possible()?;
        let process = Process::current();
        let _attaching = lock(&process.attaching);
        let (label, _) = home.peek(name)?;
        label.refuse_space(name)?;
        home.refuse_copy(name, label.id)?;
        label.permit(name, request.access)?;
        let directory = home.directory(name)?;
        if request.follow {
            return Self::follower(home, (name, label), request);
        } else if let Some(pool) = process.find(label.id) {
            if pool.directory != directory
                && pool.directory.canonicalize().ok() != directory.canonicalize().ok()
            {
                let (copy, other) = (directory.display(), pool.directory.display());
                let message = format!(
                    "{copy} has the same id as {other}, which is attached; to use both, put them in \
                     one PMO_HOME and give the copy its own id with `nvthreads pool adopt`"
                );
                return Err(Error::refused(libc::EEXIST, message));
            }
            return pool.share(request).map(|()| pool);
        }
        Self::anew(home, (name, label), request)
    }

    fn anew(home: &Home, (name, label): (&str, Label), request: Request<'_>) -> Result<Arc<Self>> {
        let (process, directory) = (Process::current(), home.directory(name)?);
        let holds = (Hold::acquire(&directory, request.access)?, marker(process, home)?);
        if home.peek(name)?.0 != label {
            return Err(Error::InUse { path: directory, pid: None });
        }
        let load = |contents: &Contents| Loaded::new(contents, &directory, request);
        let (store, loaded) = match request.access {
            Access::Read => (None, load(&*home.open_snapshot(name, request.key)?)?),
            Access::Write => home
                .recover_store(name, request.key, request.progress(), load)
                .map(|(store, loaded)| (Some(store), loaded))?,
        };
        Self::assemble(home, name, loaded, holds, store, request)
    }

    fn follower(
        home: &Home,
        (name, label): (&str, Label),
        request: Request<'_>,
    ) -> Result<Arc<Self>> {
        if request.guarded.is_some() {
            return Err(Error::refused(libc::EINVAL, "a pool cannot be both followed and guarded"));
        }
        let directory = home.directory(name)?;
        let mapping = Mapping::reserve(label.limit).and_then(|mapping| {
            request.key.map_or(Ok(()), |_| mapping.keep_out_of_core_dumps()).map(|()| mapping)
        });
        let mapping = mapping.map_err(Error::io(&directory, "reserve its addresses"))?;
        let loaded = Loaded { label, mapping, digests: Digests::new() };
        let holds = (Hold::default(), marker(Process::current(), home)?);
        let pool =
            Self::assemble(home, name, loaded, holds, None, Request { explicit: true, ..request })?;
        pool.refresh().map(|()| pool)
    }

    /// The pool that `oid` names, from `home` unless it is attached already.
    pub fn by_oid(
        home: impl FnOnce() -> Result<Home>,
        oid: u64,
        request: Request<'_>,
    ) -> Result<Arc<Self>> {
        let id = pool_id(oid)?;
        let (home, name) = match Process::current().find(id) {
            Some(pool)
                if !request.explicit
                    && !request.follow
                    && (request.access == Access::Read || pool.writer.get().is_some()) =>
            {
                return Ok(pool);
            }
            Some(pool) => (pool.home.clone(), pool.name.clone()),
            None => home().and_then(|home| Ok((home.clone(), home.name_of(id)?)))?,
        };
        let pool = Self::by_name(&home, &name, request)?;
        if pool.id() != id {
            return Err(Error::refused(
                libc::ENOENT,
                format!("the pool with id {id:#x} was destroyed"),
            ));
        }
        Ok(pool)
    }

    /// Whether following `oid` for `access` would succeed. Attaches and locks nothing.
    pub(super) fn test_access(oid: u64, access: Access) -> Result<()> {
        let id = pool_id(oid)?;
        let attached = Process::current().find(id);
        let (home, name) = match &attached {
            Some(pool) if access == Access::Read => return pool.offset(oid).map(drop),
            Some(pool) if pool.writer.get().is_some() || pool.is_read_only() => {
                return pool.offset(oid).and_then(|_| pool.lock()).map(drop);
            }
            Some(pool) => (pool.home.clone(), pool.name.clone()),
            None => Home::from_env().and_then(|home| Ok((home.clone(), home.name_of(id)?)))?,
        };
        home.peek(&name)?.0.permit(&name, access)?;
        let files = home.files(&name)?;
        files.open(crate::store::LOG, access)?;
        // This process's own hold as a reader would hide those of others.
        let rival = if attached.is_some() { Access::Read } else { access };
        if directory::Lock::would_refuse(files.path(), rival)? {
            return Err(Error::InUse { path: files.path().into(), pid: None });
        }
        let mut size = [0; 8];
        home.open_snapshot(&name, None)?.read_bytes(Header::SIZE, &mut size)?;
        match (BLOCK..u64::from_le_bytes(size)).contains(&(oid & u64::from(u32::MAX))) {
            true => Ok(()),
            false => Err(Error::refused(
                libc::EINVAL,
                format!("pool {name:?}: ObjectID {oid:#x} is out of range"),
            )),
        }
    }

    /// Attaches the pool once more. One that was only followed for reading can become writable.
    fn share(&self, request: Request<'_>) -> Result<()> {
        if request.explicit && request.key != self.key.as_ref() {
            return Err(Error::Key {
                path: self.directory.clone(),
                cause: "the key is wrong, missing or not wanted",
            });
        }
        if self.follower.is_some() {
            return Err(self.refuse(libc::EBUSY, "this process is following it; detach it first"));
        }
        let guarded = self.mapping.domain().map(|domain| domain.backend().guarantee());
        if request.explicit && request.guarded != guarded {
            let how = match guarded {
                None => "unguarded",
                Some(Guarantee::PerThread) => "guarded for each thread",
                Some(Guarantee::ProcessWide) => "guarded for the whole process",
            };
            let why = format!("this process has it attached {how}; detach it first");
            return Err(self.refuse(libc::EBUSY, why));
        }
        match request.access {
            _ if self.writer.get().is_some() => {}
            Access::Read => drop(self.read_only.fetch_or(request.explicit, Ordering::Relaxed)),
            Access::Write if self.is_read_only() => {
                let errno = if request.explicit { libc::EBUSY } else { libc::EACCES };
                return Err(self.refuse(errno, "this process has it attached for reading only"));
            }
            Access::Write => {
                self.home.files(&self.name)?.open(crate::store::LOG, Access::Write)?;
                lock(&self.holds)
                    .iter_mut()
                    .try_for_each(|(hold, _)| hold.upgrade(&self.directory))?;
                let (store, ()) = self.home.open_store(&self.name, None, |_| Ok(()))?;
                self.mapping
                    .set_writable(true)
                    .map_err(Error::io(&self.directory, "unprotect it"))?;
                self.writer.get_or_init(|| Mutex::new(Writer::new(store, Digests::new())));
            }
        }
        Ok(())
    }

    fn assemble(
        home: &Home,
        name: &str,
        Loaded { label, mut mapping, digests }: Loaded,
        holds: (Hold, Arc<Pin>),
        store: Option<Store>,
        request: Request<'_>,
    ) -> Result<Arc<Self>> {
        request.guarded.map(|guarantee| mapping.guard(name, guarantee)).transpose()?;
        let (directory, key) = (home.directory(name)?, request.key.copied());
        let follower = request.follow.then(|| Mutex::new(Follower::new(&directory)));
        let (home, name, bounds) = (home.clone(), name.into(), Default::default());
        let pool = Arc::new(Self {
            resident: Resident {
                home,
                name,
                directory,
                label,
                mapping,
                key,
                bounds,
                reuse: Default::default(),
            },
            writer: store
                .map(|store| Mutex::new(Writer::new(store, digests)))
                .map_or_else(OnceLock::new, OnceLock::from),
            read_only: request.explicit.into(),
            follower,
            listed: false.into(),
            isolation: Mutex::new(()),
            process: Process::current(),
            holds: Mutex::new(Some(holds)),
        });
        // A space or a follower may have the id of a pool that is listed.
        if !label.is_space() && !request.follow {
            pool.process.insert(&pool);
        }
        Ok(pool)
    }
}

/// A pool in memory, before it is attached.
struct Loaded {
    label: Label,
    mapping: Mapping,
    digests: Digests,
}

impl Loaded {
    fn new(contents: &Contents, directory: &Path, request: Request<'_>) -> Result<Self> {
        let (label, mut digests) = (Label::parse(contents.label(), directory)?, Digests::new());
        let unguarded = if label.is_space() { Placement::Space } else { Placement::Plain };
        let placement = request.guarded.map_or(unguarded, |_| Placement::Guarded);
        let mapping = load(
            contents,
            (directory, label.limit),
            (placement, request.verify.then(|| request.progress())),
            |number, page| {
                if request.access == Access::Write {
                    digests.set(number, digests.of(page));
                }
            },
        )?;
        if request.access == Access::Read {
            mapping.set_writable(false).map_err(Error::io(directory, "protect it"))?;
        }
        Ok(Self { label, mapping, digests })
    }
}

fn marker(process: &Process, home: &Home) -> Result<Arc<Pin>> {
    let mut shared = process.marker.lock();
    let marker = match shared.upgrade() {
        Some(marker) => marker,
        None => Arc::new(
            Pin::against_process_commits().map_err(Error::io(home.path(), "attach a pool"))?,
        ),
    };
    *shared = Arc::downgrade(&marker);
    Ok(marker)
}
