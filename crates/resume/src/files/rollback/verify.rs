//! Refuses a rollback that would undo someone else's work, and a resume whose files have changed.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use super::forecast::{Effect, Node};
use super::{Rollback, Terms};
use crate::error::{Error, Result};
use crate::files::fingerprint::{Sample, Stamp, WHOLE};
use crate::files::found::inode;
use crate::files::manifest::{Entry, Output, Usage, is_unchanged};
use crate::life::lifetime::Author;
use crate::name::Name;

const CHANGED: &str = " has changed since the last commit";
const GONE: &str = ", which the program used, cannot be opened: it is gone";
pub const BY_ANOTHER: &str =
    " has changed since the last commit: someone else changed it after the job had stopped";
pub const WAYS_ON: &str = "Nothing was touched. To leave a file as it is, add --keep PATH. To go on all the \
    same, add --accept PATH: what the rollback displaces is then set aside";

/// What is wrong with each file, as the rest of a sentence that begins with its name.
type Objections = BTreeMap<PathBuf, String>;

impl Rollback<'_> {
    /// Refuses, and names each file, if someone else has changed one that the rollback would touch.
    /// Before a `resume`, all other files of the commit must be unchanged too. Changes nothing.
    pub fn verify(&self, resume: bool) -> Result<()> {
        if let Some(gap) = self.store.head.get().gap {
            let cause = gap.cause;
            return Err(Error::Refused(format!(
                "the program changed a file that cannot be rolled back ({cause})"
            )));
        }
        let mut objections = Objections::new();
        for effect in self.forecast.effects.values() {
            let is_allowed = |patterns: &crate::files::patterns::Patterns| {
                patterns.has(&effect.path) || patterns.has(&effect.name)
            };
            if let Some(why) = obstacle(effect) {
                objections.insert(effect.path.clone(), why.into());
            } else if !is_allowed(&self.terms.accept) && !is_allowed(&self.terms.keep) {
                let shown = if effect.path.starts_with(self.store.path()) {
                    &*effect.name
                } else {
                    &effect.path
                };
                objections.extend(self.object_to(effect, resume)?.map(|why| (shown.into(), why)));
            }
        }
        for name in self.orphans().filter(|name| !self.terms.accept.has(name)) {
            objections.insert(
                name.to_path_buf(),
                " cannot be brought back: its directory is gone".into(),
            );
        }
        for (name, entry) in
            self.entries.iter().filter(|entry| resume && !self.terms.accept.has(entry.0))
        {
            if let Some((path, why)) = self.object_to_entry(name, entry)? {
                objections.entry(path).or_insert(why);
            }
        }
        objections.extend(self.outside_the_copy().map(|name| {
            (
                name.to_path_buf(),
                " is outside this copy of the job, and belongs to the original".into(),
            )
        }));
        let lines: Vec<_> =
            objections.iter().map(|(path, why)| format!("{}{why}", path.display())).collect();
        match &lines[..] {
            [] => Ok(()),
            [line] => Err(Error::Refused(format!("{line}.\n{WAYS_ON}"))),
            _ => Err(Error::Refused(format!(
                "{} files are not as the job left them:\n  {}\n{WAYS_ON}",
                lines.len(),
                lines.join("\n  ")
            ))),
        }
    }

    /// What would come back into a directory that is gone.
    pub fn orphans(&self) -> impl Iterator<Item = &Name> {
        let is_gone = |directory| matches!(self.forecast.node(directory), Node::Absent);
        self.forecast
            .restored()
            .map(|entry| entry.0)
            .filter(move |name| name.parent().is_some_and(is_gone))
    }

    fn outside_the_copy(&self) -> impl Iterator<Item = &Name> {
        let Terms { moved, has_original, shared, accept, .. } = self.terms;
        let allowed = move || moved.0.iter().map(|pair| &pair.1).chain(shared);
        let in_use = self.entries.iter().filter(|entry| entry.1.is_in_use()).map(|entry| entry.0);
        let touched = self.records.iter().flat_map(|record| record.2.paths()).chain(in_use);
        touched.filter(move |name| {
            *has_original
                && name.is_absolute()
                && !allowed().any(|top| name.starts_with(top))
                && !accept.has(name)
        })
    }

    fn object_to(&self, effect: &Effect, resume: bool) -> Result<Option<String>> {
        let Effect { path, metadata, .. } = effect;
        let is_harmless = !effect.changes_anything() && !effect.is_stray;
        // A job that starts again does not need what was in a file that has been emptied.
        if is_harmless && metadata.len() == 0 && !resume {
            return Ok(None);
        }
        if let Some(sample) =
            effect.sample.filter(|_| !effect.is_mapped && effect.lost_names.is_empty())
            && let Some(why) = self.compare(path, metadata, sample)?
        {
            return Ok(Some(why));
        }
        let is_known_whole = effect.sample.is_none_or(|sample| sample.size <= WHOLE);
        // A directory changes with its entries, which speak for themselves.
        let is_spoken_for = metadata.is_dir() && !effect.is_moved && !effect.is_stray;
        if is_harmless && is_known_whole || is_spoken_for || self.author(effect) != Author::Other {
            return Ok(None);
        }
        Ok(Some(
            match effect.is_stray && !effect.changes_anything() {
                true => " was put by someone else where the rollback needs to take something away",
                false => BY_ANOTHER,
            }
            .into(),
        ))
    }

    /// Also says by which name the user will know the file.
    fn object_to_entry(&self, name: &Name, entry: &Entry) -> Result<Option<(PathBuf, String)>> {
        let node = self.forecast.node(name);
        let why = match (entry, &node) {
            (Entry::Listing, _) | (Entry::Output(Output { usage: Usage::MappedWhole, .. }), _) => {
                None
            }
            (_, Node::Absent) => Some(GONE.into()),
            (Entry::Link(target), Node::Link(now)) if now == target => None,
            (Entry::Link(target), Node::Present(now, _))
                if fs::read_link(now).is_ok_and(|now| now == **target) =>
            {
                None
            }
            (Entry::Input { .. } | Entry::Output(_), Node::Present(path, _)) => {
                match path.metadata() {
                    Ok(_) if self.terms.accept.has(path) => None,
                    Ok(metadata) => self.object_to_file(entry, path, &metadata)?,
                    Err(_) => Some(GONE.into()),
                }
            }
            _ => Some(CHANGED.into()),
        };
        let shown = match node {
            Node::Present(path, _) if !path.starts_with(self.store.path()) => path,
            _ => name.to_path_buf(),
        };
        Ok(why.map(|why| (shown, why)))
    }

    fn object_to_file(
        &self,
        entry: &Entry,
        path: &Path,
        metadata: &Metadata,
    ) -> Result<Option<String>> {
        let effect = self.forecast.effects.get(&inode(metadata));
        let is_same = match (entry, effect.and_then(|effect| effect.sample)) {
            _ if effect.is_some_and(|effect| effect.is_mapped) => true,
            (Entry::Output(output), restored) => {
                if let Some(why) = self.compare(path, metadata, output.sample)? {
                    return Ok(Some(why));
                }
                // Samples miss most edits of a large file. What others have appended does no harm.
                let Stamp { size, modified, .. } = metadata.into();
                let is_sampled = size > WHOLE || !output.sample.knows_contents();
                let may_be_edited = restored.is_none() && size == output.sample.size && is_sampled;
                !(may_be_edited
                    && modified != output.modified
                    && self.lifetime.is_newer(path, metadata))
            }
            (Entry::Input { stamp, .. }, Some(restored)) => restored.size == stamp.size,
            (&Entry::Input { stamp, checksum }, None) => is_unchanged(path, stamp, checksum)?,
            _ => true,
        };
        Ok((!is_same).then(|| CHANGED.into()))
    }

    /// Compares a file as it would be after the rollback.
    fn compare(
        &self,
        path: &Path,
        metadata: &Metadata,
        expected: Sample,
    ) -> Result<Option<String>> {
        let (effect, size) = (self.forecast.effects.get(&inode(metadata)), metadata.len());
        let patches = effect.iter().flat_map(|effect| &effect.patches);
        if !metadata.is_file() {
            return Ok(Some(CHANGED.into()));
        }
        if patches.map(|patch| patch.1.end).fold(size, u64::max) < expected.size {
            let committed = expected.size;
            return Ok(Some(format!(
                " has {size} bytes, fewer than the {committed} that it had at the last commit"
            )));
        }
        let found = Sample::through(expected.size, |start, block| {
            self.read_restored(path, effect, start, block)
        })?;
        Ok((found != expected && expected.knows_contents()).then(|| CHANGED.into()))
    }
}

/// What not even `--accept` can get past.
fn obstacle(effect: &Effect) -> Option<&'static str> {
    let is_written = effect.is_rewritten() || effect.sample.is_some();
    let is_wrong = match effect.metadata.is_dir() {
        true => is_written || effect.is_in_the_way,
        false => is_written && !effect.metadata.is_file(),
    };
    is_wrong.then_some(" has taken the place of another kind of file; move it away")
}
