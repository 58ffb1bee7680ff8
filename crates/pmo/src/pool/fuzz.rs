//! A home whose registry is forged, and a pool whose contents are.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use zerocopy::IntoBytes;

use super::{Home, Pool};
use crate::directory::Kind;
use crate::fuzz::patches;
use crate::storage::{Access, Simulator, Storage};
use crate::store::{Options, Progress, Snapshot, Store};
use crate::{PBytes, PDeque, PMap, POrderedMap, PString, PVec, Result, checksum, diff};

type Root = (PMap<str, PVec<PString>>, POrderedMap<str, PBytes>, PDeque<u16>);

const NAMES: [&str; 2] = ["one", "two"];
const KEYS: [&str; 3] = ["a", "another", "a third"];

/// Runs `work` on a real copy of `disk`.
fn in_home<T>(disk: &Simulator, work: impl FnOnce(&Home) -> T) -> T {
    let memory = Some(PathBuf::from("/dev/shm")).filter(|path| path.is_dir());
    let name = format!("nvthreads-fuzz-{:016x}", crate::random::unique());
    let path = memory.unwrap_or_else(std::env::temp_dir).join(name);
    disk.on_disk(&path, || work(&Home::at(&path).unwrap()))
}

fn add(pool: &Pool, key: &str) -> Result<()> {
    let root =
        pool.root::<Root>(|tx| Ok((PMap::new(tx)?, POrderedMap::new(tx)?, PDeque::new(tx)?)))?;
    pool.transaction(|tx| {
        let (list, text) = (PVec::new(tx)?, PString::new(tx, pool.name())?);
        list.push(tx, &text)?;
        let ((map, ordered, queue), bytes) = (tx.get(root)?, PBytes::new(tx, key.as_bytes())?);
        let old = (map.insert(tx, key, &list)?, ordered.insert(tx, &key.repeat(4), &bytes)?);
        queue.push_front(tx, &7).and_then(|()| tx.dispose(old))
    })
}

fn texts(pool: &Pool) -> Result<Vec<String>> {
    pool.read(|reader| {
        let mut texts = Vec::new();
        let Some(root) = reader.root::<Root>()? else { return Ok(texts) };
        let (map, ordered, queue) = reader.get(root)?;
        ordered.iter(reader)?.try_for_each(|entry| entry?.1.get(reader).map(drop))?;
        queue.iter(reader)?.try_for_each(|number| number.map(drop))?;
        for entry in map.iter(reader)? {
            for text in entry?.1.iter(reader)? {
                texts.push(text?.get(reader)?);
            }
        }
        Ok(texts)
    })
}

/// Each target has its own, since one process cannot attach two pools with one id.
struct Sample {
    disk: Simulator,
    ids: [u32; 2],
    /// Where the first pool has 16 bytes that are not all zero.
    sites: Vec<u64>,
}

fn sample() -> Sample {
    let disk = Simulator::new();
    let make = |home: &Home| -> Result<_> {
        let (mut ids, mut sites) = ([0; 2], Vec::new());
        for (name, id) in NAMES.into_iter().zip(&mut ids) {
            let pool = Pool::options().home(home).limit(16 << 20).create(name)?;
            KEYS.into_iter().try_for_each(|key| add(&pool, key))?;
            *id = pool.id();
        }
        home.decide(7, &ids)?;
        let first = Snapshot::open(&home.path().join(NAMES[0]))?;
        first.each_page(&Progress::default(), |number, page| {
            let pieces = (number * page.len() as u64..).step_by(16).zip(page.chunks(16));
            sites.extend(pieces.filter(|(_, bytes)| **bytes != [0; 16]).map(|(at, _)| at));
            Ok(())
        })?;
        Ok((ids, sites))
    };
    let (ids, sites) = in_home(&disk, make).unwrap();
    Sample { disk: disk.fork(), ids, sites }
}

fn open_store(home: &Path) -> Store {
    Store::open(&home.join(NAMES[0]), Kind::Pool, &Options::default()).unwrap()
}

/// Forged hints, decisions, identity and label. No name or id ever leads to another pool's data.
pub fn registry(input: &[u8]) -> bool {
    static SAMPLE: LazyLock<Sample> = LazyLock::new(sample);
    let disk = SAMPLE.disk.fork();
    let mut files = disk.list().unwrap();
    files.retain(|name| name.starts_with('.'));
    files.push(format!("{}/identity", NAMES[1]));
    let (mut label_patches, places) = (Vec::new(), files.len() + 2);
    for patch in patches(input) {
        let Some(name) = files.get(patch.place(places)) else {
            label_patches.push(patch);
            continue;
        };
        let file = disk.open(name, Access::Write).unwrap();
        let mut bytes = file.read_all().unwrap();
        bytes.resize(bytes.len().max(8), b'/');
        patch.apply(&mut bytes);
        if name.contains("-tx-") {
            let sum = checksum::of(&bytes[8..]);
            bytes[..8].copy_from_slice(sum.as_bytes());
        }
        file.write_at(0, &bytes).unwrap();
    }
    in_home(&disk, |home| {
        let mut store = open_store(home.path());
        let mut label = *store.label();
        label_patches.iter().for_each(|patch| patch.apply(&mut label));
        store.relabel(label).and_then(|()| store.close_clean()).unwrap();

        home.sweep_decisions();
        for (id, name) in SAMPLE.ids.into_iter().zip(NAMES) {
            let found = home.name_of(id).and_then(|found| Ok((home.info(&found)?.id, found)));
            assert!(
                found.ok().is_none_or(
                    |found| found == (id, name.into()) || label[16..20] == *id.as_bytes()
                )
            );
        }
        let is_sound = |name: &&str| {
            let _ = (home.info(name), home.check(name, None, &Progress::default()));
            let found = Pool::options().home(home).attach(name).and_then(|pool| texts(&pool));
            found.is_ok_and(|texts| {
                assert_eq!(texts, [*name; KEYS.len()]);
                true
            })
        };
        home.names().is_ok() && NAMES.into_iter().filter(is_sound).count() == NAMES.len()
    })
}

/// A pool in one file, whose table of contents is forged.
pub fn packed(input: &[u8]) -> bool {
    const SUMMED: usize = 80;
    let file = tempfile::NamedTempFile::new().unwrap();
    let attach =
        |home: &Home| Pool::options().home(home).attach(home.only_pool().unwrap_or("none"));
    attach(&Home::in_new_file(file.path(), 1 << 20).unwrap())
        .and_then(|pool| add(&pool, KEYS[0]))
        .unwrap();
    let mut contents = [0; SUMMED];
    file.as_file().read_exact_at(&mut contents, 0).unwrap();
    patches(input).for_each(|patch| patch.apply(&mut contents));
    let forged = [&contents, checksum::of(&contents).as_bytes()].concat();
    file.as_file().write_all_at(&forged, 0).unwrap();
    let found = Home::at(file.path()).and_then(|home| attach(&home)).and_then(|pool| texts(&pool));
    found.is_ok_and(|texts| texts.len() == 1)
}

/// A pool whose header, allocator's records and collections are forged.
pub fn pool(input: &[u8]) -> bool {
    static SAMPLE: LazyLock<Sample> = LazyLock::new(sample);
    in_home(&SAMPLE.disk.fork(), |home| {
        let mut store = open_store(home.path());
        for patch in patches(input) {
            let site = SAMPLE.sites[patch.place(SAMPLE.sites.len())];
            let (mut bytes, mut diffs) = ([0; 16], Vec::new());
            store.read_bytes(site, &mut bytes).unwrap();
            patch.apply(&mut bytes);
            diff::encode_bytes(site, &bytes, &mut diffs);
            store.append(&diffs).and_then(|()| store.commit(1)).unwrap();
        }
        store.close_clean().unwrap();

        let checked = home.check(NAMES[0], None, &Progress::default());
        let Ok(pool) = Pool::options().home(home).attach(NAMES[0]) else { return false };
        let steps = [texts(&pool).map(drop), add(&pool, KEYS[0]), add(&pool, "new")];
        checked.is_ok() && steps.iter().all(Result::is_ok) && texts(&pool).is_ok()
    })
}

#[test]
fn a_forged_registry_never_mixes_pools_up() {
    crate::fuzz::feed(200, registry);
}

#[test]
fn forged_objects_are_an_error_and_no_crash() {
    crate::fuzz::feed(300, pool);
}

#[test]
fn a_forged_table_of_contents_is_an_error_and_no_crash() {
    crate::fuzz::feed(100, packed);
}
