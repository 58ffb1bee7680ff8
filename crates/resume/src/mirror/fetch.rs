//! Brings a job back from its mirror, unless the store has something as new.
//!
//! 1. All is downloaded into the store and verified. Until then, nothing is changed.
//! 2. The store forgets its own run, and the files are put in place. What is in their way is set aside.
//! 3. The head names the mirror's commit. From here on, it is a resume like any other.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::index::Index;
use super::mark::{self, Catalog, Listing, Mark};
use super::pack::{self, PAGES, Pack};
use super::placing::Placing;
use crate::command::Command;
use crate::control;
use crate::error::{Context, Result};
use crate::files::aside::Aside;
use crate::files::manifest::{Entry, Manifest};
use crate::files::rollback::{Rollback, Terms};
use crate::life::witness::Witness;
use crate::medium::{Mirror, PARALLEL, damaged, in_parallel};
use crate::once::Ending;
use crate::relocation;
use crate::store::Store;
use crate::store::head::{Head, Phase};
use crate::store::history::History;
use crate::store::log::Position;
use crate::store::pages::{Pages, Prepared};

/// Fails unless the place can be reached, and is empty or a mirror.
pub fn probe(mirror: &dyn Mirror) -> Result<()> {
    Listing::of(mirror).map(drop)
}

/// Gives `store` what the mirror has of the job of `command`, if that is newer. A finished run
/// matters only for `once`. Returns what to tell the user.
pub fn catch_up(
    mirror: &dyn Mirror,
    store: &Store,
    (command, once): (&Command, bool),
    progress: &dyn Fn(u64, u64),
) -> Result<Vec<String>> {
    const ATTEMPTS: usize = 5;
    let mut attempts = 0;
    loop {
        let (listing, mark) = Mark::newest(mirror)?;
        mark.iter().try_for_each(|mark| mark.require_job(mirror, command))?;
        let own = own_time(store, command);
        let Some((mark, catalog)) =
            mark.as_ref().and_then(|mark| Some((mark, mark.catalog.as_ref()?)))
        else {
            let line = || {
                format!(
                    "the mirror {} holds no commit yet; starting from the beginning",
                    mirror.name()
                )
            };
            return Ok(Vec::from_iter(own.is_none().then(line)));
        };
        if own >= Some(catalog.time) || catalog.head.phase != Phase::Unfinished && !once {
            return Ok(Vec::new());
        }
        let staging = control::directory(store.path()).join("fetched");
        let downloaded = download(mirror, (catalog, &listing), store, &staging, progress);
        let installed =
            downloaded.map(|prepared| install(mark, catalog, prepared, (store, command), &staging));
        let _ = fs::remove_dir_all(&staging);
        attempts += 1;
        match installed {
            // A live writer has deleted what it no longer needs.
            Err(_) if attempts < ATTEMPTS && Listing::of(mirror)?.last() != listing.last() => {}
            installed => {
                let first = format!("fetched the job from the mirror {}", mirror.name());
                return Ok([first].into_iter().chain(installed??).collect());
            }
        }
    }
}

/// The time of what the store has. An unfinished run of another job must never be replaced.
fn own_time(store: &Store, command: &Command) -> Option<SystemTime> {
    let head = store.head.get();
    let is_same = Command::load(store).is_ok_and(|old| mark::difference(old, command).is_none());
    match head.phase {
        Phase::Unfinished if !is_same => {
            Some(SystemTime::now() + std::time::Duration::from_secs(1 << 30))
        }
        Phase::Unfinished => head.commit.map(|commit| commit.time),
        Phase::Finished { .. } if is_same => Some(Ending::load(store, head.result?)?.time),
        _ => None,
    }
}

/// Puts the pages into free slots of the store, and each other stream into a file in `staging`.
fn download(
    mirror: &dyn Mirror,
    (catalog, listing): (&Catalog, &Listing),
    store: &Store,
    staging: &Path,
    progress: &dyn Fn(u64, u64),
) -> Result<Prepared> {
    let bad =
        |object: &str| damaged(mirror, format_args!("{object} is missing or fails its checksum"));
    let (index, lost) = Index::load(mirror, catalog, listing)?;
    lost.first().map_or(Ok(()), |object| Err(bad(object)))?;
    if catalog.streams.iter().any(|(&number, stream)| index.describe(number) != *stream) {
        return Err(damaged(mirror, "its packs do not add up to its commit"));
    }
    let _ = fs::remove_dir_all(staging);
    DirBuilder::new().recursive(true).mode(0o700).create(staging).on(staging, "create")?;
    let (mut pages, mut done) = (store.pages()?, 0);
    let total = catalog.packs.iter().fold(0, |sum: u64, label| sum.saturating_add(label.len));
    let mut all = || {
        for labels in catalog.packs.chunks(PARALLEL) {
            for (label, pack) in labels
                .iter()
                .zip(in_parallel(labels.iter().collect(), |label| Pack::get(mirror, label)))
            {
                let pack = pack?.ok_or_else(|| bad(&pack::name(label.number)))?;
                unpack(&pack, |block| index.counts(label.number, block), &mut pages, staging)?;
                done += label.len;
                progress(done.min(total - 1), total);
            }
        }
        Ok(pages.prepare(index.describe(PAGES).numbers)?)
    };
    let prepared: Result<_> = all();
    prepared.inspect_err(|_| pages.abandon())
}

fn unpack(
    pack: &Pack,
    counts: impl Fn(&pack::Block) -> bool,
    pages: &mut Pages,
    staging: &Path,
) -> Result<()> {
    let (mut keys, mut data, mut open) = (Vec::new(), Vec::new(), None::<(u64, File)>);
    let written: io::Result<()> = pack.each(|block, bytes| {
        if block.stream == PAGES && counts(block) {
            keys.push(block.number);
            data.extend_from_slice(bytes);
        } else if block.len > 0 && counts(block) {
            if open.as_ref().is_none_or(|open| open.0 != block.stream) {
                let mut options = File::options();
                let file = options
                    .write(true)
                    .create(true)
                    .mode(0o600)
                    .open(staged(staging, block.stream))?;
                open = Some((block.stream, file));
            }
            let offset = block.number.saturating_mul(bytes.len() as u64);
            open.iter()
                .try_for_each(|open| open.1.write_all_at(&bytes[..block.len as usize], offset))?;
        }
        Ok(())
    });
    written.on(staging, "write")?;
    Ok(pages.stage(&keys, &mut data)?)
}

fn staged(staging: &Path, stream: u64) -> PathBuf {
    staging.join(stream.to_string())
}

fn install(
    mark: &Mark,
    catalog: &Catalog,
    prepared: Prepared,
    (store, command): (&Store, &Command),
    staging: &Path,
) -> Result<Vec<String>> {
    let mut aside = Aside::new(store.path(), &command.directory);
    if store.head.get().phase == Phase::Unfinished {
        Rollback::plan(store, &Manifest::default(), &Terms::default())?.rescue_old(&mut aside)?;
    }
    store.head.update(|head| (head.phase, head.commit) = (Phase::Unused, None))?;
    store.forget_journal()?;
    History::forget(store)?;
    let mut head = Head {
        journal: Position::fresh(),
        still_to_undo: None,
        gap: None,
        waiting: None,
        ..catalog.head.clone()
    };
    head.commit.iter_mut().for_each(|commit| commit.table = prepared.table);

    let old: Command =
        postcard::from_bytes(&mark.command).expect("it was checked when it was read");
    let pages =
        head.commit.map(|commit| Pages::open(store.storage(), storage::Access::Read, Some(commit)));
    let mut inputs = pages.map(|pages| Manifest::load(&pages?)).transpose()?.unwrap_or_default();
    inputs.entries.retain(|_, entry| matches!(entry, Entry::Input { .. }));
    let moves = relocation::with_temporary(
        relocation::of_directory(&old.directory, &command.directory, &inputs),
        &old,
        command,
    );

    // So the resume takes the files for the job's own, and sets none of them aside.
    let mut witness = Witness::start(store.path(), None)?;
    witness.job_runs(None);
    let is_finished = head.phase != Phase::Unfinished;
    let mut placing = Placing { aside, first_names: HashMap::new(), placed: Vec::new() };
    // Outside its directory, a name that the job had freed may well be someone else's by now.
    let gone = catalog.gone.iter().map(|name| moves.apply(name));
    for name in gone.filter(|name| !is_finished && name.starts_with(&command.directory)) {
        placing.take_away(&name)?;
    }
    for entry in &catalog.entries {
        let (mut node, is_own) = (entry.node.clone(), entry.node.name.is_relative());
        node.name =
            if is_own { store.path().join(&node.name).into() } else { moves.apply(&node.name) };
        let yields = !is_own && (entry.is_kept || is_finished);
        placing.place(node, entry.stream.map(|stream| staged(staging, stream)), is_own, yields)?;
    }
    let set_aside = placing.finish()?;
    witness.dismiss(true);
    History::load_for(store, &head)?.add(store, &head, &moves, command.home())?;
    if let Some(mut ending) = head.result.and_then(|checksum| Ending::load(store, checksum)) {
        ending.manifest.relocate(&moves);
        head.result = Some(ending.save(store, true)?);
    }
    store.head.update(|own| *own = Head { sequence: own.sequence, ..head })?;
    let moved = moves
        .0
        .iter()
        .map(|(from, to)| format!("{} takes the place of {}", to.display(), from.display()));
    Ok(moved
        .chain(
            set_aside
                .map(|place| format!("what was in the way of its files is set aside in {place}")),
        )
        .collect())
}
