//! Sections whose releases were lazy reach other threads, and the store.

use std::process::Command;
use std::time::Duration;

use crate::harness::{Scratch, Watched, compile_linked, wait_until};

const SECTIONS: u64 = 300_000;
const RESTS: [&str; 3] = ["spin", "sleep", "block"];

fn bursts(scratch: &Scratch, sync: &str, arguments: [&str; 3]) -> Command {
    let mut run =
        scratch.nvthreads(["run", "--store", "store", "--commit", "lazy", "--sync", sync]);
    run.arg(compile_linked("tests/programs/bursts.c", &[])).args(arguments);
    run
}

/// The number of sections, and whether a step is half done.
fn stored(scratch: &Scratch) -> [u64; 2] {
    let bytes = scratch.nvthreads(["export", "store", "counts"]).finish().stdout;
    [0, 1].map(|at| bytes.as_chunks().0.get(at).map_or(0, |word| u64::from_le_bytes(*word)))
}

#[test]
fn the_clock_commits_for_a_thread_that_has_come_to_rest() {
    for then in RESTS {
        for (main, more) in [("wait", 0), ("look", 1)] {
            let scratch = Scratch::new();
            let running = bursts(&scratch, "20ms", ["mutex", then, main]).start();
            let is_whole = || stored(&scratch) == [SECTIONS + more, 0];
            wait_until(&format!("it is committed, with {then} and {main}"), is_whole);
            running.kill();
            assert!(is_whole());
        }
    }
}

#[test]
fn a_checkpoint_and_an_exit_take_the_sections_of_other_threads() {
    for (lock, then) in ["mutex", "rwlock", "spinlock"].into_iter().zip(RESTS) {
        for main in ["checkpoint", "exit"] {
            let scratch = Scratch::new();
            let done = bursts(&scratch, "1h", [lock, then, main]).finish();
            assert!(done.stderr.is_empty(), "{done}");
            assert_eq!(stored(&scratch), [SECTIONS + 1, 0], "{lock} {then} {main}");
        }
    }
}

#[test]
fn a_step_that_follows_without_a_lock_is_not_cut() {
    let scratch = Scratch::new();
    let running = bursts(&scratch, "10ms", ["mutex", "store", "look"]).start();
    running.wait_for("done");
    std::thread::sleep(Duration::from_millis(500));
    running.kill();
    assert_eq!(stored(&scratch)[1], 0);
}

#[test]
fn by_default_not_even_a_step_that_rests_half_way_is_cut() {
    let scratch = Scratch::new();
    let mut run = scratch.nvthreads(["run", "--store", "store", "--sync", "10ms"]);
    let program = compile_linked("tests/programs/bursts.c", &[]);
    let running = run.arg(program).args(["mutex", "dawdle", "look"]).start();
    wait_until("its sections are committed", || stored(&scratch)[0] == SECTIONS + 1);
    std::thread::sleep(Duration::from_millis(300));
    running.kill();
    assert_eq!(stored(&scratch), [SECTIONS + 1, 0]);
}

#[test]
fn a_forked_child_has_the_sections_of_other_threads() {
    bursts(&Scratch::new(), "1h", ["mutex", "spin", "fork"]).finish().success();
}
