//! Keeps in each commit what the job has in `TMPDIR`, `/tmp` and `/dev/shm`, and brings it back
//! after a boot or a batch system has wiped those.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use storage::PAGE;

use super::fingerprint::Stamp;
use super::found::{Inode, despite_mode, inode};
use super::kept::Contents;
use super::made::{Kind, Made, Node};
use super::manifest::{Usage, file_time};
use super::writing::Writing;
use crate::error::{Context, Result};
use crate::name::Name;
use crate::store::feed::Feed;
use crate::store::pages::{Pages, Space};

/// The most that a commit holds. The smallest files come first.
const MOST_BYTES: u64 = 256 << 20;
/// The spaces from here on are for these files.
const FIRST_SPACE: u32 = 1 << 18;
/// A file that has changed more lately than this may change again and keep its times.
const TICK: Duration = Duration::from_millis(20);

/// What a commit knows of the files that the job has made.
#[derive(Default, Serialize, Deserialize)]
pub struct Belongings {
    pub made: Made,
    pub temporary: Vec<Kept>,
}

/// A temporary entry, and its contents if it is a file.
#[derive(Serialize, Deserialize)]
pub struct Kept(pub Node, Option<Contents>);

#[derive(Default)]
pub struct Temporary {
    roots: Vec<Name>,
    /// The job's directory and its store, which are not temporary wherever they are.
    homes: [Name; 2],
    /// The space of each file in the store, and its stamp if an equal one means equal contents.
    stored: HashMap<Inode, (Space, Option<Stamp>)>,
}

/// The temporary directories of a job with this `TMPDIR`.
pub fn roots(own: Option<&Name>) -> Vec<Name> {
    let common =
        ["/tmp", "/dev/shm"].into_iter().filter_map(|root| Path::new(root).canonicalize().ok());
    common.map(Name::from).chain(own.cloned()).collect()
}

impl Temporary {
    pub fn new(own: Option<&Name>, homes: [Name; 2]) -> Self {
        Self { roots: roots(own), homes, stored: HashMap::new() }
    }

    pub fn has(&self, name: &Path) -> bool {
        let depth = |tops: &[Name]| {
            tops.iter().filter(|top| name.starts_with(top)).map(|top| top.as_os_str().len()).max()
        };
        depth(&self.roots) > depth(&self.homes)
    }

    /// While the job is stopped, with the files in `open`: puts temporary `nodes` into the commit.
    pub fn keep(
        &mut self,
        mut nodes: Vec<&(Node, Metadata)>,
        open: &[Writing],
        feed: &mut Feed,
    ) -> Vec<Kept> {
        let mapped = open.iter().filter(|file| file.usage >= Usage::Mapped);
        let mapped: HashMap<_, _> = mapped.map(|file| (file.inode, file.usage)).collect();
        // The commit holds those as memory.
        nodes.retain(|node| mapped.get(&inode(&node.1)) != Some(&Usage::MappedWhole));
        nodes.sort_by_key(|node| (node.1.is_file(), node.1.len()));
        let (before, settled) =
            (std::mem::take(&mut self.stored), file_time(SystemTime::now() - TICK));
        let taken: HashSet<_> = before.values().map(|stored| stored.0).collect();
        let mut spaces = (FIRST_SPACE..).map(Space).filter(|space| !taken.contains(space));
        let (mut kept, mut room) = (Vec::new(), MOST_BYTES);
        for (node, found) in nodes {
            let (Kind::File(len), file, stamp) = (&node.kind, inode(found), Stamp::from(found))
            else {
                kept.push(Kept(node.clone(), None));
                continue;
            };
            // A further name of the same file.
            if let Some(&(space, _)) = self.stored.get(&file) {
                kept.push(Kept(node.clone(), Some(Contents { space, len: *len })));
                continue;
            }
            let Some(left) = room.checked_sub(len.max(&1).next_multiple_of(PAGE as u64)) else {
                break;
            };
            let (space, then) = before
                .get(&file)
                .copied()
                .unwrap_or_else(|| (spaces.next().expect("one is free"), None));
            let (contents, is_mapped) = (Contents { space, len: *len }, mapped.contains_key(&file));
            let is_stored = then == Some(stamp) && !is_mapped && !feed.everything;
            if is_stored || copy(&node.name, contents, feed) {
                feed.keep(space.keys(0..*len));
                self.stored.insert(
                    file,
                    (space, (stamp.changed < settled && !is_mapped).then_some(stamp)),
                );
                kept.push(Kept(node.clone(), Some(contents)));
                room = left;
            }
        }
        kept.sort_by(|one, other| one.0.name.cmp(&other.0.name));
        kept
    }
}

/// Returns whether the file could be read.
fn copy(name: &Name, Contents { space, len }: Contents, feed: &mut Feed) -> bool {
    let Ok(file) = despite_mode(name, || File::open(name)) else { return false };
    let copied = feed.copy(&[space.keys(0..len)], |ranges, mut buffer| {
        let mut offset = ranges[0].start;
        while let count @ 1.. = file.read_at(buffer, offset)? {
            (offset, buffer) = (offset + count as u64, &mut buffer[count..]);
        }
        buffer.fill(0);
        Ok(())
    });
    copied.is_ok()
}

impl Belongings {
    pub fn is_sound(&self, pages: &Pages) -> bool {
        self.temporary.iter().all(|Kept(node, contents)| {
            node.name.is_absolute() && contents.is_none_or(|kept| pages.holds(kept.space, kept.len))
        })
    }
}

/// Makes the `lost` entries again. They need no sync: the commit has them.
pub fn restore(lost: &[&Kept], pages: &Pages) -> Result<()> {
    let mut first_names = HashMap::new();
    for Kept(node, contents) in lost {
        let name = &node.name;
        let file = node.create().on(name, "bring back")?;
        let (Some(file), Some(contents)) = (file, contents) else { continue };
        match first_names.insert(contents.space, name) {
            Some(first) => std::fs::remove_file(name)
                .and_then(|()| std::fs::hard_link(first, name))
                .on(name, "link")?,
            None => contents.restore(pages, &file, name, 0)?,
        }
    }
    lost.iter().rev().try_for_each(|Kept(node, _)| node.finish().on(&node.name, "bring back"))
}
