//! Where the job has been moved since the store's records were written: the file `state.moves`.
//!
//! A move is noted when the journal is empty, so the journal never needs it.

use serde::{Deserialize, Serialize};
use storage::{Access, Result, checksum};

use super::head::Head;
use super::{Store, decode, encode};
use crate::moves::Moves;
use crate::name::Name;

const NAME: &str = "state.moves";
const DRAFT: &str = "state.moves.new";

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// From the places of the command, which are those in the job's memory.
    pub since_start: Moves,
    /// From the places of the last commit.
    pub since_commit: Moves,
    /// The count of the commits at the last move. Any later commit has the present places.
    commits: u64,
    /// Where the store was after the last move, and the inodes of it and of the job's directory.
    pub home: Option<(Name, [u64; 2])>,
}

impl History {
    pub fn load(store: &Store) -> Result<Self> {
        Self::load_for(store, &store.head.get())
    }

    /// As it goes with `head`, which the store may have yet to get.
    pub fn load_for(store: &Store, head: &Head) -> Result<Self> {
        if store.storage().open(NAME, Access::Read).is_err_and(|it| it.errno() == libc::ENOENT) {
            return Ok(Self::default());
        }
        let mut history: Self = decode(&store.path().join(NAME), &read(store)?[8..])?;
        if head.figures.commits > history.commits {
            history.since_commit = Moves::default();
        }
        Ok(history)
    }

    /// Adds `moves`, which come after the commit of `head`, durably.
    pub fn add(
        self,
        store: &Store,
        head: &Head,
        moves: &Moves,
        home: Option<(Name, [u64; 2])>,
    ) -> Result<()> {
        let body = encode(&Self {
            since_start: self.since_start.then(moves),
            since_commit: self.since_commit.then(moves),
            commits: head.figures.commits,
            home,
        });
        let file = store.storage().create(DRAFT)?;
        file.write_at(0, &[&checksum::of(&body).to_le_bytes(), &body[..]].concat())?;
        file.sync()?;
        store.storage().rename(DRAFT, NAME)?;
        store.storage().sync()?;
        // That gives it its spare.
        read(store).map(drop)
    }

    /// Before another run begins. The caller syncs the directory.
    pub fn forget(store: &Store) -> Result<()> {
        match store.storage().list()?.iter().any(|name| name == NAME) {
            true => store.storage().remove(NAME),
            false => Ok(()),
        }
    }
}

/// The file: a checksum, and the record.
fn read(store: &Store) -> Result<Vec<u8>> {
    store.read_whole(NAME, |bytes| {
        bytes
            .split_first_chunk()
            .is_some_and(|(sum, body)| checksum::of(body).to_le_bytes() == *sum)
    })
}
