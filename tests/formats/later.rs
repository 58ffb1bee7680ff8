//! The samples in `v2/`: spares, the newer collections, a pool in one file, a tree and its mirror.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use pmo::{Home, PBytes, PDeque, POrderedMap, Pool};

use crate::harness::{Scratch, Watched, compile_linked, prefix};
use crate::{CHAIN, read, sample, with_sample};

type Shelf = (POrderedMap<(String, i32), PBytes>, PDeque<u32>);

fn archive(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/v2/{name}.tar.gz"))
}

fn unpacked(name: &str) -> Scratch {
    let scratch = with_sample();
    scratch.command("tar").args(["--no-same-owner", "-xzf"]).arg(archive(name)).finish().success();
    scratch
}

fn spoil(scratch: &Scratch, name: &str, offset: u64) {
    let file = fs::File::options().write(true).open(scratch.path(name)).unwrap();
    file.write_all_at(&[0xa5; 16], offset).unwrap();
}

fn key(number: i32) -> (String, i32) {
    ("ключ".repeat(number as usize % 5), -number)
}

fn visit(scratch: &Scratch, words: &[&str]) -> String {
    let include = format!("-I{}/include/nvthreads-pmemobj", prefix().display());
    let program = compile_linked("tests/pools/pmemobj/visit.c", &[&include]);
    scratch.command(program).args(words).finish().success().text()
}

#[test]
fn the_spares_of_a_crashed_heap_mend_it() {
    let scratch = unpacked("heap");
    scratch.nvthreads(["check", "store"]).finish().success();
    for (name, offset) in
        [("identity", 0), ("seals", 0), ("seals", 4096), ("image", 1 << 16), ("log", 4096)]
    {
        spoil(&scratch, &format!("store/{name}"), offset);
    }
    assert_eq!(read(&scratch, scratch.command("env"), "heap"), CHAIN);
}

#[test]
fn ordered_maps_deques_and_bytes() {
    let scratch = unpacked("collections");
    let pool =
        Pool::options().home(&Home::at(scratch.path("pools")).unwrap()).attach("shelf").unwrap();
    let mut expected = Vec::from_iter((0..300).map(|number| (key(number), vec![number as u8; 3])));
    expected.sort();
    let found = pool.read(|view| {
        let (map, queue) = view.get(view.root::<Shelf>()?.unwrap())?;
        assert!(queue.iter(view)?.map(Result::unwrap).eq((0..300).rev()));
        map.iter(view)?.map(|entry| entry.and_then(|(key, it)| Ok((key, it.get(view)?)))).collect()
    });
    assert_eq!(found.ok(), Some(expected));
}

#[test]
fn a_pool_in_one_file() {
    let scratch = unpacked("packed");
    scratch.nvthreads(["pool", "check", "./pool"]).finish().success();
    spoil(&scratch, "pool", 0);
    assert_eq!(visit(&scratch, &["pool"]), "2\n");
}

/// `make-job` made it. It is resumed in another directory, from its store and from its mirror.
#[test]
fn a_tree_and_its_mirror() {
    for lost in ["", "store ready"] {
        let scratch = unpacked("tree");
        scratch.nvthreads(["check", "store"]).finish().success();
        spoil(&scratch, "store/pages", 0);
        let run = r#"exec env -i "$0" run --store store --mirror mirror -- ./job > out"#;
        let script = format!("rm -rf {lost}; touch again; {run}");
        scratch
            .command("sh")
            .args(["-c", &script])
            .arg(scratch.binary())
            .finish()
            .success()
            .says("resuming");
        assert_eq!(
            [scratch.read("out"), scratch.read("ready")],
            [&b"piped\nsent\nc\n"[..], b"once\n"]
        );
    }
}

fn make_shelf(scratch: &Scratch) -> pmo::Result<()> {
    let pool = Pool::options().home(&Home::at(scratch.path("pools"))?).create("shelf")?;
    pool.root::<Shelf>(|tx| {
        let (map, queue) = (POrderedMap::new(tx)?, PDeque::new(tx)?);
        for number in 0..300 {
            let bytes = PBytes::new(tx, &[number as u8; 3])?;
            map.insert(tx, &key(number), &bytes)?;
            queue.push_front(tx, &(number as u32))?;
        }
        Ok((map, queue))
    })?;
    pool.detach()
}

#[test]
#[ignore = "writes to the source tree"]
fn make_the_missing_archives() {
    let kinds = [("heap", "store"), ("collections", "pools"), ("packed", "pool")];
    for (name, file) in kinds.into_iter().filter(|(name, _)| !archive(name).exists()) {
        let scratch = with_sample();
        match name {
            "heap" => ["add", "crash"].into_iter().for_each(|verb| {
                sample(scratch.command("env"), &scratch, "heap", verb).finish();
            }),
            "collections" => make_shelf(&scratch).unwrap(),
            _ => assert_eq!(visit(&scratch, &["pool", "8388608"]), "1\n"),
        }
        let mut tar = scratch.command("tar");
        tar.args(["--sparse", "--numeric-owner", "--owner=0", "--group=0", "-czf"]);
        tar.arg(archive(name)).arg(file).finish().success();
    }
}
