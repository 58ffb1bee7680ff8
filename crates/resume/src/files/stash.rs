//! Keeps the files that the program removes, and knows what else a file is called once the name
//! that its descriptors show is gone.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::alter::{copy, link_or_copy};
use super::found::{Found, Inode, leads_to};
use super::unsynced::Unsynced;
use crate::error::{Context, Error, Result};
use crate::name::Name;
use crate::store::STASH;

pub struct Stash {
    pub store: PathBuf,
    exists: bool,
    count: u64,
    /// Whether a power cut could take a file out of it again.
    is_unsynced: bool,
    aliases: HashMap<Inode, Name>,
}

impl Stash {
    pub fn new(store: &Path) -> Self {
        let (exists, count, is_unsynced, aliases) = Default::default();
        Self { store: store.into(), exists, count, is_unsynced, aliases }
    }

    /// Keeps the file at `path` durably, and returns its name relative to the store. It is
    /// copied if it `lives_on` under a name that is not rolled back.
    pub fn keep(&mut self, path: &Name, file: Inode, lives_on: bool) -> Result<Name> {
        // A job that clears away empty directories may have removed it.
        self.exists = false;
        let name = Name::from(Path::new(STASH).join(self.next_number()?.to_string()));
        let kept = self.store.join(&name);
        (if lives_on { copy } else { link_or_copy })(path, &kept)
            .on(path, "keep a copy in the store")?;
        self.is_unsynced = true;
        self.sync()?;
        if !lives_on {
            self.note_alias(path, file, &name);
        }
        Ok(name)
    }

    /// Makes sure that the stash exists, and returns a number that nothing in it has.
    pub fn next_number(&mut self) -> Result<u64> {
        let directory = self.store.join(STASH);
        if !self.exists && fs::DirBuilder::new().mode(0o700).create(&directory).is_ok() {
            Unsynced::parents(&[&directory.into()]).sync()?;
            self.exists = true;
        }
        Ok(self.set_apart(1))
    }

    /// Returns the first of `count` numbers that nothing in the stash has.
    pub fn set_apart(&mut self, count: u64) -> u64 {
        self.count += count;
        self.count - count + 1
    }

    /// Takes note that `file` has been moved from `path` to `name`, or is about to be.
    pub fn shelved(&mut self, path: &Name, file: Inode, name: &Name) {
        self.is_unsynced = true;
        self.note_alias(path, file, name);
    }

    /// Makes it certain that all files are in it which were put there.
    pub fn sync(&mut self) -> Result<()> {
        if self.is_unsynced {
            Unsynced::of([&self.store.join(STASH).into()]).sync()?;
            self.is_unsynced = false;
        }
        Ok(())
    }

    fn note_alias(&mut self, path: &Name, file: Inode, name: &Name) {
        if self.other_name(file).is_none_or(|other| other == path) {
            self.aliases.insert(file, name.clone());
        }
    }

    pub fn linked(&mut self, file: Inode, name: &Name) {
        self.aliases.insert(file, name.clone());
    }

    pub fn renamed(&mut self, from: &Name, to: &Name) {
        for alias in self.aliases.values_mut() {
            *alias = alias.moved(from, to).unwrap_or_else(|| std::mem::take(alias));
        }
    }

    /// The name that the program has linked `file` to, if it still has that.
    pub fn other_name(&self, file: Inode) -> Option<&Name> {
        self.aliases.get(&file).filter(|alias| alias.is_absolute() && leads_to(alias, file))
    }

    /// The same for all files with this inode number, on any device.
    pub fn other_names(&self, number: u64) -> impl Iterator<Item = &Name> {
        self.aliases
            .keys()
            .filter(move |file| file.1 == number)
            .filter_map(|&file| self.other_name(file))
    }

    /// A name that leads to `file`: `None` if it has none, and relative if it is in the stash.
    pub fn name_of(&self, file: &Found) -> Result<Option<Name>> {
        let stashed = || self.aliases.get(&file.inode()).filter(|alias| alias.is_relative());
        match (file.is_unlinked, file.links()) {
            (false, _) => Ok(Some(file.name.clone())),
            (true, 0) => Ok(None),
            (true, _) => match self.other_name(file.inode()).or_else(stashed) {
                Some(alias) => Ok(Some(alias.clone())),
                None => Err(has_unknown_names(file)),
            },
        }
    }

    /// Refuses a removed file that has a name outside the stash: writes to a copy would miss that.
    pub fn require_nameless(&self, file: &Found) -> Result<()> {
        let all = || fs::read_dir(self.store.join(STASH)).into_iter().flatten().flatten();
        let links @ 1.. = file.links() as usize else { return Ok(()) };
        match all().filter(|kept| leads_to(&kept.path(), file.inode())).take(links).count() {
            stashed if stashed == links => Ok(()),
            _ => Err(has_unknown_names(file)),
        }
    }
}

fn has_unknown_names(file: &Found) -> Error {
    Error::Unsaveable(format!(
        "a file that was {} and now has only other names",
        file.name.display()
    ))
}
