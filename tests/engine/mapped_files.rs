//! `--file`: a mapped file changes only by whole regions.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::harness::{self, Scratch, Watched, compile};

fn scratch_with_file() -> Scratch {
    let scratch = Scratch::unprivileged();
    scratch.adopt(&compile("tests/programs/mapped.c", &[]));
    scratch.write("data", [b'a'; 8192]);
    scratch
}

fn run(scratch: &Scratch, steps: &str) -> Command {
    let mut run = scratch.nvthreads(["run", "--store", "store", "--file", "data", "./mapped"]);
    run.args(steps.split(' '));
    run
}

fn crash(scratch: &Scratch, steps: &str) {
    let done = run(scratch, steps).arg("kill").finish();
    assert_eq!(done.status.signal(), Some(libc::SIGKILL), "{done}");
}

fn recovered(scratch: &Scratch) -> Vec<u8> {
    scratch.nvthreads(["recover", "store"]).finish().success();
    scratch.read("data")
}

#[test]
fn the_programs_own_calls_agree_with_its_mapping() {
    let (plain, under) = (scratch_with_file(), scratch_with_file());
    plain.command("./mapped").args(["map", "agree"]).finish().success();
    run(&under, "map agree").finish().success();
    assert!(plain.read("data") == under.read("data"));
}

#[test]
fn msync_and_fsync_commit_and_half_a_section_does_not() {
    for point in ["msync", "fsync"] {
        let scratch = scratch_with_file();
        crash(&scratch, &format!("map bump {point} lock bump append"));
        assert!(recovered(&scratch) == [b'b'; 8192], "{point}");
    }
}

#[test]
fn the_length_commits_with_the_bytes() {
    let scratch = scratch_with_file();
    crash(&scratch, "map lock append unlock msync lock truncate");
    assert!(recovered(&scratch) == [&[b'a'; 8192][..], b"tail"].concat());
}

#[test]
fn the_next_run_recovers_too() {
    let scratch = scratch_with_file();
    crash(&scratch, "map bump msync lock bump");
    run(&scratch, "map bump").finish().success();
    assert!(scratch.read("data") == [b'c'; 8192]);
}

#[test]
fn between_runs_it_is_an_ordinary_file() {
    let scratch = scratch_with_file();
    run(&scratch, "map bump").finish().success();
    scratch.write("data", [b'm'; 8192]);
    crash(&scratch, "map bump msync");
    assert!(recovered(&scratch) == [b'n'; 8192]);
    scratch.write("data", [b'x'; 8192]);
    run(&scratch, "map bump").finish().success();
    assert!(scratch.read("data") == [b'y'; 8192]);
}

#[test]
fn a_change_by_someone_else_after_the_crash_is_not_replayed_over() {
    let scratch = scratch_with_file();
    crash(&scratch, "map bump msync");
    scratch.write("data", [b'x'; 8192]);
    scratch.nvthreads(["recover", "store"]).finish().exits(1).says("data").says("changed");
    run(&scratch, "map").finish().exits(125).says("data").says("changed");
    assert!(scratch.read("data") == [b'x'; 8192]);
}

#[test]
fn a_copy_of_the_store_and_the_file_recovers_apart_from_the_original() {
    let scratch = scratch_with_file();
    crash(&scratch, "map bump msync");
    let copy = "mkdir copy moved && cp -a store data copy && cp -a store moved";
    scratch.command("sh").args(["-c", copy]).finish().success();
    scratch.nvthreads(["recover", "copy/store"]).finish().success();
    assert!(scratch.read("copy/data") == [b'b'; 8192] && scratch.read("data") == [b'a'; 8192]);
    scratch.nvthreads(["recover", "moved/store"]).finish().success();
    assert!(scratch.read("data") == [b'b'; 8192]);
}

#[test]
fn a_file_that_takes_the_place_of_a_missing_one_stops_the_program() {
    let scratch = scratch_with_file();
    std::fs::rename(scratch.path("data"), scratch.path("other")).unwrap();
    run(&scratch, "replace map").finish().exits(125).says("in the place of");
    assert!(scratch.read("data") == [b'a'; 8192]);
}

#[test]
fn a_file_that_was_made_and_never_committed_is_gone_after_a_crash() {
    let scratch = scratch_with_file();
    std::fs::remove_file(scratch.path("data")).unwrap();
    // Making the file fails if it is there.
    crash(&scratch, "create map bump");
    crash(&scratch, "create map bump");
    scratch.nvthreads(["recover", "store"]).finish().success();
    crash(&scratch, "create map bump msync");
    let fresh = ["run", "--store", "store", "--fresh", "--file", "data", "./mapped", "create"];
    scratch.nvthreads(fresh).finish().success();
    std::fs::remove_file(scratch.path("data")).unwrap();
    crash(&scratch, "create map bump msync");
    assert!(recovered(&scratch) == [1; 8192]);
}

#[test]
fn an_empty_file_that_was_there_before_stays() {
    let scratch = scratch_with_file();
    scratch.write("data", "");
    crash(&scratch, "map append");
    assert!(recovered(&scratch).is_empty());
}

#[test]
fn a_second_run_on_the_file_is_refused_while_the_first_lives() {
    let scratch = scratch_with_file();
    let first = run(&scratch, "map bump msync pause").start();
    first.wait_for("paused");
    let second = ["run", "--store", "other", "--file", "./data", "./mapped", "map", "bump"];
    scratch.nvthreads(second).finish().exits(125).says("data is in use");
    first.kill();
    assert!(recovered(&scratch) == [b'b'; 8192]);
    scratch.nvthreads(second).finish().success();
    assert!(scratch.read("data") == [b'c'; 8192]);
}

#[test]
fn a_file_that_is_never_mapped_gets_a_warning() {
    run(&scratch_with_file(), "lock unlock").finish().success().says("data").says("never");
}

fn tokyo_cabinet_survives(kills: &str) {
    if harness::have("tchmttest") {
        harness::with_enough_time(500, |within| {
            let scratch = Scratch::new();
            let verify = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tokyo-cabinet/verify");
            let mut test = scratch.nvthreads(["crashtest", "--runs", kills, "--file", "db.tch"]);
            test.args(["--kill-within", within, "--verify", &format!("'{verify}' db.tch"), "--"]);
            test.args(["tchmttest", "write", "db.tch", "2", "1000000"]);
            let done = test.start().within(std::time::Duration::from_secs(1200)).finish();
            assert!(done.status.success() || done.tested_nothing(), "{done}");
            done.status.success()
        });
    }
}

#[test]
fn tokyo_cabinet_survives_kills() {
    tokyo_cabinet_survives("8");
}

#[test]
#[ignore = "slow: 200 kills"]
fn tokyo_cabinet_survives_kills_in_full() {
    tokyo_cabinet_survives("200");
}
