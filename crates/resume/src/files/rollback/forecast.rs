//! Works out what undoing the records would do to each file, without changing any.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata};
use std::ops::Range;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::files::fingerprint::{Sample, Stamp, Time};
use crate::files::found::{Inode, inode};
use crate::files::manifest::{Output, Usage};
use crate::files::record::{Record, Remains};
use crate::name::Name;
use crate::store::log::Position;

/// What a path would lead to.
#[derive(Clone)]
pub enum Node {
    Absent,
    /// What is at this path now.
    Present(PathBuf, Box<Metadata>),
    /// A symbolic link with this target, which the rollback makes.
    Link(Name),
    /// An empty directory or a named pipe, which the rollback makes.
    Made,
}

/// What the rollback would do to one file that exists now.
pub struct Effect {
    /// Where the file is now, and what the oldest record calls it.
    pub path: PathBuf,
    pub name: Name,
    pub metadata: Metadata,
    /// The times of modification that it had before the job changed it, where they are known.
    old_times: Vec<Time>,
    /// Whether the records say that the job made it, so that it has no older time.
    is_new: bool,
    /// The present names that it would lose.
    pub lost_names: Vec<PathBuf>,
    /// Whether only its time of birth says that the job made it.
    pub is_guessed: bool,
    pub is_moved: bool,
    pub gets_mode: bool,
    /// It is in a directory that the job made, and has no record. It would stay.
    pub is_stray: bool,
    /// It has a name that another file must get back, and no record says why.
    pub is_in_the_way: bool,
    /// Its length and checksum afterwards, if its contents are rolled back.
    pub sample: Option<Sample>,
    /// The bytes that would be written, in that order, each from a record or else as zeros.
    pub patches: Vec<(Option<Position>, Range<u64>)>,
    /// Whether the job appended to it, as others may have done at the same time.
    pub is_appended: bool,
    /// Whether the commit's memory would be written to it.
    pub is_mapped: bool,
}

impl Effect {
    /// Whether its time of modification could be from before the job changed it.
    pub fn is_as_old(&self) -> bool {
        self.old_times.contains(&Stamp::from(&self.metadata).modified)
    }

    /// Whether nothing tells how old it should be.
    pub fn has_unknown_age(&self) -> bool {
        self.old_times.is_empty() && !self.is_new && !self.is_stray
    }

    /// Where it would be cut off.
    pub fn cut(&self) -> Option<u64> {
        self.sample.map(|sample| sample.size).filter(|&size| size < self.metadata.len())
    }

    pub fn is_rewritten(&self) -> bool {
        self.is_mapped || !self.patches.is_empty()
    }

    pub fn changes_anything(&self) -> bool {
        let is_displaced = self.is_moved || !self.lost_names.is_empty();
        is_displaced || self.gets_mode || self.is_rewritten() || self.cut().is_some()
    }
}

pub struct Forecast {
    store: PathBuf,
    /// Where the tree would differ from the present one. A path is as its nearest ancestor here says.
    names: BTreeMap<Name, Node>,
    pub effects: HashMap<Inode, Effect>,
    /// The old bytes of files that are gone, newest first, each with its offset.
    pub unplaced: BTreeMap<Name, Vec<(Position, u64)>>,
}

impl Forecast {
    pub fn new(store: &Path) -> Self {
        Self {
            store: store.into(),
            names: BTreeMap::new(),
            effects: HashMap::new(),
            unplaced: BTreeMap::new(),
        }
    }

    /// What `path` would lead to, after the records so far.
    pub fn node(&self, path: &Path) -> Node {
        let present = |path: PathBuf| match path.symlink_metadata() {
            Ok(metadata) => Node::Present(path, metadata.into()),
            Err(_) => Node::Absent,
        };
        match path.ancestors().find_map(|above| Some((above, self.names.get(above)?))) {
            None => present(self.store.join(path)),
            Some((above, node)) if above == path => node.clone(),
            Some((above, Node::Present(now, _))) => {
                present(now.join(path.strip_prefix(above).expect("it is an ancestor")))
            }
            Some(_) => Node::Absent,
        }
    }

    /// The paths at which something else than now would be.
    pub fn restored(&self) -> impl Iterator<Item = (&Name, &Node)> {
        self.names.iter().filter(|(_, node)| !matches!(node, Node::Absent))
    }

    /// Follows what undoing `record` does. Records must come newest first.
    pub fn undo(&mut self, at: Position, record: &Record, len: u64) -> Result<()> {
        let path = record.paths()[0];
        match *record {
            Record::Created(_) => self.remove(path),
            Record::Removed(_, ref remains) => self.bring_back(path, remains),
            Record::Renamed { ref to, inode, modified, .. } => {
                self.move_back(path, to, inode, modified)
            }
            Record::Exchanged(_, ref other, first) => self.exchange(path, other, first)?,
            Record::Length { sample, modified, .. } => self.note(path, |effect| {
                effect.sample = Some(sample);
                effect.old_times.push(modified);
            }),
            Record::Bytes { offset, .. } if matches!(self.node(path), Node::Absent) => {
                self.unplaced.entry(path.clone()).or_default().push((at, offset));
            }
            Record::Bytes { offset, .. } => {
                self.note(path, |effect| effect.patches.push((Some(at), offset..offset + len)));
            }
            Record::Hole { ref bytes, .. } => {
                self.note(path, |effect| effect.patches.push((None, bytes.clone())));
            }
            Record::Mode(_, mode) => {
                self.note(path, |effect| effect.gets_mode = effect.metadata.mode() != mode)
            }
            Record::Appends(_) => self.note(path, |effect| effect.is_appended = true),
            Record::Burst(_) | Record::Settled | Record::Shelved(..) => {}
        }
        Ok(())
    }

    /// Takes note that someone else may have made the file at `path`.
    pub fn doubt(&mut self, path: &Name) {
        self.note(path, |effect| effect.is_guessed = true);
    }

    /// After all records: follows what is done to a file that the job could write to at the commit.
    pub fn restore(&mut self, path: &Name, output: &Output) {
        self.note(path, |effect| {
            effect.sample = Some(output.sample);
            effect.old_times.push(output.modified);
            effect.is_appended |= output.is_appended;
            effect.is_mapped |= output.usage >= Usage::Mapped;
        });
    }

    /// Has `change` add to the effect on the file at `path`, if that is one of the present files.
    fn note(&mut self, path: &Path, change: impl FnOnce(&mut Effect)) {
        let Node::Present(now, metadata) = self.node(path) else { return };
        let effect = self.effects.entry(inode(&metadata)).or_insert_with(|| Effect {
            path: now,
            name: path.into(),
            metadata: *metadata,
            old_times: Vec::new(),
            is_new: false,
            lost_names: Vec::new(),
            is_guessed: false,
            is_moved: false,
            gets_mode: false,
            is_stray: false,
            is_in_the_way: false,
            sample: None,
            patches: Vec::new(),
            is_appended: false,
            is_mapped: false,
        });
        if path.is_absolute() {
            effect.name = path.into();
        }
        change(effect);
    }

    fn remove(&mut self, path: &Name) {
        if let Node::Present(now, metadata) = self.node(path)
            && metadata.is_dir()
        {
            let entries = fs::read_dir(now).into_iter().flatten().flatten();
            let mut strays: Vec<_> = entries.map(|entry| path.join(entry.file_name())).collect();
            strays.retain(|stray| !matches!(self.node(stray), Node::Absent));
            strays.iter().for_each(|stray| self.note(stray, |effect| effect.is_stray = true));
            if !strays.is_empty() {
                return;
            }
        }
        self.replace(path, Node::Absent);
    }

    /// Puts `new` in the place of whatever is at `path`.
    fn replace(&mut self, path: &Name, new: Node) {
        if let Node::Present(now, metadata) = self.node(path) {
            let is_replaced = !matches!(new, Node::Absent);
            self.note(path, |effect| {
                effect.is_new = true;
                effect.is_in_the_way |= is_replaced && metadata.is_dir();
                effect.lost_names.push(now);
                if let Node::Present(_, old) = &new {
                    effect.old_times.push(Stamp::from(&**old).modified);
                }
            });
        }
        self.take(path);
        self.names.insert(path.clone(), new);
    }

    fn bring_back(&mut self, path: &Name, remains: &Remains) {
        let old = match remains {
            Remains::Stashed(kept) => self.node(kept),
            Remains::Link { target } => Node::Link(target.clone()),
            Remains::Directory { .. } | Remains::Fifo { .. } => Node::Made,
        };
        match self.node(path) {
            Node::Present(now, metadata) if is_back(&self.store, &now, &metadata, remains) => {}
            _ => self.replace(path, old),
        }
    }

    fn move_back(&mut self, from: &Name, to: &Name, number: u64, modified: Option<Time>) {
        let has_number =
            |path| matches!(self.node(path), Node::Present(_, file) if file.ino() == number);
        if !matches!(self.node(from), Node::Absent) {
            let has_happened = has_number(to) && !has_number(from);
            self.note(from, |effect| {
                effect.old_times.extend(modified);
                effect.is_in_the_way |= has_happened;
                // Either the rename failed, or this is another file: its times must tell.
                effect.is_stray |= effect.metadata.ino() != number;
            });
            if !has_happened {
                return;
            }
            self.replace(from, Node::Absent);
        }
        self.note(to, |effect| {
            effect.is_moved = true;
            effect.old_times.extend(modified);
        });
        let moved = self.take(to);
        self.put(from, moved);
    }

    fn exchange(&mut self, a: &Name, b: &Name, first: u64) -> Result<()> {
        let number = |path| match self.node(path) {
            Node::Absent => None,
            Node::Present(_, file) => Some(file.ino()),
            _ => Some(0),
        };
        if are_exchanged([a, b], [number(a), number(b)], first)? {
            [a, b].into_iter().for_each(|path| self.note(path, |effect| effect.is_moved = true));
            let (at_a, at_b) = (self.take(a), self.take(b));
            self.put(a, at_b);
            self.put(b, at_a);
        }
        Ok(())
    }

    /// Takes away `path` with all that is below it, and returns that by relative names.
    fn take(&mut self, path: &Name) -> Vec<(PathBuf, Node)> {
        let top = self.node(path);
        self.names.insert(path.clone(), top);
        let below = self.names.range(path.clone()..).map(|entry| entry.0.clone());
        let below: Vec<_> = below.take_while(|name| name.starts_with(path)).collect();
        let taken = below.iter().filter_map(|name| {
            Some((name.strip_prefix(path).ok()?.to_owned(), self.names.remove(name)?))
        });
        let taken = taken.collect();
        self.names.insert(path.clone(), Node::Absent);
        taken
    }

    fn put(&mut self, path: &Name, tree: Vec<(PathBuf, Node)>) {
        let place = |rest: PathBuf| path.components().chain(rest.components()).collect::<PathBuf>();
        self.names.extend(tree.into_iter().map(|(rest, node)| (place(rest).into(), node)));
    }
}

/// Whether the `present` file at `path` is the one that `remains` would bring back.
pub fn is_back(store: &Path, path: &Path, present: &Metadata, remains: &Remains) -> bool {
    match remains {
        Remains::Stashed(kept) => {
            store.join(kept).symlink_metadata().is_ok_and(|kept| inode(&kept) == inode(present))
        }
        Remains::Link { target } => fs::read_link(path).is_ok_and(|now| now == **target),
        Remains::Directory { .. } => present.is_dir(),
        Remains::Fifo { .. } => present.file_type().is_fifo(),
    }
}

/// Whether the file that had the inode number `first` has gone from the first of `paths` to the
/// second. `numbers` are those of the files there now.
pub fn are_exchanged(paths: [&Name; 2], numbers: [Option<u64>; 2], first: u64) -> Result<bool> {
    match numbers.map(|number| number.map(|number| number == first)) {
        [Some(false), Some(false)] => Err(Error::Refused(format!(
            "the program may have exchanged {} and {}, and their copies do not tell",
            paths[0].display(),
            paths[1].display()
        ))),
        [at_a, at_b] => Ok(at_a.is_some() && at_b == Some(true)),
    }
}
