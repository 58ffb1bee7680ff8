//! Copying a tree of real files into a simulator, and out again.

use std::collections::HashMap;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::Simulator;
use super::content::{Change, Content};
use super::state::{Inode, Link, Names, State, TOP};
use crate::file::next_data;
use crate::ranges::pieces;
use crate::{Error, PAGE, Result};

/// The simulator's inodes by the numbers of the real ones. Each real one is held open, so that its
/// number goes to no other.
#[derive(Default)]
pub(super) struct Known(HashMap<u64, (usize, fs::File)>);

impl Known {
    pub fn index(&self, real: &Metadata) -> Option<usize> {
        self.0.get(&real.ino()).map(|(index, _)| *index)
    }

    pub fn insert(&mut self, path: &Path, index: usize) -> io::Result<()> {
        let file = fs::File::open(path)?;
        self.0.insert(file.metadata()?.ino(), (index, file));
        Ok(())
    }

    /// Gives `state` the names under `top`, and the bytes of each file that is new or has another
    /// length, all as changes that are not yet synced.
    pub fn absorb(&mut self, top: &Path, state: &mut State) -> io::Result<()> {
        let mut names = Names::new();
        self.scan(top, TOP, state, &mut names)?;
        let differing = |these: &Names, those: &Names| -> Vec<_> {
            let differing = these.iter().filter(|(place, inode)| those.get(place) != Some(inode));
            differing.map(|(place, &inode)| (place.clone(), inode)).collect()
        };
        let mut gone = differing(&state.names, &names);
        for (to, inode) in differing(&names, &state.names) {
            let from = gone.iter().position(|(_, old)| *old == inode).map(|at| gone.remove(at).0);
            gone.retain(|(place, _)| *place != to);
            state.link(Link { inode, from, to: Some(to) });
        }
        for (from, inode) in gone {
            state.link(Link { inode, from: Some(from), to: None });
        }
        Ok(())
    }

    fn scan(
        &mut self,
        path: &Path,
        directory: usize,
        state: &mut State,
        names: &mut Names,
    ) -> io::Result<()> {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let real = entry.metadata()?;
            if !real.is_file() && !real.is_dir() {
                continue;
            }
            if self.index(&real).is_none() {
                self.insert(&entry.path(), state.new_inode())?;
            }
            let (index, file) = &self.0[&real.ino()];
            names.insert((directory, entry.file_name().display().to_string()), *index);
            let inode = &mut state.inodes[*index];
            inode.mode = Some(real.mode());
            if real.is_dir() {
                self.scan(&entry.path(), *index, state, names)?;
            } else if real.len() != inode.visible.len {
                absorb_bytes(file, real.len(), inode)?;
            }
        }
        Ok(())
    }
}

fn absorb_bytes(file: &fs::File, len: u64, inode: &mut Inode) -> io::Result<()> {
    let mut offset = 0;
    while let Some(data) = next_data(file, offset)? {
        offset = data.end;
        for piece in pieces(data, 16 * PAGE as u64) {
            let mut real = vec![0; (piece.end - piece.start) as usize];
            let mut simulated = real.clone();
            file.read_exact_at(&mut real, piece.start)?;
            inode.visible.read(piece.start, &mut simulated);
            if real != simulated {
                inode.apply(Change::Write(piece.start, real.into()));
            }
        }
    }
    inode.apply(Change::SetLen(len));
    Ok(())
}

/// Writes a simulated directory to `path`, and notes where each inode went.
pub(super) fn save(
    state: &State,
    directory: usize,
    path: &Path,
    saved: &mut HashMap<usize, PathBuf>,
) -> io::Result<()> {
    fs::create_dir_all(path)?;
    for (name, index) in state.entries(directory) {
        let (path, Inode { visible, mode, .. }) = (path.join(name), &state.inodes[index]);
        let is_directory = mode.is_some_and(|mode| mode & libc::S_IFMT == libc::S_IFDIR);
        if is_directory {
            save(state, index, &path, saved)?;
        } else if let Some(first) = saved.get(&index) {
            fs::hard_link(first, &path)?;
        } else {
            save_bytes(visible, &path)?;
        }
        mode.iter()
            .try_for_each(|&mode| fs::set_permissions(&path, Permissions::from_mode(mode)))?;
        saved.insert(index, path);
    }
    Ok(())
}

fn save_bytes(content: &Content, path: &Path) -> io::Result<()> {
    let mut options = fs::File::options();
    options.write(true).create(true).truncate(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    let file = options.open(path)?;
    for (block, bytes) in &content.blocks {
        file.write_all_at(&bytes[..], block * PAGE as u64)?;
    }
    file.set_len(content.len)
}

impl Simulator {
    /// A copy of the files and directories under `path`, all taken as durable. A missing directory
    /// is empty.
    pub fn load(path: &Path) -> Result<Self> {
        let mut state = Self::new().state().clone();
        if path.exists() {
            Known::default().absorb(path, &mut state).map_err(Error::io(path, "copy the files"))?;
        }
        Ok(Self::holding(state.all_synced()))
    }

    /// Writes the files into a real directory, which is made if need be. Other files there stay.
    pub fn save(&self, path: &Path) -> Result<()> {
        save(&self.state(), TOP, path, &mut HashMap::new()).map_err(Error::io(path, "write files"))
    }
}
