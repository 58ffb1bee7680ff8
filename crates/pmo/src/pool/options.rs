//! How to create or attach a pool.

use domains::Guarantee;

use super::attach::Request;
use super::attachment::Attachment;
use super::{Home, MAX_SIZE, Pool};
use crate::Result;
use crate::storage::Access;
use crate::store::{Key, Progress};

/// Options for creating or attaching a pool, from [`Pool::options`].
#[derive(Clone)]
#[must_use]
pub struct Options<'a> {
    home: Option<&'a Home>,
    key: Option<&'a Key>,
    access: Access,
    verify: bool,
    follow: bool,
    guarded: Option<Guarantee>,
    size: u64,
    limit: u64,
    mode: u32,
    progress: Option<&'a Progress>,
}

impl Pool {
    /// Attaches the pool `name` in [`Home::from_env`] for writing, and makes it if need be.
    pub fn open(name: &str) -> Result<Self> {
        Self::options().open(name)
    }

    /// Options for another way of opening.
    pub fn options<'a>() -> Options<'a> {
        Options::default()
    }
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            home: None,
            key: None,
            access: Access::Write,
            verify: true,
            follow: false,
            guarded: None,
            size: 0,
            limit: MAX_SIZE,
            mode: 0o600,
            progress: None,
        }
    }
}

impl<'a> Options<'a> {
    /// Looks in `home` instead of [`Home::from_env`].
    pub fn home(self, home: &'a Home) -> Self {
        Self { home: Some(home), ..self }
    }

    /// Encrypts a new pool with `key`, or opens an existing one with it.
    pub fn key(self, key: impl Into<Option<&'a Key>>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// Attaches for reading only, along with any number of other readers.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { access: if read_only { Access::Read } else { Access::Write }, ..self }
    }

    /// Attaches for reading beside the writer, which may be in any process, and may come and go.
    /// Each [`Pool::read`] sees the last commit, and neither side waits for the other. The pool is
    /// copied into this process's memory.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Whether attaching verifies every page, as it does by default. An encrypted pool always does.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Makes the pool a [domain](domains) while it is attached: closed to stray accesses except
    /// during a read or transaction, or by [`Pool::permit`]. `ENOTSUP` if this process cannot have
    /// the guarantee.
    pub fn guarded(self, guarantee: impl Into<Option<Guarantee>>) -> Self {
        Self { guarded: guarantee.into(), ..self }
    }

    /// The size at which a new pool starts. It grows by itself, and takes space only for its data.
    pub fn size(self, size: u64) -> Self {
        Self { size, ..self }
    }

    /// The size that a new pool can grow to, and the addresses that it takes: by default, 4 GiB.
    pub fn limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// The permissions of a new pool, to which no umask applies: by default, `0o600`.
    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    /// Tells `progress` how far recovery and verification have come.
    pub fn progress(self, progress: &'a Progress) -> Self {
        Self { progress: Some(progress), ..self }
    }

    /// Makes a pool and attaches it for writing. `EEXIST` if the name is taken.
    pub fn create(&self, name: &str) -> Result<Pool> {
        let attachment = Attachment::create(
            &self.find_home()?,
            name,
            (self.size, self.limit, self.mode),
            (self.key, self.guarded),
        )?;
        Ok(Pool { attachment, followed: Default::default() })
    }

    /// Attaches a pool. `ENOENT` if there is none of that name.
    pub fn attach(&self, name: &str) -> Result<Pool> {
        let request = Request {
            access: if self.follow { Access::Read } else { self.access },
            follow: self.follow,
            key: self.key,
            verify: self.verify,
            guarded: self.guarded,
            explicit: true,
            progress: self.progress,
        };
        let attachment = Attachment::by_name(&self.find_home()?, name, request)?;
        Ok(Pool { attachment, followed: Default::default() })
    }

    /// Attaches a pool, or makes it if there is none and the access is for writing.
    pub fn open(&self, name: &str) -> Result<Pool> {
        match self.attach(name) {
            Err(error)
                if error.errno() == libc::ENOENT
                    && self.access == Access::Write
                    && !self.follow =>
            {
                match self.create(name) {
                    Err(error) if error.errno() == libc::EEXIST => self.attach(name),
                    created => created,
                }
            }
            attached => attached,
        }
    }

    fn find_home(&self) -> Result<Home> {
        self.home.cloned().map_or_else(Home::from_env, Ok)
    }
}
