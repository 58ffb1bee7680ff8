//! Makes the program's files durable.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;

use super::found::despite_mode;
use crate::error::{Context, Result};
use crate::name::Name;

/// With more files than this, syncing their whole file systems is quicker.
const MANY: usize = 100;

/// Files and directories to sync. They are held open, since the program may rename them.
pub struct Unsynced {
    files: Vec<(Name, File)>,
    whole_file_systems: bool,
}

impl Unsynced {
    /// Those of `names` that still exist.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a Name>) -> Self {
        let with_device = |name: &'a Name| {
            let found = name.symlink_metadata().ok().filter(|f| f.is_file() || f.is_dir())?;
            Some((name, found.dev()))
        };
        let present: BTreeSet<_> = names.into_iter().filter_map(with_device).collect();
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
        Self { files, whole_file_systems }
    }

    /// The directories that hold `entries`.
    pub fn parents(entries: &[&Name]) -> Self {
        Self::of(
            &entries.iter().filter_map(|entry| entry.parent()).map(Name::from).collect::<Vec<_>>(),
        )
    }

    pub fn sync(&self) -> Result<()> {
        for (name, file) in &self.files {
            let sync = if self.whole_file_systems { rustix::fs::syncfs } else { rustix::fs::fsync };
            match sync(file) {
                // Some file systems cannot sync a directory, and need not.
                Err(Errno::INVAL) => {}
                outcome => outcome.on(name, "sync")?,
            }
            #[cfg(test)]
            crate::fuzz::journal::tell_simulator_of_sync(file)?;
        }
        Ok(())
    }
}
