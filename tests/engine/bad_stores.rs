//! A store that cannot be used gives an error that names the file and the cause, and loses nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::harness::{self, Scratch, Watched};
use crate::steps::Steps;

fn files(scratch: &Scratch) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(scratch.path("store")).unwrap().map(|entry| entry.unwrap().path());
    // The lock holds no data, only the id of its last holder.
    let paths = paths.filter(|path| !path.ends_with("lock"));
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn every_command_refuses(steps: &Steps, words: &[&str]) {
    let mut all = vec![steps.command("", "print").finish().exits(125)];
    for subcommand in ["check store", "inspect store", "export store root", "recover store"] {
        all.push(steps.scratch.nvthreads(subcommand.split(' ')).finish().exits(1));
    }
    for done in all {
        assert!(done.stdout.is_empty(), "{done}");
        words.iter().fold(done, |done, word| done.says(word));
    }
}

/// A store whose root is in the image, and whose log is empty.
fn settled() -> Steps {
    let steps = Steps::new("named");
    steps.crash("", "add point-nvmalloc checkpoint");
    steps.scratch.nvthreads(["recover", "store"]).finish().success();
    steps
}

fn remove_spares(steps: &Steps) {
    let paths = files(&steps.scratch).into_keys();
    paths
        .filter(|path| path.extension().is_some_and(|it| it == "spare"))
        .for_each(|path| fs::remove_file(path).unwrap());
}

fn flip_the_root(steps: &Steps) {
    let address = u64::from_str_radix(&steps.print("address")[2..], 16).unwrap();
    steps.scratch.nvthreads(["recover", "store"]).finish().success();
    let mut image = steps.scratch.read("store/image");
    image[(address - pmo::heap::BASE) as usize] ^= 2;
    steps.scratch.write("store/image", image);
}

#[test]
fn a_flipped_byte_of_data_is_mended_with_a_warning() {
    let steps = settled();
    let check = || steps.scratch.nvthreads(["check", "store"]).finish();
    flip_the_root(&steps);
    check().exits(1).says("store/image: damaged").says("`nvthreads recover` mends it");
    assert_eq!(steps.exported(), 1);
    let run = steps
        .command("", "print")
        .finish()
        .success()
        .says("store/image: a damaged part was rebuilt");
    assert_eq!(run.text(), "1\n");
    check().success();
}

#[test]
fn with_no_spare_it_is_never_read_until_recover_has_named_its_object() {
    let steps = settled();
    flip_the_root(&steps);
    remove_spares(&steps);
    steps.command("", "print").finish().exits(125).says("store/image: damaged");
    steps
        .scratch
        .nvthreads(["export", "store", "root"])
        .finish()
        .exits(1)
        .says("store/image: damaged");
    let recovered =
        steps.scratch.nvthreads(["recover", "store"]).finish().exits(1).says("repaired, but");
    assert!(recovered.text().contains("store: lost \"root\"\n"), "{recovered}");
    steps.scratch.nvthreads(["check", "store"]).finish().success();
}

#[test]
fn a_missing_short_or_foreign_file_is_named() {
    for name in ["store/identity", "store/image", "store/log", "store/seals"] {
        let steps = settled();
        let sound = steps.scratch.read(name);
        fs::remove_file(steps.scratch.path(name)).unwrap();
        every_command_refuses(&steps, &[name]);
        for damaged in [&sound[..10], &vec![b'x'; sound.len()]] {
            steps.scratch.write(name, damaged);
            steps.scratch.nvthreads(["check", "store"]).finish().exits(1).says(name);
            remove_spares(&steps);
            steps.command("", "print").finish().exits(125).says(name);
        }
        steps.scratch.write(name, sound);
        assert_eq!(steps.print("print follow"), "1 unnamed");
    }
}

#[test]
fn a_newer_store_is_left_alone() {
    let steps = settled();
    steps.scratch.write("store/identity", "nvthreads store 2 named\n");
    let before = files(&steps.scratch);
    every_command_refuses(&steps, &["store/identity", "newer"]);
    assert!(before == files(&steps.scratch));
}

#[test]
fn a_directory_of_other_files_is_left_alone_even_by_fresh() {
    let steps = Steps::new("named");
    steps.scratch.command("mkdir").arg("store").finish().success();
    steps.scratch.write("store/thesis.tex", "the only copy");
    steps.scratch.write("store/log", "a diary");
    let before = files(&steps.scratch);
    every_command_refuses(&steps, &["not an nvthreads store"]);
    steps.command("--fresh", "print").finish().exits(125).says("not an nvthreads store");
    assert!(before == files(&steps.scratch));
    steps.scratch.nvthreads(["check", "nowhere"]).finish().exits(1).says("nowhere");
    steps.scratch.nvthreads(["recover", "nowhere"]).finish().exits(1).says("nowhere");
    assert!(!steps.scratch.path("nowhere").exists());
}

#[test]
fn a_store_of_another_mode_is_refused_until_it_is_discarded() {
    let steps = settled();
    let heap = |options: &[&str]| {
        let mut run = steps.scratch.nvthreads(["run", "--store", "store", "--persist", "heap"]);
        run.args(options).arg(&steps.program).arg("print").finish()
    };
    heap(&[]).exits(125).says("named").says("heap");
    assert_eq!(steps.exported(), 1);
    assert_eq!(heap(&["--fresh"]).success().text(), "0\n");
}

#[test]
fn a_store_in_use_is_refused_and_one_just_killed_is_waited_for() {
    let steps = Steps::new("named");
    let running = steps.hang("", "add checkpoint idle-thread");
    for options in ["", "--fresh"] {
        steps.command(options, "print").finish().exits(125).says("store: in use");
    }
    steps.scratch.nvthreads(["recover", "store"]).finish().exits(1).says("in use");
    running.signal(rustix::process::Signal::KILL);
    assert_eq!(steps.print("crashed print"), "111 1");
}

#[test]
fn check_changes_nothing_in_a_crashed_store() {
    let steps = Steps::new("heap");
    steps.crash("", "add checkpoint");
    let before = files(&steps.scratch);
    steps.scratch.nvthreads(["check", "store"]).finish().success();
    assert!(before == files(&steps.scratch));
}

#[test]
fn a_full_disk_stops_the_program_and_keeps_the_last_commit() {
    let steps = Steps::new("named");
    // The small disk is mounted in a namespace of this test's own, and goes with it.
    let on_small_disk = |script: &str| {
        let mut unshare = steps.scratch.command("unshare");
        let script = format!("mkdir -p disk && mount -t tmpfs -o size=40m none disk && {script}");
        unshare.args(["-Urm", "sh", "-c", &script]).arg(steps.scratch.binary()).finish()
    };
    if !harness::have("unshare") || !on_small_disk("true").status.success() {
        return harness::skip("this user cannot mount a small disk in a namespace");
    }
    let run = "$0 run --store disk/store --sync always ./objects grow";
    let then = "status=$?; $0 check disk/store && cp -r disk/store . && exit $status";
    on_small_disk(&format!("{run}; {then}")).exits(125).says("disk/store").says("No space left");
    assert!((1..40).contains(&steps.print("print").parse::<i32>().unwrap()));
}
