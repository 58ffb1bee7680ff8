//! Takes stock, at each commit, of the files that may have to be made again elsewhere.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::found::inode;
use super::held::{self, Changes, Held, Version};
use super::journal::Journal;
use super::made::{Made, Node};
use super::manifest::Usage;
use super::temporary::{Belongings, Temporary};
use super::writing::Writing;
use crate::name::Name;
use crate::store::feed::Feed;

/// The entries of a store that a mirror does without. It builds the pages, head and spares anew, and
/// its journal is empty; the rest concerns only this machine. Every other entry is sent.
const UNSENT: [&str; 12] = [
    "identity",
    "lock",
    "state",
    "pages",
    "stash",
    "aside",
    "control",
    "state.alive",
    "state.process",
    "state.ipc",
    "state.notes",
    "lost+found",
];
const UNSENT_STEMS: [&str; 4] = ["table.", "journal.", ".nfs", ".fuse_hidden"];

#[derive(Default)]
pub struct Inventory {
    pub made: Made,
    pub temporary: Temporary,
    /// Set if the job has a mirror, which needs all its files.
    pub sent: Option<Sent>,
}

/// The versions of files that the mirror has whole.
#[derive(Clone)]
pub struct Sent {
    pub store: Name,
    pub versions: Arc<Mutex<HashSet<Version>>>,
}

/// The files of one commit, for the mirror.
#[derive(Default)]
pub struct Stock {
    /// Each directory comes before its entries. Those of the store have relative names.
    pub items: Vec<Item>,
    pub gone: Vec<Name>,
}

pub struct Item {
    pub node: Node,
    /// Whether it is never rolled back.
    pub is_kept: bool,
    /// Of a file whose contents are not in the commit's pages. It is held unless it was sent.
    pub contents: Option<(Version, Option<Arc<Held>>)>,
}

impl Inventory {
    /// While the job is stopped, with the files in `open`.
    pub fn take(
        &mut self,
        journal: &Journal,
        open: &[Writing],
        feed: &mut Feed,
    ) -> (Belongings, Stock) {
        let nodes = self.advance(journal);
        let is_kept = |name: &Path| self.temporary.has(name) && !journal.keep.has(name);
        let temporary = nodes.iter().filter(|node| is_kept(&node.0.name)).collect();
        let temporary = self.temporary.keep(temporary, open, feed);
        let in_pages: HashSet<_> = temporary.iter().map(|kept| &kept.0.name).collect();
        let stock =
            self.stock(nodes.iter().filter(|node| !in_pages.contains(&node.0.name)), journal, open);
        (Belongings { temporary, made: self.made.clone() }, stock)
    }

    /// Once the job has ended: what it leaves.
    pub fn take_last(&mut self, journal: &Journal) -> Stock {
        let nodes = if self.sent.is_some() { self.advance(journal) } else { Vec::new() };
        self.stock(nodes.iter(), journal, &[])
    }

    fn advance(&mut self, journal: &Journal) -> Vec<(Node, Metadata)> {
        let is_wanted = |name: &Path| match &self.sent {
            Some(sent) => !name.starts_with(&sent.store),
            None => self.temporary.has(name),
        };
        self.made.advance(&journal.epoch, is_wanted)
    }

    fn stock<'a>(
        &self,
        nodes: impl Iterator<Item = &'a (Node, Metadata)>,
        journal: &Journal,
        open: &[Writing],
    ) -> Stock {
        let Some(sent) = &self.sent else { return Stock::default() };
        let mapped = open.iter().filter(|file| file.usage >= Usage::Mapped);
        let mapped: HashMap<_, _> = mapped.map(|file| (file.inode, file.usage)).collect();
        let (mut stock, mut files) = (Stock::default(), HashSet::new());
        for (node, found) in nodes {
            let (is_kept, usage) = (journal.keep.has(&node.name), mapped.get(&inode(found)));
            let changes = match usage {
                Some(_) => Changes::Unseen,
                None if is_kept => Changes::Stamped,
                None => Changes::Announced,
            };
            let has_contents = found.is_file() && (is_kept || usage != Some(&Usage::MappedWhole));
            let contents = has_contents.then(|| sent.hold(&node.name, found, changes));
            files.extend(has_contents.then(|| inode(found)));
            stock.items.push(Item { node: node.clone(), is_kept, contents });
        }
        files.extend(sent.store_entries().iter().map(|entry| inode(&entry.1)));
        held::forget_others(|file| files.contains(file));
        stock.gone =
            self.made.gone.iter().filter(|name| !journal.keep.has(name)).cloned().collect();
        stock
    }
}

impl Sent {
    /// Once a commit is durable: adds the store's own files to its `stock`.
    pub fn add_store(&self, stock: &mut Stock) {
        for (mut node, found) in self.store_entries() {
            let name = Name::from(node.name.strip_prefix(&self.store).expect("it is in the store"));
            // The copy of piped output can be large, and grows all the time.
            let changes =
                if name.as_os_str() == "files.1" { Changes::Appends } else { Changes::Stamped };
            let contents = found.is_file().then(|| self.hold(&node.name, &found, changes));
            node.name = name;
            stock.items.push(Item { node, is_kept: false, contents });
        }
    }

    fn hold(
        &self,
        name: &Name,
        found: &Metadata,
        changes: Changes,
    ) -> (Version, Option<Arc<Held>>) {
        held::hold((name, found), changes, &self.store, |version| {
            self.versions.lock().contains(&version)
        })
    }

    fn store_entries(&self) -> Vec<(Node, Metadata)> {
        let (mut entries, mut directories) = (Vec::new(), vec![self.store.clone()]);
        while let Some(directory) = directories.pop() {
            let all = fs::read_dir(&directory).into_iter().flatten().flatten();
            let wanted = all.filter(|entry| {
                directory != self.store || is_sent(&entry.file_name().to_string_lossy())
            });
            for (node, found) in wanted.filter_map(|entry| Node::look(&entry.path().into())) {
                directories.extend(found.is_dir().then(|| node.name.clone()));
                entries.push((node, found));
            }
        }
        entries
    }
}

fn is_sent(entry: &str) -> bool {
    !UNSENT.contains(&entry)
        && !entry.ends_with(".spare")
        && !UNSENT_STEMS.iter().any(|stem| entry.starts_with(stem))
}
