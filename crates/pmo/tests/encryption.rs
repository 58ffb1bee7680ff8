//! Encrypted pools at rest.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use pmo::storage::Simulator;
use pmo::{Home, PAGE, PVec, Pool, Result};

const KEY: [u8; 32] = *b"thirty-two bytes of a secret key";
const SECRET: &[u8] = b"the plans are in the cellar";
const FILES: [&str; 3] = ["image", "seals", "log"];

fn open(home: &Home, name: &str) -> Result<Pool> {
    Pool::options().home(home).key(&KEY).open(name)
}

fn write_secrets(pool: &Pool) {
    let root = pool.root(PVec::<u8>::new).unwrap();
    pool.transaction(|tx| tx.get(root)?.extend(tx, &SECRET.repeat(1500))).unwrap();
}

fn read_files(pool: &Path) -> [Vec<u8>; 3] {
    FILES.map(|name| fs::read(pool.join(name)).unwrap())
}

#[test]
fn no_file_holds_plaintext_and_no_ciphertext_repeats() {
    let scratch = tempfile::tempdir().unwrap();
    let (home, path) = (Home::at(scratch.path()).unwrap(), scratch.path().join("pool"));
    let leaks = |pool: &Path| {
        let files =
            fs::read_dir(pool).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap());
        files
            .into_iter()
            .any(|bytes| bytes.windows(8).any(|bytes| bytes == &SECRET[..8] || bytes == &KEY[..8]))
    };
    write_secrets(&Pool::options().home(&home).open("plain").unwrap());
    assert!(leaks(&scratch.path().join("plain")));
    let pool = open(&home, "pool").unwrap();
    write_secrets(&pool);
    let crashed = Simulator::load(&path).unwrap();
    assert!(!leaks(&path));
    drop(pool);

    // Two copies of one crashed pool do the same work, from the same stored state.
    let mut pages = HashSet::new();
    for _ in 0..2 {
        crashed.save(&path).unwrap();
        write_secrets(&open(&home, "pool").unwrap());
        assert!(!leaks(&path));
        let [image, ..] = read_files(&path);
        assert!(
            image
                .chunks(PAGE)
                .filter(|page| **page != [0; PAGE])
                .all(|page| pages.insert(page.to_vec()))
        );
    }
}

#[test]
fn a_thousand_tampered_pools_are_all_refused_or_mended() {
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let (home, mut random) = (Home::at(scratch.path()).unwrap(), fastrand::Rng::with_seed(3));
    write_secrets(&open(&home, "other").unwrap());
    let foreign = read_files(&scratch.path().join("other"));
    for number in 0..pmo::storage::effort::share_of(1000) {
        let (name, path) = ("pool".to_string(), scratch.path().join("pool"));
        write_secrets(&open(&home, &name).unwrap());
        let stale = read_files(&path);
        write_secrets(&open(&home, &name).unwrap());
        let file = number % 3;
        let sound = read_files(&path)[file].clone();
        let mut bytes = sound.clone();
        while bytes == sound {
            let (at, len) = (random.usize(..bytes.len()), bytes.len());
            let (page, other) = (at - at % PAGE, random.usize(..len / PAGE) * PAGE);
            let mut take_page = |from: &[u8], at: usize| {
                from.get(at..at + PAGE)
                    .inspect(|from| bytes[page..page + PAGE].copy_from_slice(from));
            };
            match random.u8(..8) {
                0 => take_page(&sound, other),
                1 => take_page(&stale[file], page),
                2 => take_page(&foreign[file], page),
                3 => take_page(&[0; PAGE], 0),
                4 => bytes = stale[file].clone(),
                5 => bytes.truncate(at.min(sound.iter().rposition(|&byte| byte != 0).unwrap())),
                _ => bytes[at] ^= 1 << random.u8(..8),
            }
        }
        fs::write(path.join(FILES[file]), bytes).unwrap();
        let attached =
            Pool::options().home(&home).key(&KEY).read_only(number % 2 == 0).attach(&name);
        match attached {
            Ok(pool) => {
                let found = pool.read(|it| it.get(it.root::<PVec<u8>>()?.unwrap())?.to_vec(it));
                assert!(
                    found.unwrap() == SECRET.repeat(3000),
                    "pool {number}, in its {}",
                    FILES[file]
                );
            }
            // With another pool's header, it passes for a copy of that pool.
            Err(error) => assert!(
                error.errno() == libc::EBADMSG
                    || (FILES[file], error.errno()) == ("log", libc::EEXIST),
                "{error}"
            ),
        }
        fs::remove_dir_all(path).unwrap();
    }
}
