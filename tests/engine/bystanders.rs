//! What one thread does outside sections neither holds back nor tears another thread's.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::harness::{Scratch, Watched, compile_linked};

fn run(scratch: &Scratch, program: &str) -> Command {
    scratch.nvthreads(["run", "--store", "store", "--sync", "always", "--file", "data", program])
}

#[test]
fn a_finished_section_is_kept_and_half_a_one_is_not() {
    for case in ["name", "length", "write", "times", "robust", "handed-over"] {
        let scratch = Scratch::unprivileged();
        scratch.adopt(&compile_linked("tests/programs/bystander.c", &[]));
        // Large enough to be known by its time of change.
        scratch.write("data", vec![b'a'; if case == "times" { 17 << 20 } else { 4096 }]);
        let done = run(&scratch, "./bystander").arg(case).finish();
        assert_eq!(done.status.signal(), Some(libc::SIGKILL), "{case}: {done}");
        let count = run(&scratch, "./bystander").arg("print").finish().success().text();
        assert_eq!(count, "1\n", "{case}");
    }
}

#[test]
fn an_object_freed_before_any_allocation_is_handed_out_once() {
    let scratch = Scratch::unprivileged();
    scratch.adopt(&compile_linked("tests/programs/free_first.c", &[]));
    scratch.write("data", [0; 4096]);
    for _ in 0..2 {
        run(&scratch, "./free_first").finish().success();
    }
}
