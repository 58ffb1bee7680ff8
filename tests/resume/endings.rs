//! Which ends finish a run, and which leave it to be resumed.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{Signal, kill_process_group};

use crate::harness::corpus::lines;
use crate::harness::{Watched, wait_until};
use crate::job::Job;

#[test]
fn a_signal_to_end_comes_once_and_after_a_commit() {
    let signals = [Signal::TERM, Signal::INT, Signal::HUP];
    for (way, signal) in ["handler", "sigwait", "signalfd"].into_iter().zip(signals) {
        for to_group in [false, true] {
            let job = Job::of_c("polite", &[], &[way]);
            let running = job.command().start();
            running.wait_for_error("started");
            if to_group {
                kill_process_group(running.pid(), signal).unwrap()
            } else {
                running.signal(signal)
            }
            assert_eq!(running.finish().success().text(), "asked 1 times\n", "{way}");
            assert!(!job.has("partial"));
            assert_eq!(job.scratch.inspect("store")["state"], "crashed");
            job.scratch.write("again", "");
            job.resume();
            assert_eq!(job.text("whole"), "first\nsecond\n");
        }
    }
}

#[test]
fn a_job_that_leaves_on_a_warning_signal_is_committed_first_and_not_finished() {
    for (signal, trap) in [
        (Signal::USR1, ""),
        (Signal::USR2, "trap 'exit 0' USR2;"),
        (Signal::XCPU, "trap 'exit 0' XCPU;"),
    ] {
        let script = format!("{trap} echo started >&2; until [ -e again ]; do :; done; echo whole");
        let mut job = Job::new(&["bash", "-c", &script]);
        job.options.push("--once");
        let running = job.command().start();
        running.wait_for_error("started");
        running.signal(signal);
        assert_eq!(running.finish().status.success(), !trap.is_empty());
        job.scratch.write("again", "");
        assert_eq!(job.resume().text(), "whole\n");
    }
}

#[test]
fn a_job_that_survives_a_signal_is_committed_again_and_can_finish() {
    let survives = |signal| {
        let script = "trap 'echo caught >&2' INT USR1; echo started >&2; until [ -e again ]; do sleep 0.05; done";
        let job = Job::new(&["bash", "-c", script])
            .every("50ms")
            .in_shell(r#"exec env --default-signal "$@""#);
        let running = job.command().start();
        running.wait_for_error("started");
        running.signal(signal);
        running.wait_for_error("caught");
        job.await_commits(&running, 3);
        job.scratch.write("again", "");
        running.finish().success();
        assert!(job.has_finished());
    };
    std::thread::scope(|scope| {
        for signal in [Signal::INT, Signal::USR1] {
            scope.spawn(move || survives(signal));
        }
    });
}

#[test]
fn other_signals_and_the_status_pass_through() {
    let job =
        Job::new(&["bash", "-c", "trap 'exit 9' ALRM; echo started >&2; while :; do :; done"]);
    let running = job.command().start();
    running.wait_for_error("started");
    running.signal(Signal::ALARM);
    running.finish().exits(9);
    let killed = Job::new(&["bash", "-c", "kill -ABRT $$"]).command().finish();
    assert_eq!(killed.status.signal(), Some(libc::SIGABRT));
}

#[test]
fn ctrl_z_stops_the_command_and_sigcont_continues_it() {
    let job = Job::of_c("holder", &[], &["nothing"]).every("20ms");
    let job = job.in_shell(r#"set -m; "$@" & echo $! > pid; wait -f $!"#);
    let running = job.command().start();
    job.await_commits(&running, 1);
    wait_until("its id is known", || job.has("pid") && job.text("pid").ends_with('\n'));
    let pid = rustix::process::Pid::from_raw(job.text("pid").trim().parse().unwrap()).unwrap();
    let state = || procfs::process::Process::new(pid.as_raw_pid()).unwrap().stat().unwrap().state;
    kill_process_group(pid, Signal::TSTP).unwrap();
    wait_until("it stops", || state() == 'T');
    kill_process_group(pid, Signal::CONT).unwrap();
    job.await_commits(&running, 2);
    job.scratch.write("release", "");
    job.scratch.write("again", "");
    assert_eq!(running.finish().text(), "done\n");
}

#[test]
fn a_finished_run_starts_anew_unless_once() {
    let mut job = Job::new(&["bash", "-c", "echo ran >> runs; exit 3"]);
    job.command().finish().exits(3);
    job.command().finish().exits(3);
    job.options.push("--once");
    job.command().finish().exits(3);
    assert_eq!(job.text("runs"), "ran\nran\n");
}

#[test]
fn a_finished_store_keeps_its_figures_and_drops_its_image() {
    let job = Job::of_c("kernel", &[], &[]);
    job.crash();
    let crashed = job.scratch.inspect("store");
    assert!(crashed["commit_age_s"].is_f64() && crashed["last_pause_ms"].as_f64() > Some(0.0));
    assert!(
        crashed["commit_bytes"].as_u64() > Some(0) && crashed["logged_bytes"].as_u64() > Some(0)
    );
    job.resume();
    let clean = job.scratch.inspect("store");
    assert_eq!((&clean["state"], &clean["commits"]), (&"clean".into(), &1.into()));
    assert_eq!(clean["logged_bytes"], crashed["logged_bytes"]);
    assert!(job.scratch.read("store/pages").is_empty());
}

#[test]
fn the_same_failure_again_points_to_fresh() {
    let job = Job::of_c("copier", &[], &[]).in_shell(r#"ulimit -c 0; exec "$@" < in > out"#);
    job.scratch.write("in", lines(3000));
    job.crash();
    job.scratch.write("status", "11");
    assert!(!job.command().finish().stderr.contains("--fresh"));
    let again = job.command().finish().says("SIGSEGV").says("again; to start it anew, add --fresh");
    assert_eq!(again.status.signal(), Some(libc::SIGSEGV));
    job.scratch.write("status", "4");
    job.command().finish().says("resuming").exits(4);
    job.scratch.write("status", "0");
    job.resume();
    assert_eq!(job.text("out"), lines(3000));
}

#[test]
fn a_run_killed_before_any_commit_is_undone() {
    let script =
        "set -eC; echo new > made; rm old; echo started >&2; until [ -e again ]; do :; done";
    let job = Job::new(&["bash", "-c", script]);
    job.scratch.write("old", "kept");
    let running = job.command().start();
    running.wait_for_error("started");
    running.kill();
    job.scratch.nvthreads(["recover", "store"]).finish().success();
    assert!(job.text("old") == "kept" && !job.has("made"));
    let running = job.command().start();
    running.wait_for_error("started");
    running.kill();
    job.scratch.write("again", "");
    job.command().finish().success();
}

#[test]
fn a_bare_preload_does_the_same() {
    let job = Job::of_c("copier", &[], &[]);
    job.scratch.nvthreads(["install", "--prefix", "installed"]).finish().success();
    job.scratch.write("in", lines(3000));
    let job = job.in_shell(
        "export NVTHREADS_STORE=store NVTHREADS_SYNC=1h
        LD_PRELOAD=$PWD/installed/lib/libnvthreads.so exec ./copier < in > out",
    );
    job.crash();
    job.resume();
    assert_eq!(job.text("out"), lines(3000));
}

#[test]
fn nvcheckpoint_commits_the_process() {
    let mut job = Job::new(&["./linked"]);
    job.scratch.adopt(&crate::harness::compile_linked("tests/resume/programs/linked.c", &[]));
    job.options.extend(["--persist", "process"]);
    let running = job.command().start();
    running.wait_for_error("at the crash point");
    assert_eq!(job.commits(), 1);
    running.kill();
    job.scratch.write("again", "");
    assert_eq!(job.resume().text(), "42\n");
}
