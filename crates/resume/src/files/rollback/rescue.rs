//! Sets aside what would otherwise be lost: by a rollback, or by doing without one.

use std::io;
use std::os::unix::fs::FileExt;

use super::Rollback;
use super::forecast::{Effect, Node};
use crate::error::Result;
use crate::files::aside::Aside;
use crate::files::found::inode;
use crate::life::lifetime::Author;

/// Of a larger file that is changed in place, only the parts that change are set aside.
const LARGE: u64 = 16 << 20;
const PIECE: u64 = 4 << 20;

impl Rollback<'_> {
    /// Before the rollback: keeps all that it displaces and that may not be the job's own.
    pub(super) fn rescue_present(&self, aside: &mut Aside) -> Result<()> {
        for effect in self.forecast.effects.values() {
            let Effect { path, metadata, .. } = effect;
            let author = self.author(effect);
            // The job's appends are not seen, so those of others at the same time look the same.
            let is_own = author == Author::Job && !effect.is_appended;
            if is_own || !metadata.is_file() && !metadata.is_symlink() {
                continue;
            }
            let is_small = metadata.len() <= LARGE || effect.is_mapped;
            let is_accepted = self.terms.accept.has(path) || self.terms.accept.has(&effect.name);
            let name = if path.starts_with(self.store.path()) { &*effect.name } else { path };
            match (
                effect.is_rewritten() && author != Author::Job,
                effect.cut(),
                effect.lost_names.first(),
            ) {
                _ if metadata.len() == 0 => {}
                (true, ..) if is_small || is_accepted => aside.tail(path, name, 0)?,
                (true, cut, _) => {
                    let parts = effect.patches.iter().map(|patch| patch.1.clone());
                    aside.parts(path, parts.chain(cut.map(|cut| cut..metadata.len())))?;
                }
                (false, Some(_), _) if is_accepted => aside.tail(path, name, 0)?,
                (false, Some(cut), None) => aside.tail(path, name, cut)?,
                (false, Some(_), Some(_)) => aside.tail(path, name, 0)?,
                (false, None, Some(lost)) if effect.is_rewritten() => aside.tail(lost, name, 0)?,
                (false, None, Some(lost)) => aside.link(lost, name)?,
                (false, None, None) => {}
            }
        }
        self.rescue_unplaced(aside)?;
        aside.sync()
    }

    /// Instead of the rollback: keeps the old contents of which the store has the only copy.
    pub fn rescue_old(&self, aside: &mut Aside) -> Result<()> {
        let is_patched = |effect: &&Effect| !effect.patches.is_empty() && effect.metadata.is_file();
        for effect in self.forecast.effects.values().filter(is_patched) {
            let len = effect.sample.map_or(effect.metadata.len(), |sample| sample.size);
            let mut parts: Vec<_> = effect.patches.iter().map(|patch| patch.1.clone()).collect();
            let saved: u64 = parts.iter().map(|part| part.end - part.start).sum();
            let is_whole = len <= LARGE.max(saved.saturating_mul(2))
                || effect.path.starts_with(self.store.path());
            if is_whole {
                parts = std::iter::once(0..len).collect();
            }
            aside.make(&effect.name, if is_whole { "" } else { ".parts" }, |copy| {
                for part in parts {
                    for start in part.clone().step_by(PIECE as usize) {
                        let mut block = vec![0; PIECE.min(part.end - start) as usize];
                        let read =
                            self.read_restored(&effect.path, Some(effect), start, &mut block);
                        read.map_err(io::Error::other)?;
                        if block.iter().any(|&byte| byte != 0) {
                            copy.write_all_at(&block, start)?;
                        }
                    }
                }
                copy.set_len(len)
            })?;
        }
        for (name, node) in self.forecast.restored() {
            if let Node::Present(path, metadata) = node
                && path.starts_with(self.store.path())
                && self.forecast.effects.get(&inode(metadata)).filter(is_patched).is_none()
            {
                aside.link(path, name)?;
            }
        }
        self.rescue_unplaced(aside)?;
        aside.sync()
    }

    /// Keeps the old bytes of files that someone has removed since, which no rollback can put back.
    fn rescue_unplaced(&self, aside: &mut Aside) -> Result<()> {
        self.forecast.unplaced.iter().try_for_each(|(name, parts)| {
            aside.make(name, ".parts", |copy| {
                parts.iter().try_for_each(|&(at, offset)| {
                    copy.write_all_at(&self.bytes(at).map_err(io::Error::other)?, offset)
                })
            })
        })
    }
}
