//! What only a space's maker may do: making it, killing it, and granting it to other programs.

use std::path::Path;

use zerocopy::IntoBytes;

use super::ownership::{Ownership, Program};
use super::{SpaceId, Spaces, name_of};
use crate::pool::Home;
use crate::pool::attachment::Attachment;
use crate::{Error, Result};

/// Among two billion, so the number of a killed space is as good as never given again.
pub(super) fn unused_id(home: &Home) -> SpaceId {
    let random = || i32::from_le_bytes(crate::random::bytes()) & i32::MAX;
    let is_unused = |&space: &SpaceId| space > 0 && !home.path().join(name_of(space)).exists();
    std::iter::repeat_with(random).find(is_unused).expect("the numbers do not end")
}

/// The ownership as of the space's last commit, whoever holds the space.
pub(super) fn stored_ownership(home: &Home, space: SpaceId) -> Result<Ownership> {
    let name = name_of(space);
    let unknown = || {
        let why = format!("there is no space {space} in {}", home.path().display());
        Error::refused(libc::ENOENT, why)
    };
    match home.peek(&name) {
        Err(error) if error.errno() != libc::ENOENT => return Err(error),
        Ok((label, _)) if label.is_space() => {}
        _ => return Err(unknown()),
    }
    Ownership::read(&home.path().join(&name), |out| {
        home.read_unheld(&name, Ownership::OFFSET, out)
    })?
    .ok_or_else(unknown)
}

impl Spaces {
    /// Makes an empty space, durably.
    pub fn create(&mut self) -> Result<SpaceId> {
        self.refuse_child()?;
        let space = unused_id(&self.home);
        self.record.add(space)?;
        let made = self.make(space);
        // What a failing disk has left stays on record, to be listed or cleared away.
        if !self.home.path().join(name_of(space)).exists() {
            self.record.remove(space);
        }
        made.map(|()| space)
    }

    pub(super) fn make(&self, space: SpaceId) -> Result<()> {
        let name = name_of(space);
        let pool = Attachment::create_space(&self.home, &name)?;
        let ownership = Ownership::new(self.program, space == self.main);
        let made = pool
            .lock()
            .and_then(|mut it| it.commit_header(Ownership::OFFSET, ownership.as_bytes()));
        drop(pool);
        made.inspect_err(|_| drop(self.home.destroy(&name)))
    }

    /// Deletes one of the program's spaces or snapshots, other than the main and the current one.
    pub fn kill(&mut self, space: SpaceId) -> Result<()> {
        // The record vouches for one that is too damaged to say whose it is.
        if !self.record.spaces().any(|own| own == space) || !self.exists(space).unwrap_or(true) {
            self.own(space)?;
        }
        self.refuse_child()?;
        if space == self.main || space == self.current {
            let which = if space == self.main { "main" } else { "current" };
            return Err(Error::refused(libc::EBUSY, format!("space {space} is the {which} space")));
        }
        self.let_go(space);
        self.home.destroy(&name_of(space))?;
        self.record.remove(space);
        for (_, &domain) in self.domains.range((space, 0)..=(space, u64::MAX)) {
            // Only the master can, and an empty domain does no harm.
            let _ = self.views.kill_domain(domain);
        }
        self.domains.retain(|key, _| key.0 != space);
        Ok(())
    }

    /// Lets the program at `executable` enter one of this program's spaces, durably.
    pub fn grant(&mut self, space: SpaceId, executable: impl AsRef<Path>) -> Result<()> {
        self.set_grant(space, executable.as_ref(), true)
    }

    /// Takes a grant back.
    pub fn revoke(&mut self, space: SpaceId, executable: impl AsRef<Path>) -> Result<()> {
        self.set_grant(space, executable.as_ref(), false)
    }

    fn set_grant(&mut self, space: SpaceId, executable: &Path, granted: bool) -> Result<()> {
        let mut ownership = self.own(space)?;
        ownership.set_grant(Program::at(executable)?, granted)?;
        self.with_awake(space, |held, _| {
            held.pool.lock()?.commit_header(Ownership::OFFSET, ownership.as_bytes())?;
            held.ownership = ownership;
            Ok(())
        })
    }

    pub(super) fn exists(&self, space: SpaceId) -> Result<bool> {
        match self.ownership(space) {
            Err(error) if error.errno() == libc::ENOENT => Ok(false),
            found => found.map(|_| true),
        }
    }

    pub(super) fn ownership(&self, space: SpaceId) -> Result<Ownership> {
        let held = self.held.get(&space);
        held.map_or_else(|| stored_ownership(&self.home, space), |held| Ok(held.ownership.clone()))
    }

    pub(super) fn own(&self, space: SpaceId) -> Result<Ownership> {
        let why = || format!("space {space} is another program's, which alone may do that");
        let ownership =
            Some(self.ownership(space)?).filter(|ownership| ownership.owner == self.program);
        ownership.ok_or_else(|| Error::refused(libc::EPERM, why()))
    }
}
