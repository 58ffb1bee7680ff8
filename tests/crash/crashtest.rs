//! `crashtest` itself.

use crate::harness::{Finished, Scratch, Watched, compile_linked, with_enough_time};

fn bank() -> Scratch {
    let scratch = Scratch::unprivileged();
    scratch.adopt(&compile_linked("examples/bank.c", &[]));
    scratch
}

fn within(time: &str, scratch: &Scratch, options: &str, verify: &str, way: &str) -> Finished {
    let mut test = scratch.nvthreads(["crashtest", "--kill-within", time, "--verify", verify]);
    test.args(options.split(' ')).args(["--", "./bank", way]).finish()
}

/// The first that tested something.
fn crashtest(scratch: &Scratch, options: &str, verify: &str, way: &str) -> Finished {
    let mut last = None;
    with_enough_time(200, |time| {
        !last.insert(within(time, scratch, options, verify, way)).tested_nothing()
    });
    last.unwrap()
}

#[test]
fn it_passes_the_right_example() {
    for options in ["--runs 15", "--runs 15 --power-cut"] {
        let scratch = bank();
        let done = crashtest(&scratch, options, "./bank audit", "right").success();
        assert!(done.text().starts_with("passed 15 "), "{done}");
        scratch.nvthreads(["check", ".nvthreads/bank"]).finish().exits(1).says("no store");
    }
}

#[test]
fn it_catches_the_wrong_example_keeps_the_store_and_says_how_to_repeat_it() {
    for options in ["--store kept", "--store kept --power-cut"] {
        with_enough_time(200, |time| {
            let scratch = bank();
            let missed = |done: &Finished| done.status.success() || done.tested_nothing();
            let done = within(time, &scratch, options, "./bank audit", "wrong");
            if missed(&done) {
                return false;
            }
            let done = done.exits(1).says("the books are off").says("--seed");
            assert_eq!(scratch.inspect("kept")["state"], "crashed");
            scratch.nvthreads(["run", "--store", "kept", "./bank", "audit"]).finish().exits(1);
            let repetition = done.stderr.lines().last().unwrap();
            let again = scratch.command("sh").args(["-c", repetition]).finish();
            if missed(&again) {
                return false;
            }
            again.exits(1).says("--verify ended with exit status: 1");
            true
        });
    }
}

#[test]
fn it_leaves_an_existing_store_as_it_was() {
    let scratch = bank();
    scratch.command("./bank").arg("audit").finish().success();
    let before = scratch.read(".nvthreads/bank/log");
    crashtest(&scratch, "--runs 100", "false", "right").exits(1).says("bank-crashtest-");
    crashtest(&scratch, "--runs 10 --store .nvthreads/bank", "./bank audit", "right").success();
    assert!(before == scratch.read(".nvthreads/bank/log"));
}

#[test]
fn a_program_that_fails_or_a_verifier_that_hangs_fails_the_test() {
    let scratch = bank();
    crashtest(&scratch, "--runs 100", "true", "sideways")
        .exits(1)
        .says("say right, wrong or audit");
    crashtest(&scratch, "--timeout 100ms", "sleep 1000", "right").exits(1).says("--timeout");
}

#[test]
fn a_test_that_verified_nothing_does_not_pass() {
    let scratch = Scratch::new();
    let done = scratch
        .nvthreads(["crashtest", "--runs", "3", "--kill-within", "0s"])
        .args(["--verify", "true", "--persist", "named", "sleep", "1000"])
        .finish();
    done.exits(1).says("nothing was tested");
}
