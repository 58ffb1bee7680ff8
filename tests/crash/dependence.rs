//! A section that saw an unfinished region is recovered only if that region finished too.

use std::os::unix::process::ExitStatusExt;

use crate::harness::{Scratch, Watched, compile_linked};

const WAYS: [&str; 8] =
    ["condition", "mutex", "relay", "rwlock", "semaphore", "barrier", "once", "create"];

fn assert_recovers(ending: &str, expected: &str) {
    let program = compile_linked("tests/crash/dependence.c", &[]);
    for mode in ["named", "heap"] {
        for way in WAYS {
            let scratch = Scratch::new();
            let run = |arguments: &[&str]| {
                let mut run = scratch.nvthreads(["run", "--persist", mode, "--sync", "always"]);
                run.arg(&program).args(arguments).finish()
            };
            let killed = run(&[way, ending]);
            assert_eq!(killed.status.signal(), Some(libc::SIGKILL), "{killed}");
            assert_eq!(run(&[]).success().text(), expected, "{mode}, seen by {way}");
        }
    }
}

#[test]
fn what_saw_an_unfinished_region_goes_with_it_and_nothing_else_does() {
    assert_recovers("crash", "0 0 7\n");
}

#[test]
fn what_saw_a_region_that_then_finished_is_kept() {
    assert_recovers("finish", "42 42 7\n");
}
