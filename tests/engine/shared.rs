//! `--threads shared`: ordinary threads, committed at moments when no lock is held.

use std::process::Command;

use crate::harness::{self, Scratch, Watched, compile, compile_linked, wait_until};

const SHARED: &str = "--threads shared";
/// Only checkpoints and the end commit.
const SLOW: &str = "--threads shared --sync 1h";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.adopt(&compile_linked("tests/programs/together.c", &[]));
    scratch
}

fn words<'a>(options: &'a str, steps: &'a str) -> impl Iterator<Item = &'a str> {
    let run = "run --store store --persist heap".split(' ');
    run.chain(options.split_whitespace()).chain(["./together"]).chain(steps.split(' '))
}

fn run(scratch: &Scratch, options: &str, steps: &str) -> Command {
    scratch.nvthreads(words(options, steps))
}

/// The count, the atomic, the sum of the large block, and whether the last run crashed.
fn shown(scratch: &Scratch) -> String {
    run(scratch, SHARED, "show").finish().success().text().trim().into()
}

#[test]
fn atomics_work_and_a_store_moves_between_the_two_kinds_of_thread() {
    let scratch = scratch();
    run(&scratch, "", "add fill").finish().success();
    run(&scratch, SHARED, "atomics add touch").finish().success();
    assert_eq!(run(&scratch, "", "add show").finish().success().text(), "3 200000 10242 0\n");
    assert_eq!(shown(&scratch), "3 200000 10242 0");
}

#[test]
fn the_clock_commits_sections_and_also_stores_that_no_lock_follows() {
    for (steps, expected) in [("add pause", "1 0 0 1"), ("store pause", "0 1 0 1")] {
        let scratch = scratch();
        let running = run(&scratch, SHARED, &format!("checkpoint {steps}")).start();
        running.wait_for("paused");
        let commits = || scratch.inspect("store")["commits"].as_u64().unwrap();
        wait_until("the clock has committed", || commits() >= 2);
        running.kill();
        assert_eq!(shown(&scratch), expected);
    }
}

#[test]
fn a_checkpoint_under_a_lock_is_made_by_the_outermost_unlock() {
    let scratch = scratch();
    run(&scratch, SLOW, "add checkpoint lock add deferred kill").finish();
    assert_eq!(shown(&scratch), "1 0 0 1");
    run(&scratch, SLOW, "lock add deferred unlock add kill").finish();
    assert_eq!(shown(&scratch), "2 0 0 1");
}

#[test]
fn an_end_while_a_lock_is_held_says_what_it_loses() {
    let scratch = scratch();
    run(&scratch, SLOW, "add checkpoint holder add").finish().success().says("not kept");
    run(&scratch, SLOW, "add lock").finish().success().says("not kept");
    assert_eq!(shown(&scratch), "1 0 0 1");
}

#[test]
fn a_mutex_that_another_thread_unlocks_is_no_longer_held() {
    let scratch = scratch();
    run(&scratch, SLOW, "lock add hand checkpoint add kill").finish();
    assert_eq!(shown(&scratch), "1 0 0 1");
}

#[test]
fn a_waiter_neither_holds_commits_back_nor_is_stored() {
    let scratch = scratch();
    run(&scratch, SLOW, "waiter add checkpoint kill").finish();
    run(&scratch, SHARED, "signal add").finish().success();
    assert_eq!(shown(&scratch), "2 0 0 0");
}

#[test]
fn exec_and_exit_at_once_are_clean_ends() {
    let scratch = scratch();
    assert_eq!(run(&scratch, SLOW, "add exec").finish().success().text(), "2 0 0 0\n");
    run(&scratch, SLOW, "add _exit").finish().success();
    assert_eq!(shown(&scratch), "3 0 0 0");
}

#[test]
fn memory_that_becomes_zero_is_zero_in_the_store_with_and_without_userfaultfd() {
    let container = compile("tests/resume/programs/container.c", &[]);
    for wrapper in [container.to_str().unwrap(), "env"] {
        let scratch = scratch();
        for (steps, sum) in [("fill checkpoint touch", 10242), ("drop", 10230), ("renew touch", 3)]
        {
            let mut command = scratch.command(wrapper);
            command.arg(scratch.binary()).args(words(SLOW, steps)).finish().success();
            assert_eq!(shown(&scratch), format!("0 0 {sum} 0"), "{steps} under {wrapper}");
        }
    }
}

#[test]
fn options_that_it_cannot_honour_are_refused() {
    let scratch = scratch();
    for option in ["--sync always", "--file data", "--private-stacks"] {
        let done = run(&scratch, &format!("{SHARED} {option}"), "add").finish();
        done.exits(125).says(option.split(' ').next().unwrap()).says("--threads");
    }
    scratch.nvthreads(["run", "--threads", "shared", "true"]).finish().exits(125).says("--persist");
    assert!(!scratch.path("store").exists());
}

#[test]
fn sort_tokyo_cabinet_and_minimap2_give_their_plain_output() {
    let scratch = Scratch::new();
    let lines: String = (0..300_000_u64).map(|n| format!("{}\n", n * 7919 % 300_007)).collect();
    scratch.write("lines", lines);
    let mut jobs = vec!["sort --parallel=2 -n lines".to_owned()];
    if harness::have("tchmttest") {
        jobs.push(
            "tchmttest write db.tch 2 20000 >/dev/null; tchmgr list -pv db.tch | sort".into(),
        );
    }
    if harness::have("minimap2") {
        let mut random = fastrand::Rng::with_seed(1);
        let genome: String =
            (0..300_000).map(|_| ['A', 'C', 'G', 'T'][random.usize(..4)]).collect();
        let reads = (0..500).map(|n| format!(">{n}\n{}\n", &genome[n * 590..][..2000]));
        scratch.write("genome", format!(">genome\n{genome}\n"));
        scratch.write("reads", reads.collect::<String>());
        jobs.push("minimap2 -c -t 2 genome reads".into());
    }
    for job in jobs {
        let under = format!("nvthreads run --fresh --persist heap {SHARED} --sync 10ms -- {job}");
        let output = |line: &str| {
            let line = line.replacen("nvthreads", scratch.binary().to_str().unwrap(), 1);
            scratch.command("sh").args(["-ec", &line]).finish().success().stdout
        };
        let plain = output(&job);
        assert!(!plain.is_empty() && plain == output(&under), "{job}");
    }
}
