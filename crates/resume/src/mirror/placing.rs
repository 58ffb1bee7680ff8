//! Puts the files of a fetched job in their places. Whatever is there already is kept in the store.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::files::alter::{copy_range, writer};
use crate::files::aside::Aside;
use crate::files::fingerprint;
use crate::files::found::despite_mode;
use crate::files::made::{Kind, Node};
use crate::files::unsynced::Unsynced;
use crate::name::Name;

pub struct Placing {
    pub aside: Aside,
    /// Where each downloaded file has gone, in case it has further names.
    pub first_names: HashMap<PathBuf, Name>,
    pub placed: Vec<Node>,
}

impl Placing {
    /// Takes away what the job had removed, and a new machine has again.
    pub fn take_away(&mut self, name: &Path) -> Result<()> {
        let Ok(found) = name.symlink_metadata() else { return Ok(()) };
        if found.is_dir() {
            let mut entries = fs::read_dir(name).on(name, "list")?.flatten();
            entries.try_for_each(|entry| self.take_away(&entry.path()))?;
            return fs::remove_dir(name).on(name, "remove");
        }
        self.aside.link(name, name)?;
        self.aside.sync()?;
        fs::remove_file(name).on(name, "remove")
    }

    /// Makes `node`, with the `contents` that were downloaded. It replaces a file that `is_own`, the
    /// store's, unseen. If it `yields`, it leaves alone whatever is there and is not empty.
    pub fn place(
        &mut self,
        node: Node,
        contents: Option<PathBuf>,
        is_own: bool,
        yields: bool,
    ) -> Result<()> {
        let name = &node.name;
        let present = Node::look(name).map(|present| present.0.kind);
        match (&present, &node.kind) {
            (Some(present), _) if yields && *present != Kind::File(0) => return Ok(()),
            (Some(Kind::File(_)), _) if is_own => fs::remove_file(name).on(name, "remove")?,
            // The shell may have opened it for the job already, so it must stay the same file.
            (Some(Kind::File(old)), &Kind::File(len)) => {
                let source = self.source(contents, name, len)?;
                self.overwrite(name, *old, source.as_deref(), len)?;
                self.placed.push(node);
                return Ok(());
            }
            (Some(present), kind) if present == kind => {
                self.placed.push(node);
                return Ok(());
            }
            _ => self.take_away(name)?,
        }
        let file = node.create().on(name, "create")?;
        if let (Some(file), &Kind::File(len)) = (file, &node.kind) {
            let is_link = contents.as_ref().is_some_and(|path| self.first_names.contains_key(path));
            if let Some(source) = self.source(contents, name, len)? {
                fill(file, name, &source, len, is_link).on(name, "write")?;
            }
        }
        self.placed.push(node);
        Ok(())
    }

    /// Makes all durable, and says where something was set aside.
    pub fn finish(self) -> Result<Option<String>> {
        self.placed
            .iter()
            .rev()
            .try_for_each(|node| node.finish().on(&node.name, "set the mode"))?;
        let names =
            self.placed.iter().flat_map(|node| node.name.ancestors().take(2).map(Name::from));
        Unsynced::of(&names.collect::<Vec<_>>()).sync()?;
        Ok(self.aside.describe())
    }

    /// The file that has the `contents` for `name` now, with the right length.
    fn source(
        &mut self,
        contents: Option<PathBuf>,
        name: &Name,
        len: u64,
    ) -> Result<Option<PathBuf>> {
        let Some(staged) = contents else { return Ok(None) };
        if let Some(first) = self.first_names.get(&staged) {
            return Ok(Some(first.to_path_buf()));
        }
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .open(&staged)
            .and_then(|file| file.set_len(len))
            .on(&staged, "write")?;
        self.first_names.insert(staged.clone(), name.clone());
        Ok(Some(staged))
    }

    fn overwrite(
        &mut self,
        name: &Path,
        old_len: u64,
        source: Option<&Path>,
        len: u64,
    ) -> Result<()> {
        let checksum =
            |path: &Path| despite_mode(path, || File::open(path)).and_then(fingerprint::whole).ok();
        if old_len == len
            && source.and_then(checksum).is_some_and(|sum| checksum(name) == Some(sum))
        {
            return Ok(());
        }
        if old_len > 0 {
            self.aside.tail(name, name, 0)?;
            self.aside.sync()?;
        }
        let write = |file: File| {
            file.set_len(0).and_then(|()| file.set_len(len))?;
            source.map_or(Ok(()), |source| copy_range(&File::open(source)?, 0..len, &file, 0))
        };
        writer(name).and_then(write).on(name, "write")
    }
}

/// Gives the new, empty `file` at `name` what is at `source`: by a link or a rename if that can be.
fn fill(file: File, name: &Path, source: &Path, len: u64, is_link: bool) -> io::Result<()> {
    if is_link {
        return fs::remove_file(name).and_then(|()| fs::hard_link(source, name));
    }
    fs::rename(source, name).or_else(|_| copy_range(&File::open(source)?, 0..len, &file, 0))
}
