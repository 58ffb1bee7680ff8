//! Bad sectors in the files of a home, and the repair of a pool.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use pmo::pool::Lost;
use pmo::storage::{SECTOR, Simulator, effort, is_tmpfs};
use pmo::{Home, Key, PAGE, PBytes, PVec, Pool, Progress, Result};
use tempfile::TempDir;

const KEY: Key = [3; 32];

/// Objects that share pages, and one that has several.
fn texts() -> Vec<Vec<u8>> {
    (1..=12).map(|byte| vec![byte; if byte == 12 { 9000 } else { 700 }]).collect()
}

fn attach(home: &Home, key: Option<&Key>, read_only: bool) -> Result<Pool> {
    Pool::options().home(home).key(key).read_only(read_only).attach("pool")
}

/// A home on a disk, and its files while the pool's last commits are in its log and once it is closed.
fn sample(key: Option<&Key>) -> (TempDir, Home, [Simulator; 2]) {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let home = Home::at(scratch.path()).unwrap();
    let mut pool = Pool::options().home(&home).key(key).create("pool").unwrap();
    let root = pool.root(PVec::<PBytes>::new).unwrap();
    for (index, text) in texts().iter().enumerate() {
        if index == 9 {
            pool = pool.detach().and_then(|()| attach(&home, key, false)).unwrap();
        }
        pool.transaction(|tx| PBytes::new(tx, text).and_then(|it| tx.get(root)?.push(tx, &it)))
            .unwrap();
    }
    let crashed = Simulator::load(scratch.path()).unwrap();
    pool.detach().unwrap();
    let closed = Simulator::load(scratch.path()).unwrap();
    (scratch, home, [crashed, closed])
}

fn read(pool: &Pool) -> Result<Vec<Vec<u8>>> {
    pool.read(|view| {
        let list = view.get(view.root::<PVec<PBytes>>()?.unwrap())?.to_vec(view)?;
        list.iter().map(|bytes| bytes.get(view)).collect()
    })
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The offsets of the pieces of a file that are not zero already.
fn used(path: &Path, size: usize) -> Vec<u64> {
    let bytes = fs::read(path).unwrap();
    let pieces = (0..).step_by(size).zip(bytes.chunks(size));
    pieces.filter(|(_, piece)| piece.iter().any(|&byte| byte != 0)).map(|it| it.0).collect()
}

fn zero(path: &Path, offset: u64, size: usize) {
    let file = fs::File::options().write(true).open(path).unwrap();
    let size = size.min((file.metadata().unwrap().len() - offset) as usize);
    file.write_all_at(&vec![0; size], offset).unwrap();
}

#[test]
fn zeroing_any_one_sector_of_a_home_loses_nothing() {
    for (key, ending) in [(None, 0), (None, 1), (Some(&KEY), 0)] {
        let (scratch, home, disks) = sample(key);
        if ending == 0 && is_tmpfs(&fs::File::open(scratch.path()).unwrap()) {
            return eprintln!("SKIPPED a log's bad sectors: the build directory is on tmpfs");
        }
        disks[ending].save(scratch.path()).unwrap();
        let places = files(scratch.path()).into_iter().map(|path| (used(&path, SECTOR), path));
        let mut count = 0;
        for (offsets, path) in places.collect::<Vec<_>>() {
            for offset in offsets.into_iter().step_by(effort::stride()) {
                disks[ending].save(scratch.path()).unwrap();
                zero(&path, offset, SECTOR);
                let found = attach(&home, key, count % 2 == 0).and_then(|pool| read(&pool));
                assert!(
                    found.as_ref().is_ok_and(|it| *it == texts()),
                    "{path:?} at {offset}: {:?}",
                    found.err()
                );
                count += 1;
            }
        }
        assert!(count > effort::share_of(60), "{count}");
    }
}

#[test]
fn a_repair_mends_one_bad_page_for_good() {
    let (scratch, home, _) = sample(None);
    let (image, progress) = (scratch.path().join("pool/image"), Progress::default());
    for offset in used(&image, PAGE) {
        zero(&image, offset, PAGE);
        let error = home.check("pool", None, &progress).unwrap_err().to_string();
        assert!(error.contains("pool/image: damaged: nothing is lost yet"), "{error}");
        let repair = home.repair("pool", None, &progress).unwrap();
        assert_eq!(*repair.lost(), Lost::default());
        repair.apply().and_then(|()| home.check("pool", None, &progress)).unwrap();
    }
    assert!(read(&attach(&home, None, true).unwrap()).unwrap() == texts());
}

#[test]
fn with_no_spare_a_repair_loses_only_what_it_names() {
    let (scratch, home, [_, closed]) = sample(None);
    let (image, progress) = (scratch.path().join("pool/image"), Progress::default());
    let (sound, mut kinds) = (fs::read(&image).unwrap(), [0; 3]);
    let objects = home.usage("pool", None).unwrap().objects;
    for offset in used(&image, PAGE) {
        closed.save(scratch.path()).unwrap();
        fs::remove_file(scratch.path().join("pool/seals.spare")).unwrap();
        zero(&image, offset, PAGE);
        assert_eq!(attach(&home, None, true).unwrap_err().errno(), libc::EBADMSG);
        let repair = match home.repair("pool", None, &progress) {
            Err(error) if error.to_string().contains("its block table is lost") => continue,
            repair => repair.unwrap(),
        };
        let lost = repair.lost().clone();
        repair.apply().unwrap();
        let usage = home.check("pool", None, &progress).unwrap();
        let is_in_page = |&(oid, size): &(u64, u64)| {
            (oid as u32 as u64) < offset + PAGE as u64 && offset < oid as u32 as u64 + size
        };
        assert!(lost.objects.iter().all(is_in_page), "{lost:?}");
        let named = [!lost.objects.is_empty(), !lost.records.is_empty(), lost.header];
        assert!(named[1] || usage.objects == objects, "{offset}: {lost:?}");
        kinds.iter_mut().zip(named).for_each(|(count, is_named)| *count += u32::from(is_named));

        // New objects must not take the place of any that was there.
        let pool = attach(&home, None, false).unwrap();
        pool.transaction(|tx| (0..40).try_for_each(|_| PBytes::new(tx, &[99; 700]).map(drop)))
            .unwrap();
        drop(pool);
        let now = fs::read(&image).unwrap();
        let is_text = |piece: &[u8]| (1..=12).contains(&piece[0]) && piece == [piece[0]; 16];
        let pieces = (0..).step_by(16).zip(sound.chunks(16).zip(now.chunks(16)));
        let mut kept =
            pieces.filter(|(at, (old, _))| is_text(old) && at - at % PAGE as u64 != offset);
        assert!(kept.all(|(_, (old, new))| old == new), "{offset}");
    }
    assert!(!kinds.contains(&0), "{kinds:?}");
}
