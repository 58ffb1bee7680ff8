//! Spares: files of redundant bytes, from which one bad sector of a store is rebuilt.
//!
//! A spare is only a hint. What is rebuilt from it counts only if it passes the store's own
//! checksums. So a spare needs no order of writes, and one that is stale, torn or missing does no
//! harm. Nor does a failure to write one fail a commit: it is a warning.

mod striped;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use striped::{SecondTry, Striped, room_for};

use crate::{Access, Error, File, Result, Storage, directory, notice};

/// The name of the spare of the file `name`.
pub fn name_for(name: &str) -> String {
    format!("{name}{}", directory::SPARE)
}

/// Makes the spare of `name` empty. The caller syncs the directory.
pub fn create(storage: &dyn Storage, name: &str) -> Result<()> {
    storage.create(&name_for(name)).map(drop)
}

/// The spare of `name`, which a writer makes if it is missing. `None` if there is no using it.
pub fn open(storage: &dyn Storage, name: &str, access: Access) -> Option<Arc<dyn File>> {
    let open = || storage.open(&name_for(name), access);
    match open() {
        opened if access == Access::Read => return opened.ok(),
        Err(error) if error.errno() == libc::ENOENT => {
            create(storage, name).and_then(|()| storage.sync()).and_then(|()| open())
        }
        opened => opened,
    }
    .inspect_err(|error| notice::unprotected(storage.path(), error))
    .ok()
}

/// Adds `bytes` to a parity, or takes them out of it.
pub fn xor(parity: &mut [u8], bytes: &[u8]) {
    let len = parity.len().min(bytes.len());
    let ((sums, last_sums), (words, rest)) =
        (parity[..len].as_chunks_mut(), bytes[..len].as_chunks());
    for (sum, word) in sums.iter_mut().zip(words) {
        *sum = (u64::from_ne_bytes(*sum) ^ u64::from_ne_bytes(*word)).to_ne_bytes();
    }
    last_sums.iter_mut().zip(rest).for_each(|(sum, byte)| *sum ^= byte);
}

/// Whether a read failed as a bad sector makes it.
pub fn is_unreadable(error: &Error) -> bool {
    // File systems with checksums of their own have the last two.
    let errnos = [libc::EIO, libc::ENODATA, libc::EBADMSG, libc::EUCLEAN];
    matches!(error, Error::Io { .. }) && errnos.contains(&error.errno())
}

/// Whether a read succeeded, or met a bad sector. Any other failure stays one.
pub fn readable(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if is_unreadable(&error) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// What a user of one store does about damage.
#[derive(Clone)]
pub struct Mender {
    directory: PathBuf,
    access: Access,
}

impl Mender {
    /// For one who has opened `storage` with `access`.
    pub fn new(storage: &dyn Storage, access: Access) -> Self {
        Self { directory: storage.path().into(), access }
    }

    /// Says that a part of `file` was rebuilt. To a reader beside a writer, whatever is being
    /// overwritten looks damaged, so it leaves the word to the writer.
    pub fn report(&self, file: &Path) {
        if self.access == Access::Write || !directory::is_running(&self.directory).unwrap_or(true) {
            notice::mended(file);
        }
    }

    /// Lets a writer put a rebuilt page back. Writing a whole page makes a disk replace the sector.
    /// It must not sync, which could take the news of a failure from a commit.
    pub fn write_back(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.access == Access::Write { write() } else { Ok(()) }
    }

    /// Takes the outcome of a change to a spare, and says whether it succeeded.
    pub fn note(&self, outcome: Result<()>) -> bool {
        outcome.inspect_err(|error| notice::unprotected(&self.directory, error)).is_ok()
    }
}
