//! Rarer ways to use files give the right result or a refusal, and never a wrong file.

use std::collections::BTreeSet;

use crate::harness::{Scratch, Watched, skip};
use crate::job::Job;

fn odd(case: &str) -> Job {
    let job = Job::of_c("odd", &[], &[case]).in_shell(r#"exec "$@" > out"#);
    job.scratch.write("old", "old");
    job
}

macro_rules! resumes {
    ($($case:ident)*) => {$(
        #[test]
        fn $case() {
            let job = odd(stringify!($case));
            job.crash();
            job.resume();
        }
    )*};
}

resumes! {
    hole
    directory_for_file
    written_through_a_removed_name
    mapped_before_it_had_a_name
    mode_of_a_nameless_file
    mapping_that_becomes_writable
    barrier
    exchange
}

#[test]
fn recover_rolls_a_mapped_file_back() {
    let job = odd("mapping");
    job.crash();
    job.scratch.nvthreads(["recover", "store"]).finish().success();
    assert_eq!(job.text("old"), "pld");
    job.resume();
}

#[test]
fn an_exchange_of_files_that_were_then_copied_is_refused() {
    let job = odd("exchange");
    job.crash();
    job.beside("mkdir aside; mv old new aside; cp -p aside/* .");
    job.command().finish().exits(125).says("may have exchanged");
    assert_eq!(job.text("new"), "old");
}

/// Whether the copy has another order is up to the file system.
#[test]
fn a_copied_directory_is_listed_once_or_refused() {
    for case in ["half_listed", "all_listed"] {
        let job = odd(case);
        job.beside("mkdir many; cd many; touch $(seq -f %060g 1500)");
        job.crash();
        job.beside("mv many aside; mkdir many; cd many; touch $(seq -f %060g 1500 | tac)");
        let ended = job.command().finish();
        if !ended.status.success() && case == "half_listed" {
            ended.exits(125).says("whose copy has another order");
            job.beside("rm -r many; mv aside many");
            job.resume();
        }
        let out = job.text("out");
        assert_eq!((out.lines().count(), BTreeSet::from_iter(out.lines()).len()), (1502, 1502));
    }
}

#[test]
fn a_removed_file_with_a_name_that_is_unknown_makes_commits_wait() {
    let script =
        "trap : HUP; exec 3>> old; rm old; echo removed >&2; until [ -e again ]; do :; done";
    let job = Job::new(&["bash", "-c", script]);
    job.scratch.write("old", "old");
    job.beside("ln old twin");
    let running = job.command().start();
    running.wait_for_error("removed");
    running.signal(rustix::process::Signal::HUP);
    running.wait_for_error("now has only other names");
}

#[test]
fn changes_under_another_root_directory_are_not_resumed_over() {
    if !Scratch::new().command("/usr/sbin/chroot").args(["/", "true"]).finish().status.success() {
        return skip("it needs the right to chroot");
    }
    let job = Job { scratch: Scratch::new(), ..odd("root_directory") };
    job.scratch.adopt(&crate::job::compile("odd", &[]));
    job.scratch.write("old", "old");
    job.crash();
    job.command().finish().exits(125).says("a root directory of its own");
}

#[test]
fn input_that_had_ended_must_end_there_again() {
    let script =
        "trap : HUP; mapfile lines; echo at the commit point >&2; until [ -e go ]; do :; done
        [ -e again ] || { echo at the crash point >&2; while :; do :; done; }; echo ${#lines[@]}";
    let mut job = Job::new(&["bash", "-c", script]).in_shell(r#"exec "$@" < <(seq 5)"#);
    job.crash();
    let first = std::mem::replace(&mut job.shell, r#"exec "$@" < <(seq 9)"#);
    job.command().finish().exits(125).says("stdin had ended after 10 bytes, and now goes on");
    assert_eq!(job.in_shell(first).resume().text(), "5\n");
}
