//! What a simulated disk holds: for each file and name, what is visible, what is durable, and the
//! changes in between.

use std::collections::BTreeMap;
use std::io;

use fastrand::Rng;

use super::Fault;
use super::content::{Change, Content, within};
use crate::PAGE;
use crate::SECTOR;
use crate::ranges::pieces;

/// The inode of the top directory.
pub(super) const TOP: usize = 0;

/// A directory's inode, and a name in it.
pub(super) type Place = (usize, String);
pub(super) type Names = BTreeMap<Place, usize>;

#[derive(Clone)]
pub(super) struct State {
    pub inodes: Vec<Inode>,
    pub names: Names,
    durable_names: Names,
    unsynced_links: Vec<Link>,
    pub atomic_write: usize,
    pub operations: u64,
    pub syncs: u64,
    /// The number of the last operation that is spared, and what befalls the next.
    pub fault: Option<(u64, Fault)>,
}

#[derive(Clone, Default)]
pub(super) struct Inode {
    pub visible: Content,
    durable: Content,
    unsynced: Vec<Change>,
    /// The type and permissions, if they were copied from a real file.
    pub mode: Option<u32>,
}

/// A creation, rename or removal.
#[derive(Clone)]
pub(super) struct Link {
    pub inode: usize,
    pub from: Option<Place>,
    pub to: Option<Place>,
}

impl Link {
    fn apply(&self, names: &mut Names) {
        if let Some(from) = self.from.as_ref().filter(|from| names.get(from) == Some(&self.inode)) {
            names.remove(from);
        }
        names.extend(self.to.clone().map(|place| (place, self.inode)));
    }

    fn is_in(&self, directory: usize) -> bool {
        self.from.iter().chain(&self.to).any(|place| place.0 == directory)
    }
}

impl Inode {
    pub fn apply(&mut self, change: Change) {
        self.visible.apply(&change);
        self.unsynced.push(change);
    }

    /// Any subset of the writes, in order, gives each sector any of its versions: that is all
    /// that reordering can do.
    fn after_power_cut(&self, random: &mut Rng, unit: u64) -> Content {
        let mut content = self.durable.clone();
        let survival = [0.0, 0.5, 0.5, 0.9, 1.0][random.usize(..5)];
        for change in &self.unsynced {
            match change {
                _ if random.f64() < survival => content.apply(change),
                _ if random.bool() => {}
                Change::Write(offset, bytes) => {
                    let kept = [0.5, 0.95][random.usize(..2)];
                    for piece in pieces(*offset..offset + bytes.len() as u64, unit) {
                        if random.f64() < kept {
                            content.write(piece.start, &bytes[within(&piece, *offset)]);
                        }
                    }
                }
                Change::Punch(range) => {
                    let data = content.data(range.clone()).filter(|_| random.bool());
                    data.collect::<Vec<_>>().into_iter().for_each(|piece| content.punch(piece));
                }
                Change::Extend(_) | Change::SetLen(_) => {}
            }
        }
        content
    }
}

impl State {
    pub fn new(atomic_write: usize) -> Self {
        Self {
            inodes: vec![Inode::default()],
            names: Names::new(),
            durable_names: Names::new(),
            unsynced_links: Vec::new(),
            atomic_write,
            operations: 0,
            syncs: 0,
            fault: None,
        }
    }

    /// What is left when each file has the `content` and the directories have the `names` given.
    fn restarted(&self, names: Names, mut content: impl FnMut(&Inode) -> Content) -> Self {
        let mut inodes = vec![Inode::default(); self.inodes.len()];
        for &index in names.values() {
            let (durable, mode) = (content(&self.inodes[index]), self.inodes[index].mode);
            inodes[index] = Inode { visible: durable.clone(), durable, unsynced: vec![], mode };
        }
        Self { inodes, durable_names: names.clone(), names, ..Self::new(self.atomic_write) }
    }

    pub fn after_power_cut(&self, random: &mut Rng) -> Self {
        let mut names = self.durable_names.clone();
        let kept = self.unsynced_links.iter().filter(|_| random.bool());
        kept.for_each(|link| link.apply(&mut names));
        self.restarted(names, |inode| inode.after_power_cut(random, self.atomic_write as u64))
    }

    pub fn only_synced(&self) -> Self {
        self.restarted(self.durable_names.clone(), |inode| inode.durable.clone())
    }

    pub fn all_synced(&self) -> Self {
        self.restarted(self.names.clone(), |inode| inode.visible.clone())
    }

    pub fn is_synced(&self) -> bool {
        self.unsynced_links.is_empty()
            && self.names.values().all(|&index| self.inodes[index].unsynced.is_empty())
    }

    /// Whether the process has died.
    pub fn has_stopped(&self) -> bool {
        matches!(self.fault, Some((spared, Fault::Stop)) if self.operations > spared)
    }

    /// Counts an operation, and fails it if its time has come.
    pub fn attempt(&mut self, needs_space: bool) -> io::Result<()> {
        self.operations += 1;
        let errno = match self.fault.filter(|(spared, _)| self.operations > *spared) {
            Some((_, Fault::Stop)) => libc::EIO,
            Some((_, Fault::Full)) if needs_space => libc::ENOSPC,
            Some((_, Fault::Io)) => {
                self.fault = None;
                libc::EIO
            }
            _ => return Ok(()),
        };
        Err(io::Error::from_raw_os_error(errno))
    }

    /// Where `path` is or would be.
    pub fn place(&self, path: &str) -> io::Result<Place> {
        match path.rsplit_once('/') {
            Some((directory, name)) => Ok((self.find(directory)?, name.into())),
            None => Ok((TOP, path.into())),
        }
    }

    pub fn find(&self, path: &str) -> io::Result<usize> {
        let found = self.names.get(&self.place(path)?);
        found.copied().ok_or(io::Error::from_raw_os_error(libc::ENOENT))
    }

    /// The names in a directory, sorted, with their inodes.
    pub fn entries(&self, directory: usize) -> impl Iterator<Item = (&String, usize)> {
        let entries = self.names.range((directory, String::new())..(directory + 1, String::new()));
        entries.map(|((_, name), &inode)| (name, inode))
    }

    pub fn new_inode(&mut self) -> usize {
        self.inodes.push(Inode::default());
        self.inodes.len() - 1
    }

    pub fn link(&mut self, link: Link) {
        link.apply(&mut self.names);
        self.unsynced_links.push(link);
    }

    /// A write that fails for lack of space still does the part that needs none.
    pub fn change(&mut self, index: usize, change: Change) -> io::Result<()> {
        let content = &self.inodes[index].visible;
        let first_new = match &change {
            Change::Write(offset, bytes) => {
                pieces(*offset..offset + bytes.len() as u64, PAGE as u64)
                    .find(|piece| content.data(piece.clone()).next().is_none())
                    .map(|piece| piece.start)
            }
            Change::Extend(len) => Some(content.len).filter(|old| old < len),
            Change::SetLen(_) | Change::Punch(_) => None,
        };
        let outcome = self.attempt(first_new.is_some());
        match (&outcome, change, first_new) {
            (Ok(()), change, _) => self.inodes[index].apply(change),
            (Err(cause), Change::Write(offset, bytes), Some(end))
                if cause.kind() == io::ErrorKind::StorageFull && end > offset =>
            {
                let done = bytes[..(end - offset) as usize].into();
                self.inodes[index].apply(Change::Write(offset, done));
            }
            _ => {}
        }
        outcome
    }

    /// After a failed sync some of the writes are on the disk, and the others never will be,
    /// though reads still show them. Persistent memory has no cache that could hide a loss.
    pub fn sync_file(&mut self, index: usize) -> io::Result<()> {
        self.syncs += 1;
        let outcome = self.attempt(false);
        let writes_stay = self.has_stopped() || self.atomic_write < SECTOR;
        let (inode, mut random) = (&mut self.inodes[index], Rng::with_seed(self.operations));
        match outcome {
            Ok(()) => inode.unsynced.iter().for_each(|change| inode.durable.apply(change)),
            Err(_) if writes_stay => return outcome,
            Err(_) => inode.durable = inode.after_power_cut(&mut random, SECTOR as u64),
        }
        inode.unsynced.clear();
        outcome
    }

    /// A rename between two directories takes the earlier changes of its file's names along.
    pub fn sync_directory(&mut self, directory: usize) -> io::Result<()> {
        self.syncs += 1;
        self.attempt(false)?;
        let links = std::mem::take(&mut self.unsynced_links);
        for (at, link) in links.iter().enumerate() {
            match links[at..]
                .iter()
                .any(|later| later.inode == link.inode && later.is_in(directory))
            {
                true => link.apply(&mut self.durable_names),
                false => self.unsynced_links.push(link.clone()),
            }
        }
        Ok(())
    }
}
