//! What `--once` needs to know that a finished run still stands: the file `state.result`.

use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use storage::{Access, checksum};

use crate::error::Result;
use crate::files::fingerprint::{Stamp, is_copied_time};
use crate::files::manifest::{self, Entry, Manifest};
use crate::files::patterns::Patterns;
use crate::store::{Store, decode, encode};
use crate::streams::Saved;

const NAME: &str = "state.result";

/// The files and streams of a run at its end.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub time: SystemTime,
    pub manifest: Manifest,
    pub streams: Vec<(i32, Saved)>,
}

impl Ending {
    /// Returns the checksum for the head. It is synced only if the run `must_last`.
    pub fn save(&self, store: &Store, must_last: bool) -> Result<u64> {
        let (bytes, file) = (encode(self), store.storage().create(NAME)?);
        file.write_at(0, &bytes)?;
        if must_last {
            file.sync()?;
            store.storage().sync()?;
        }
        Ok(checksum::of(&bytes))
    }

    /// `None` unless the file has the checksum `expected`. Its places are those of the last run.
    pub fn load(store: &Store, expected: u64) -> Option<Self> {
        let file = store.storage().open(NAME, Access::Read).ok()?;
        let bytes = file.read_all().ok().filter(|bytes| checksum::of(bytes) == expected)?;
        decode(file.path(), &bytes).ok()
    }

    /// Why the run, which was in `directory`, must be repeated: an input has changed or an output is gone.
    pub fn staleness(
        &self,
        directory: &Path,
        ignored: &[&Patterns],
        is_copy: bool,
    ) -> Option<String> {
        let matters = |name: &Path| !ignored.iter().any(|patterns| patterns.has(name));
        let mut entries = self.manifest.entries.iter().filter(|entry| matters(entry.0));
        let changed = entries.find_map(|(name, entry)| {
            let what = match (entry, name.metadata()) {
                (Entry::Listing, _) => return None,
                (Entry::Link(target), _) if name.read_link().is_ok_and(|now| now == **target) => {
                    return None;
                }
                (_, Err(_)) => "is gone",
                // The shell makes the file of a `>>` again.
                (Entry::Output(output), Ok(now)) if now.len() == 0 && output.sample.size > 0 => {
                    "is empty"
                }
                (Entry::Output(_), _) => return None,
                (&Entry::Input { stamp, checksum }, _)
                    if manifest::is_unchanged(name, stamp, checksum).unwrap_or(false) =>
                {
                    return None;
                }
                _ => "has changed",
            };
            Some(format!("{} {what}", name.display()))
        });
        // Later steps of a script add files to the working directory, which many programs list.
        let is_new = |path: &Path, now: &std::fs::Metadata| {
            let Stamp { modified, changed, .. } = now.into();
            path != directory
                && matters(path)
                && (if is_copy { modified } else { changed }) > manifest::file_time(self.time)
        };
        let newcomer = || manifest::newcomers(&self.manifest.entries, is_new).into_iter().next();
        changed.or_else(|| Some(format!("{} is new", newcomer()?.display())))
    }

    /// An output that someone has changed since. Repeating the run would overwrite that.
    pub fn edited_output(&self) -> Option<&Path> {
        self.manifest.entries.iter().find_map(|(name, entry)| {
            let (Entry::Output(output), now) = (entry, Stamp::from(&name.metadata().ok()?)) else {
                return None;
            };
            (now.size != output.sample.size || !is_copied_time(output.modified, now.modified))
                .then_some(&**name)
        })
    }
}
