//! Works out the records that a power cut may have taken from the bursts that were open.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::Path;

use crate::files::found::birth;
use crate::files::record::{Burst, Record, Remains};
use crate::files::shelf;
use crate::life::lifetime::Lifetime;
use crate::life::signs;
use crate::name::Name;
use crate::store::STASH;

/// A burst lasts a second, and its last call may take some time.
const LONGEST: signs::Moment = 10 * signs::SECOND;

/// What may have followed the `known` records, oldest first. That a file was created is a guess:
/// someone else may have made it, in the same directory and the same second.
pub fn records(store: &Path, known: &[&Record], lifetime: &Lifetime) -> Vec<Record> {
    let open = known.rsplit(|record| matches!(record, Record::Settled)).next().unwrap_or_default();
    let (mut bursts, mut recorded) = (HashMap::new(), HashSet::new());
    for record in open {
        match record {
            Record::Burst(burst) => drop(bursts.insert(burst.number, burst)),
            Record::Created(name) | Record::Shelved(_, name) => drop(recorded.insert(&**name)),
            _ => {}
        }
    }
    let boot = signs::this_boot();
    bursts.retain(|_, burst| burst.boot != boot);
    if bursts.is_empty() {
        return Vec::new();
    }
    let mut shelved = BTreeMap::new();
    for entry in fs::read_dir(store.join(STASH)).into_iter().flatten().flatten() {
        let kept = Path::new(STASH).join(entry.file_name());
        if let Some((count, number, name)) = shelf::parse(&kept)
            && let Some(burst) = bursts.get(&number).filter(|_| !recorded.contains(&*kept))
        {
            let path = burst.directory.join(name).into();
            shelved.insert(count, Record::Shelved(path, kept.into()));
        }
    }
    let directories: BTreeMap<_, _> = bursts.values().map(|b| (&b.directory, b.mode)).collect();
    // Where a recorded file has taken the place of a parent, nothing earlier is lost.
    let is_replaced =
        |above: &Path| recorded.contains(above) && above.exists() && !is_directory(above);
    let gone = directories.iter().rev().filter(|(directory, _)| {
        !is_directory(directory) && !directory.ancestors().skip(1).any(is_replaced)
    });
    let gone =
        gone.map(|(&name, &mode)| Record::Removed(name.clone(), Remains::Directory { mode }));
    let mut new = BTreeSet::new();
    bursts.values().for_each(|burst| find_new(burst, lifetime, &mut new));
    // A directory with a burst of its own is older than that, and so is its record.
    new.retain(|name| {
        let has_burst = directories.contains_key(name) && is_directory(name);
        !(recorded.contains(&**name) || has_burst || store.starts_with(name))
    });
    shelved.into_values().chain(gone).chain(new.into_iter().map(Record::Created)).collect()
}

/// Adds what was born during `burst` in its directory, and in new directories below.
fn find_new(burst: &Burst, lifetime: &Lifetime, new: &mut BTreeSet<Name>) {
    let mut pending =
        Vec::from_iter(is_directory(&burst.directory).then(|| burst.directory.to_path_buf()));
    let period = burst.since..burst.since.saturating_add(LONGEST);
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let (path, Ok(file)) = (entry.path(), entry.metadata()) else { continue };
            let is_new = |born| period.contains(&born) && lifetime.may_have_seen(born);
            if birth(&file).is_some_and(is_new) && new.insert(path.clone().into()) && file.is_dir()
            {
                pending.push(path);
            }
        }
    }
}

/// Whether it is one, and no symbolic link leads to it.
fn is_directory(path: &Path) -> bool {
    path.is_dir() && path.canonicalize().is_ok_and(|real| real == path)
}
