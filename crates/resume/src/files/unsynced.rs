//! Makes the program's files durable.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;

use super::found::despite_mode;
use crate::error::{Context, Result};
use crate::name::Name;
use crate::volume;

/// With more files than this, syncing their whole file systems is quicker.
const MANY: usize = 100;

/// Files and directories to sync. They are held open, since the program may rename them.
///
/// Those that are not local are synced at once: a file that is held open there cannot be removed.
pub struct Unsynced {
    early: Result<()>,
    files: Vec<(Name, File)>,
    whole_file_systems: bool,
}

impl Unsynced {
    /// Those of `names` that still exist.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a Name>) -> Self {
        Self::with(Vec::new(), names)
    }

    /// The same, and files that have just been examined.
    pub fn with<'a>(
        known: Vec<(&'a Name, &Metadata)>,
        names: impl IntoIterator<Item = &'a Name>,
    ) -> Self {
        let device = |file: &Metadata| (file.is_file() || file.is_dir()).then(|| file.dev());
        let examined = |name: &'a Name| Some((name, device(&name.symlink_metadata().ok()?)?));
        let known = known.into_iter().filter_map(|(name, file)| Some((name, device(file)?)));
        let present: BTreeSet<_> = known.chain(names.into_iter().filter_map(examined)).collect();
        let mut local = HashMap::new();
        let (present, remote): (Vec<_>, Vec<_>) =
            present.into_iter().partition(|(name, device)| {
                *local.entry(*device).or_insert_with(|| volume::is_local(name))
            });
        let early = remote.into_iter().try_for_each(|(name, _)| {
            match despite_mode(name, || File::open(name)) {
                Ok(file) => sync(name, &file, false),
                Err(_) => Ok(()),
            }
        });
        let whole_file_systems = present.len() > MANY;
        let (mut files, mut devices) = (Vec::new(), HashSet::new());
        for (name, device) in present {
            if !(whole_file_systems && devices.contains(&device))
                && let Ok(file) = despite_mode(name, || File::open(name))
            {
                devices.insert(device);
                files.push((name.clone(), file));
            }
        }
        Self { early, files, whole_file_systems }
    }

    /// The directories that hold `entries`.
    pub fn parents(entries: &[&Name]) -> Self {
        Self::of(
            &entries.iter().filter_map(|entry| entry.parent()).map(Name::from).collect::<Vec<_>>(),
        )
    }

    pub fn sync(self) -> Result<()> {
        self.early?;
        self.files.iter().try_for_each(|(name, file)| sync(name, file, self.whole_file_systems))
    }
}

fn sync(name: &Name, file: &File, whole_file_system: bool) -> Result<()> {
    match if whole_file_system { rustix::fs::syncfs(file) } else { rustix::fs::fsync(file) } {
        // Some file systems cannot sync a directory, and need not.
        Err(Errno::INVAL) => {}
        outcome => outcome.on(name, "sync")?,
    }
    #[cfg(test)]
    crate::fuzz::journal::tell_simulator_of_sync(file)?;
    Ok(())
}
