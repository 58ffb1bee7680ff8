//! Snapshots of spaces. Each is a read-only space with a number of its own, so a switch to it shows
//! the old data at the old addresses, and [`Spaces::kill`] deletes it.

use super::owner::unused_id;
use super::{SpaceId, Spaces, id_of, name_of};
use crate::store::Progress;
use crate::{Error, Result};

impl Spaces {
    /// Takes a snapshot of one of the program's spaces as of its last persist, whoever is in it.
    pub fn snapshot(&mut self, space: SpaceId) -> Result<SpaceId> {
        self.refuse_child().and_then(|()| self.own(space))?;
        let snapshot = unused_id(&self.home);
        self.home.snapshot(&name_of(space), &name_of(snapshot), None, &Progress::default())?;
        Ok(snapshot)
    }

    /// The snapshots of a space, the oldest first.
    pub fn snapshots(&self, space: SpaceId) -> Result<Vec<SpaceId>> {
        let names = self.ownership(space).and_then(|_| self.home.snapshots(&name_of(space)))?;
        Ok(names.iter().filter_map(|name| id_of(name)).collect())
    }

    /// Gives one of the program's spaces the variables and grants of its `snapshot`, in one commit.
    /// What was not persisted is dropped. `EBUSY` if another process holds the space.
    pub fn roll_back(&mut self, space: SpaceId, snapshot: SpaceId) -> Result<()> {
        self.refuse_child().and_then(|()| self.own(space))?;
        if !self.snapshots(space)?.contains(&snapshot) {
            let why = format!("{snapshot} is no snapshot of space {space}");
            return Err(Error::refused(libc::EINVAL, why));
        }
        let (name, snapshot) = (name_of(space), name_of(snapshot));
        match self.held.get(&space) {
            // This way a failure leaves what was not persisted.
            Some(held) => held.pool.lock()?.restore(&*self.home.open_snapshot(&snapshot, None)?)?,
            None => self.home.roll_back(&name, &snapshot, None, &Progress::default())?,
        }
        self.let_go(space);
        if space == self.current { self.enter(space) } else { Ok(()) }
    }
}
