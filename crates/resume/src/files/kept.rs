//! Files whose contents go into the store, because they will not outlast the run: those with no
//! name, and outputs that the shell empties when the command is given again.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use storage::PAGE;

use super::found::{Found, Inode};
use crate::error::{Context, Result};
use crate::store::feed::Feed;
use crate::store::pages::{Pages, Space};

/// Where a commit has the contents of a file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub space: Space,
    pub len: u64,
}

impl Contents {
    /// Writes them to `file`, from `start` on, where it must hold nothing yet.
    pub fn restore(self, pages: &Pages, file: &File, name: &Path, start: u64) -> Result<()> {
        file.set_len(start + self.len).on(name, "set the length")?;
        pages.read(Some(self.space), false, |keys, mut data| {
            for run in keys.chunk_by(|key, next| key + 1 == *next) {
                let bytes = data.split_off(..run.len() * PAGE).expect("each key has its page");
                let offset = Space::offset(run[0]);
                let bytes = &bytes[..bytes.len().min((self.len - offset) as usize)];
                file.write_all_at(bytes, start + offset).on(name, "write")?;
            }
            Ok(())
        })
    }
}

struct Held {
    /// Keeps the inode's number from going to another file.
    file: File,
    start: u64,
    contents: Contents,
    /// The store is known to hold the contents up to here.
    stored: u64,
    is_wanted: bool,
}

#[derive(Default)]
pub struct KeptFiles {
    files: HashMap<Inode, Held>,
    spaces: HashSet<Space>,
    /// No space before this one is free.
    first_free: u32,
}

impl KeptFiles {
    /// Takes on a file that has just been restored as `contents`.
    pub fn adopt(&mut self, found: &Found, start: u64, contents: Contents) -> Result<()> {
        let file = found.reader().on(&found.name, "read")?;
        let held = Held { file, start, contents, stored: contents.len, is_wanted: false };
        self.spaces.insert(contents.space);
        self.files.insert(found.inode(), held);
        Ok(())
    }

    pub fn inodes(&self) -> impl Iterator<Item = Inode> {
        self.files.keys().copied()
    }

    /// Puts the bytes of a file from `start` on into the commit that is being made.
    pub fn want(&mut self, found: &Found, start: u64) -> Result<Contents> {
        if !self.files.contains_key(&found.inode()) {
            let mut spaces = (Space::FIRST_FILE.0.max(self.first_free)..).map(Space);
            let space = spaces.find(|space| !self.spaces.contains(space)).expect("one is free");
            self.first_free = space.0;
            self.adopt(found, start, Contents { space, len: 0 })?;
        }
        let held = self.files.get_mut(&found.inode()).expect("just adopted");
        held.contents.len = found.metadata.len().saturating_sub(start);
        held.is_wanted = true;
        Ok(held.contents)
    }

    /// Feeds what may have changed in the wanted files, and lets go of the others.
    pub fn copy(&mut self, overwritten: &HashMap<Inode, u64>, feed: &mut Feed) -> Result<()> {
        self.files.retain(|_, held| std::mem::take(&mut held.is_wanted));
        (self.spaces, self.first_free) =
            (self.files.values().map(|held| held.contents.space).collect(), 0);
        for (inode, held) in &mut self.files {
            let Contents { space, len } = held.contents;
            let lowest = overwritten.get(inode).map_or(len, |at| at.saturating_sub(held.start));
            let from = if feed.everything { 0 } else { held.stored.min(lowest).min(len) };
            feed.keep(space.keys(0..len));
            feed.copy(&[space.keys(from..len)], |ranges, buffer| {
                let offset = ranges[0].start;
                let (data, padding) =
                    buffer.split_at_mut(buffer.len().min((len - offset) as usize));
                padding.fill(0);
                held.file.read_exact_at(data, held.start + offset)
            })?;
            held.stored = len;
        }
        Ok(())
    }
}
