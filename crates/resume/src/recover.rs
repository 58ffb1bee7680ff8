//! Deals with the files of an unfinished run without resuming it.

use std::path::{Path, PathBuf};

use storage::directory::{self, Directory, Kind};

use crate::command::{self, Command};
use crate::control::presence::Presence;
use crate::error::{Error, Result};
use crate::files::aside::Aside;
use crate::files::manifest::Manifest;
use crate::files::patterns::Patterns;
use crate::files::rollback::{Rollback, Terms};
use crate::life::lifetime::Lifetime;
use crate::life::witness::Witness;
use crate::moves::Moves;
use crate::notice::say;
use crate::store::head::Phase;
use crate::store::history::History;
use crate::store::pages::{Pages, Space};
use crate::store::{STASH, Store};
use crate::tree::Image;

/// Verifies a store, and brings the files of an unfinished run back to its last commit, as a
/// resume would. The program and its inputs may have changed.
pub fn recover(path: &Path) -> Result<()> {
    recover_with(path, &[], &[])
}

/// Like [`recover`], with what [`Job::keep`](crate::Job::keep) and [`Job::accept`](crate::Job::accept) would say.
pub fn recover_with(path: &Path, keep: &[PathBuf], accept: &[PathBuf]) -> Result<()> {
    let store = open(path)?;
    let terms =
        Terms { keep: Patterns::new(keep), accept: Patterns::new(accept), ..Terms::default() };
    let mut witness = None;
    roll_back(&store, terms, |lifetime| {
        witness = Some(Witness::start(store.path(), lifetime.signs)?);
        Ok(())
    })?;
    witness.into_iter().for_each(|witness| witness.dismiss(true));
    Ok(())
}

/// Opens a store once nothing is left of its last run.
pub(crate) fn open(path: &Path) -> Result<Store> {
    Presence::require_none(path)?;
    let store = Store::open(Directory::open(path, Kind::Process)?)?;
    crate::predecessor::await_end(store.storage())?;
    Witness::await_earlier(store.path());
    Ok(store)
}

/// `begin` is called before the first change.
pub(crate) fn roll_back(
    store: &Store,
    mut terms: Terms,
    begin: impl FnOnce(&Lifetime) -> Result<()>,
) -> Result<()> {
    crate::inspect::verify_records(store)?;
    let head = store.head.get();
    if head.phase != Phase::Unfinished {
        return Ok(());
    }
    let (pages, directory) = (store.pages()?, locate(store, &mut terms)?);
    let lost = match pages.read(None, false, |_, _| Ok(())) {
        Err(error) => lost_memory(&pages)?.ok_or::<Error>(error)?,
        Ok(()) => Vec::new(),
    };
    let rollback = Rollback::plan(store, &manifest(store)?, &terms)?;
    rollback.verify(false)?;
    begin(&rollback.lifetime)?;
    rollback.carry_out(&directory)?.into_iter().for_each(say);
    if let Some(waiting) = head.waiting.filter(|waiting| waiting.patience.is_zero()) {
        say(format_args!("warning: some changes may be left, since {}", waiting.cause));
    }
    let place =
        |name: &_| Some(terms.locate(name)).filter(|name| !terms.keep.has(name) && name.exists());
    if head.commit.is_some() {
        let image = History::load(store)?.since_commit.reading(|| Image::load(&pages))?;
        image.write_back(&pages, place)?;
    }
    lost.iter().for_each(|page| say(format_args!("lost {page}")));
    let cause =
        "memory is lost, so the job cannot be resumed. Its files are back at its last commit";
    if lost.is_empty() { Ok(()) } else { Err(storage::Error::damaged(pages.path(), cause).into()) }
}

/// Names each lost page, if all are of the memory of processes, which the files can do without.
fn lost_memory(pages: &Pages) -> Result<Option<Vec<String>>> {
    let image = Image::load(pages)?;
    let describe = |key: u64| {
        let mut processes = image.processes.iter().zip(image.kin());
        let (process, kin) = processes.find(|it| it.0.pages.space.all().contains(&key))?;
        let (name, at) = (String::from_utf8_lossy(&process.threads[0].name), Space::offset(key));
        Some(format!("the page at {at:#x} of process {} ({})", kin.id, name.escape_debug()))
    };
    Ok(pages
        .lost()
        .into_iter()
        .map(describe)
        .collect::<Option<Vec<_>>>()
        .filter(|it| !it.is_empty()))
}

/// That of the last commit, with the places that the job last ran in.
pub(crate) fn manifest(store: &Store) -> Result<Manifest> {
    let load = |_| Manifest::load(&store.pages()?);
    let mut manifest = store.head.get().commit.map(load).transpose()?.unwrap_or_default();
    manifest.relocate(&History::load(store)?.since_commit);
    Ok(manifest)
}

/// Notes in `terms` where the files are, if the store was copied or moved with them. Returns the
/// job's directory.
fn locate(store: &Store, terms: &mut Terms) -> Result<PathBuf> {
    let (command, here) =
        (Command::load(store)?, store.path().canonicalize().unwrap_or(store.path().into()));
    let directory = command.directory.to_path_buf();
    let is_at_home =
        here.starts_with(&directory) || std::env::current_dir().is_ok_and(|own| own == directory);
    let old = match &command.store {
        Some(old) if **old == here => return Ok(directory),
        Some(old) => old,
        None if is_at_home || !directory.exists() => return Ok(directory),
        None => return Err(not_at_home(&here, &directory)),
    };
    let shared =
        old.iter().rev().zip(here.iter().rev()).take_while(|(old, new)| old == new).count();
    let mut tops = old.ancestors().zip(here.ancestors()).take(shared + 1);
    match tops.find(|(from, _)| directory.starts_with(from)) {
        // The store was moved without the files.
        _ if command::inodes(&here, &directory) == command.inodes => Ok(directory),
        Some((from, to)) => {
            terms.has_original = old.exists();
            terms.moved = Moves(vec![(from.into(), to.into())]);
            Ok(terms.locate(&command.directory).to_path_buf())
        }
        None if is_at_home => Ok(directory),
        None => Err(not_at_home(&here, &directory)),
    }
}

fn not_at_home(store: &Path, directory: &Path) -> Error {
    let (store, directory) = (store.display(), directory.display());
    Error::Refused(format!(
        "{store} may be a copy, and its job's files are in {directory}. To roll those back, give this command there"
    ))
}

/// Before a store is discarded: sets aside the old contents of files of which it has the only copy.
#[doc(hidden)]
pub fn rescue(path: &Path) -> Result<()> {
    if !directory::kind(path).is_ok_and(|kind| kind == Kind::Process) {
        return Ok(());
    }
    let mut aside = Aside::new(&std::path::absolute(path)?, &std::env::current_dir()?);
    let mut terms = Terms::default();
    let planned = open(path).and_then(|store| {
        if store.head.get().phase != Phase::Unfinished {
            return Ok(Ok(()));
        }
        let _ = locate(&store, &mut terms);
        Ok(Rollback::plan(&store, &Manifest::default(), &terms)?.rescue_old(&mut aside))
    });
    match planned {
        Ok(rescued) => rescued?,
        Err(Error::File(error)) if error.errno() == libc::EBUSY => return Err(error.into()),
        // A damaged store no longer tells what the removed files were called.
        Err(_) => {
            for kept in path.join(STASH).read_dir().into_iter().flatten().flatten() {
                aside.link(&kept.path(), &Path::new("removed").join(kept.file_name()))?;
            }
            aside.sync()?;
        }
    }
    aside.describe().into_iter().for_each(|place| say(format_args!("{OLD_CONTENTS} {place}")));
    Ok(())
}

pub(crate) const OLD_CONTENTS: &str =
    "what the unfinished run had removed or overwritten is kept in";
