//! Pool ids. Each id ever given has a file, which is never removed, so no id is given twice.
//!
//! The file holds the pool's name, but only as a hint: the pools' labels are the truth, and a
//! missing or wrong hint is mended from them. One file for each id lets users share a sticky
//! directory with no lock and no file that all may write.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Home, LONGEST_NAME, RESERVED};
use crate::{Error, Result};

impl Home {
    /// Takes a new id for `name`. The caller syncs the directory.
    ///
    /// Ids start at random, so that pools from different homes rarely clash, and then count up,
    /// so that one program's pools do not clash in the translation table.
    pub(super) fn take_id(&self, name: &str) -> Result<u32> {
        static LAST: AtomicU32 = AtomicU32::new(0);
        loop {
            let next = |last: u32| {
                if last == 0 {
                    u32::from_le_bytes(crate::random::bytes())
                } else {
                    last.wrapping_add(1)
                }
            };
            let id = next(LAST.load(Ordering::Relaxed));
            LAST.store(id, Ordering::Relaxed);
            match if id == 0 { continue } else { self.write_hint(id, name) } {
                Ok(()) => return Ok(id),
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                    LAST.store(0, Ordering::Relaxed)
                }
                Err(cause) => return Err(Error::io(&self.hint_path(id), "create")(cause)),
            }
        }
    }

    /// The name of the pool that has `id`.
    pub(in crate::pool) fn name_of(&self, id: u32) -> Result<String> {
        let hint = self.read_hint(id);
        // A pool that cannot be read may well have the id, and attaching it will say what is wrong.
        let may_have_it = |name: &&String| match self.peek(name) {
            Ok((label, _)) => label.id == id,
            Err(error) => matches!(error.errno(), libc::EACCES | libc::EBADMSG | libc::ENOTSUP),
        };
        if let Some(name) = hint.as_ref().filter(may_have_it) {
            return Ok(name.clone());
        }
        let labels =
            self.entries()?.into_iter().filter_map(|name| Some((self.peek(&name).ok()?.0, name)));
        // In a shared home, anyone can make a pool whose label claims another user's id.
        let owner = |path: PathBuf| path.symlink_metadata().ok().map(|file| file.uid());
        let taker = owner(self.hint_path(id)).filter(|&user| user != 0);
        let is_entitled = |name: &String| {
            let owner = owner(self.path().join(name));
            taker.is_none() || owner == taker || owner.is_some_and(|user| self.trusts(user))
        };
        let best = labels
            .filter(|(label, name)| label.id == id && is_entitled(name))
            .min_by_key(|(label, name)| !label.was_made_as(name));
        let Some((_, name)) = best else {
            let fate = if hint.is_some() { "was destroyed" } else { "does not exist" };
            let message = format!("the pool with id {id:#x} {fate} in {}", self.path().display());
            return Err(Error::refused(libc::ENOENT, message));
        };
        // A reader may lack the right to mend the hint, and can do without it.
        let _ = fs::remove_file(self.hint_path(id));
        let _ = self.write_hint(id, &name);
        Ok(name)
    }

    /// Refuses a pool that shares its id with the pool that it was copied from.
    pub(in crate::pool) fn refuse_copy(&self, name: &str, id: u32) -> Result<()> {
        if self.read_hint(id).is_some_and(|hint| hint == name) {
            return Ok(());
        }
        let original = self.name_of(id)?;
        let place = |name| self.path().join(name).canonicalize().ok();
        if place(original.as_str()) == place(name) {
            return Ok(());
        }
        let message = format!(
            "pool {name:?} is a copy of pool {original:?} and has the same id; \
             give the copy its own id with `nvthreads pool adopt {name:?}`"
        );
        Err(Error::refused(libc::EEXIST, message))
    }

    /// Makes sure that `id` stays taken once its pool is gone. The caller syncs the directory.
    pub(super) fn retire_id(&self, id: u32, name: &str) {
        // It exists unless the registry was lost, and a full disk must not stop a removal.
        let _ = self.write_hint(id, name);
    }

    /// Every id that was ever given, as far as the registry knows.
    pub(in crate::pool) fn given_ids(&self) -> Result<Vec<u32>> {
        let id = |name: &String| {
            u32::from_str_radix(name.strip_prefix(RESERVED)?.strip_prefix("id-")?, 16).ok()
        };
        Ok(self.entries()?.iter().filter_map(id).filter(|&id| id != 0).collect())
    }

    fn hint_path(&self, id: u32) -> PathBuf {
        self.path().join(format!("{RESERVED}id-{id:08x}"))
    }

    fn write_hint(&self, id: u32, name: &str) -> io::Result<()> {
        let mut file = File::create_new(self.hint_path(id))?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(name.as_bytes())
    }

    fn read_hint(&self, id: u32) -> Option<String> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(self.hint_path(id)).ok()?;
        io::read_to_string(file.take(LONGEST_NAME as u64)).ok()
    }
}
