//! Finds the store of a job that names none.
//!
//! Its name is the command line's, with a suffix for the job's labels and one for its redirections.
//! If there is no unfinished run there, one other store will do:
//!
//! | It holds | If |
//! |---|---|
//! | a run of version 1, which knew only the command line | all that it tells of the job is the same |
//! | an unfinished run | the only difference is a pipe or terminal in the place of a file |
//! | a run that has moved here | its arguments differ only by the name of its directory |

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use storage::{Disk, directory};

use crate::command::Command;
use crate::files::manifest::Manifest;
use crate::identity::Identity;
use crate::notice::say;
use crate::relocation;
use crate::store::Store;
use crate::store::head::{Head, Phase};
use crate::streams::Saved;

/// An array may have thousands of stores side by side. Only so many are looked at for a notice.
const MOST_NEIGHBOURS: usize = 64;

/// The store for `identity`, given the one that its command line alone would get.
pub fn store_for(base: &Path, identity: &Identity) -> PathBuf {
    let ([labels, files], stem) = (identity.suffixes(), base.file_name().unwrap_or_default());
    let named = |suffix: &str| base.with_file_name([stem, suffix.as_ref()].join("".as_ref()));
    let own = named(&format!("{labels}{files}"));
    let holds = look(&own);
    if holds
        .as_ref()
        .is_some_and(|(head, _)| head.phase == Phase::Unfinished && head.command_version > 1)
        || holds.is_none() && own.join("state.command").exists()
    {
        return own;
    }
    let entries = fs::read_dir(base.parent().unwrap_or(base)).into_iter().flatten().flatten();
    let suffix_of = |name: std::ffi::OsString| {
        String::from_utf8(name.as_encoded_bytes().strip_prefix(stem.as_encoded_bytes())?.into())
            .ok()
    };
    let (near, far): (Vec<_>, Vec<_>) =
        entries.filter_map(|entry| suffix_of(entry.file_name())).partition(|suffix| {
            suffix.is_empty()
                || suffix.strip_prefix(&labels).is_some_and(|rest| !rest.contains("-k"))
        });
    let paths = near.iter().chain(far.iter().take(MOST_NEIGHBOURS)).map(|suffix| named(suffix));
    let others: Vec<_> = paths.filter_map(|path| Some((look(&path)?, path))).collect();
    let mut fitting = others.iter().filter(|((head, old), path)| {
        fits(head, old, identity, holds.is_some() && *path != own, path)
    });
    if let (Some((_, path)), None) = (fitting.next(), fitting.next()) {
        return path.clone();
    }
    let unfinished = |other: &&((Head, Command), PathBuf)| {
        other.0.0.phase == Phase::Unfinished && other.1 != own
    };
    if let Some(((_, old), path)) = others.iter().find(unfinished) {
        let (difference, path) =
            (old.identity.difference(identity).unwrap_or_default(), path.display());
        say(format_args!(
            "this is a job of its own: {path} holds an unfinished run of the same command line {difference}. \
            To continue that one, give its command again as it was"
        ));
    }
    // A run of version 1 with other redirections has the name that this job would get.
    let is_taken =
        others.iter().any(|((head, _), path)| *path == own && head.phase == Phase::Unfinished);
    if is_taken || named("-r0").exists() && own == base { named("-r0") } else { own }
}

/// The store of a job with these `words` that was moved here, if its `own` is named after other words.
pub fn moved_store(base: &Path, own: &Path, words: &[OsString]) -> Option<PathBuf> {
    const HASH: usize = 16;
    let directory = std::env::current_dir().ok()?;
    let top = directory.iter().take(2).collect::<PathBuf>();
    if own.exists()
        || !words
            .iter()
            .skip(1)
            .any(|word| word.to_string_lossy().contains(&*top.to_string_lossy()))
    {
        return None;
    }
    let (name, stem) = (own.file_name()?.as_encoded_bytes(), base.file_name()?.len());
    let (program, suffix) = (&name[..stem.checked_sub(HASH)?], name.get(stem..)?);
    let is_alike = |other: &[u8]| {
        other.len() == name.len() && other.starts_with(program) && other.ends_with(suffix)
    };
    let entries = fs::read_dir(base.parent()?).ok()?.flatten();
    let mut at_home = 0;
    for path in entries
        .filter(|entry| is_alike(entry.file_name().as_encoded_bytes()))
        .map(|entry| entry.path())
    {
        let Some((_, mut old)) = look(&path) else { continue };
        if relocation::has_moved(&old, &directory, &path.canonicalize().ok()?) {
            old.relocate(&relocation::of_directory(
                &old.directory,
                &directory,
                &Manifest::default(),
            ));
        }
        at_home += usize::from(old.moves.is_empty());
        if !old.moves.is_empty() && old.has_arguments(words) {
            return Some(path);
        } else if at_home > MOST_NEIGHBOURS {
            break;
        }
    }
    None
}

fn look(path: &Path) -> Option<(Head, Command)> {
    let store = Store::view(Arc::new(Disk::new(path).ok()?)).ok()?;
    Some((store.head.get(), Command::load(&store).ok()?))
}

/// The table at the top. `has_own` tells whether the job has run in another store before.
fn fits(head: &Head, old: &Command, new: &Identity, has_own: bool, path: &Path) -> bool {
    let is_unfinished = head.phase == Phase::Unfinished;
    let was_piped = |fd: usize| {
        let is_pipe = |saved: &Saved| {
            matches!(saved, Saved::Piped(_) | Saved::Copied(_) | Saved::Plain { is_uncopied: true })
        };
        old.streams.iter().any(|(number, saved)| *number == fd as i32 && is_pipe(saved))
    };
    let is_alike = |fd: usize| match (&old.identity.files[fd], &new.files[fd]) {
        (old, new) if old == new => true,
        // Version 1 knew a small input only by its contents, and could not tell a batch system's log.
        (None, Some(_)) if fd == 0 && head.command_version == 1 => old.has_same_input(),
        (Some(_), None) if head.command_version == 1 => fd == 1,
        (Some(_), None) => is_unfinished && fd == 1,
        (None, Some(_)) => is_unfinished && was_piped(fd),
        _ => false,
    };
    let has_labels = old.environment.is_none() || old.identity.other_label(new).is_none();
    (is_unfinished || head.command_version == 1 && !has_own)
        && has_labels
        && (0..2).all(is_alike)
        && (old.identity.difference(new).is_none() || stops_soon(path))
}

/// Whether no run has the store, or only one that has just been killed.
fn stops_soon(store: &Path) -> bool {
    let is_running = || directory::is_running(store).unwrap_or(true);
    (0..100).any(|_| {
        let is_free = !is_running();
        std::thread::sleep(std::time::Duration::from_millis(if is_free { 0 } else { 10 }));
        is_free
    })
}
