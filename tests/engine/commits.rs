//! What commits, and what does not.

use crate::harness::{Scratch, Watched, compile_linked, wait_until};
use crate::steps::{MODES, Steps};

fn survives(mode: &'static str, options: &str, before_crash: &str) -> String {
    let steps = Steps::new(mode);
    steps.crash(options, before_crash);
    steps.print("print")
}

#[test]
fn each_commit_point_takes_all_that_the_thread_stored() {
    let points = ["lock unlock", "post", "barrier", "idle-thread", "checkpoint", "lock wait"];
    for mode in MODES {
        for point in points {
            let steps = Steps::new(mode);
            steps.print("print");
            let running = steps.hang("--sync 10ms", &format!("add {point} add"));
            wait_until(&format!("{point} commits"), || steps.exported() == 1);
            running.kill();
            assert_eq!(steps.print("print"), "1", "{mode}: {point}");
        }
    }
}

#[test]
fn the_end_of_a_thread_commits() {
    assert_eq!(survives("named", "--sync always", "add-in-thread lock unlock add"), "1");
}

#[test]
fn only_the_outermost_unlock_commits() {
    for mode in MODES {
        let whole = "lock add lock-stored add unlock-stored add unlock";
        let half = "lock add lock-stored add unlock add post idle-thread";
        assert_eq!(survives(mode, "--sync always", &format!("{whole} {half}")), "3");
    }
}

#[test]
fn explicit_commits_are_checkpoints_and_clean_exits() {
    for mode in MODES {
        let options = "--commit explicit --sync always";
        let steps = "add-in-thread checkpoint lock add unlock add-in-thread post";
        assert_eq!(survives(mode, options, steps), "1");
        let steps = Steps::new(mode);
        steps.command(options, "add-in-thread add").finish().success();
        steps.command(options, "lock add unlock fail").finish().exits(3);
        assert_eq!(steps.print("print"), "2");
    }
}

#[test]
fn a_section_costs_at_most_one_sync() {
    let steps = Steps::new("named");
    steps.print("print");
    let syncs = || steps.scratch.inspect("store")["syncs"].as_u64().unwrap();
    let before = syncs();
    steps.crash("--sync always", &"lock add unlock ".repeat(50));
    assert_eq!((syncs() - before, steps.exported()), (50, 50));
}

#[test]
fn zeroed_space_stays_whole_beside_another_threads_pages() {
    let program = compile_linked("tests/programs/neighbours.c", &[]);
    Scratch::new().nvthreads(["run", "--store", "store"]).arg(&program).finish().success();
}

#[test]
fn sections_are_committed_although_their_thread_only_computes() {
    let program = compile_linked("tests/programs/rewriter.c", &[]);
    for (ending, sync) in [("wait", "100ms"), ("checkpoint", "1h"), ("exit", "1h")] {
        let scratch = Scratch::new();
        let mut run = scratch.nvthreads(["run", "--store", "store", "--sync", sync]);
        let running = run.arg(&program).arg(ending).start();
        let pages = || scratch.nvthreads(["export", "store", "pages"]).finish().stdout;
        let is_whole = || pages() == 1000_u64.to_le_bytes().repeat(2048);
        wait_until("it is committed", || running.has_ended() || ending == "wait" && is_whole());
        running.kill();
        assert!(is_whole(), "{ending}");
        assert_eq!(scratch.inspect("store")["commits"], 1001, "{ending}");
    }
}
