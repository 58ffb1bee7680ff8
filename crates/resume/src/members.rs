//! Tells which processes the last commit of a store holds.

use std::path::Path;
use std::sync::Arc;

use storage::Disk;

use crate::error::Result;
use crate::ranges;
use crate::store::Store;
use crate::tree::Image;

/// A process of a job, as its last commit has it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Member {
    /// The id that the job knows it by.
    pub id: i32,
    /// That of its parent, unless that is outside the job or has ended.
    pub parent: Option<i32>,
    /// What `ps` would call it; `<defunct>` for one that has ended and has not been waited for.
    pub name: String,
    /// Its private memory, with the pages that it still shares with its parent.
    pub memory_bytes: u64,
    /// The part of that which the store holds for it alone.
    pub stored_bytes: u64,
}

/// The processes of the last commit, each followed by its descendants. The store may be in use.
pub fn members(path: &Path) -> Result<Vec<Member>> {
    let load = || {
        let store = Store::view(Arc::new(Disk::new(path)?))?;
        store.head.get().commit.map(|_| Image::load(&store.pages()?)).transpose()
    };
    // A running job can overwrite the commit while it is read.
    let Some(image) = (0..8).fold(load(), |last, _| last.or_else(|_| load()))? else {
        return Ok(Vec::new());
    };
    let describe = |(index, kin): (usize, crate::process::Kin)| {
        let live = image.processes.get(index);
        let (stored_bytes, inherited) =
            live.map_or((0, 0), |live| (live.pages.stored, ranges::total(&live.pages.inherited)));
        let name = live.map_or("<defunct>".into(), |live| {
            String::from_utf8_lossy(&live.threads[0].name).into()
        });
        Member {
            id: kin.id,
            parent: kin.parent,
            name,
            memory_bytes: stored_bytes.saturating_add(inherited),
            stored_bytes,
        }
    };
    let all: Vec<_> = image.kin().enumerate().map(describe).collect();
    let children = |parent| all.iter().rev().filter(move |member| member.parent == parent);
    let (mut ordered, mut pending) = (Vec::new(), Vec::from_iter(children(None)));
    while let Some(member) = pending.pop() {
        pending.extend(children(Some(member.id)));
        ordered.push(member.clone());
    }
    Ok(ordered)
}
