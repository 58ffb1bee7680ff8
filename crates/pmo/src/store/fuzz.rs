//! Stores that are damaged, or forged with the right checksums.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use zerocopy::IntoBytes;

use super::header::Header;
use super::seal::Sealer;
use super::{Contents, IMAGE, LOG, Options, Progress, SEALS, SEGMENT_PAGES, Snapshot, Store};
use crate::diff::{self, Page};
use crate::directory::Kind;
use crate::fuzz::patches;
use crate::storage::{Access, Simulator, Storage};
use crate::{PAGE, Result, checksum};

type Pages = BTreeMap<u64, Page>;

/// How many commits the log of a sample has, each in a page of its own.
const FRAMES: usize = 4;

/// A store with pages in its image and all kinds of item in its log: crashed, and closed cleanly.
struct Samples {
    disks: [Simulator; 2],
    before_the_last: Pages,
    last: Pages,
}

static SAMPLES: LazyLock<Samples> = LazyLock::new(|| {
    let make = || {
        let disk = Simulator::new();
        let mut store = open(&disk)?;
        for page in [0, 1, 2, 200, SEGMENT_PAGES + 1] {
            store.append_page(page, &[page as u8 + 1; PAGE])?;
        }
        store.commit(1).and_then(|()| store.checkpoint())?;
        let mut before_the_last = Pages::new();
        for turn in 0..FRAMES as u64 {
            before_the_last = read(&store)?;
            put(&mut store, (turn + 1) * PAGE as u64 - 4)?;
            store.discard(199 * turn..199 * turn + turn % 2 * 3)?;
            store.commit(1)?;
        }
        let (crashed, last) = (disk.fork(), read(&store)?);
        store.close_clean().map(|()| Samples { disks: [crashed, disk], before_the_last, last })
    };
    make().unwrap()
});

fn sample(input: &[u8]) -> Simulator {
    SAMPLES.disks[input.last().map_or(0, |&byte| usize::from(byte % 2))].fork()
}

fn open(disk: &Simulator) -> Result<Store> {
    Store::on(Arc::new(disk.clone()), Kind::Heap, &Options::default())
}

fn put(store: &mut Store, offset: u64) -> Result<()> {
    let mut diffs = Vec::new();
    diff::encode_bytes(offset, b"some new bytes", &mut diffs);
    store.append(&diffs)
}

fn read(contents: &Contents) -> Result<Pages> {
    let mut pages = Pages::new();
    contents.each_page(&Progress::default(), |number, page| {
        pages.extend((*page != [0; PAGE]).then_some((number, *page)));
        Ok(())
    })?;
    contents.verify_the_rest().map(|()| pages)
}

fn look(disk: &Simulator) -> Result<Pages> {
    read(&*Snapshot::on(Arc::new(disk.clone()))?)
}

/// A store that passes its check can be recovered and changed, and then has the same bytes but for
/// that change. One that does not may fail in any way but a panic.
fn exercise(disk: &Simulator) -> Option<Pages> {
    let found = look(disk);
    let changed = open(disk).and_then(|mut store| {
        put(&mut store, 50 * PAGE as u64)?;
        store.commit(1).and_then(|()| store.close_compact())
    });
    let mut expected = found.as_ref().ok()?.clone();
    changed.unwrap();
    expected.entry(50).or_insert([0; PAGE])[..14].copy_from_slice(b"some new bytes");
    assert!(look(disk).unwrap() == expected);
    found.ok()
}

fn edit(disk: &Simulator, name: &str, offset: u64, change: impl FnOnce(&mut Page)) {
    let (file, mut page) = (disk.open(name, Access::Write).unwrap(), [0; PAGE]);
    file.read_at(offset, &mut page).unwrap();
    change(&mut page);
    file.write_at(offset, &page).unwrap();
}

/// Follows `sealed` bytes with their seal, which also vouches for `len` bytes after the checksum.
fn seal_again(bytes: &mut [u8], sealed: usize, len: usize) {
    let (head, items) = bytes.split_at_mut(sealed + 40);
    let len = len.min(items.len());
    let seal = Sealer::new(None).batch().seal(&head[..sealed], &mut items[..len]);
    head[sealed..sealed + 32].copy_from_slice(seal.as_bytes());
    let sum = checksum::of(&head[..sealed + 32]);
    head[sealed + 32..].copy_from_slice(sum.as_bytes());
}

/// Any bytes changed, and no checksum mended: the store is refused, or has its last commit. Only a
/// crashed one may lose that commit.
pub fn damage(input: &[u8]) -> bool {
    let disk = sample(input);
    let mut frames_hit = 0;
    for patch in patches(input) {
        let (name, page) = match patch.place(FRAMES + 17) as u64 {
            page @ 0..4 => (IMAGE, page),
            page @ 4..16 => (SEALS, page - 4),
            page => (LOG, page - 16),
        };
        frames_hit += usize::from(name == LOG && page > 0);
        let file = disk.open(name, Access::Read).unwrap();
        if file.size().unwrap() > page * PAGE as u64 {
            edit(&disk, name, page * PAGE as u64, |page| patch.apply(&mut page[..256]));
        }
    }
    let crashed = input.last().is_none_or(|byte| byte % 2 == 0);
    exercise(&disk).is_some_and(|pages| {
        // Several damaged commits at the end leave nothing to tell that there were several.
        let excused = match frames_hit {
            1 => crashed && pages == SAMPLES.before_the_last,
            hits => crashed && hits > 1,
        };
        assert!(pages == SAMPLES.last || excused);
        true
    })
}

/// A bad page, and spares that say anything: the store is refused, or has its last commit.
pub fn spare(input: &[u8]) -> bool {
    let disk = SAMPLES.disks[1].fork();
    edit(&disk, IMAGE, 0, |page| page[9] ^= 1);
    edit(&disk, LOG, 2 * PAGE as u64, |page| page[130] ^= 1);
    for patch in patches(input) {
        let name = ["log.spare", "log.spare", "seals.spare", "identity.spare"][patch.place(4)];
        let file = disk.open(name, Access::Write).unwrap();
        let mut bytes = file.read_all().unwrap();
        // Half of the log's go to the numbers at the start of its first record.
        patch.apply(if patch.place(4) == 0 { &mut bytes[PAGE..PAGE + 48] } else { &mut bytes });
        file.write_at(0, &bytes).unwrap();
    }
    look(&disk).inspect(|pages| assert!(*pages == SAMPLES.last)).is_ok()
}

/// A forged header.
pub fn header(input: &[u8]) -> bool {
    const SEALED: usize = size_of::<Header>() - 40;
    let disk = sample(input);
    edit(&disk, LOG, 0, |page| {
        patches(input).for_each(|patch| patch.apply(&mut page[..SEALED - 64]));
        seal_again(page, SEALED, 0);
        page.copy_within(..PAGE / 2, PAGE / 2);
    });
    disk.remove("log.spare").unwrap();
    exercise(&disk).is_some()
}

/// Forged frames, whose items and diffs may be anything.
pub fn log(input: &[u8]) -> bool {
    let (disk, mut chain) = (sample(input), [0; 16]);
    for frame in 0..FRAMES {
        edit(&disk, LOG, ((frame + 1) * PAGE) as u64, |page| {
            let len = |page: &Page| u32::from_le_bytes(*page[24..].first_chunk().unwrap()) as usize;
            let end = 120 + len(page);
            for patch in patches(input).filter(|patch| patch.place(FRAMES) == frame) {
                let in_items = patch.place(3 * FRAMES) >= FRAMES;
                patch.apply(&mut page[if in_items { 120..end } else { 0..64 }]);
            }
            page[64..80].copy_from_slice(&chain);
            let len = len(page);
            seal_again(page, 80, len);
            chain.copy_from_slice(&page[80..96]);
        });
    }
    exercise(&disk).is_some()
}

#[test]
fn damage_is_an_error_and_never_wrong_data() {
    crate::fuzz::feed(1500, damage);
}

#[test]
fn a_forged_header_is_refused_or_works() {
    crate::fuzz::feed(1500, header);
}

#[test]
fn a_forged_log_is_refused_or_works() {
    crate::fuzz::feed(1500, log);
}

#[test]
fn a_forged_spare_never_gives_wrong_data() {
    crate::fuzz::feed(500, spare);
}
