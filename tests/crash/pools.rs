//! `crashtest` on programs that use pools and spaces.

use crate::harness::{Finished, Scratch, Watched, compile_linked, with_enough_time};

const KINDS: [&str; 3] = ["pool", "space", "path"];

fn counters() -> Scratch {
    let scratch = Scratch::new();
    scratch.adopt(&compile_linked("tests/crash/counters.c", &[]));
    scratch
}

/// The first that tested something.
fn crashtest(scratch: &Scratch, options: &str, kind: &str, program: &[&str]) -> Finished {
    let (mut last, verify) = (None, format!("./counters {kind} audit"));
    with_enough_time(100, |time| {
        let mut test = scratch.nvthreads(["crashtest", "--kill-within", time, "--verify", &verify]);
        !last.insert(test.args(options.split(' ')).args(program).finish()).tested_nothing()
    });
    last.unwrap()
}

#[test]
fn power_cuts_lose_nothing_that_was_told_and_leave_the_home_alone() {
    for kind in KINDS {
        let scratch = counters();
        let done =
            crashtest(&scratch, "--runs 12 --power-cut", kind, &["./counters", kind, "right"]);
        assert!(done.success().text().starts_with("passed 12 power cuts"));
        assert!(!scratch.path("pools").exists());
        assert_eq!(std::fs::read_dir(scratch.path(".nvthreads")).unwrap().count(), 0);
    }
}

#[test]
fn a_wrong_program_is_caught_and_its_pools_are_kept() {
    for kind in KINDS {
        let scratch = counters();
        let done = crashtest(&scratch, "--power-cut", kind, &["./counters", kind, "wrong"]);
        let said = done.exits(1).says("counted").stderr;
        let home = said.lines().find_map(|line| line.split_once("PMO_HOME=")).unwrap().1;
        let check = scratch.nvthreads(["pool", "check"]).env("PMO_HOME", home).finish();
        assert!(check.success().text().contains("sound"));
    }
}

#[test]
fn a_script_says_that_it_has_pools_and_starts_on_a_copy_of_the_home() {
    let scratch = counters();
    scratch.nvthreads(["pool", "create", "given"]).finish().success();
    let script = ["sh", "-c", r#"test -d "$PMO_HOME/given" && exec ./counters pool right"#];
    let mut unaware = scratch.nvthreads(["crashtest", "--power-cut", "--verify", "true"]);
    unaware.args(script).finish().exits(1).says("--pools");
    crashtest(&scratch, "--runs 5 --power-cut --pools", "pool", &script).success();
    assert!(!scratch.path("pools/pool").exists());
}

#[test]
fn pools_are_tested_beside_a_store() {
    let (scratch, options) = (counters(), "--persist named --power-cut");
    crashtest(&scratch, options, "pool", &["./counters", "pool", "wrong"]).exits(1).says("counted");
}
