//! Works out where a job's files have gone, when its command is given in another directory.
//!
//! | Compared with the last run | The job |
//! |---|---|
//! | The directory differs, and the store has come along or the old directory is gone | has moved there |
//! | Directories above the two have the same names, and seem to be copies | has moved with those |
//! | `TMPDIR` differs, and the old one is gone | has its temporary files in the new one |

use std::fs;
use std::path::{Path, PathBuf};

use crate::command::Command;
use crate::files::manifest::{Entry, Manifest};
use crate::moves::Moves;
use crate::name::Name;

/// The moves from the `old` run, which has the files in `manifest`, to the `new` one.
pub fn find(old: &Command, new: &Command, manifest: impl FnOnce() -> Manifest) -> Moves {
    let has_moved = has_moved(old, &new.directory, new.store.as_deref().unwrap_or(&new.directory));
    let moves = has_moved.then(|| of_directory(&old.directory, &new.directory, &manifest()));
    with_temporary(moves.unwrap_or_default(), old, new)
}

/// Whether the `old` run belongs in `directory`, now that its store is at `store`.
pub fn has_moved(old: &Command, directory: &Path, store: &Path) -> bool {
    let has_come_along = match &old.store {
        Some(was) => **was != *store && way(&old.directory, was) == way(directory, store),
        None => store.starts_with(directory),
    };
    *old.directory != *directory && (has_come_along || !old.directory.exists())
}

/// The move of a working directory, and of as much above it as has come along.
pub fn of_directory(old: &Path, new: &Path, manifest: &Manifest) -> Moves {
    let mut top = (old, new);
    while let (Some(from), Some(to)) = (top.0.parent(), top.1.parent())
        && top.0.file_name() == top.1.file_name()
        && from.parent().is_some()
    {
        let files = manifest.entries.iter().filter(|(name, entry)| {
            matches!(entry, Entry::Input { .. } | Entry::Output(_)) && !name.starts_with(top.0)
        });
        let (here, missing): (Vec<_>, Vec<_>) =
            files.filter_map(|(name, _)| name.moved(from, to)).partition(|name| name.exists());
        let is_copied = || match fs::read_dir(from) {
            Ok(entries) => {
                entries.flatten().all(|it| to.join(it.file_name()).symlink_metadata().is_ok())
            }
            Err(_) => !from.exists(),
        };
        if here.len() <= missing.len() && !(missing.is_empty() && is_copied()) {
            break;
        }
        top = (from, to);
    }
    Moves(Vec::from_iter((old != new).then(|| (top.0.into(), top.1.into()))))
}

/// Adds the move of `TMPDIR`, which batch systems make anew for each run.
pub fn with_temporary(mut moves: Moves, old: &Command, new: &Command) -> Moves {
    if let (Some(was), Some(now)) = (&old.temporary, &new.temporary)
        && moves.apply(was) == *was
        && !was.exists()
        && !old.directory.starts_with(was)
        && !new.directory.starts_with(now)
    {
        moves.0.push((was.clone(), now.clone()));
    }
    moves
}

/// The temporary directories, whose files a copy of the `old` job may take over from the original.
pub fn shared(old: &Command) -> Vec<Name> {
    let all = crate::files::temporary::roots(old.temporary.as_ref());
    all.into_iter().filter(|root| !old.directory.starts_with(root)).collect()
}

/// How many steps lead up from `directory` towards `store`, and which then lead down.
fn way(directory: &Path, store: &Path) -> (usize, PathBuf) {
    let shared = directory.iter().zip(store).take_while(|(one, other)| one == other).count();
    (directory.iter().count() - shared, store.iter().skip(shared).collect())
}
