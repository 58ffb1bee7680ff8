//! All that the job has made or written, of any kind, and how to make each such thing again.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::alter::{set_mode, set_modified};
use super::fingerprint::{Stamp, Time};
use super::journal::Epoch;
use super::manifest::Change;
use crate::name::Name;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Made {
    pub present: BTreeSet<Name>,
    /// What the job has found, and removed or renamed.
    pub gone: BTreeSet<Name>,
}

/// A directory entry, without a file's contents.
#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    pub name: Name,
    pub kind: Kind,
    pub mode: u32,
    pub modified: Time,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// With its length.
    File(u64),
    Directory,
    /// With its target.
    Link(Vec<u8>),
    Fifo,
}

impl Made {
    /// While the job is stopped: adds what it has done in `epoch` to the names that are `wanted`,
    /// and returns all that exist, each directory before its entries.
    pub fn advance(
        &mut self,
        epoch: &Epoch,
        wanted: impl Fn(&Path) -> bool,
    ) -> Vec<(Node, Metadata)> {
        self.present.extend(epoch.written.iter().filter(|name| wanted(name)).cloned());
        let (mut left, mut arrived) = (Vec::new(), Vec::new());
        for change in &epoch.changes {
            match change {
                Change::Gone(name) => left.push(name),
                Change::Moved(from, to) => {
                    left.push(from);
                    let below =
                        self.present.range(from.clone()..).map_while(|name| name.moved(from, to));
                    let below: Vec<_> = below.filter(|name| wanted(name)).collect();
                    self.present.extend(below);
                    arrived.extend(wanted(to).then(|| to.clone()));
                }
                _ => {}
            }
        }
        // A renamed directory may hold what the job has never touched.
        while let Some(name) = arrived.pop() {
            if name.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let entries = fs::read_dir(&name).into_iter().flatten().flatten();
                arrived.extend(entries.map(|entry| Name::from(entry.path())));
            }
            self.present.insert(name);
        }
        let is_absent =
            |name: &Name| name.symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        left.retain(|name| wanted(name) && !self.present.contains(*name) && is_absent(name));
        self.gone.extend(left.into_iter().cloned());
        let mut nodes = Vec::new();
        self.present.retain(|name| Node::look(name).map(|node| nodes.push(node)).is_some());
        self.gone.retain(|name| !self.present.contains(name));
        nodes
    }
}

impl Node {
    /// `None` if there is nothing, or a socket or a device.
    pub fn look(name: &Name) -> Option<(Self, Metadata)> {
        let found = name.symlink_metadata().ok()?;
        let kind = match found.file_type() {
            kind if kind.is_file() => Kind::File(found.len()),
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_fifo() => Kind::Fifo,
            _ => Kind::Link(name.read_link().ok()?.into_os_string().into_vec()),
        };
        let (mode, modified) = (found.mode(), Stamp::from(&found).modified);
        Some((Self { name: name.clone(), kind, mode, modified }, found))
    }

    /// Makes it where nothing is, private for now. Returns it if it is a file, which is all zeros.
    pub fn create(&self) -> io::Result<Option<File>> {
        let name = &*self.name;
        make_parents(name)?;
        match &self.kind {
            Kind::File(len) => {
                let file = File::options().write(true).create_new(true).mode(0o600).open(name)?;
                return file.set_len(*len).and(Ok(Some(file)));
            }
            // The rollback of an entry in it may have made it.
            Kind::Directory => DirBuilder::new().recursive(true).mode(0o700).create(name)?,
            Kind::Link(target) => {
                std::os::unix::fs::symlink(std::ffi::OsStr::from_bytes(target), name)?
            }
            Kind::Fifo => rustix::fs::mkfifoat(rustix::fs::CWD, name, 0o600.into())?,
        }
        Ok(None)
    }

    /// Gives it its mode and time, once its contents or entries are back.
    pub fn finish(&self) -> io::Result<()> {
        match self.kind {
            Kind::Link(_) => Ok(()),
            _ => set_modified(&self.name, self.modified)
                .and_then(|()| set_mode(&self.name, self.mode)),
        }
    }
}

/// In a directory that all users share, such as `/tmp`, a stranger may have taken a name of the job's.
fn make_parents(name: &Path) -> io::Result<()> {
    let trusted = [0, rustix::process::geteuid().as_raw()];
    for above in name.ancestors() {
        let is_shared =
            |parent: &Path| parent.metadata().is_ok_and(|it| it.mode() & 0o1002 == 0o1002);
        if above.symlink_metadata().is_ok_and(|found| !trusted.contains(&found.uid()))
            && above.parent().is_some_and(is_shared)
        {
            return Err(io::Error::other(format!(
                "{} now belongs to another user",
                above.display()
            )));
        }
    }
    name.parent().map_or(Ok(()), fs::create_dir_all)
}
